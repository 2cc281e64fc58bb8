"""The neuron coverage thesis, end to end."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy.stats import pearsonr

from dnntest.experiments import neuron_coverage as experiment
from dnntest.studies import find_paper

ROOT = Path(__file__).parents[1]
PAPER = "neuron-coverage"
REFERENCE = ROOT / "data/reference" / PAPER


@pytest.mark.full
def test_quick_run_and_its_page(tmp_path, page, quick_run):
    quick_run(PAPER)
    folder = tmp_path / "runs" / PAPER
    verdicts = pd.read_csv(folder / "claims.csv", index_col="claim").verdict
    assert (verdicts["naturalness"], verdicts["nc-increase"]) == ("not run", "not comparable")

    # The seeds' NC and one correlation, worked out again with nothing but the module and SciPy.
    suites = pd.read_csv(folder / "tables/suites.csv").query("model == 'fcnet5'")
    p = find_paper(PAPER).resolve("quick")
    sizes = {"epochs": p["digit_epochs"][0], "per_class": p["per_class"], "reference_size": 1, "layers": 1}
    target = experiment.prepare("dnntest:fcnet5", "digits", seed=0, **sizes)
    net = target.subject.model
    sums = [net[: i + 1](target.seeds.x).relu().sum(0) for i, layer in enumerate(net) if hasattr(layer, "weight")]
    covered = torch.cat([(s - s.min()) / (s.max() - s.min()) > 0.2 for s in sums])
    assert suites["NC 0.2"].iloc[0] == pytest.approx(covered.sum().item() / 478, abs=1e-5)
    pgd = suites.query("attack == 'PGD'")
    found = pd.read_csv(folder / "tables/correlations.csv", index_col=["outcome", "attack", "model", "criterion"])
    assert found.r["success", "PGD", "fcnet5", "NC 0.2"] == pytest.approx(
        pearsonr(pgd["NC 0.2"], pgd.success)[0], abs=1e-4
    )

    page.goto((folder / "paper.html").as_uri())
    assert page.refused == [] and page.locator("math").count() > 10 and page.locator("img").count() >= 11
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.getAttribute('href').slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []
