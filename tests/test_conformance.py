"""Every entry point, on every way in which people hold a model, and on every task.

Each either does the whole job, and so agrees with the plain network, or refuses and says why. Either way the user's
module comes back as it was.
"""

import copy
import math
import threading
import warnings

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from dnntest import Subject, Suite
from dnntest.audit import audit, compare
from dnntest.core.errors import InputError
from dnntest.core.seeding import seeded
from dnntest.coverage import DSA, NC, Watcher, measure
from dnntest.fuzzing import Entropy, fuzz, prioritise, random_mutants
from dnntest.generators import FGSM, PGD, CarliniWagner, DeepXplore, DLFuzz, segment_fgsm
from dnntest.metamorphic import Relation, check_relations
from dnntest.models import train_classifier
from dnntest.mutation import GF, LA, NAI, mutate
from dnntest.repair import evaluate_repair, fine_tune
from dnntest.tasks import Regression
from dnntest.transforms import Brightness, Noise, Reflection

pytestmark = pytest.mark.filterwarnings("ignore")
with seeded(0):
    X = torch.randint(256, (24, 1, 6, 6)) / 255


class Net(nn.Module):
    """Its two hidden layers have the same weights, so that tying them changes nothing."""

    def __init__(self, channels=1):
        super().__init__()
        with seeded(3):
            self.conv = nn.Conv2d(channels, 2, 3)
            self.first = nn.Linear(32, 32)
            self.head = nn.Linear(32, 3, False)
        self.norm, self.drop, self.second = nn.BatchNorm2d(2), nn.Dropout(), copy.deepcopy(self.first)

    def features(self, x):
        return self.first(self.norm(self.conv(8 * x - 4)).flatten(1)).tanh()

    def forward(self, x):
        return 8 * self.head(self.drop(self.second(self.features(x)).tanh()))


class Adapted(nn.Linear):
    """A low-rank adapter, which is folded into the weight for evaluation."""

    def __init__(self, base):
        super().__init__(32, 32)
        self.up = nn.Parameter(torch.full((32, 1), 0.1))
        self.down = nn.Parameter(torch.full((1, 32), 0.3))
        self.weight.data = base.weight.data - self.up.data @ self.down.data
        self.bias = base.bias

    def train(self, mode=True):
        self.weight.data += (self.training - mode) * self.up.data @ self.down.data
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + self.training * x @ (self.up @ self.down).T


def edited(edit):
    def wrap(net):
        edit(net)
        return net

    return wrap


def lived_in(net):
    """As a notebook leaves it: with gradients, an activation and its graph, a hook, a lambda and a lock."""
    net.first.register_forward_hook(lambda layer, args, output: setattr(net, "seen", output))
    net.features = lambda x: Net.features(net, x)
    net.lock = threading.Lock()
    net.eval()(X).sum().backward()
    net.train().norm.eval()


def compiled(part):
    return torch.compile(part, backend="eager")


def exported(net, **options):
    return torch.export.export(net.eval(), (X[:2],), **options).module()


LAYERS = {"coverage", "surprise", "fuzz by coverage", "DeepXplore", "DLFuzz", "GF", "NAI", "LA"}
GRADIENTS = {"gradient", "FGSM", "PGD", "Carlini-Wagner", "DeepXplore", "DLFuzz", "segments"}
TRAINING = {"fine_tune", "train"}
WRAPPERS = {  # how it is made, what must be refused, and a word of the refusal
    "compiled": (compiled, (), ""),
    "compiled in place": (edited(lambda net: net.compile(backend="eager")), (), ""),
    "compiled in part": (edited(lambda net: setattr(net, "first", compiled(net.first))), (), ""),
    "compiled forward": (edited(lambda net: setattr(net, "forward", compiled(net.forward))), (), ""),
    "DataParallel": (nn.DataParallel, (), ""),
    "adapter": (edited(lambda net: setattr(net, "first", Adapted(net.first))), (), ""),
    "tied": (edited(lambda net: setattr(net.second, "weight", net.first.weight)), (), ""),
    "from a notebook": (edited(lived_in), (), ""),
    "double": (nn.Module.double, (), ""),
    "weight-normalised": (edited(lambda net: parametrizations.weight_norm(net.first)), {"GF", "NAI"}, "computed"),
    "pruned": (edited(lambda net: prune.identity(net.first, "weight")), {"GF", "NAI"}, "computed"),
    "scripted": (torch.jit.script, LAYERS, "TorchScript"),
    "scripted in part": (edited(lambda net: setattr(net, "first", torch.jit.script(net.first))), LAYERS, "TorchScript"),
    "traced": (lambda net: torch.jit.trace(net.eval(), X), LAYERS, "TorchScript"),
    "frozen": (lambda net: torch.jit.freeze(torch.jit.script(net.eval())), LAYERS | TRAINING, "TorchScript|no weights"),
    "exported": (lambda net: exported(net, dynamic_shapes=[{0: torch.export.Dim("n")}]), LAYERS, "exported"),
    "exported for two inputs": (exported, LAYERS, "exported"),
    "quantised": (
        lambda net: torch.ao.quantization.quantize_dynamic(net.eval(), {nn.Linear}),
        LAYERS | GRADIENTS | TRAINING,
        "quantised",
    ),
    "black box": (lambda net: net.eval().forward, LAYERS | GRADIENTS | TRAINING, "black box"),
}
CHANGES = [Noise(), Brightness(), Reflection()]


