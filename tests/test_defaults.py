"""Left to its defaults, a technique gives the right answer or refuses. No fault of the set-up is blamed on a model."""

import itertools
import json
import math
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from dnntest import Preprocessing, Subject, Suite, load_suite
from dnntest.audit import audit, compare
from dnntest.cli import _app
from dnntest.core.errors import EvidenceError, InputError, OutputError
from dnntest.core.seeding import seeded
from dnntest.fuzzing import fuzz
from dnntest.generators import FGSM, Generator
from dnntest.metamorphic import Relation, check_relations
from dnntest.models import train_classifier
from dnntest.mutation import GF, mutate
from dnntest.repair import rasr
from dnntest.transforms import Brightness, Noise, Transformation

LABELS = torch.arange(24) % 2
GREYS = Suite((0.35 + 0.3 * LABELS).view(-1, 1, 1, 1).repeat(1, 1, 4, 4), LABELS)
BRIGHTNESS = {"budget": math.inf, "transformations": [Brightness()]}


def lightness(x):
    return x.mean((1, 2, 3)) - 0.5


def scores(x):
    return torch.stack([-lightness(x), lightness(x)], 1)


@pytest.mark.parametrize("items", [slice(None), slice(1, None, 2), slice(0, 1)], ids=["both", "light", "one dark"])
@pytest.mark.parametrize("classes", [None, ["dark", "light"]])
@pytest.mark.parametrize(
    ("model", "decided"),
    [
        (scores, True),
        (lambda x: scores(x).softmax(1), True),
        (lambda x: lightness(x) > 0, True),
        (lightness, False),
        (lambda x: lightness(x).sigmoid(), False),
        (lambda x: scores(x).argsort(descending=True), False),
        (lambda x: scores(x).topk(2), False),
        (lambda x: nn.functional.logsigmoid(lightness(x)), False),
        (lambda x: (-scores(x), scores(x)), False),
    ],
)
def test_an_output_is_read_rightly_or_refused(model, decided, classes, items):
    try:
        assert torch.equal(Subject(model, classes=classes).predict(GREYS[items]), LABELS[items])
    except OutputError as error:
        assert not decided and ("output=" in str(error) or "output_key=" in str(error))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lambda x: (scores(x) - 3).sigmoid(), {}),
        (lambda x: nn.functional.logsigmoid(scores(x)), {"task": "multilabel"}),
        (lambda x: (-scores(x), scores(x)), {"output": "logits", "classes": ["dark", "light"]}),
        (lambda x: [-scores(x), scores(x)], {"task": "multilabel", "output": "logits"}),
        (lambda x: {"features": scores(x)}, {}),
        (lambda x: 3 * x.flatten(1), {}),
    ],
)
def test_what_may_not_be_the_scores_is_refused(model, options):
    with pytest.raises(OutputError, match=r"output(_key)?="):
        Subject(model, **options).predict(GREYS)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.13, 0.31), (0, 1 / 255)])
def test_a_bare_module_trained_on_another_range_is_refused(mean, std):
    with seeded(0):
        net = nn.Sequential(nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(1152, 10))
    stated = Subject(net, preprocessing=Preprocessing(mean=mean, std=std))
    digits = load_suite("digits")[:40]
    train_classifier(stated, load_suite("digits", split="train")[:1500], epochs=3)
    for images in (digits, Suite(digits.x)):
        with pytest.raises(InputError, match="preprocessing"):
            audit(Subject(net), images, **BRIGHTNESS)
        assert len(audit(stated, images, reference=digits[:1], **BRIGHTNESS).tests) > 150


def test_a_model_that_ignores_its_input_passes_no_gate():
    report = audit(Subject(lambda x: scores(255 * x)), Suite(GREYS.x), budget=math.inf, transformations=[Noise()])
    assert report.failure_rate.value == 0
    with pytest.raises(EvidenceError, match="same answer"):
        report.check(0.9)


def test_no_default_change_mirrors_or_takes_the_colour_away():
    """The class is whether the left or the right half is red."""
    x = torch.zeros(2, 3, 72, 72)
    x[0, 0, :, :36] = x[1, 0, :, 36:] = 1

    def side(x):
        return (x[:, 0] - x[:, 1]).unflatten(2, (2, 36)).mean((1, 3))

    assert not audit(Subject(side, output="logits"), Suite(x, [0, 1]), budget=math.inf).tests.failed.any()


class Unsteady(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 2)

    def forward(self, x):
        return self.layer(nn.functional.dropout(x.flatten(1)))  # which eval() does not turn off


