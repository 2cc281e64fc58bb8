"""The benchmarks and `dnntest new`, as a researcher meets them, and their statistics against dnn-tip."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from dnn_tip.apfd import apfd_from_order
from dnn_tip.prioritizers import cam
from torch import nn

from dnntest import Suite
from dnntest.bench import Case, Leaderboard, fixed_case, recorded, run_benchmark, running
from dnntest.bench.prioritisation import additional_order
from dnntest.bench.retraining import retraining
from dnntest.bench.running import BENCHMARKS
from dnntest.bench.terms import METHODS as MEANINGS
from dnntest.coverage import NC
from dnntest.generators import FGSM
from dnntest.models import Recipe
from dnntest.mutation import FAULTS
from dnntest.stats import apfd
from dnntest.studies import _uploads
from dnntest.studies.replicates import replicates_in

METHODS = """
import torch

def gini(subject, suite, train):
    return 1 - subject.outputs(suite).double().softmax(1).square().sum(1)

def crash(subject, suite, train):
    raise ValueError("50% <b>wrong</b> & \\\\input{x}")

def nan(subject, suite, train):
    return torch.full((len(suite),), torch.nan)

def peek(subject, suite, train):
    return subject.predict(suite) != subject.labels(suite)

def by_place(subject, suite, train):
    return subject.predict(suite) != torch.tensor([int(name.split("/")[-1]) % 10 for name in suite.ids])
