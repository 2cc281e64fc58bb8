"""The neuron coverage thesis, end to end."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import pearsonr

from dnntest.experiments import neuron_coverage as experiment
from dnntest.experiments.neuron_coverage.attacks import Attacks, Configuration
from dnntest.studies import find_paper
from dnntest.studies.replicates import Replicate

PAPER = "neuron-coverage"
REFERENCE = Path(__file__).parents[1] / "data/reference" / PAPER


@pytest.mark.full
def test_quick_run_and_its_page(tmp_path, page, quick_run):
    quick_run(PAPER)
    folder = tmp_path / "runs" / PAPER
    claims = pd.read_csv(folder / "claims.csv", index_col="claim")
    assert claims.verdict["less-natural"] == "not run" and not claims.evidence.any()

    # The seeds' NC and the correlations, worked out again with nothing but the module and SciPy.
    suites = pd.read_csv(folder / "tables/suites.csv")
    dense = suites.query("model == 'fcnet5'")
    p = find_paper(PAPER).resolve("quick")
    sizes = {"epochs": p["digit_epochs"][0], "per_class": p["per_class"], "reference_size": 1, "layers": 1}
    target = experiment.prepare("dnntest:fcnet5", "digits", seed=0, **sizes)
    net = target.subject.model
    sums = [net[: i + 1](target.seeds.x).relu().sum(0) for i, layer in enumerate(net) if hasattr(layer, "weight")]
    covered = torch.cat([(s - s.min()) / (s.max() - s.min()) > 0.2 for s in sums])
    assert dense["NC 0.2"].iloc[0] == pytest.approx(covered.sum().item() / 478, abs=1e-5)

    attacks = dense.query("attack != 'none' and layer != 'all'").groupby("attack")
    moved = [group for _, group in attacks if np.ptp(group.success) > 0.0999]
    mean = np.tanh(np.mean([np.arctanh(pearsonr(group["NC 0.2"], group.success)[0]) for group in moved]))
    measured = claims.query("subject == 'fcnet5 on digits'").measured
    assert measured["fewer-defects"] == pytest.approx(mean, abs=1e-3)

    pgd = suites.query("attack == 'PGD' and layer != 'all'")
    all_row = pd.read_csv(folder / "tables/table5_1.csv", index_col="model").loc["all"]
    printed = float(str(all_row["PGD t=0.2"]).replace("\N{MINUS SIGN}", "-"))
    assert printed == pytest.approx(pearsonr(pgd["NC 0.2"], pgd.success)[0], abs=0.006)

    page.goto((folder / "paper.html").as_uri())
    assert page.refused == [] and page.locator("math").count() > 10 and page.locator("img").count() >= 11
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.getAttribute('href').slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []


@pytest.mark.full
def test_recorded_replicates_are_what_this_code_gives(real_data):
    """One weak attack, and the two suites that a coin moved. On another processor, one answer may differ."""
    p = SimpleNamespace(**find_paper(PAPER).resolve("reference"))
    [grid], [dose] = (REFERENCE.glob(f"{name}_resnet56*seed-{p.seed}.*") for name in ("grid", "dose"))
    sizes = {"per_class": p.photo_per_class, "layers": p.photo_layers, "reference_size": 200}
    target = experiment.prepare(p.photo_models[0], p.photo_data, epochs=None, seed=p.seed, **sizes)
    unscored = {"extractor": None, "scored_images": None, "seed": p.seed}

    def check(again, recorded, keys):
        both = again.merge(recorded, on=keys)
        assert len(both) == len(again)
        assert both["NC 0.2_x"].tolist() == pytest.approx(both["NC 0.2_y"].tolist(), abs=0.003)
        assert both["success_x"].tolist() == pytest.approx(both["success_y"].tolist(), abs=0.03)

    weak = Configuration("weak PGD", p.photo_weak_epsilons[-1])
    attacks = Attacks([], [], [], [], pgd_steps=1, cw_steps=1, cw_rounds=1, cw_rate=1)  # weak PGD uses none of these
    with pytest.warns(match="scores are rough"):
        suites = experiment.scored_suites(
            target.subject, target.seeds, target.reference, attacks=attacks, listed=[weak], **unscored
        )
    check(suites, Replicate.load(grid).tables["suites"], ["attack", "strength", "weight"])

    doses = experiment.dose_response(
        target.subject, target.seeds, distances=p.photo_distances[-1:], doses=[], **unscored
    )
    check(doses["doses"], Replicate.load(dose).tables["doses"], ["steered", "epsilon"])
