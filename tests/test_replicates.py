"""Measuring, recording, pooling and judging, as a user does them, on a paper that takes no time."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from scipy.stats import t
from toy import calls

pytestmark = pytest.mark.full

SOURCE = """
import os
from functools import partial
from typing import Literal
import pandas as pd
from dnntest.stats import Estimate, student
from dnntest.studies import FROM_PROFILE, Claim, Control, Count, Evidence, Planned, Rival, Rule, Seed, Study
---
profile = "quick"
out = "runs"
settings = ""
seed: Seed = FROM_PROFILE  # The first seed
repeats: Count = FROM_PROFILE  # How many seeds
height: Count = FROM_PROFILE  # The design
sign: Literal["plus", "minus"] = "plus"  # A choice
---
def drop(seed, height):
    with open("calls.txt", "a") as calls:
        calls.write(f"{seed} ")
    if str(seed) == os.environ.get("BREAK"):
        raise ArithmeticError("dropped")
    return {"bounces": pd.DataFrame({"bounce": [height + seed]})}

def plan(p):
    return [
        Planned("drop", "my_ball & co", seed, design={"height": p.height}, measure=drop,
                prepare=partial(dict, seed=seed, height=p.height))
        for seed in range(p.seed, p.seed + p.repeats)
    ]

def bounces(pool, choices):
    values = pool.table("bounces")["bounce"] * {"plus": 1, "minus": -1}[choices.sign]
    none, some = Control("clay", Estimate(-2, -3, -1)), Control("rubber", Estimate(9, 8, 10))
    return Evidence(student(values), units=len(values), if_false=none, if_true=some, rival=Estimate(0, -1, 0.1))