@pytest.mark.parametrize("labels_only", [False, True])
@pytest.mark.parametrize(
    "technique",
    [
        lambda subject, suite: check_relations(subject, suite, [Relation(Brightness(), 0)]),
        lambda subject, suite: audit(subject, suite, **BRIGHTNESS),
        lambda subject, suite: compare(Subject(scores), subject, suite, **BRIGHTNESS),
        lambda subject, suite: fuzz(subject, suite, [Noise()], iterations=10),
        lambda subject, suite: rasr(subject, suite, [Noise()]),
    ],
)
def test_a_random_black_box_is_refused(technique, labels_only):
    def model(x):
        noisy = scores(x) + 0.2 * torch.randn(len(x), 2)
        return noisy.argmax(1) if labels_only else noisy

    with seeded(0), pytest.raises(InputError, match="asked twice"):
        technique(Subject(model), GREYS)


@pytest.mark.parametrize("technique", [FGSM(), lambda subject, suite: mutate(subject, suite, GF(), count=2)])
def test_a_random_module_is_refused(technique):
    with seeded(0), pytest.raises(InputError, match="asked twice"):
        technique(Subject(Unsteady()), GREYS)


def in_levels(kind):
    """A relation's function, a transformation and a generator that change nothing but the type of the pixels."""

    def levels(x):
        return (255 * x).round().to(kind)

    @dataclass(frozen=True)
    class Levels(Transformation):
        targets = "nothing"

        def apply(self, batch, extents, seeds):
            return levels(batch.x)

    @dataclass(frozen=True)
    class Same(Generator):
        def propose(self, subject, batch, expected, seeds):
            return levels(batch.x)

    subject = Subject(scores)
    yield lambda: check_relations(subject, GREYS, [Relation(levels)]).failed
    yield lambda: check_relations(subject, GREYS, [Relation(Levels())]).failed
    yield lambda: Same()(subject, GREYS).provenance.failed


def test_bytes_are_scaled_and_other_types_of_levels_are_refused():
    assert [failed().sum() for failed in in_levels(torch.uint8)] == [0, 0, 0]
    for failed in [*in_levels(torch.float32), *in_levels(torch.int64)]:
        with pytest.raises(InputError, match="or uint8"):
            failed()


def raising(when):
    """The model `scores`, which raises in the calls whose numbers `when` picks. It counts them in `calls`."""

    def model(x):
        if when(next(model.calls)):
            raise TimeoutError("<no reply>")
        return scores(x)

    model.calls = itertools.count()
    return model


def test_one_error_in_any_call_changes_no_result():
    whole = audit(Subject(steady := raising(lambda call: False)), GREYS[:6], **BRIGHTNESS)
    for number in range(next(steady.calls)):
        report = audit(Subject(raising(number.__eq__)), GREYS[:6], **BRIGHTNESS)
        assert report.tests.equals(whole.tests) and report.raised == {"TimeoutError: <no reply>": 1}
    assert "&lt;no reply&gt;" in report.html() and "<no reply>" not in report.html()


DYING = """
import torch

calls = []


def predict(x):
    calls.append(1)
    if len(calls) > LIFE:
        raise ConnectionError("gone")
    return (x.mean((1, 2, 3)) > 0.5).long()


def build():
    return predict
"""


@pytest.mark.parametrize(("life", "status"), [(0, 2), (20, 3), (math.inf, 0)])
def test_a_model_that_stops_answering_has_a_status_of_its_own(life, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(DYING.replace("LIFE", f"float('{life}')"))
    GREYS.replace(x=GREYS.x + torch.arange(24).view(-1, 1, 1, 1) / 500).save("greys.suite")
    words = ["audit", "mine.py:build", "greys.suite", "--max-failure-rate", "0.6"]
    done = CliRunner().invoke(_app, words, catch_exceptions=False)
    assert (done.exit_code, "ConnectionError: gone" in done.output) == (status, status > 0), done.output
    if life:
        report = json.loads((tmp_path / "audit/report.json").read_text())
        assert report["tests"] > 0 and report["tests"] + len(report["errors"]) == 24 * 11 * 6


def test_a_bare_module_that_is_sure_of_nothing_passes_no_gate():
    train = load_suite("digits", split="train")
    digits = load_suite("digits")[:60]
    with seeded(0):
        net = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
        optimiser = torch.optim.Adam(net.parameters(), 3e-4)
        x = 255 * train.x - 127.5
        for some in torch.randint(len(train), (500, 64)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[some]), train.y[some]).backward()
            optimiser.step()
    with pytest.raises(InputError, match="fed wrongly"):
        audit(Subject(net), digits, **BRIGHTNESS)
    with pytest.raises(EvidenceError, match="nearly alike"):
        audit(Subject(net), Suite(digits.x), reference=digits[:1], **BRIGHTNESS).check(1)
    stated = Subject(net, preprocessing=Preprocessing(mean=0.5, std=1 / 255))
    audit(stated, Suite(digits.x), reference=digits[:1], **BRIGHTNESS).check(1)
