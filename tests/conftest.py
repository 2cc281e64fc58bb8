"""Every test runs offline, in a cache of its own, and sees real data only by asking for it."""

import compileall
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from itertools import takewhile
from pathlib import Path

import pytest
import toy as toy_paper
from forked import run_script
from tls_proxy import NGINX_PROGRAM, Proxy

# Two workers share two cores. This must be set before PyTorch is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
DATA = os.environ.get("DNNTEST_DATA")


def pytest_addoption(parser):
    parser.addoption("--require-all", action="store_true", help="fail, not skip, without real data or a browser")


def pytest_sessionstart(session):
    """Compile the package once. Where Python is told to write no bytecode, every test's process would compile it."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "dnntest", quiet=2)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("DNNTEST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("DNNTEST_OFFLINE", "1")
    monkeypatch.setenv("DNNTEST_PROGRESS", "off")
    monkeypatch.setenv("DNNTEST_DEVICE", "cpu")
    monkeypatch.setattr("dnntest.core.store.Resuming.folder", None)  # which a study that is left unfinished would keep


@pytest.fixture(autouse=True)
def no_pretrained_weights(request, monkeypatch, tmp_path_factory):
    """Unless a test is `full`, it does the same whichever models this machine happens to have downloaded."""
    if request.node.get_closest_marker("full"):
        return
    empty = str(tmp_path_factory.getbasetemp() / "no-models")
    monkeypatch.setenv("HF_HUB_CACHE", empty)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", empty)  # the variables are read only at import
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def trained_once(monkeypatch, tmp_path_factory):
    """One cache for all the tests that ask, so that each small model is trained once in a run."""
    base = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("DNNTEST_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"))


@pytest.fixture
def missing(request):
    return pytest.fail if request.config.getoption("--require-all") else pytest.skip


@pytest.fixture
def real_data(missing, monkeypatch):
    if not DATA or not Path(DATA).is_dir():
        missing("Set DNNTEST_DATA to a folder with the real data sets (docs/development.md lists them).")
    monkeypatch.setenv("DNNTEST_DATA", str(Path(DATA).resolve()))
    return Path(DATA).resolve()


@pytest.fixture
def page(missing):
    """A browser page that can reach loopback and files only. `page.refused` lists whatever else it asked for."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Install chromium.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.refused = []
        page.route(
            lambda url: not url.startswith(("file:", "http://127.0.0.1:")),
            lambda route: (page.refused.append(route.request.url), route.abort()),
        )
        yield page
        browser.close()


@pytest.fixture
def proxy(missing, tmp_path_factory):
    if not NGINX_PROGRAM:
        missing("Install nginx.")
    yield (proxy := Proxy(tmp_path_factory.mktemp("proxy")))
    proxy.stop()


@pytest.fixture
def served():
    """Start `dnntest serve` or `dnntest annotate` for scripts. Gives its process, and the links that it printed."""
    servers = []

    def start(command, survey, *options):
        words = [Path(sys.executable).with_name("dnntest"), command, survey.folder, "--scripted", *map(str, options)]
        servers.append(server := subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        said = "".join(takewhile(lambda line: "Ctrl-C" not in line, server.stdout))
        assert "http" in said, said
        server.said = said
        return server, *re.findall(r"http://\S+", said)

    yield start
    for server in servers:
        server.kill()
        server.wait()
        server.stdout.close()


@pytest.fixture
def tool(tmp_path):
    """Run a command of this environment, from an empty folder. Unless `fresh`, `dnntest` is spared its imports."""

    def run(name, *words, cwd=tmp_path, fresh=False):
        command = [Path(sys.executable).with_name(name), *map(str, words)]
        if name in ("dnntest", "python") and not fresh:
            return run_script(command[name == "python" :], cwd)
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)

    return run


@pytest.fixture
def quick_run(tool, tmp_path):
    """Run a paper. A dry run must then list just its replicates, and find all their cells in the cache."""

    def run(paper, *words):
        done = tool("dnntest", "run", paper, *words)
        assert done.returncode == 0, done.stderr
        work = json.loads((tmp_path / "runs" / paper / "run.json").read_text())["work"]
        dry = tool("dnntest", "run", paper, *words, "--dry-run").stdout
        rows = re.findall(r"^  (\w+) +(\d+) +(\d+)$", dry, re.MULTILINE)
        assert len(rows) > 1 and all(
            int(cached) == int(cells) <= work[name]["cells"] for name, cells, cached in rows
        ), dry
        measured = sorted(path.name.partition(".")[0] for path in (tmp_path / "runs" / paper / "replicates").iterdir())
        assert sorted(re.findall(r"^  (\S+) +not recorded$", dry, re.MULTILINE)) == measured

    return run


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The folder that a run of the toy paper writes."""
    toy_paper.write(tmp_path)
    monkeypatch.setenv("DNNTEST_PAPERS", str(tmp_path))
    monkeypatch.setenv(
        "DNNTEST_CODE_VERSION", "1"
    )  # its cell is a user's code, which the cache keeps only under a version
    monkeypatch.setenv("DNNTEST_SETTINGS", str(tmp_path / "mine.ini"))
    return tmp_path / "runs" / "toy"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The address of a JupyterLab on loopback, with `{}` for a notebook in tmp_path."""
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    monkeypatch.delenv("DNNTEST_PROGRESS")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        token = "t" + secrets.token_hex()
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