wind = Rival("It is the wind.", "Its share", Rule(low=0.5))
claims = [Claim("bounces", "It bounces.", "", "The bounce", Rule(low=1), headline=True, choices=["sign"], rival=wind)]
study = Study("ball", globals())
study.measure(plan, claims)
study.judge(claims, {"bounces": bounces})
study.overview(claims)
---
study.tables("bounces", lambda pool: pool.table("bounces"))
study.finish()
"""
PROFILES = """
[ball]
seed = 0
repeats = 3
[ball.quick]
height = 5
[ball.reference]
height = 20
[ball.renamed]
extends = quick
"""


@pytest.fixture
def ball(tmp_path, tool):
    cells = [new_markdown_cell("# A ball"), *(new_code_cell(source.strip()) for source in SOURCE.split("---"))]
    nbformat.write(new_notebook(cells=cells), tmp_path / "ball.ipynb")  # with no tags, as a cleaner leaves it
    (tmp_path / "ball.profiles.ini").write_text(PROFILES)

    def command(words, status=0):
        done = tool("dnntest", *words.split())
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    return command


def test_recording_adds_what_is_missing_and_a_stop_costs_one_replicate(ball, tmp_path, monkeypatch):
    record = tmp_path / "reference/ball"
    ball("run ball --profile reference --record --replicate *seed-0")
    [first] = record.iterdir()
    before = first.read_bytes()

    monkeypatch.setenv("BREAK", "1")
    assert "In the replicate drop_my-ball-co_seed-1" in ball("run ball --profile reference --record", status=1)
    listed = " ".join(ball("run ball --profile reference --dry-run").split())
    assert "seed-1 not recorded" in listed and "seed-2 recorded, in" in listed

    monkeypatch.delenv("BREAK")
    shutil.rmtree(os.environ["DNNTEST_CACHE"])
    (tmp_path / "calls.txt").unlink()
    ball("run ball --profile reference --record")
    assert calls(tmp_path) == [1] and len(list(record.iterdir())) == 3 and first.read_bytes() == before
    assert pd.read_csv(tmp_path / "runs/ball/claims.csv")["measured"].tolist() == [21]
    assert not (tmp_path / "runs/ball/.dnntest/resume").exists()


def test_runs_pool_with_the_record_and_unlike_ones_stand_apart(ball, tmp_path):
    ball("run ball --profile reference --record")
    ball("run ball --profile reference -p seed 2 --out mine")
    assert "not evidence" in ball("run ball --profile renamed --out low")
    (tmp_path / "calls.txt").unlink()

    said = ball("judge ball mine mine/ball low --with-reference --out all")
    assert "counts once" in said and "differ in the setting height" in said and not calls(tmp_path)
    high, low = (row for _, row in pd.read_csv(tmp_path / "all/claims.csv").sort_values("measured")[::-1].iterrows())
    assert (high["subject"], high["units"], high["by_seed"]) == ("my_ball & co (height 20)", 5, "20; 21; 22; 23; 24")
    assert high["high"] == pytest.approx(22 + t.ppf(0.975, 4) * 2.5**0.5 / 5**0.5, rel=1e-5)
    assert (high["verdict"], high["rival_verdict"], high["evidence"]) == ("reproduced", "ruled out", True)
    assert (low["measured"], low["evidence"]) == (6, False)
    specifications = pd.read_csv(tmp_path / "all/specifications.csv").query("subject == @high.subject")
    assert specifications[["sign", "verdict"]].to_numpy().tolist() == [
        ["plus", "reproduced"],
        ["minus", "contradicted"],
    ]
    assert (tmp_path / "all/figures/forest-bounces.pdf").read_bytes().startswith(b"%PDF")
    if shutil.which("pdflatex"):
        inputs = "".join(rf"\input{{{path}}}" for path in (tmp_path / "all/tables").glob("*.tex"))
        start = r"\documentclass{article}\usepackage{array,booktabs,longtable}\begin{document}"
        (tmp_path / "whole.tex").write_text(start + inputs + r"\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "whole"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)

    paper = tmp_path / "ball.ipynb"
    paper.write_text(paper.read_text().replace("Rule(low=1)", "Rule(low=-30)"))
    ball("judge ball -p sign minus --out all")
    [changed] = pd.read_csv(tmp_path / "all/claims.csv")["changed"]
    assert "not the committed rule, which is above 1" in changed and "the committed choice is plus" in changed

    assert "holds a run" in ball("judge ball mine --out mine/ball", status=2)
    assert "is a judgement" in ball("judge ball all --out again", status=2)


def test_a_sweep_pools_its_replicates(ball, tmp_path):
    (tmp_path / "seeds.toml").write_text('paper = "ball"\n[parameters]\nrepeats = 2\n[sweep]\nseed = [0, 2]\n')
    ball("sweep seeds.toml")
    assert pd.read_csv(tmp_path / "sweeps/seeds/pooled/claims.csv")[["measured", "units"]].to_numpy().tolist() == [
        [6.5, 4]
    ]


def test_a_paper_that_exits_early_has_failed(ball, tmp_path):
    paper = tmp_path / "ball.ipynb"
    paper.write_text(paper.read_text().replace("study.finish()", "raise SystemExit"))
    assert "stopped before study.finish()" in ball("run ball", status=1)
    assert not (tmp_path / "runs/ball/paper.html").exists()


@pytest.mark.parametrize("paper", ["composite-relations", "mutation-testing", "neuron-coverage"])
def test_a_record_is_judged_with_no_model_data_or_network(paper, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no models"))
    earlier = [Path(__file__).parent / "stored/run-format-2", "--with-reference"] if paper.startswith("comp") else []
    done = tool("dnntest", "judge", paper, *earlier, "--out", "judged")
    assert done.returncode == 0, done.stderr
    out = tmp_path / "judged"
    assert not list(Path(os.environ["DNNTEST_CACHE"]).rglob("*.sum"))
    assert len(list(out.glob("figures/*.pdf"))) == (out / "paper.html").read_text("utf-8").count("min-width:")
    tables = json.loads((out / "run.json").read_text())["tables"]
    assert len(tables) > 5 and all((out / f"tables/{name}.tex").is_file() for name in tables)
    if earlier:
        stored = pd.read_csv(earlier[0] / paper / "claims.csv").set_index("claim")["measured"]
        shown = pd.read_csv(out / "claims.csv").query("side == 'Your runs'").set_index("claim")["measured"]
        assert shown[stored.index].equals(stored)
