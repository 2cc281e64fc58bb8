"""The CUDA paths. These skip without a GPU."""

import math

import pytest
import torch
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
from dnntest.validity import DAIV, SelfOracle, SemanticValidator

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.fixture(autouse=True)
def automatic_device(isolated, monkeypatch):
    monkeypatch.delenv("DNNTEST_DEVICE")


def test_running_out_of_memory_lowers_the_batch_size(request):
    wide = nn.Sequential(nn.Conv2d(1, 512, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())  # 8 MB an image
    subject, images = Subject(wide.cuda(), batch_size=256), Suite(torch.rand(256, 1, 64, 64))
    expected = subject.outputs(images)
    torch.cuda.empty_cache()
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.get_device_properties(0).total_memory)
    with pytest.warns(match="Out of memory"):
        torch.testing.assert_close(subject.outputs(images), expected, atol=1e-3, rtol=0)


def test_transformations_agree_with_the_cpu():
    batch = next(Suite(torch.rand(5, 3, 40, 30)).batches())
    others = {"Transformation", "replay", "Style", "AdaIN", "load_styles", "standard_transformations"}
    plain = [getattr(transforms, name)() for name in set(transforms.__all__) - others]
    for change in plain + transforms.load_styles(sample_photos()):
        there = change.on_batch(batch.to(torch.device("cuda"))).x
        torch.testing.assert_close(there.cpu(), change.on_batch(batch).x, atol=1e-4, rtol=0)


def test_training_repeats_and_relations_agree_with_the_cpu(monkeypatch, tmp_path):
    subject, digits = reference_model("lenet5", epochs=3, device="cuda"), load_suite("digits")
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path))
    assert reference_model("lenet5", epochs=3, device="cuda").fingerprint() == subject.fingerprint()
    turn = Relation(transforms.Rotation(), 180, output={6: 9, 9: 6}, name="turn")
    relations = [Relation(transforms.Noise(), 0.2) @ Relation(transforms.Shear(), 0.3), turn]
    there = check_relations(subject, digits, relations).set_index(["relation", "id"]).failed
    here = check_relations(Subject(subject.model, device="cpu"), digits, relations).set_index(["relation", "id"]).failed
    assert there.eq(here).mean() > 0.99 and subject.device.type == "cuda"
    assert (time_relations(subject, digits, relations, repeats=2).predict > 0).all()


def test_coverage_and_attacks_agree_with_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    lenet, train, digits = (
        reference_model("lenet5", epochs=3),
        load_suite("digits", split="train"),
        load_suite("digits").sample(100),
    )
    subjects = [Subject(lenet.model, device=device) for device in ("cuda", "cpu")]
    criteria = [NC(), NC(neuron="element"), NC(0.2, neuron="deepxplore"), KMNC(), NBC(), SNAC(), TKNC(), TKNP(1), NLC()]
    criteria += [NLC(greedy=7), LSA(), LSA(bandwidth="scott", max_features=50), DSA(), MDSA(max_features=50)]
    there, here = (measure(subject, digits, criteria, reference=train).tolist() for subject in subjects)
    assert there == pytest.approx(here, rel=0.03)
    short = CarliniWagner(steps=50, rounds=2, constant=1, learning_rate=0.01, patience=10)
    for attack in (FGSM(), PGD(diversity=Diversity(0.01)), short):
        there, here = (attack(subject, digits).provenance["failed"] for subject in subjects)
        assert there.eq(here).mean() > 0.9 and there.any()


def test_mutation_agrees_with_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    digits = load_suite("digits").sample(100)
    for name, operators in {"lenet5": [GF(0.1), WS(), NS(), LA()], "lstm": [WPR(0.1), SR()]}.items():
        model = reference_model(name, data="digits", epochs=2).model
        subjects = [Subject(model, device=device) for device in ("cuda", "cpu")]
        for operator in operators:
            there, here = (mutate(s, digits, operator, count=5, threshold=0).kills.matrix for s in subjects)
            assert there.eq(here).float().mean() > 0.99 and there.any()
    there, here = (segment_scores(s, digits[:2], SGF(std=1), mutations=5)["kscore2"].tolist() for s in subjects)
    assert there == pytest.approx(here, abs=1e-4)
    there, here = (segment_fgsm(s, digits[:2], step_size=0.2, steps=5)["steps"] for s in subjects)
    assert there.eq(here).mean() > 0.9