def failed(made):
    return made.provenance["failed"]


def kills(operator):
    return lambda subject, suite: mutate(subject, suite, operator, count=3, threshold=0).kills.matrix


def tuned(subject, suite):
    """Whether the loss falls, and the first layer moves."""
    wrong = suite.replace(y=suite.y.roll(1, 0))
    twin = fine_tune(subject, wrong, weighting="input", learning_rate=1e-2)
    losses = [model.task.loss(model.outputs(wrong), model.labels(wrong)).mean() for model in (subject, twin)]
    kernels = [next(w for w in model.model.parameters() if w.ndim == 4) for model in (subject, twin)]
    return [losses[1] < losses[0], not torch.equal(*kernels)]


def trained(subject, suite):
    twin = subject.twin("Training")
    wrong = suite.replace(y=suite.y.roll(1, 0))
    losses = train_classifier(twin, wrong, epochs=8, train_mode=False)
    return [losses[-1] < losses[0]]


ENTRY_POINTS = {
    "outputs": lambda subject, suite: subject.outputs(suite, batch_size=5),
    "gradient": lambda subject, suite: subject.gradient(next(suite.batches()), subject.labels(suite).roll(1, 0)),
    "relations": lambda subject, suite: check_relations(subject, suite, [Relation(Noise(), 0.3)])["failed"],
    "fuzz": lambda subject, suite: fuzz(subject, suite, CHANGES, objective=Entropy(), iterations=24).log["failed"],
    "fuzz by coverage": lambda subject, suite: fuzz(subject, suite, CHANGES, objective=NC(), iterations=24).log.eval(
        "kept + 2 * failed"
    ),
    "prioritise": lambda subject, suite: prioritise(
        subject, random_mutants(subject, suite, CHANGES, mutations=2), suite, metrics="PRand"
    )["failed"],
    "coverage": lambda subject, suite: [*Watcher(subject, suite).table()["neurons"], *measure(subject, suite, [NC()])],
    "surprise": lambda subject, suite: measure(subject, suite[:8], [DSA()], reference=suite[8:]),
    "FGSM": lambda subject, suite: failed(FGSM(0.02)(subject, suite)),
    "PGD": lambda subject, suite: failed(PGD(0.02, steps=3)(subject, suite)),
    "Carlini-Wagner": lambda subject, suite: failed(
        CarliniWagner(steps=4, rounds=1, constant=10, learning_rate=0.01)(subject, suite)
    ),
    "DeepXplore": lambda subject, suite: failed(DeepXplore(steps=2)(subject, suite)),
    "DLFuzz": lambda subject, suite: failed(DLFuzz(steps=2, starts=1)(subject, suite)),
    "segments": lambda subject, suite: segment_fgsm(subject, suite[:2], steps=4)["steps"],
    "GF": kills(GF(0.3)),
    "NAI": kills(NAI(0.2)),
    "LA": kills(LA(activation="ReLU", layers="*conv")),
    "fine_tune": tuned,
    "train": trained,
    "evaluate_repair": lambda subject, suite: evaluate_repair(subject, subject, suite, CHANGES, mutations=2).properties[
        "rasr_after"
    ],
    "audit": lambda subject, suite: audit(subject, suite[:12], budget=math.inf, transformations=[Noise()]).tests[
        "failed"
    ],
    "compare": lambda subject, suite: compare(subject, subject, suite, transformations=[Noise()]).table["second"],
}
# A tied weight is drawn once, not twice.
OTHER_DRAWS = {"tied": {"GF", "NAI"}}


def numbers(result):
    return torch.as_tensor(result.to_numpy(float, copy=True) if isinstance(result, pd.Series) else result).double()


def condition(module):
    """All that a user could see change."""
    if not isinstance(module, nn.Module):
        return condition(module.__self__)
    layers = [
        (getattr(layer, "training", None), len(layer._forward_hooks), len(layer._forward_pre_hooks))
        for layer in module.modules()
    ]
    weights = [
        (weight.tolist(), weight.requires_grad, weight.grad is None or weight.grad.tolist())
        for weight in module.parameters()
    ]
    return layers, weights, [buffer.tolist() for buffer in module.buffers()]


