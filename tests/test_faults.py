"""A run that is killed, interrupted, starved of disk or shared loses nothing, and never shows a stale result."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from toy import calls

from dnntest import Suite, load_subject
from dnntest.core.store import stored

pytestmark = pytest.mark.full

RUN = [Path(sys.executable).with_name("dnntest"), "run", "toy"]


def squares(folder):
    return pd.read_csv(folder / "tables/squares.csv").square.tolist()


def entries():
    """An entry is finished once its checksum is written."""
    found = Path(os.environ["DNNTEST_CACHE"]).rglob("*.parquet")
    return sorted(path for path in found if path.with_suffix(".sum").exists())


def wait_for(run, condition):
    while run.poll() is None and not condition():
        time.sleep(0.005)


def test_kill_9_at_random_moments(toy, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PAUSE", "0.01")  # so that much of the time goes on writing
    draws = random.Random(0)
    words = ["-p", "count", "60"]
    finished = set()
    for _ in range(4):
        before = len(calls(tmp_path))
        with subprocess.Popen([*RUN, *words], cwd=tmp_path) as run:
            wait_for(run, lambda before=before: len(calls(tmp_path)) > before)
            time.sleep(draws.uniform(0, 0.15))
            processes = [*psutil.Process(run.pid).children(recursive=True), run]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        assert run.returncode == -signal.SIGKILL and not finished & set(calls(tmp_path)[before:])
        finished = {round(pd.read_parquet(entry).square[0] ** 0.5) for entry in entries()}
    before = len(calls(tmp_path))
    assert finished and tool("dnntest", "run", "toy", *words).returncode == 0
    assert sorted(calls(tmp_path)[before:]) == sorted(set(range(60)) - finished)
    assert squares(toy) == [n * n for n in range(60)]


@pytest.mark.parametrize("moment", ["as the kernel starts", "in a cell"])
def test_ctrl_c_says_how_to_resume(moment, toy, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PAUSE", "1")
    with subprocess.Popen(RUN, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        wait_for(run, (lambda: 1 in calls(tmp_path)) if moment == "in a cell" else psutil.Process(run.pid).children)
        kernels = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate(timeout=60)[1]
    assert (run.returncode, errors.strip()) == (130, "Interrupted. Give the same command again to resume.")
    assert not any(kernel.is_running() for kernel in kernels)
    if moment == "in a cell":
        monkeypatch.delenv("PAUSE")
        assert tool("dnntest", "run", "toy").returncode == 0 and calls(tmp_path).count(0) == 1


def test_a_failing_cell_is_named_and_a_rerun_resumes(toy, tool, tmp_path, monkeypatch):
    monkeypatch.delenv("DNNTEST_CODE_VERSION")  # so it resumes from the run's own folder
    monkeypatch.setenv("BREAK", "1")
    done = tool("dnntest", "run", "toy")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    for part in ("In [5]", "'Squaring'", "p = study.param", "ArithmeticError: no square today", "2 of 3 grid cells"):
        assert part in done.stderr
    assert "no square today" in (toy / "paper.ipynb").read_text()
    assert json.loads((toy / "run.json").read_text())["status"] == "unfinished"

    monkeypatch.delenv("BREAK")
    assert tool("dnntest", "run", "toy").returncode == 0
    assert calls(tmp_path) == [0, 1, 2, 1] and squares(toy) == [0, 1, 4]
    work = json.loads((toy / "run.json").read_text())["work"]["square"]
    assert (work["cells"], work["computed"]) == (3, 1)

    # A kernel that dies does not cost the last finished run.
    monkeypatch.setenv("BREAK", "kernel")
    done = tool("dnntest", "run", "toy", "-p", "seed", "5")
    assert done.returncode == 1 and "The kernel died" in done.stderr
    assert not (toy / "paper.html").exists() and not (toy / "tables/squares.csv").exists()
    assert (toy / "previous/paper.html").exists() and squares(toy / "previous") == [0, 1, 4]


def test_a_full_disk_and_then_a_truncated_entry(toy, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("BREAK", "disk")
    done = tool("dnntest", "run", "toy")
    assert done.returncode == 1 and "no room to write" in done.stderr and "1 of 3 grid cells" in done.stderr
    assert len(entries()) == 1 and not list(Path(os.environ["DNNTEST_CACHE"]).rglob("*.part"))
    monkeypatch.delenv("BREAK")
    assert tool("dnntest", "run", "toy").returncode == 0 and calls(tmp_path) == [0, 1, 1, 2]

    entries()[0].write_bytes(entries()[0].read_bytes()[:-20])
    assert tool("dnntest", "run", "toy").returncode == 0
    assert len(calls(tmp_path)) == 5 and squares(toy) == [0, 1, 4]


@pytest.mark.parametrize("result", [Suite(torch.rand(3, 2)), {"w": torch.ones(9)}, list(range(9))], ids=type)
def test_every_kind_of_entry_is_computed_again_however_it_is_damaged(result, monkeypatch):
    monkeypatch.setenv("DNNTEST_CODE_VERSION", "1")
    cell = stored(lambda: result)
    cell()
    [entry] = (path for path in Path(os.environ["DNNTEST_CACHE"]).rglob("*.*") if path.suffix not in (".lock", ".sum"))
    size = len(sound := entry.read_bytes())
    flipped = [sound[:i] + bytes([sound[i] ^ 1]) + sound[i + 1 :] for i in (0, size // 2, size - 4)]
    for damaged in [*(sound[:kept] for kept in (0, 1, size // 2, size - 1)), *flipped]:
        entry.write_bytes(damaged)
        with pytest.warns(UserWarning, match="damaged") as said:
            assert len(cell()) == len(cell()) == len(result)
        assert len(said) == 1 and entry.stat().st_size == size and entry.read_bytes() != damaged


def test_two_runs_share_one_cache_and_a_command_clears_it(toy, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PAUSE", "0.3")
    runs = [subprocess.Popen([*RUN, "-p", "count", "8", "--out", out], cwd=tmp_path) for out in "ab"]
    assert [run.wait() for run in runs] == [0, 0] and sorted(calls(tmp_path)) == list(range(8))
    assert squares(tmp_path / "a/toy") == squares(tmp_path / "b/toy") == [n * n for n in range(8)]
    assert "square 8 files" in " ".join(tool("dnntest", "cache").stdout.split())
    assert tool("dnntest", "cache", "clear").returncode == 0 and entries() == []


MODEL = """
import torch
from parts import activation

class Net(torch.nn.Linear):
    def forward(self, x):
        return activation(super().forward(x)) + 0

def build():
    net = Net(1, 2, bias=False)
    net.weight.data.fill_(1)
    return net
"""


@stored
def total(subject, suite, scale):
    return scale * float(subject.outputs(suite).sum())


def test_changed_parameters_data_weights_or_code_are_never_stale(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNTEST_CODE_VERSION", "1")

    def result(model=MODEL, parts="x", x=2.0, scale=1):
        (tmp_path / "model.py").write_text(model)
        (tmp_path / "parts.py").write_text(f"activation = lambda x: {parts}\n")
        sys.modules.pop("parts", None)
        return total(load_subject(f"{tmp_path / 'model.py'}:build"), Suite(torch.tensor([[x]])), scale)

    assert [result(), result(scale=3), result(x=5.0)] == [4, 12, 10]
    assert [result(MODEL.replace("fill_(1)", "fill_(4)")), result(MODEL.replace("+ 0", "+ 1"))] == [16, 6]
    assert [result(parts="x * x"), result()] == [8, 4]
    assert len(list(Path(os.environ["DNNTEST_CACHE"]).rglob("*.json"))) == 6
