"""Run a notebook in a fork of a process that has already imported the slow libraries, but nothing of dnntest."""

import multiprocessing
import os
import sys
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        *("torch", "torch._dynamo", "torchvision", "timm", "pandas", "pyarrow.parquet", "scipy.stats"),
        *("sklearn.metrics", "statsmodels.api", "matplotlib.figure", "hypothesis", "nbdev.test"),
    ]
)


def _child(path, environment, log):
    from nbdev.test import test_nb

    os.environ.clear()
    os.environ.update(environment)
    with Path(log).open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    passed, _ = test_nb(Path(path), do_print=True)
    sys.exit(not passed)


def run_notebook(path, log):
    """Whether every cell ran. What was printed goes to the file `log`."""
    child = CONTEXT.Process(target=_child, args=(path, dict(os.environ), log))
    child.start()
    child.join(900)
    child.kill()
    return child.exitcode == 0
