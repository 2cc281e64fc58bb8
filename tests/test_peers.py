"""Coverage and surprise against dnn-tip, PGD against foolbox, and naturalness against torchmetrics end to end."""

import numpy as np
import pytest
import torch
from dnn_tip import neuron_coverage as tip_coverage
from dnn_tip import surprise as tip
from scipy.stats import gaussian_kde
from torch import nn

from dnntest import Subject, Suite, load_suite
from dnntest.core.errors import DataError
from dnntest.coverage import DSA, KMNC, LSA, MDSA, NBC, NC, SNAC, TKNC, measure, surprise
from dnntest.generators import FGSM, PGD, CarliniWagner, Diversity
from dnntest.metrics import fid, inception_score, load_extractor
from dnntest.models import reference_model


@pytest.fixture
def net():
    """A subject, two suites, and their activations as worked out with no hooks."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(30, 12), nn.ReLU(), nn.Linear(12, 3, bias=False)).requires_grad_(False)
    model[2].weight -= model[2].weight.mean(1, keepdim=True)
    train = torch.randn(600, 30)
    test = 1.2 * torch.randn(25, 30)
    layers = [[model[:1](x).numpy(), model(x).numpy()] for x in (train, test)]
    return Subject(model), Suite(train), Suite(test), *layers


def test_criteria_agree_with_dnn_tip(net):
    subject, train, test, known, new = net
    low, high, spread = ([reduce(a, axis=0) for a in known] for reduce in (np.min, np.max, np.std))
    scaled = [(a - a.min(1, keepdims=True)) / np.ptp(a, axis=1, keepdims=True) for a in new]
    theirs = [
        tip_coverage.KMNC(low, high, 20)(new),
        tip_coverage.NBC(low, high, spread, 0)(new),
        tip_coverage.SNAC(high, spread, 0)(new),
        tip_coverage.TKNC(1)(new),
        tip_coverage.NAC(0.99)(scaled),  # it leaves the scaling to its caller
    ]
    expected = [profiles.any(0).mean() for _, profiles in theirs]
    assert all(0 < value < 1 for value in expected)
    ours = measure(subject, test, [KMNC(20), NBC(), SNAC(), TKNC(1), NC(0.99)], reference=train, batch_size=7)
    assert ours.tolist() == pytest.approx(expected)


def test_surprise_agrees_with_dnn_tip(net, monkeypatch):
    monkeypatch.setattr(tip, "StableGaussianKDE", gaussian_kde)  # its own subclass no longer works with SciPy
    subject, train, test, known, new = net
    known, new = ((np.hstack(layers).astype(float), layers[1].argmax(1)) for layers in (known, new))
    theirs = [
        tip.DSA(*known)(*new),
        tip.MultiModalSA.build_by_class(*known, lambda a, _: tip.LSA(a))(*new),
        tip.MultiModalSA.build_by_class(*known, lambda a, _: tip.MDSA(a))(*new) ** 0.5,
    ]
    ours = surprise(subject, test, [DSA(), LSA(bandwidth="scott"), MDSA()], reference=train, batch_size=7)
    np.testing.assert_allclose(ours.to_numpy().T, theirs, rtol=1e-4)
    buckets = tip.SurpriseCoverageMapper(40, 2.0).get_coverage_profile(theirs[0]).any(0).mean()
    assert measure(subject, test, [DSA(width=0.05, upper=2)], reference=train).item() == pytest.approx(buckets)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_attacks_agree_with_foolbox_and_their_failures_survive_a_png(tmp_path):
    import foolbox
    from torchvision.transforms.v2.functional import to_pil_image

    lenet = reference_model("lenet1", epochs=2)
    digits = load_suite("digits").sample(60)
    peer = foolbox.PyTorchModel(lenet.model, bounds=(0, 1), device="cpu")
    pairs = {
        FGSM(0.1, rounded=False): foolbox.attacks.FGSM(),
        PGD(0.1, steps=10, step_size=0.02, random_start=False, rounded=False): foolbox.attacks.LinfPGD(
            abs_stepsize=0.02, steps=10, random_start=False
        ),
    }
    for ours, theirs in pairs.items():
        tests = ours(lenet, digits)
        _, images, failed = theirs(peer, digits.x, digits.y, epsilons=0.1)
        assert ((tests.x - images).abs() > 1e-5).float().mean() < 0.002  # the sign of a gradient near 0 may differ
        assert tests.provenance["failed"].tolist() == failed.tolist() and 5 < failed.sum() < 60

    regularised = {"diversity": Diversity(0.01, group=20)}
    short = {"steps": 60, "rounds": 1, "constant": 1, "learning_rate": 0.005}
    for attack in (FGSM(0.1, **regularised), PGD(0.1, steps=5), CarliniWagner(**short, **regularised)):
        tests = Suite.load(attack(lenet, digits).save(tmp_path / "tests.suite"))
        (folder := tmp_path / type(attack).__name__).mkdir()
        for i, image in enumerate(tests.x):
            to_pil_image(image).save(folder / f"{i:02}.png")
        failed = lenet.predict(load_suite(folder, lenet)) != digits.y
        assert tests.provenance["failed"].tolist() == failed.tolist() and failed.sum() > 5


def test_attacks_move_an_embedding_and_ignore_the_batch_size():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 4))
    subject = Subject(model, output="embedding", threshold=0.05)
    seeds = Suite(torch.rand(6, 1, 4, 4))
    short = {"steps": 40, "rounds": 2, "constant": 10, "learning_rate": 0.01, "patience": 10}
    assert CarliniWagner(steps=200, rounds=1, constant=10)(subject, seeds).provenance["extent"].gt(0).any()
    for attack in (PGD(0.2), PGD(0.2, diversity=Diversity(0.01, group=3)), CarliniWagner(**short)):
        tests = attack(subject, seeds)
        assert (subject.predict(tests) - subject.predict(seeds)).norm(dim=1).min() > 0.05
        torch.testing.assert_close(attack(subject, seeds, batch_size=1).x, tests.x, atol=1.01 / 255, rtol=0)


@pytest.mark.full
def test_the_inception_path_agrees_with_torchmetrics(tmp_path, monkeypatch):
    """With random weights in the standard file's place."""
    from torch_fidelity import feature_extractor_inceptionv3 as fidelity
    from torchmetrics.image.fid import FrechetInceptionDistance

    with monkeypatch.context() as patch:
        patch.setattr(fidelity, "load_state_dict_from_url", lambda *args, **kwargs: None)
        patch.setattr(fidelity.FeatureExtractorInceptionV3, "load_state_dict", lambda *args: None)
        network = fidelity.FeatureExtractorInceptionV3("", ["2048", "logits_unbiased"])
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), path := tmp_path / fidelity.URL_INCEPTION_V3.rpartition("/")[2])
    monkeypatch.setenv("DNNTEST_DATA", str(tmp_path))
    real = torch.randint(256, (3, 3, 32, 32)).byte()
    fake = torch.randint(128, (3, 3, 32, 32)).byte()
    extractor = load_extractor(fallback=None)
    features = extractor(Suite(fake))
    torch.testing.assert_close(features.logits, network(fake)[1], atol=1e-3, rtol=1e-3)
    theirs = FrechetInceptionDistance(feature_extractor_weights_path=str(path), antialias=False)
    theirs.update(real, real=True)
    theirs.update(fake, real=False)
    ours = fid(features, extractor(Suite(real)))
    assert ours.value == pytest.approx(float(theirs.compute()), rel=1e-3) and ours.comparable
    assert 1 <= inception_score(features).value <= 3

    torch.save({"fc.weight": nn.Identity()}, path)
    with pytest.raises(DataError, match="could not be had"):
        load_extractor(fallback=None)
