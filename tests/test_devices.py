"""Everything runs on a GPU, and agrees with the CPU: on a real one if there is one, and on a pretend CUDA and MPS."""

import json
import math
from contextlib import nullcontext

import matplotlib.pyplot
import pytest
import torch
from pretend_device import DeviceError, pretending
from torch import nn

from dnntest import Subject, Suite, load_suite, transforms
from dnntest.audit import audit, repair
from dnntest.coverage import DSA, KMNC, LSA, MDSA, NBC, NC, NLC, SNAC, TKNC, TKNP, Watcher, measure
from dnntest.data import sample_photos
from dnntest.fuzzing import fuzz
from dnntest.generators import (
    FGSM,
    PGD,
    SINVAD,
    CarliniWagner,
    DeepJanus,
    DeepXplore,
    Diversity,
    DLFuzz,
    FeaturePerturbations,
    segment_fgsm,
)
from dnntest.metamorphic import Relation, check_relations, time_relations
from dnntest.models import latent_model, reference_model
from dnntest.mutation import GF, LA, NS, SGF, SR, WPR, WS, mutate, segment_scores
from dnntest.repair import evaluate_repair, fine_tune
from dnntest.studies import find_paper
from dnntest.validity import DAIV, SelfOracle, SemanticValidator

pytestmark = pytest.mark.full

REAL = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


@pytest.fixture(params=[*REAL, "pretend cuda:1", "pretend mps"])
def gpu(request, isolated, monkeypatch):
    """The device that everything should use. The second CUDA one shows up any code that takes the first for granted."""
    monkeypatch.setenv("DNNTEST_DEVICE", name := request.param.removeprefix("pretend "))
    with nullcontext() if name == request.param else pretending() as pretend:
        yield name
    assert not pretend or (not pretend.refused and not pretend.layers["cuda:0"])


def test_the_pretend_devices_refuse_what_real_ones_do():
    with pretending():
        there = torch.ones(2, 2, device="cuda")
        reader = nn.GRU(2, 2).cuda().eval()
        assert (there + torch.tensor(1)).device == torch.device("cuda:0") and there.cpu().numpy().sum() == 4
        for mistake in (
            lambda: there + torch.ones(2),
            lambda: there @ there.to("cuda:1"),
            there.numpy,
            lambda: torch.ones(2)[there[0] > 0],
            there.to("mps").double,
            lambda: reader(there)[0].sum().backward(),
        ):
            with pytest.raises(DeviceError):
                mistake()


@pytest.mark.skipif("cuda" not in REAL, reason="no CUDA GPU")
def test_near_ties_are_not_left_to_tf32(monkeypatch):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(64 * 36, 9))
    images = Suite(torch.rand(64, 64, 8, 8))
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    there, here = (Subject(net, device=device).outputs(images) for device in ("cuda", "cpu"))
    torch.testing.assert_close(there, here, atol=1e-5, rtol=0)
    assert (net.cuda()(images.x.cuda()).cpu() - here).abs().max() > 3e-5  # the control: TF32 is on again


@pytest.mark.skipif("cuda" not in REAL, reason="no CUDA GPU")
def test_running_out_of_memory_lowers_the_batch_size(request):
    wide = nn.Sequential(nn.Conv2d(1, 512, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())  # 8 MB an image
    subject = Subject(wide.cuda(), batch_size=256)
    images = Suite(torch.rand(256, 1, 64, 64))
    expected = subject.outputs(images)
    torch.cuda.empty_cache()
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.get_device_properties(0).total_memory)
    with pytest.warns(match="Out of memory"):
        torch.testing.assert_close(subject.outputs(images), expected, atol=1e-3, rtol=0)


def test_transformations_agree_with_the_cpu(gpu):
    batch = next(Suite(torch.rand(5, 3, 40, 30)).batches())
    others = {"Transformation", "replay", "Style", "AdaIN", "load_styles", "standard_transformations"}
    plain = [getattr(transforms, name)() for name in set(transforms.__all__) - others]
    for change in plain + transforms.load_styles(sample_photos()):
        there = change.on_batch(batch.to(torch.device(gpu))).x
        torch.testing.assert_close(there.cpu(), change.on_batch(batch).x, atol=1e-4, rtol=0)


