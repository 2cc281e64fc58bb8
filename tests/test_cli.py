"""The command as a user meets it: exit statuses, messages, and what is left on disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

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
        (["run", PAPER, "--workers", "0"], "from 1 to 256"),
        (["run", PAPER, "--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
        (["run", PAPER, "--scheduler", "pigeon://127.0.0.1"], "no Dask scheduler"),
        (["run", PAPER, "--scheduler", "tcp://127.0.0.1"], "no Dask scheduler"),
        (["run", PAPER, "--device", "cuda:99"], "not available"),
        (["judge", PAPER, "absent", "--out", "judged"], "There is no absent"),
        (["judge", PAPER, "-p", "unit", "clas", "--out", "judged"], "Did you mean 'class'?"),
        (["judge", PAPER, "-p", "angle", "9", "--out", "judged"], "Give it to `run`"),
        (["sweep", "absent.toml"], "Cannot read absent.toml"),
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
    done = tool("dnntest", *words, fresh=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and "torch" not in imported


def test_data_commands_without_a_network(tool):
    assert "26,032 published   not here" in tool("dnntest", "data", "list").stdout
    done = tool("dnntest", "data", "fetch", "imdb")
    assert done.returncode == 1 and "aclImdb_v1.tar.gz" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.full
def test_own_interpreter_odd_folder_and_progress(toy, tool, tmp_path, monkeypatch):
    decoy = tmp_path / "jupyter/kernels/python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.delenv("DNNTEST_PROGRESS")
    done = tool("dnntest", "run", "toy", "--out", "my {résults}")
    assert done.returncode == 0 and done.stderr == "", done.stderr  # a pipe gets no bars
    folder = tmp_path / "my {résults}" / "toy"
    assert (folder / "tables/squares.csv").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.full
def test_a_terminal_gets_a_papers_progress(toy, tmp_path, monkeypatch):
    import termios

    monkeypatch.delenv("DNNTEST_PROGRESS")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([Path(sys.executable).with_name("dnntest"), "run", "toy"], cwd=tmp_path, stderr=terminal, check=True)
    os.write(terminal, b"\n")  # so that there is always something to read
    shown = os.read(screen, 10_000).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert "Square:" in shown and "0/3" in shown
    assert "0/3" not in (tmp_path / "runs/toy/paper.ipynb").read_text()
