"""Grid cells on a real Dask scheduler and real worker processes, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from distributed import Client
from torch import nn
from toy import calls

import dnntest
from dnntest import Subject, Suite
from dnntest.core.store import stored, stored_timing
from dnntest.studies import _cluster, run_grid

pytestmark = pytest.mark.full

BIN = Path(sys.executable).parent
MODEL = """
import os, time, torch
from parts import WIDTH

class Net(torch.nn.Linear):
    def forward(self, x):
        if log := os.environ.get("WORKER_LOG"):
            with open(log, "a") as file:
                file.write(f"{os.getpid()} {torch.get_num_threads()}\\n")
            time.sleep(0.03)
        return super().forward(x.flatten(1))

def build():
    torch.manual_seed(0)
    return Net(784, WIDTH)
"""
CELL = """
def cell(subject, suite, n):
    if n == 3:
        raise ArithmeticError("not three")
    warnings.warn("from afar")
    return {"pid": os.getpid(), "threads": torch.get_num_threads(), "sum": n * float(subject.outputs(suite).sum())}
"""


@pytest.fixture
def cluster(tmp_path):
    """A scheduler. Each of its workers has a folder and a cache of its own, and cannot import the run's files."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    with ExitStack() as stack:

        def start(name, *words, **environment):
            (folder := tmp_path / name).mkdir()
            variables = {"DNNTEST_CACHE": str(folder / "cache"), "WORKER_LOG": str(folder / "log"), **environment}
            command = [BIN / "dask", *words, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--host", address)
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        options = ["--no-nanny", "--nthreads", "1", "--host", "127.0.0.1"]
        client.start_worker = lambda name, **variables: start(name, "worker", address, *options, **variables)
        yield address, client


def test_a_paper_survives_a_killed_worker_and_equals_a_serial_run(cluster, tool, tmp_path, monkeypatch, trained_once):
    address, client = cluster
    log = tmp_path / "doomed/log"
    doomed = client.start_worker("doomed", OMP_NUM_THREADS="4")
    _ = client.start_worker("other", OMP_NUM_THREADS="4")
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "parts.py").write_text("WIDTH = 10\n")
    words = [
        "run",
        "composite-relations",
        "-p",
        "model",
        "model.py:build",
        "-p",
        "per_suite",
        "30",
        "-p",
        "repeats",
        "1",
    ]
    client.wait_for_workers(2)
    with subprocess.Popen([BIN / "dnntest", *words, "--scheduler", address], cwd=tmp_path) as run:
        while run.poll() is None and not log.exists():
            time.sleep(0.01)
        doomed.kill()
    assert run.returncode == 0
    passes = {name: (tmp_path / name / "log").read_text().splitlines() for name in ("doomed", "other")}
    each = 2 + 17 + 6 + 4  # a cell's sources, its relations, asking twice, and asking two inputs alone; no timings
    assert 0 < len(passes["doomed"]) < each and len(passes["other"]) == 6 * each
    assert {line.split()[1] for lines in passes.values() for line in lines} == {"1"}
    assert not (tmp_path / "other/cache").exists()

    assert tool("dnntest", *words, "--out", "serial").returncode == 0
    there, here = (tmp_path / out / "composite-relations" for out in ("runs", "serial"))
    assert json.loads((here / "run.json").read_text())["work"]["relation_outcomes"]["computed"] == 6
    for table in (here / "tables").iterdir():
        assert "timings" in table.name or table.read_text() == (there / "tables" / table.name).read_text()


def test_a_worker_with_other_code_is_refused(cluster, toy, tool, tmp_path):
    address, client = cluster
    other = shutil.copytree(Path(dnntest.__file__).parent, tmp_path / "other code/dnntest")
    (other / "stats/agreement.py").write_text(
        (other / "stats/agreement.py").read_text("utf-8") + "\nCHANGED = True\n", "utf-8"
    )
    client.start_worker("odd", PYTHONPATH=str(other.parent))
    done = tool("dnntest", "run", "toy", "--scheduler", address)
    assert done.returncode == 2 and "refused: its dnntest code is" in done.stderr and "Traceback" not in done.stderr
    assert calls(tmp_path) == [] and not toy.exists()


def test_local_workers_get_each_model_once_and_pass_on_errors_and_warnings(monkeypatch, request):
    names = {"os": os, "torch": torch, "warnings": warnings, "__name__": "__main__"}
    exec(CELL, names)  # as if typed into a notebook
    monkeypatch.setenv("DNNTEST_WORKERS", "2")
    monkeypatch.setenv("DNNTEST_CODE_VERSION", "1")
    request.addfinalizer(_cluster.close)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 4)
        client = _cluster.connect(2).client
    sent = []
    submit = client.submit
    workers = set(client.run(os.getpid).values())
    monkeypatch.setattr(client, "submit", lambda *args, **key: sent.append(len(args[1])) or submit(*args, **key))
    cell = stored(names["cell"])
    shared = {"subject": Subject(nn.Linear(500, 500)), "suite": Suite(torch.rand(3, 500))}

    with pytest.warns(UserWarning, match="from afar"):
        with pytest.raises(ArithmeticError, match="5 of 6 grid cells finished"):
            run_grid(cell, {n: {"n": n} for n in range(6)}, **shared)
        found = pd.DataFrame(run_grid(cell, {n: {"n": n} for n in (9, 4, 8)}, **shared)).T
        timed = run_grid(stored_timing(names["cell"]), {0: {"n": 0}}, **shared)
    total = float(shared["subject"].outputs(shared["suite"]).sum())
    assert found["sum"].tolist() == pytest.approx([9 * total, 4 * total, 8 * total], abs=1e-3)
    assert set(found["pid"]) <= workers and set(found["threads"]) == {2} and timed[0]["pid"] == os.getpid()
    assert len(sent) == 2 + 6 + 2 and sum(size > 1e6 for size in sent) == 1  # two parcels, and the cells not yet stored
    _cluster.close()
    assert not any(map(psutil.pid_exists, workers))
