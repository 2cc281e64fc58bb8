"""The recorded runs are of today's rules, their verdicts are earned, and the README says what they say."""

import json
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

from dnntest.studies import find_paper
from dnntest.studies._headlines import finding
from dnntest.studies._verdicts import read_verdicts

ROOT = Path(__file__).parents[1]
TABLES = {
    "composite-relations": ["table1", "table2"],
    "mutation-testing": ["table3", "table4"],
    "neuron-coverage": ["correlations"],
    "erroneous-properties": ["table4", "table5"],
    "input-validity": [],
}
pytestmark = pytest.mark.parametrize("paper", TABLES)


def stated(paper):
    tables = [pd.read_csv(ROOT / "data/published" / paper / f"{name}.csv") for name in TABLES[paper]]
    return import_module(f"dnntest.experiments.{paper.replace('-', '_')}").claims(*tables)


def recorded(paper):
    return read_verdicts(ROOT / "data/reference" / paper).rows


def test_it_is_of_the_reference_profile_and_todays_rules(paper):
    run = json.loads((ROOT / "data/reference" / paper / "run.json").read_text())
    used, wanted = ({"scripted": False} | own for own in (run["parameters"], find_paper(paper).resolve("reference")))
    assert (run["status"], used) == ("finished", wanted) and not used["scripted"]
    assert {name: row["rule"] for name, row in recorded(paper).items()} == {c.name: str(c.rule) for c in stated(paper)}


def test_a_decided_verdict_is_a_recount_or_has_a_control_that_differs(paper):
    rows = recorded(paper)
    for claim in stated(paper):
        if (row := rows[claim.name])["verdict"] in ("reproduced", "contradicted") and claim.origin != "reanalysis":
            assert row["control"] and row["control_verdict"] not in ("", row["verdict"]) and row["units"] >= 3


def test_the_readme_gives_each_headline_as_recorded(paper):
    [line] = (line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if line.startswith(f"| [{paper}]"))
    rows, headlines = recorded(paper), [claim for claim in stated(paper) if claim.headline]
    assert 1 <= len(headlines) <= 4 and line.count("**") == 2 * len(headlines)
    for claim in headlines:
        row = rows[claim.name]
        verdict = row["verdict"].capitalize() + " by recount" * (claim.origin == "reanalysis")
        assert f"{claim.statement} **{verdict}.**" in line
        assert not row["finding"] or finding(row) in line