"""


def blobs():
    def build():
        return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 3))

    draws = torch.Generator().manual_seed(0)
    x = torch.randn(700, 4, generator=draws)
    items = Suite(x, (x[:, :3] + 0.3 * torch.randn(700, 3, generator=draws)).argmax(1))
    recipe = Recipe(epochs=3, learning_rate=0.2, weight_decay=1e-4)
    return Case("blobs", build, items[:200], items[200:], recipe=recipe)


def resize(monkeypatch, name, **sizes):
    monkeypatch.setitem(BENCHMARKS[name].plans, "quick", replace(BENCHMARKS[name].plans["quick"], **sizes))


def test_apfd_and_the_additional_order_agree_with_dnn_tip():
    random = np.random.default_rng(0)
    for _ in range(20):
        failed = random.random(80) < 0.3
        order = random.permutation(80)
        assert apfd(failed[order]) == pytest.approx(apfd_from_order(failed.astype(int), order))
        hits = random.random((40, 60)) < 0.08
        ours = additional_order(torch.from_numpy(hits))
        theirs = list(cam(hits.sum(1), hits.copy()))
        adding = len(np.unique(hits[ours].cumsum(0).astype(bool).sum(1)))  # after these, only ties may differ
        assert ours[:adding] == theirs[:adding] and (hits[ours].sum(1) == hits[theirs].sum(1)).all()


@pytest.mark.full
def test_every_fault_changes_what_is_trained():
    case = blobs()
    weights = {
        tuple(replace(case, recipe=recipe).trained([0])[0].outputs(case.test[:3]).flatten().tolist())
        for recipe in [case.recipe, *(fault(case.recipe, 0.75 if fault.graded else 1) for fault in FAULTS)]
    }
    assert len(weights) == len(FAULTS) + 1 > 15


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_recorded_run_is_of_todays_plan_and_its_verdicts_are_earned(name):
    board = recorded(name)
    replicates = replicates_in(running._record_folder(name))
    plan = BENCHMARKS[name].plans["reference"]
    assert len(replicates) == len(running._recorded_replicates(name)) > 0  # none is of another design
    for replicate in replicates:
        assert replicate.subject in plan.subjects and replicate.seed in plan.seed_list
        assert len(replicate.made["commit"]) == 40
    assert board.failures.empty and not board.run["methods"] and set(board.results["method"]) <= set(MEANINGS)
    for row in board.tables.get("claims", pd.DataFrame()).itertuples():
        assert row.verdict == "inconclusive" or row.control_verdict != row.verdict
    if name == "adequacy":
        assert board.tables["faults"].query("fault == 'none'")["killed by"].mean() <= 0.05


def test_a_constant_criterion_is_named_and_is_in_no_mean():
    board = recorded("adequacy")
    assert board.table("digits").set_index("method").loc["TKNP", "correlation"] == "constant"
    nine = ["NC", "KMNC", "NBC", "SNAC", "TKNC", "NLC", "LSA", "DSA", "MDSA"]
    rows = board.results.query("subject == 'imdb' and metric == 'spearman'")
    claim = board.tables["claims"].set_index("claim").loc["coverage/imdb"]
    assert claim["measured"] == pytest.approx(rows[rows["method"].isin(nine)]["value"].mean())
    assert "TKNP" in claim["finding"] and "TKNP" not in set(board.comparisons.query("metric == 'spearman'")["method"])


def test_a_leaderboard_of_format_1_opens():
    board = Leaderboard.load(Path(__file__).parent / "stored/bench-format-1")
    assert board.table("imdb").iloc[1].tolist()[0] == "mean DeepGini" and len(board.tables["claims"]) == 6
    assert "Does it hold here? No." in board._repr_html_() and "imdb, 5 seeds" in board.latex()


@pytest.mark.full
def test_the_record_grows_a_seed_at_a_time(monkeypatch, tmp_path):
    plans = BENCHMARKS["prioritisation"].plans
    monkeypatch.setitem(plans, "reference", replace(plans["reference"], subjects=("blobs",), seeds=3))
    monkeypatch.setattr(running, "fixed_case", lambda name, share: blobs())
    monkeypatch.setattr(running, "_record_folder", lambda name: tmp_path)
    running.record("prioritisation", seeds=1)
    [first] = tmp_path.iterdir()
    before = first.read_bytes()
    page = recorded("prioritisation")._repr_html_()
    assert "1 of the 3 planned" in page and "too few seeds to name a winner" in page
    running.record("prioritisation")
    assert first.read_bytes() == before and len(list(tmp_path.iterdir())) == 3
    at_once = run_benchmark("prioritisation", profile="reference")
    pooled, whole = (board.results.query("metric != 'seconds'") for board in (recorded("prioritisation"), at_once))
    assert pooled.equals(whole)


@pytest.mark.full
def test_todays_code_gives_a_recorded_order_on_resnet56(real_data):
    kind = BENCHMARKS["prioritisation"]
    [trial] = kind.of(fixed_case("resnet56"), kind.plans["reference"], [100])
    then = recorded("prioritisation").results.set_index(["subject", "seed", "method", "metric"])["value"]
    now = trial.judge(trial.baselines()["DeepGini"])
    assert now["apfd_clean"] == pytest.approx(then["resnet56", 100, "DeepGini", "apfd_clean"], abs=0.01)


@pytest.mark.full
def test_good_and_bad_methods_from_the_command_line(tool, tmp_path, trained_once):
    (tmp_path / "mine.py").write_text(METHODS)
    words = [f"--method=mine.py:{name}" for name in ("gini", "crash", "nan", "peek", "by_place")]
    done = tool("dnntest", "bench", "prioritisation", *words, "--out", "out")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    results = pd.read_csv(tmp_path / "out/results.csv")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert list(results) == ["method", "subject", "seed", "metric", "value"]
    means = results.query("metric == 'apfd_clean'").groupby("method")["value"].mean()
    assert means["gini"] == pytest.approx(means["DeepGini"], abs=1e-4) and means["gini"] > 0.85
    assert (
        abs(means["random"] - 0.5) < 0.1 and means["by_place"] < 0.62 and not {"crash", "nan", "peek"} & {*means.index}
    )
    for said in ("50% &lt;b&gt;wrong", "(mine.py, line 8)", "It returned NaN", "gets no test labels"):
        assert said in page
    compared = pd.read_csv(tmp_path / "out/comparisons.csv").set_index(["metric", "method", "against"])
    row = compared.loc["apfd_clean", "gini", "random"]
    assert row["a12"] == 1 and row["low"] > 0 and row["p"] < row["p_holm"] < 0.05
    if shutil.which("pdflatex"):
        whole = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{out/table}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", whole], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


@pytest.mark.full
def test_adequacy_on_ones_own_model_trains_nothing_twice(monkeypatch, tmp_path):
    resize(monkeypatch, "adequacy", suites=30, tolerance=1)
    monkeypatch.setattr("dnntest.bench.adequacy.FAULTS", FAULTS[:3])
    first = run_benchmark("adequacy", {"mine": NC()}, subjects=blobs(), out=tmp_path / "out")
    values = first.results.query("metric == 'spearman'").pivot(index="seed", columns="method", values="value")
    assert first.failures.empty and values.shape == (3, 15) and values["mine"].equals(values["NC"])
    assert set(pd.read_csv(tmp_path / "out/claims.csv")["origin"]) == {"extension"}
    for name in ("retraining.train_classifier", "cases.train_classifier", "trial.outcome"):
        monkeypatch.setattr(f"dnntest.bench.{name}", None)
    again = run_benchmark("adequacy", subjects=blobs())
    assert again.results.equals(first.results.query("method != 'mine'").reset_index(drop=True))


@pytest.mark.full
def test_generation_holds_a_method_to_its_budget(monkeypatch):
    def endless(subject, seeds, train):
        while True:
            subject.predict(train)

    resize(monkeypatch, "generation", seeds=1, passes=800, steps=60)
    board = run_benchmark(
        "generation", {"FGSM": FGSM(0.1), "endless": endless}, subjects=fixed_case("digits", share=0.25)
    )
    assert board.failures["method"].tolist() == ["endless"] and "far past its budget" in repr(board)
    found = board.results.pivot(index="method", columns="metric", values="value").drop(columns="seconds")
    assert found.loc["FGSM (yours)"].equals(found.loc["FGSM"]) and found.loc["FGSM", "valid_failures"] > 20
    assert found.loc["PGD", "attempts"] <= 800 / 20 < found.loc["FGSM", "attempts"] <= 800 / 2
    assert found.loc["noise (control)", "valid_failures"] < 0.1 * found.loc["noise (control)", "failures"]


def test_a_training_can_be_sent_to_a_worker():
    case = blobs()
    packer = _uploads.Packer({})
    cell = {"start": case.untrained(0), "splits": case.splits, "recipe": FAULTS[0](case.recipe, 0.5), "seed": 0}
    function, sent = _uploads.unpack(packer.pack((retraining.function, cell))[0], packer.parcels)
    assert function(**sent)["test"].equal(retraining(**cell)["test"])


@pytest.mark.full
def test_a_new_paper_runs_at_once(tool, tmp_path):
    assert tool("dnntest", "new", "mine").returncode == 0 and tool("dnntest", "new", "mine").returncode == 2
    done = tool("dnntest", "run", "mine")
    assert done.returncode == 0 and "reproduced" in done.stdout, done.stderr
    assert 'href="mine/paper.html"' in (tmp_path / "runs/index.html").read_text("utf-8")
    assert 'run_paper("mine"' in (tmp_path / "mine/test_mine.py").read_text()
