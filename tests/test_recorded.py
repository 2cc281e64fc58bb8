"""The records are of today's plans and rules, their verdicts are earned, and the README says what they say."""

import runpy
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from dnntest.studies import find_paper
from dnntest.studies.replicates import replicates_in

ROOT = Path(__file__).parents[1]
SUMMARY = SimpleNamespace(**runpy.run_path(str(ROOT / "website/summary.py")))


def experiment(paper):
    return import_module(f"dnntest.experiments.{paper.replace('-', '_')}")


def readme_row(paper):
    lines = (ROOT / "README.md").read_text("utf-8").splitlines()
    [line] = (line for line in lines if f"(papers/{paper}.ipynb)" in line)
    return line


def check_earned(rows):
    for row in rows:
        if row["verdict"] in ("reproduced", "contradicted") and row["origin"] != "reanalysis":
            assert row["control"] and row["control_verdict"] not in ("", row["verdict"]) and row["units"] >= 3, row


@pytest.mark.parametrize("paper", SUMMARY.PUBLISHED)
def test_the_replicates_are_those_of_the_reference_plan_from_committed_code(paper):
    record = find_paper(paper).reference
    plan = experiment(paper).plan(SimpleNamespace(**find_paper(paper).resolve("reference")))
    recorded = {path.name for path in record.iterdir()}
    assert recorded and recorded <= {planned.file_name for planned in plan}
    missing = [planned for planned in plan if planned.file_name not in recorded]
    assert not missing or f"{len(recorded)} of its {len(plan)} planned replicates" in readme_row(paper)
    assert sum(path.stat().st_size for path in record.iterdir()) < 5e6
    for replicate in replicates_in(record):
        assert len(replicate.made["commit"]) == 40 and not replicate.trial
        texts = [table.select_dtypes(["object", "string"]).astype(str) for table in replicate.tables.values()]
        assert not any(column.str.contains(r"\w+ \w+ .*\.$").any() for text in texts for _, column in text.items())


@pytest.mark.parametrize("paper", SUMMARY.PUBLISHED)
def test_they_are_judged_by_the_committed_rules_as_the_readme_says(paper):
    rows = SUMMARY.recorded_rows(paper)
    check_earned(rows)
    assert not any(row["changed"] for row in rows)
    assert all(row["rival"] and pd.notna(row["rival_measured"]) for row in rows if row["headline"])
    assert readme_row(paper) == SUMMARY.paragraph(paper, rows), "Run: python website/summary.py"
