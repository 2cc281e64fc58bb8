"""The command as a user meets it: exit statuses, messages, and what is left on disk."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

PAPER = "composite-relations"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "composite-relation"], f"Did you mean '{PAPER}'?"),
        (["run"], "dnntest list"),
        (["run", PAPER, "--profile", "standrd"], "Did you mean 'standard'?"),
        (["run", PAPER, "-p", "sede", "1"], "Did you mean 'seed'?"),
        (["run", "all", "-p", "repeat", "1"], "Did you mean 'repeats'?"),
        (["run", PAPER, "-p", "seed", "one"], "whole number"),
        (["run", PAPER, "-p", "per_suite", "-3"], "at least 1"),
        (["run", PAPER, "-p", "angle", "0"], "above 0"),
        (["run", PAPER, "-p", "seed"], "a name and a value"),
        (["run", PAPER, "-p", "model", "dnntest:lenet55"], "Did you mean 'lenet5'?"),
        (["run", PAPER, "-p", "data", "mnsit"], "Did you mean 'mnist'?"),
        (["run", PAPER, "--settings", "absent.ini"], "Cannot read absent.ini"),
        (["run", PAPER, "--record"], "standard profile"),
        (["data", "fetch", "cifar"], "Did you mean 'cifar10'?"),
    ],
)
def test_bad_input_exits_2_before_any_work(words, message, tool, tmp_path):
    done = tool("dnntest", *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir()) and not list(Path(os.environ["DNNTEST_CACHE"]).iterdir())


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["list"]])
def test_help_does_not_import_torch(words, tool, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = tool("dnntest", *words)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and "torch" not in imported


def test_data_commands_without_a_network(tool):
    assert "26,032 published   not here" in tool("dnntest", "data", "list").stdout
    done = tool("dnntest", "data", "fetch", "imdb")
    assert done.returncode == 1 and "aclImdb_v1.tar.gz" in done.stderr and "Traceback" not in done.stderr


TOY = """
import os, time
import pandas as pd
from dnntest.core.store import stored
from dnntest.studies import FROM_PROFILE, Seed, Study, run_grid
---
profile = "quick"
out = "runs"
settings = ""
seed: Seed = FROM_PROFILE  # A seed
---
study = Study("toy", globals())

@stored
def square(n):
    with open("calls.txt", "a") as calls:
        calls.write(str(n))
    time.sleep(0.6)
    if str(n) == os.environ.get("BREAK"):
        raise ArithmeticError("no square today")
    if os.environ.get("BREAK") == "kernel":
        os._exit(9)
    return n * n
---
squares = run_grid(square, {n: {"n": n + study.parameters.seed} for n in range(3)})
study.table("squares", pd.DataFrame({"square": list(squares.values())}))
study.finish()
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A user's own paper, whose grid logs its calls and can be told to break."""
    cells = [new_code_cell(source.strip()) for source in TOY.split("---")]
    cells[1].metadata.tags = ["parameters"]
    cells.insert(3, new_markdown_cell("## Squaring"))
    nbformat.write(new_notebook(cells=cells), tmp_path / "toy.ipynb")
    (tmp_path / "mine.ini").write_text("[toy.quick]\nseed = 0\n")
    monkeypatch.setenv("DNNTEST_PAPERS", str(tmp_path))
    monkeypatch.setenv("DNNTEST_SETTINGS", str(tmp_path / "mine.ini"))
    return tmp_path / "runs" / "toy"


def test_a_failing_cell_is_named_and_a_rerun_resumes(toy, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("BREAK", "1")
    done = tool("dnntest", "run", "toy")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    for part in ("In [5]", "'Squaring'", "squares = run_grid", "ArithmeticError: no square today", "2 of 3 grid cells"):
        assert part in done.stderr
    assert "no square today" in (toy / "paper.ipynb").read_text()
    assert json.loads((toy / "run.json").read_text())["status"] == "unfinished"

    monkeypatch.delenv("BREAK")
    assert tool("dnntest", "run", "toy").returncode == 0
    assert (tmp_path / "calls.txt").read_text() == "0121"
    assert pd.read_csv(toy / "tables/squares.csv").square.tolist() == [0, 1, 4]


def test_a_dying_kernel_does_not_cost_the_last_finished_run(toy, tool, monkeypatch):
    assert tool("dnntest", "run", "toy").returncode == 0
    monkeypatch.setenv("BREAK", "kernel")
    done = tool("dnntest", "run", "toy", "-p", "seed", "5")
    assert done.returncode == 1 and "The kernel died" in done.stderr
    assert not (toy / "paper.html").exists() and not (toy / "tables/squares.csv").exists()
    assert (toy / "previous/paper.html").exists() and (toy / "previous/tables/squares.csv").exists()


def test_ctrl_c_says_how_to_resume(toy, tool, tmp_path):
    command, calls = [Path(sys.executable).with_name("dnntest"), "run", "toy"], tmp_path / "calls.txt"
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        while run.poll() is None and not (calls.exists() and "1" in calls.read_text()):
            time.sleep(0.02)
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate(timeout=60)[1]
    assert run.returncode == 130 and "again to resume" in errors and "Traceback" not in errors, errors
    assert tool("dnntest", "run", "toy").returncode == 0 and calls.read_text().count("0") == 1


def test_own_interpreter_odd_folder_and_progress(toy, tool, tmp_path, monkeypatch):
    decoy = tmp_path / "jupyter/kernels/python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.delenv("DNNTEST_PROGRESS")
    done = tool("dnntest", "run", "toy", "--out", "my {résults}")
    assert done.returncode == 0, done.stderr
    assert "Square:" in done.stderr and "0/3" in done.stderr
    folder = tmp_path / "my {résults}" / "toy"
    assert "0/3" not in (folder / "paper.ipynb").read_text() and (folder / "tables/squares.csv").exists()
