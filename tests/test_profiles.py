"""Each `paper` profile is its published grid, and a slice of it runs."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from dnntest import load_subject, load_suite
from dnntest.core.errors import InputError
from dnntest.coverage import Watcher
from dnntest.studies import find_paper, list_papers
from dnntest.studies.runner import record_reference


def published(name):
    return SimpleNamespace(**find_paper(name).typed("paper", {}, None))


def test_the_paper_profiles_are_the_published_grids():
    assert len(published("composite-relations").suites) * 8 == 48  # the rows of Table 2

    p = published("neuron-coverage")
    digits = load_suite("digits")[:2]
    names = [name.replace("dnntest", "random") for name in p.digit_models]
    layers = sum(len(Watcher(load_subject(name), digits).layers) for name in names) + p.photo_layers * len(
        p.photo_models
    )
    assert (layers, len(p.digit_weights) + 1, len(p.confidences) + len(p.epsilons)) == (35, 7, 6)  # Table 4.1

    p = published("mutation-testing")
    assert (len(p.ratios), len(p.sequence_models), p.training_seeds) == (3, 2, 5)
    assert len(published("erroneous-properties").models) == 8
    assert published("input-validity").outlines == [True, True, False]  # DeepJanus has no model of ImageNet's photos


@pytest.mark.full
def test_a_dry_run_says_what_is_missing_and_computes_nothing(tool):
    said = tool("dnntest", "run", "all", "--profile", "paper", "--dry-run").stdout
    for lack in (
        "the test split of imagenette: will be",
        "the file subjects.py: you supply it",
        "weights of Inception",
    ):
        assert lack in said
    assert not list(Path(os.environ["DNNTEST_CACHE"]).rglob("*.sum"))


LIGHTER = {"input-validity": ["-p", "models", "random:resnet18@imagenette"]}  # VGG-16 takes minutes
TOO_WEAK = {
    "composite-relations": ["below-union", "under-half-of-union", "costs-half-of-both"],
    "neuron-coverage": ["fewer-defects", "less-natural", "less-diverse"],
}


@pytest.mark.full
@pytest.mark.parametrize("name", [paper.name for paper in list_papers()])
def test_a_slice_runs_is_marked_and_is_never_recorded(name, real_data, tool, tmp_path, trained_once):
    done = tool("dnntest", "run", name, "--profile", "slice", *LIGHTER.get(name, ()))
    folder = tmp_path / "runs" / name
    assert done.returncode == 0, done.stderr
    assert json.loads((folder / "run.json").read_text())["status"] == "finished"
    assert "with random weights" in (folder / "paper.html").read_text("utf-8")
    claims = pd.read_csv(folder / "claims.csv", index_col="claim")
    assert not claims.loc[claims["subject"].str.contains("random weights", na=False), "evidence"].any()
    verdicts = claims.verdict
    assert all(set(verdicts[[claim]]) == {"inconclusive"} for claim in TOO_WEAK.get(name, ()))
    with pytest.raises(InputError, match="standard profile"):
        record_reference(folder)
