"""Mutation on real architectures, the commands, and the paper."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy.stats import spearmanr
from torch import nn

from dnntest import Subject, Suite, load_subject, load_suite, mutation
from dnntest._runtime.csv_files import read_written
from dnntest.experiments import mutation_testing as experiment
from dnntest.models import reference_model
from dnntest.models._lenet import lenet
from dnntest.models._readers import Reader
from dnntest.mutation import GF, LA, LD, LR, NAI, NEB, NS, WS, Mutants, kill_matrix, mutate
from dnntest.studies import find_paper
from dnntest.studies.pools import pooled
from dnntest.studies.replicates import replicates_in

ROOT = Path(__file__).parents[1]
PAPER = "mutation-testing"
FEED_FORWARD = [GF(0.3), WS(0.1), NEB(0.1), NAI(0.1), NS(0.1), LA()]
RECURRENT = [mutation.WGF(0.5, std=1), mutation.WPR(0.5), *experiment.operators("recurrent")[2:]]
MODELS = {
    "lenet": (lambda: lenet(5, shape=(3, 32, 32)), FEED_FORWARD),
    "resnet": (
        lambda: timm.create_model("resnet18", num_classes=10, zero_init_last=False, channels=(16, 16, 32, 32)),
        [*FEED_FORWARD, LR(), LD()],
    ),
    "vit": (
        lambda: timm.models.VisionTransformer(32, 8, num_classes=10, embed_dim=16, depth=2, num_heads=2),
        [*FEED_FORWARD, LR(), LD()],
    ),
    "fused attention": (
        lambda: nn.Sequential(
            nn.Flatten(1, 2),
            nn.Linear(32, 8),
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            nn.Flatten(),
            nn.Linear(768, 10),
        ),
        [*FEED_FORWARD, NAI(0.2, layers="*self_attn*")],
    ),
    "lstm": (lambda: Reader("lstm", shape=(3, 32, 32)), RECURRENT),
    "gru": (lambda: Reader("gru", shape=(3, 32, 32)), RECURRENT),
}


@pytest.mark.parametrize("name", MODELS)
def test_kills_are_those_of_whole_copies_and_the_model_is_untouched(name):
    torch.manual_seed(0)
    build, operators = MODELS[name]
    # As an embedding with a fine threshold, an untrained model shows every change to its outputs.
    subject = Subject(build(), output="embedding", threshold=1e-3)
    suite = Suite(torch.rand(5, 3, 32, 32))
    before = subject.fingerprint()
    original = subject.outputs(suite)
    for operator in operators:
        mutants = mutate(subject, suite, operator, count=3, threshold=0, batch_size=2)
        whole = torch.stack(
            [subject.task.differs(mutant.on(subject).outputs(suite, batch_size=2), original) for mutant in mutants]
        )
        assert torch.equal(mutants.kills.matrix, whole), operator
        torch.save(mutants[0].export(subject), io.BytesIO())
        assert whole.any() or name in ("lstm", "gru"), operator  # a reader forgets an early fault
    assert subject.fingerprint() == before and subject.model.training
    assert not any("forward" in vars(layer) for layer in subject.model.modules())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dynamic_mutants_that_resume_give_the_outputs_of_whole_copies(kind):
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = kind(2, 3, 2, bidirectional=True)

        def forward(self, x, lengths):
            outputs = self.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[0]
            return nn.utils.rnn.pad_packed_sequence(outputs)[0].sum(0)

    torch.manual_seed(0)
    subject = Subject(Packed(), output="values", threshold=0.15)
    suite = Suite(torch.randn(12, 5, 2), extras={"lengths": torch.randint(1, 6, (12,))})
    mutants = [mutation.Mutant(operator, step, step) for operator in RECURRENT for step in (3, 0, 4, 1)]
    whole = torch.stack(
        [subject.task.differs(mutant.on(subject).outputs(suite), subject.outputs(suite)) for mutant in mutants]
    )
    assert (
        torch.equal(kill_matrix(subject, suite, mutants, batch_size=5).matrix, whole)
        and 0.2 < whole.float().mean() < 0.8
    )


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupt_in_the_middle_of_a_mutant_leaves_the_model_as_it_was(error):
    class Failing(nn.Linear):
        def forward(self, x):
            if not torch.equal(self.weight, weight):
                raise error
            return super().forward(x)

    model = Failing(3, 2)
    weight = model.weight.detach().clone()
    with pytest.raises(error):
        mutate(Subject(model), Suite(torch.rand(4, 3)), NAI())
    assert torch.equal(model.weight, weight) and model.training


def test_mutants_of_format_1_replay():
    model = nn.Linear(6, 4)
    model.weight.data = torch.arange(24.0).view(4, 6) * 7 % 11 - 5
    model.bias.data = torch.zeros(4)
    suite = Suite(torch.arange(60.0).view(10, 6) * 5 % 13 - 6)
    stored = ROOT / "tests/stored/mutants-format-1"
    matrix = kill_matrix(Subject(model), suite, Mutants.load(stored / "mutants.json")).matrix
    assert np.array_equal(matrix, np.load(stored / "kills.npz")["matrix"]) and matrix.any()


def test_a_folder_of_format_1_is_sorted(tool, tmp_path):
    shutil.copytree(ROOT / "tests/stored/mutants-format-1", tmp_path / "old")
    assert tool("dnntest", "sort-data", "old").returncode == 0
    expected = np.sort(np.load(tmp_path / "old/kills.npz")["matrix"].mean(0))
    assert np.load(tmp_path / "old/kscore1.npy")["kscore1"] == pytest.approx(expected)


@pytest.mark.full
def test_the_commands(tool, tmp_path):
    build = "from dnntest.models import reference_model\n"
    build += "def build():\n    return reference_model('gru', data='digits', epochs=1)"
    (tmp_path / "mine.py").write_text(build)

    def run(*words, status=0):
        done = tool("dnntest", *words)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    start = ["mutate", "mine.py:build", "digits", "--operator"]
    assert "5 mutants by WGF(ratio=0.2, std=0.5)" in run(
        *start, "wgf", "--ratio", 0.2, "--std", 0.5, "--number", 5, "--threshold", 0.5
    )
    run("sort-data", "mutants"), run("sort-data", "mutants", "--data", "digits", "--out", "again")
    ranked = pd.read_csv(tmp_path / "mutants/kscore1.csv")
    assert ranked.equals(pd.read_csv(tmp_path / "again/kscore1.csv")) and ranked.kscore1.is_monotonic_increasing
    assert ranked.kscore1.max() > 0 and (tmp_path / "mutants/kscore1.png").stat().st_size > 5000
    assert "sort-data" in run("sort-segment", "mutants", status=2)
    assert "Choose a new --out" in run(*start, "GF", status=2)
    assert "no place to act" in run(*start, "LR", "--out", "none", status=2)

    run(*start, "GC", "--gate", "update", "--inputs", 2, "--out", "dynamic"), run("sort-segment", "dynamic")
    clean = (tmp_path / "dynamic/kscore2.csv").read_text()
    sheet = tmp_path / "dynamic/segments.csv"
    sheet.write_text("Segments\n" + sheet.read_text().replace(",", ";").replace(".", ","), "utf-8-sig")
    run("sort-segment", "dynamic")
    assert (tmp_path / "dynamic/kscore2.csv").read_text() == clean and len(
        np.load(tmp_path / "dynamic/kscore2.npy")
    ) == 56


@pytest.mark.full
def test_quick_run_and_its_page(tmp_path, page, quick_run):
    quick_run(PAPER)
    tables = tmp_path / "runs" / PAPER / "tables"
    assert pd.read_csv(tables / "operators.csv").dropna(subset="mutants").operator.nunique() == 17
    lstm = pd.read_csv(tables / "segments.csv").query("subject == 'lstm on digits'")
    assert float(read_written(tables / "table4.csv").spearman[0]) == pytest.approx(
        spearmanr(lstm.kscore2, lstm.steps)[0], abs=1e-3
    )
    page.goto((tables.parent / "paper.html").as_uri())
    assert page.refused == [] and page.locator("img").count() >= 8
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => a.getAttribute('href').slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []


@pytest.mark.full
def test_a_reader_of_reviews_learns_and_has_its_words(real_data):
    subject = reference_model("lstm")
    reviews = load_suite("imdb", subject).sample(1000)
    assert subject.accuracy(reviews) > 0.8
    scores = mutation.segment_scores(subject, reviews[0], mutation.SGF(), mutations=5)
    assert len(scores) == len(subject.tokeniser.decode(reviews[0].x[0]))


def recorded_inputs():
    return [replicate for replicate in replicates_in(find_paper(PAPER).reference) if replicate.experiment == "inputs"]


def test_table_3_is_the_shipped_results_without_single_kills():
    printed = pd.read_csv(ROOT / "data/published/mutation-testing/table3.csv")
    table = experiment.table3(pooled(recorded_inputs())[0][0], printed).swaplevel()
    assert table.loc["shipped", "(0, 0.25]"].tolist() == [142, 294, 387]
    assert table.loc["shipped, two or more"].equals(table.loc["printed"])


@pytest.mark.full
def test_a_recorded_replicate_is_what_this_code_gives(real_data):
    """The sixty digits that kill most, under the same 200 mutants. A near tie may move a score by one mutant."""
    [replicate] = recorded_inputs()
    recorded = replicate.tables["scores"].query("arm == 'ratio' and ratio == 0.05 and correct").nlargest(60, "kscore1")
    subject = load_subject("published:deepmutation")
    digits = load_suite("mnist", subject)[list(recorded["id"])]
    again = experiment.input_scores(
        subject, digits, operator=GF(0.05, std=0.5), count=200, threshold=0, seed=3 * replicate.seed
    )
    assert again["kscore1"].tolist() == pytest.approx(recorded["kscore1"].tolist(), abs=1.01 / 200)
