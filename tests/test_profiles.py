"""Each `paper` profile is its published grid, and a slice of it runs."""

import json
from collections import Counter

import pandas as pd
import pytest

from dnntest._dry_run import _plan
from dnntest.core.errors import InputError
from dnntest.studies import find_paper, list_papers
from dnntest.studies.runner import record_reference


def planned(name):
    plan, counts = _plan(paper := find_paper(name), paper._typed("paper", {}, None)), Counter()
    for cells in plan.cells:
        counts[cells.function] += cells.count
    return plan, counts


def test_the_paper_profiles_are_the_published_grids():
    plan, _ = planned("composite-relations")
    assert "48 rows of Table 2" in plan.cells[0].what
    assert "the test split of imagenette" in plan.missing

    # Table 4.1: 35 target layers, 7 weights, and 3 confidences and 3 limits.
    plan, counts = planned("neuron-coverage")
    assert counts["scored_suites"] == 35 + 6 and f"it is {35 * 7 * 6:,}" in plan.notes[0]

    _, counts = planned("mutation-testing")
    assert (counts["input_scores"], counts["segment_outcomes"]) == (
        4,
        10,
    )  # a control too; five seeds

    plan, counts = planned("erroneous-properties")
    assert counts["triggering"] == 8 and plan.missing["the file subjects.py"] == "you supply it"

    plan, _ = planned("input-validity")  # DeepJanus has no model of ImageNet's photos
    assert [cells.count for cells in plan.cells if cells.function == "generated"][:3] == [5, 5, 4]


LIGHTER = {"input-validity": ["-p", "models", "random:resnet18@imagenette"]}  # VGG-16 takes minutes
TOO_WEAK = {
    "composite-relations": ["below-union", "under-half-of-union", "costs-as-one"],
    "neuron-coverage": ["defects", "naturalness", "diversity"],
}


@pytest.mark.full
@pytest.mark.parametrize("name", [paper.name for paper in list_papers()])
def test_a_slice_runs_is_marked_and_is_never_recorded(name, real_data, tool, tmp_path, trained_once):
    done, folder = tool("dnntest", "run", name, "--profile", "slice", *LIGHTER.get(name, ())), tmp_path / "runs" / name
    assert done.returncode == 0, done.stderr
    assert json.loads((folder / "run.json").read_text())["status"] == "finished"
    assert "with random weights" in (folder / "paper.html").read_text("utf-8")
    verdicts = pd.read_csv(folder / "claims.csv", index_col="claim").verdict
    assert all(verdicts[claim] == "inconclusive" for claim in TOO_WEAK.get(name, ()))
    with pytest.raises(InputError, match="standard profile"):
        record_reference(folder)
