"""Sweeps, the index page and dry runs, on the toy paper."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from toy import calls

pytestmark = pytest.mark.full

SWEEP = 'paper = "toy"\n[sweep]\ncount = [2, 3]\nseed = [0, 2]\n'


def test_a_sweep_gathers_what_finished_and_then_resumes(toy, tool, tmp_path, monkeypatch):
    (tmp_path / "sizes.toml").write_text(SWEEP, "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("BREAK", "4")
    done = tool("dnntest", "sweep", "sizes.toml")
    out = tmp_path / "sweeps/sizes"
    assert done.returncode == 1 and "1 of 4 runs failed" in done.stderr and "count = 3; seed = 2" in done.stderr
    assert [run["finished"] for run in json.loads((out / "sweep.json").read_text())["runs"]] == [True] * 3 + [False]
    page = (out / "index.html").read_text("utf-8")
    assert "no square today" in page and "<th>count = 2; seed = 2</th>" in page and "(a trial: not evidence)" in page
    assert "reproduced</b> 13" in page

    # The sums of squares are 0 + 1 and 4 + 9, and then 0 + 1 + 4 alone.
    spread = pd.read_csv(out / "spread/claims.csv")
    assert spread[["sweep.count", "runs", "mean", "reproduced"]].to_numpy().tolist() == [[2, 2, 7, 1], [3, 1, 5, 0]]
    assert spread.variance[0] == 72 and pd.isna(spread.variance[1])
    assert pd.read_csv(out / "tables/squares.csv").square.tolist() == [0, 1, 4, 9, 0, 1, 4]
    assert pd.read_csv(out / "spread/tables/squares.csv").variance[:2].tolist() == [8, 32]

    monkeypatch.delenv("BREAK")
    before = calls(tmp_path)
    dry = tool("dnntest", "sweep", "sizes.toml", "--dry-run")
    rows = [line.split()[1:3] for line in dry.stdout.splitlines() if line.split()[:1] == ["square"]]
    assert rows == [["2", "2"], ["2", "2"], ["3", "3"], ["3", "2"]] and calls(tmp_path) == before
    (tmp_path / "sizes.toml").write_text('paper = "toy"\n[sweep]\nseed = [2]\n')
    assert tool("dnntest", "sweep", "sizes.toml").returncode == 0 and calls(tmp_path) == [*before, 4]
    assert "The sum is &lt;large&gt;." in (out / "index.html").read_text("utf-8")
    assert len(pd.read_csv(out / "claims.csv")) == 1


def test_a_dry_run_writes_nothing(toy, tool, tmp_path):
    done = tool("dnntest", "run", "toy", "--dry-run")
    assert done.returncode == 0 and "square 3 0" in " ".join(done.stdout.split())
    assert not toy.parent.exists() and not calls(tmp_path) and not list(Path(os.environ["DNNTEST_CACHE"]).iterdir())


def test_a_dry_run_fails_if_the_paper_cannot_import_its_code(toy, tool, tmp_path):
    paper = tmp_path / "toy.ipynb"
    paper.write_text(paper.read_text("utf-8").replace("import pandas as pd", "import not_installed"), "utf-8")
    done = tool("dnntest", "run", "toy", "--dry-run")
    assert done.returncode == 1 and "not_installed" in done.stderr and "Traceback" not in done.stderr