def test_a_padded_lstm_is_borrowed_differentiated_and_returned():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 2, 2, batch_first=True)

        def forward(self, tokens, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(self.words(tokens), lengths, True, False)
            return self.lstm(packed)[1][0][-1]

    module, batch = Reader(), next(Suite([[1, 2, 3], [4, 0, 0]], [0, 1], extras={"lengths": [3, 1]}).batches())
    there, here = (Subject(module, device=device).gradient(batch, batch.y) for device in ("cuda", "cpu"))
    torch.testing.assert_close(there, here, atol=1e-4, rtol=0)
    suite = Suite(batch.x, extras=batch.extras)
    there, here = (Watcher(Subject(module, device=device), suite)(batch).trace for device in ("cuda", "cpu"))
    torch.testing.assert_close(there.cpu(), here, atol=1e-3, rtol=0)
    assert module.training and not module.words.weight.is_cuda and torch.backends.cudnn.enabled


def test_generators_and_validators_run_there():
    subject, train, digits = reference_model("lenet1"), load_suite("digits", split="train"), load_suite("digits")[:60]
    vae, semantic = latent_model(epochs=6), SemanticValidator(steps=300).fit(train)
    searches = [DeepXplore(validator=semantic), DLFuzz(), SINVAD(vae, generations=5), DeepJanus(generations=50)]
    for search in [*searches, FeaturePerturbations(vae, growth=0.01, steps=200)]:
        found = search.failures(subject, digits, 2)
        assert len(found) == 2 and subject.accuracy(found) == 0
    for validator in (
        semantic,
        DAIV(transforms.Noise()(train, 0.5), epochs=3).fit(train),
        SelfOracle(epochs=3).fit(train),
    ):
        assert validator.device.type == "cuda" and validator.accepts(digits).float().mean() > 0.9
        assert not validator.accepts(transforms.Noise()(digits, 3)).any()


def test_an_audit_and_its_repair_agree_with_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    lenet, digits = reference_model("lenet5", epochs=3), load_suite("digits")[:100]
    subjects = [Subject(lenet.model, device=device) for device in ("cuda", "cpu")]
    there, here = (audit(subject, digits[:30], budget=math.inf) for subject in subjects)
    assert there.tests.failed.mean() == pytest.approx(here.tests.failed.mean(), abs=0.005) and not there.left_out
    judged = audit(subjects[0], digits, budget=math.inf, reference=SemanticValidator(steps=200).fit(digits))
    assert judged.false_alarms.value < 0.1 and "Fix these first" in judged.html()
    overall = repair(subjects[0], digits, judged.failures, learning_rate=1e-3).comparison.table.loc["overall"]
    assert overall["second"] < overall["first"]


def test_fuzzing_and_repair_agree_with_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    lenet, digits = reference_model("lenet5", epochs=3), load_suite("digits").sample(200)
    subjects, changes = [Subject(lenet.model, device=d) for d in ("cuda", "cpu")], transforms.standard_transformations()
    there, here = (fuzz(subject, digits, changes, iterations=500) for subject in subjects)
    assert there.log.failed.eq(here.log.failed).mean() > 0.99
    assert fuzz(subjects[0], digits, changes, objective=NC(), iterations=500).log.kept.any()
    tuned = fine_tune(subjects[0], there.failures, replay=digits, learning_rate=1e-3)
    rates = evaluate_repair(subjects[0], tuned, digits, changes).properties
    assert rates.loss_after.mean() < rates.loss_before.mean()