def test_training_repeats_and_relations_agree_with_the_cpu(gpu, monkeypatch, tmp_path):
    subject = reference_model("lenet5", epochs=3, device=gpu)
    digits = load_suite("digits")
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path))
    assert reference_model("lenet5", epochs=3, device=gpu).fingerprint() == subject.fingerprint()
    turn = Relation(transforms.Rotation(), 180, output={6: 9, 9: 6}, name="turn")
    relations = [Relation(transforms.Noise(), 0.2) @ Relation(transforms.Shear(), 0.3), turn]
    there = check_relations(subject, digits, relations).set_index(["relation", "id"]).failed
    here = check_relations(Subject(subject.model, device="cpu"), digits, relations).set_index(["relation", "id"]).failed
    assert there.eq(here).mean() > 0.99 and subject.device.type == torch.device(gpu).type
    assert (time_relations(subject, digits, relations, repeats=2).predict > 0).all()


def test_coverage_and_attacks_agree_with_the_cpu(gpu):
    lenet = reference_model("lenet5", epochs=3)
    train = load_suite("digits", split="train")
    digits = load_suite("digits").sample(100)
    subjects = [Subject(lenet.model, device=device) for device in (gpu, "cpu")]
    criteria = [NC(), NC(neuron="element"), NC(0.2, neuron="deepxplore"), KMNC(), NBC(), SNAC(), TKNC(), TKNP(1), NLC()]
    criteria += [NLC(greedy=7), LSA(), LSA(bandwidth="scott", max_features=50), DSA(), MDSA(max_features=50)]
    there, here = (measure(subject, digits, criteria, reference=train).tolist() for subject in subjects)
    assert there == pytest.approx(here, rel=0.03)
    short = CarliniWagner(steps=50, rounds=2, constant=1, learning_rate=0.01, patience=10)
    for attack in (FGSM(), PGD(diversity=Diversity(0.01)), short):
        there, here = (attack(subject, digits).provenance["failed"] for subject in subjects)
        assert there.eq(here).mean() > 0.9 and there.any()


def test_mutation_agrees_with_the_cpu(gpu):
    digits = load_suite("digits").sample(100)
    for name, operators in {"lenet5": [GF(0.1), WS(), NS(), LA()], "lstm": [WPR(0.1), SR()]}.items():
        model = reference_model(name, data="digits", epochs=2).model
        subjects = [Subject(model, device=device) for device in (gpu, "cpu")]
        for operator in operators:
            there, here = (mutate(s, digits, operator, count=5, threshold=0).kills.matrix for s in subjects)
            assert there.eq(here).float().mean() > 0.99 and there.any()
    there, here = (segment_scores(s, digits[:2], SGF(std=1), mutations=5)["kscore2"].tolist() for s in subjects)
    assert there == pytest.approx(here, abs=1e-4)
    there, here = (segment_fgsm(s, digits[:2], step_size=0.2, steps=5)["steps"] for s in subjects)
    assert there.eq(here).mean() > 0.9


