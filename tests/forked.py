"""Run things in a fork of a process that has already imported the slow libraries, but nothing of dnntest."""

import gc
import importlib
import multiprocessing
import os
import runpy
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        *("torch", "torch._dynamo", "torchvision", "timm", "pandas", "pyarrow.parquet", "scipy.stats"),
        *("sklearn.metrics", "statsmodels.api", "matplotlib.figure", "hypothesis", "nbdev.test"),
        *("sklearn.linear_model", "seaborn", "altair", "transformers.modeling_utils"),
        *("requests", "pooch", "platformdirs", "pydantic.main", "safetensors.torch", "scipy.io", "sqlite3"),
        *("matplotlib.pyplot", "matplotlib.backends.backend_agg", "IPython.core.pylabtools"),
    ]
)


def _notebook(path):
    from nbdev.test import test_nb

    sys.exit(not test_nb(Path(path), do_print=True)[0])


def _script(words):
    sys.argv = words
    sys.path[0] = str(Path(words[0]).absolute().parent)
    runpy.run_path(words[0], run_name="__main__")


def _child(work, argument, environment, cwd, logs):
    gc.freeze()  # or each collection would go through all those libraries' objects, and so copy their memory
    os.environ.clear()
    os.environ.update(environment)
    importlib.reload(sys.modules["huggingface_hub.constants"])  # which read the environment when it was imported
    os.chdir(cwd)
    for number, log in enumerate(logs, 1):
        with log.open("w") as file:
            os.dup2(file.fileno(), number)
    work(argument)


def _run(work, argument, cwd):
    with TemporaryDirectory() as folder:
        logs = Path(folder, "out"), Path(folder, "err")
        child = CONTEXT.Process(target=_child, args=(work, argument, dict(os.environ), cwd, logs))
        child.start()
        child.join(900)
        child.kill()
        return CompletedProcess(argument, child.exitcode, *(log.read_text() for log in logs))


def run_notebook(path):
    """Its `returncode` is 0 if every cell ran."""
    return _run(_notebook, path, Path.cwd())


def run_script(words, cwd):
    """As `python *words` would."""
    return _run(_script, list(map(str, words)), cwd)
