"""Runs and sweeps replace only their own files, and take over what the first release wrote."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import asking
import pandas as pd
import pytest
from toy import calls

from dnntest.annotation import validity_survey
from dnntest.studies import Study
from dnntest.studies._overview import write_index
from dnntest.studies._verdicts import read_verdicts

pytestmark = pytest.mark.full

STORED = Path(__file__).parent / "stored"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def released(toy):
    shutil.copytree(STORED / "run-format-1", toy.parent)
    return toy


def test_a_run_of_format_1_opens_with_its_verdict_withdrawn(released):
    [row] = read_verdicts(released)
    assert (row["measured"], row["rule"], row["verdict"]) == (4 + 9 + 16, "above 10", "withdrawn")
    assert "called reproduced with no control" in write_index(released.parent).read_text("utf-8")


def test_a_run_of_format_1_is_kept_until_its_successor_finishes(released, tool, monkeypatch):
    before = (released / "paper.html").read_bytes()
    monkeypatch.setenv("BREAK", "1")
    assert tool("dnntest", "run", "toy").returncode == 1 and (released / "previous/paper.html").read_bytes() == before
    assert "no square today" in (released.parent / "index.html").read_text("utf-8")
    monkeypatch.delenv("BREAK")
    assert tool("dnntest", "run", "toy").returncode == 0 and not (released / "previous").exists()
    assert "</b> 5<" in (released.parent / "index.html").read_text("utf-8")

    Study("toy", {"out": released.parent}).finish()  # as Run All does, with no claims this time
    assert "</b> 5<" not in (released.parent / "index.html").read_text("utf-8")


def test_answers_of_the_first_release_are_found_under_other_parameters_but_not_for_other_images(released):
    study = Study("toy", {"out": released.parent, "seed": 7})
    assert [len(study.survey(name, build).answers()) for name, build in asking.SURVEYS.items()] == [5, 8]
    others = {"stripes": asking.IMAGES[[0, 1]]}
    with pytest.warns(UserWarning, match="validity1-c813a845 are to other images"):
        new = study.survey("validity1", lambda folder: validity_survey(folder, others, checks=asking.IMAGES))
    assert new.answers().empty


def test_answers_in_a_second_copy_of_the_same_survey_are_found(released):
    asking.SURVEYS["pilot"](released / "surveys/pilot-00000000")
    for _ in range(2):
        assert len(Study("toy", {"out": released.parent}).survey("pilot", asking.SURVEYS["pilot"]).answers()) == 8


def test_a_sweep_of_format_1_is_continued(toy, tool, tmp_path):
    shutil.copytree(STORED / "sweep-format-1", out := tmp_path / "old")
    (tmp_path / "s.toml").write_text('paper = "toy"\n[sweep]\nseed = [2]\n')
    assert tool("dnntest", "sweep", "s.toml", "--out", out).returncode == 0
    assert pd.read_csv(out / "claims.csv").measured.tolist() == [29]
    assert read_verdicts(out / "runs/seed-0-f7e1fb/toy")[0]["measured"] == 5


@pytest.mark.parametrize(
    "command, users_file",
    [
        *(("run toy", name) for name in ("toy/claims.csv", "toy/paper.ipynb", "toy/run.json", "index.html")),
        *(("sweep s.toml", name) for name in ("index.html", "claims.csv")),
    ],
)
def test_a_users_file_is_refused_by_name_before_any_work(command, users_file, toy, tool, tmp_path):
    (tmp_path / "s.toml").write_text('paper = "toy"\n[sweep]\nseed = [2]\n')
    (path := tmp_path / "mine" / users_file).parent.mkdir(parents=True)
    path.write_text("mine")
    done = tool("dnntest", *command.split(), "--out", "mine")
    assert done.returncode == 2 and path.name in done.stderr and not calls(tmp_path)
    assert contents(tmp_path / "mine") == {path: b"mine"}


def test_a_users_table_is_never_replaced(toy, tool):
    (toy / "tables").mkdir(parents=True)
    (toy / "tables/squares.csv").write_text("mine")
    done = tool("dnntest", "run", "toy")
    assert done.returncode and "squares.csv" in done.stderr and (toy / "tables/squares.csv").read_text() == "mine"


@pytest.mark.parametrize(
    "command, table", [("run toy", "toy/tables/squares.csv"), ("sweep s.toml", "pooled/claims.csv")]
)
def test_a_table_that_was_edited_is_refused_before_anything_moves(command, table, toy, tool, tmp_path):
    (tmp_path / "s.toml").write_text('paper = "toy"\n[sweep]\nseed = [2]\n')
    assert tool("dnntest", *command.split(), "--out", "mine").returncode == 0
    (path := tmp_path / "mine" / table).parent.mkdir(exist_ok=True)
    path.write_text("saved;again")
    before = contents(tmp_path / "mine")
    done = tool("dnntest", *command.split(), "--out", "mine")
    assert done.returncode == 2 and path.name in done.stderr and contents(tmp_path / "mine") == before


def test_one_run_at_a_time(toy, tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PAUSE", "60")
    command = [Path(sys.executable).with_name("dnntest"), "run", "toy", "-p", "seed", "4"]
    with subprocess.Popen(command, cwd=tmp_path) as first:
        while first.poll() is None and not calls(tmp_path):
            time.sleep(0.05)
        second = tool("dnntest", "run", "toy")
        seed = json.loads((toy / "run.json").read_text())["parameters"]["seed"]
        first.send_signal(2)
    assert (second.returncode, seed) == (2, 4) and "Another dnntest is writing" in second.stderr