def test_a_padded_lstm_is_borrowed_differentiated_and_returned(gpu):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(9, 4)
            self.lstm = nn.LSTM(4, 2, 2, batch_first=True)

        def forward(self, tokens, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(self.words(tokens), lengths, True, False)
            return self.lstm(packed)[1][0][-1]

    module = Reader()
    batch = next(Suite([[1, 2, 3], [4, 0, 0]], [0, 1], extras={"lengths": [3, 1]}).batches())
    there, here = (Subject(module, device=device).gradient(batch, batch.y) for device in (gpu, "cpu"))
    torch.testing.assert_close(there, here, atol=1e-4, rtol=0)
    suite = Suite(batch.x, extras=batch.extras)
    there, here = (Watcher(Subject(module, device=device), suite)(batch).trace for device in (gpu, "cpu"))
    torch.testing.assert_close(there.cpu(), here, atol=1e-3, rtol=0)
    assert module.training and module.words.weight.is_cpu and torch.backends.cudnn.enabled


def test_generators_and_validators_run_there(gpu):
    subject = reference_model("lenet1")
    train = load_suite("digits", split="train")
    digits = load_suite("digits")[:60]
    vae = latent_model(epochs=6)
    semantic = SemanticValidator(steps=300).fit(train)
    searches = [DeepXplore(validator=semantic), DLFuzz(), SINVAD(vae, generations=5), DeepJanus(generations=50)]
    for search in [*searches, FeaturePerturbations(vae, growth=0.01, steps=200)]:
        found = search.failures(subject, digits, 2)
        assert len(found) == 2 and subject.accuracy(found) == 0
    for validator in (
        semantic,
        DAIV(transforms.Noise()(train, 0.5), epochs=3).fit(train),
        SelfOracle(epochs=3).fit(train),
    ):
        assert validator.device.type == torch.device(gpu).type and validator.accepts(digits).float().mean() > 0.9
        assert not validator.accepts(transforms.Noise()(digits, 3)).any()


def test_an_audit_and_its_repair_agree_with_the_cpu(gpu):
    lenet = reference_model("lenet5", epochs=3)
    digits = load_suite("digits")[:100]
    subjects = [Subject(lenet.model, device=device) for device in (gpu, "cpu")]
    there, here = (audit(subject, digits[:30], budget=math.inf, white_box=True) for subject in subjects)
    assert there.tests.failed.mean() == pytest.approx(here.tests.failed.mean(), abs=0.005)
    assert set(there.left_out) <= {"shortcuts"}  # which needs more images
    judged = audit(subjects[0], digits, budget=math.inf, reference=SemanticValidator(steps=200).fit(digits))
    assert judged.false_alarms.value < 0.1 and "Fix these first" in judged.html()
    overall = repair(subjects[0], digits, judged.failures, learning_rate=1e-3).comparison.table.loc["overall"]
    assert overall["second"] < overall["first"]


def test_fuzzing_and_repair_agree_with_the_cpu(gpu):
    lenet = reference_model("lenet5", epochs=3)
    digits = load_suite("digits").sample(200)
    subjects = [Subject(lenet.model, device=d) for d in (gpu, "cpu")]
    changes = transforms.standard_transformations()
    there, here = (fuzz(subject, digits, changes, iterations=500) for subject in subjects)
    assert there.log.failed.eq(here.log.failed).mean() > 0.99
    assert fuzz(subjects[0], digits, changes, objective=NC(), iterations=500).log.kept.any()
    tuned = fine_tune(subjects[0], there.failures, replay=digits, learning_rate=1e-3)
    rates = evaluate_repair(subjects[0], tuned, digits, changes).properties
    assert rates.loss_after.mean() < rates.loss_before.mean()


SLICES = {
    "composite-relations": {"suites": "1, 7", "per_suite": 12, "repeats": 1},
    "neuron-coverage": {"digit_models": "dnntest:lenet1", "digit_epochs": 2, "per_class": 1, "cw_steps": 3}
    | {"digit_layers": 1, "digit_weights": 100, "digit_pgd_steps": 2, "reference_size": 100},
    "mutation-testing": {"epochs": 1, "inputs": 100, "mutants": 5, "sequence_models": "dnntest:gru", "sequences": 2}
    | {"sequence_epochs": 1, "mutations": 3, "attack_cap": 3, "compared_mutants": 2, "compared_inputs": 20}
    | {"block_model": "random:resnet8@digits"},
    "erroneous-properties": {"models": "dnntest:lenet1", "classes": 2, "epochs": 2, "repeats": 1, "seeds": 12}
    | {"iterations": 20, "round_size": 20, "sizes": 2, "screening": 200, "direction_images": 1, "repair_directions": 2}
    | {"rasr_seeds": 3, "exclusivity_seeds": 3, "tuning_epochs": 1, "reference_size": 60, "survey_pairs": 4}
    | {"hands": 2, "side_hands": 1, "cards": 4, "tries": 1, "final_seeds": 3, "learning_rate": 0.01}
    | {"repair_iterations": 150, "held_out": 20, "judge_steps": 20, "exclusivity_rows": 1},
    "input-validity": {"counts": 4, "epochs": 2, "latent_epochs": 2, "vae_epochs": 1, "semantic_steps": 40}
    | {"sinvad_generations": 3, "feature_steps": 60, "feature_growth": 0.02, "janus_generations": 20, "tested": 20},
}


@pytest.mark.parametrize("paper", SLICES)
def test_a_slice_of_each_paper_runs_there(gpu, paper, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: matplotlib.pyplot.close("all"))
    handle = type("Handle", (), {"update": lambda self, shown: None})()  # outside a kernel, display gives none
    monkeypatch.setattr("IPython.display.display", lambda *shown, **options: handle)
    names = {"__name__": "__main__"}
    for cell in json.loads(find_paper(paper).path.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"out": str(tmp_path), **SLICES[paper]}
    run = json.loads((tmp_path / paper / "run.json").read_text())
    assert run["status"] == "finished" and {subject["device"] for subject in run["subjects"]} == {
        torch.device(gpu).type
    }
