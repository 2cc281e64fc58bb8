"""The paper on composite relations, end to end."""

import json
from pathlib import Path

import pandas as pd
import pytest

from dnntest import load_subject, load_suite
from dnntest.experiments import composite_relations as experiment
from dnntest.studies import find_paper
from dnntest.studies.replicates import replicates_in

ROOT = Path(__file__).parents[1]
PAPER = "composite-relations"
REFERENCE = ROOT / "data/reference" / PAPER


def untimed(folder):
    return {path.name: path.read_text() for path in (folder / "tables").iterdir() if "timings" not in path.name}


@pytest.mark.full
def test_quick_run_its_page_and_plain_papermill(tool, tmp_path, monkeypatch, page, quick_run):
    quick_run(PAPER, "-p", "seed", "3", "-p", "per_suite", "60")
    folder = tmp_path / "runs" / PAPER
    run = json.loads((folder / "run.json").read_text())
    assert (run["format_version"], run["status"], run["parameters"]["seed"]) == (3, "finished", 3)
    assert {(replicate.identity["items"], replicate.seed) for replicate in replicates_in(folder / "replicates")} == {
        (1000, 3)
    }
    claims = pd.read_csv(folder / "claims.csv")
    assert list(claims)[:6] == ["claim", "published", "measured", "low", "high", "verdict"]
    assert set(claims.query("kind == 'numeric'").verdict) == {"not comparable"}

    # The flips' row of Table 2, worked out again with nothing but the module and torch.flip.
    table2 = pd.read_csv(folder / "tables/table2.csv")
    net = load_subject("dnntest:lenet5").model
    digits = load_suite("digits")
    x = digits[digits.y == 6].sample(60, seed=3).x
    across, down, both = (net(x.flip(axes)).argmax(1) != net(x).argmax(1) for axes in ([3], [2], [2, 3]))
    expected = [failed.float().mean().item() for failed in (across, down, across | down, both)]
    assert len(table2) == 48
    assert table2.query("suite == 6").iloc[0, -4:].tolist() == pytest.approx(expected, abs=1e-5)

    page.goto((folder / "paper.html").as_uri())
    assert page.refused == [] and page.locator("math").count() > 10 and page.locator("img").count() >= 6
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.getAttribute('href').slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []

    # With an empty cache the model is trained again, and the same seed must still give the same tables.
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path / "other cache"))
    parameters = ["-p", "seed", "3", "-p", "per_suite", "60", "-p", "out", "plain"]
    done = tool("papermill", find_paper(PAPER).path, "out.ipynb", *parameters)
    assert done.returncode == 0 and "unknown parameter" not in done.stderr, done.stderr
    assert untimed(tmp_path / "plain" / PAPER) == untimed(folder)


@pytest.mark.full
def test_a_model_that_gives_nan_is_an_error_not_a_result(tool, tmp_path):
    (tmp_path / "nan.py").write_text("def build():\n    return lambda x: x.flatten(1)[:, :10] / 0\n")
    done = tool("dnntest", "run", PAPER, "-p", "model", "nan.py:build")
    assert done.returncode == 1 and "NaN or infinity" in done.stderr and "In the replicate outcomes_nan" in done.stderr
    assert not (tmp_path / "runs" / PAPER / "claims.csv").exists()


@pytest.mark.full
def test_a_recorded_replicate_is_what_this_code_gives(real_data):
    """Twenty photos under every relation. On another processor, one near tie may go the other way."""
    [replicate] = (replicate for replicate in replicates_in(REFERENCE) if replicate.part == "chain saw")
    subject = load_subject(replicate.made["parameters"]["model"])
    [suite] = experiment.class_suites(load_suite("imagenette", subject), ["chain saw"], limit=20).values()
    settings = {name: replicate.design[name] for name in ("angle", "shear")}
    again = experiment.relation_outcomes(subject, suite, **settings)["answers"]
    both = again.merge(replicate.tables["answers"], on=["relation", "id", "source", "label"])
    assert len(both) == 20 * 13 and (both["follow_up_x"] != both["follow_up_y"]).sum() <= 1
    assert (both["follow_up_x"] != both["source"]).any()