def labelled(subject):
    return Suite(X, subject.predict(X))


@pytest.fixture(scope="module")
def plain():
    with warnings.catch_warnings(action="ignore"):
        subject = Subject(Net())
        results = {name: numbers(run(subject, labelled(subject))) for name, run in ENTRY_POINTS.items()}
    assert all(result.any() for result in results.values())  # or agreeing with them would show little
    return results


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_entry_point_does_the_whole_job_or_refuses(wrapper, plain):
    wrap, refused, word = WRAPPERS[wrapper]
    model = wrap(Net())
    suite = labelled(Subject(Net()))
    before = condition(model)
    for name, run in ENTRY_POINTS.items():
        if name in refused:
            with pytest.raises(InputError, match=word):
                run(Subject(model), suite)
        elif wrapper == "quantised":  # its numbers are near, and its answers may differ
            assert abs(numbers(run(Subject(model), suite)).mean() - plain[name].mean()) < 0.1, name
        elif (result := numbers(run(Subject(model), suite))).any() and name in OTHER_DRAWS.get(wrapper, ()):
            assert result.shape == plain[name].shape
        else:
            torch.testing.assert_close(result, plain[name], atol=1e-3, rtol=1e-3, msg=lambda text, n=name: n + text)
        assert condition(model) == before, name


SCORES = {"DeepXplore", "DLFuzz", "segments", "surprise"}
TASKS = {
    "multilabel": ({"task": "multilabel"}, SCORES),
    "regression": ({"task": Regression(0.5, mirror=-1)}, SCORES | {"FGSM", "fuzz"}),
}


@pytest.mark.parametrize("task", TASKS)
def test_every_entry_point_follows_the_task_or_refuses(task):
    options, refused = TASKS[task]
    suite = labelled(Subject(Net(), **options))
    for name, run in ENTRY_POINTS.items():
        if name in refused:
            with pytest.raises(InputError, match=r"does not work with|no gradient at the seed|needs a classifier"):
                run(Subject(Net(), **options), suite)
        else:
            assert numbers(run(Subject(Net(), **options), suite)).any(), name


@pytest.mark.parametrize("channels", [2, 4, 13])
def test_images_may_have_any_number_of_channels(channels):
    with seeded(0):
        subject = Subject(Net(channels))
        x = torch.rand(24, channels, 6, 6)
    report = audit(subject, suite := Suite(x, subject.predict(x)), budget=math.inf, white_box=True)
    assert len(report.properties) == 11 and len(report.failures) and "<img" in report.html()
    assert set(report.left_out) <= {"shortcuts"}  # which needs more images
    assert failed(DeepXplore()(subject, suite)).any()


class Unsteady(Net):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        return super().forward(self.fault(x))


FAULTS = {"asked twice": lambda x: nn.functional.dropout(x, 0.2), "of its batch": lambda x: x - x.mean(0) + 0.5}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_unsteady_model_is_refused_by_all_that_would_count_its_noise(fault):
    for name in ENTRY_POINTS.keys() - {"outputs", "gradient"} - TRAINING:
        with pytest.raises(InputError, match=fault):
            ENTRY_POINTS[name](Subject(Unsteady(FAULTS[fault])), Suite(X))
            pytest.fail(name)


CUTS = {
    "detached": torch.Tensor.detach,
    "detached in part": lambda x: 0.9 * x.detach() + 0.1 * x,
    "rounded": lambda x: (255 * x).round() / 255,
    "through NumPy": lambda x: torch.from_numpy(x.detach().numpy()),
    "thresholded": lambda x: (x > 0.5).float(),
}


@pytest.mark.parametrize("cut", CUTS)
def test_every_gradient_method_refuses_a_cut_gradient(cut):
    suite = labelled(subject := Subject(Unsteady(CUTS[cut])))
    for name in GRADIENTS:
        with pytest.raises(InputError, match="gradient"):
            ENTRY_POINTS[name](subject, suite)
            pytest.fail(name)


@pytest.mark.parametrize("name", sorted(GRADIENTS))
def test_a_saturated_softmax_is_attacked_as_its_logits_are(name):
    sure = Net()
    sure.head.weight.data *= 300
    suite = labelled(Subject(sure))
    squashed = Subject(nn.Sequential(sure, nn.Softmax(1)))
    assert (squashed.outputs(suite) == 0).any(1).float().mean() > 0.5
    if name == "gradient":
        found, wanted = (
            model.gradient(next(suite.batches()), (suite.y + 1) % 3) for model in (squashed, Subject(sure))
        )
        torch.testing.assert_close(found, wanted, atol=1e-2, rtol=1e-3)
    else:
        found, wanted = (numbers(ENTRY_POINTS[name](model, suite)).mean() for model in (squashed, Subject(sure)))
        assert found >= 0.8 * wanted > 0
