"""Run All in a real JupyterLab."""

import json
import secrets
import shutil
import socket
import subprocess
import sys
import time

import pytest

from dnntest.studies import find_paper


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The address of a JupyterLab on loopback, with `{}` for a notebook in tmp_path."""
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    monkeypatch.delenv("DNNTEST_PROGRESS")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], "t" + secrets.token_hex()
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path) as server:
        for _ in range(240):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.25)
        yield f"http://127.0.0.1:{port}/lab/tree/{{}}?token={token}"
        server.terminate()


@pytest.mark.full
def test_run_all_shows_progress_and_writes_the_results(lab, page, tmp_path):
    shutil.copy(find_paper("composite-relations").path, tmp_path / "paper.ipynb")
    page.set_viewport_size({"width": 1280, "height": 8000})  # JupyterLab draws only the cells in view
    page.set_default_timeout(300_000)
    page.goto(lab.format("paper.ipynb"))
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    page.wait_for_selector(".widget-hprogress", state="attached")
    record = tmp_path / "runs/composite-relations/run.json"
    for _ in range(600):
        if json.loads(record.read_text())["status"] == "finished":
            break
        page.wait_for_timeout(500)
    assert json.loads(record.read_text())["status"] == "finished"
    assert record.with_name("claims.csv").exists()
