"""The wheel holds everything that a paper needs, away from the clone."""

import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.full
def test_the_wheel_runs_a_paper(tool, tmp_path, monkeypatch):
    assert tool("python", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT).returncode == 0
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    bundled = {path.name for path in (site / "dnntest/_bundled/papers").iterdir()}
    assert bundled == {path.name for path in (ROOT / "papers").glob("*.ipynb")}
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert str(site) in tool("python", "-c", "from dnntest.studies import *; print(list_papers()[0].path)").stdout
    done = tool("dnntest", "run", "composite-relations", "-p", "per_suite", "12", "-p", "repeats", "1")
    assert done.returncode == 0, done.stderr
    assert "Reference run: timm:resnet50" in (tmp_path / "runs/composite-relations/paper.html").read_text("utf-8")
