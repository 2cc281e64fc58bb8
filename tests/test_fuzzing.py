"""Campaigns against a plain transcription of Algorithm 1, with objectives written out by hand."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from dnntest import Subject, Suite
from dnntest.core.suite import Batch
from dnntest.coverage import LSA, NC, NLC, TKNC
from dnntest.coverage.activations import Activations
from dnntest.fuzzing import ARand, Entropy, fuzz
from dnntest.transforms import Blur, Brightness, Contrast, Noise, Reflection, Rotation, replay

CHANGES = [Blur(), Brightness(), Contrast(), Noise(), Reflection(), Rotation()]


@pytest.fixture
def net():
    torch.manual_seed(1)
    net = nn.Sequential(nn.Flatten(), nn.Linear(36, 60), nn.Tanh(), nn.Linear(60, 3)).requires_grad_(False)
    net[1].weight -= net[1].weight.mean(1, keepdim=True)
    return net


@pytest.fixture
def seeds():
    return Suite(torch.rand(8, 1, 6, 6, generator=torch.Generator().manual_seed(0)))


def by_hand(name, net, seeds):
    def layers(x):
        return net[:2](x)[0], net(x)[0]

    def units(x):
        if name == "TKNC":
            return {(k, int(i)) for k, a in enumerate(layers(x)) for i in a.argsort()[-2:]}
        scaled = [(a - a.min()) / (a.max() - a.min()) for a in layers(x)]
        return {(k, i) for k, a in enumerate(scaled) for i in range(len(a)) if a[i] > 0.75}

    def covers(parent, x):
        new = units(x) - covered
        covered.update(new)
        return bool(new)

    def spreads(parent, x):
        rose = False
        for seen, a in zip(kept, layers(x), strict=True):
            terms = [np.abs(np.cov(np.array(rows).T, bias=True)).mean() for rows in (seen, [*seen, a.numpy()])]
            if terms[1] > terms[0]:
                seen.append(a.numpy())
                rose = True
        return rose

    def confuses(parent, x):
        before, after = (torch.distributions.Categorical(logits=net(v).double()).entropy() for v in (parent, x))
        return bool(after - before > 1e-4 * min(before, np.log(3) - before))

    covered = set()
    kept = [[a.numpy()] for a in layers(seeds.x[:1])]
    for x in seeds.x[:, None]:
        covers(None, x), spreads(None, x)
    return {"NC": covers, "TKNC": covers, "NLC": spreads, "entropy": confuses, "ARand": lambda *_: True}[name]


def algorithm_1(net, seeds, objective, epochs, by_property, draws):
    corpus = list(seeds.x[:, None])
    priorities = [10] * len(seeds)
    changes = list(CHANGES)
    log = []
    while len(log) < epochs and any(priorities) and changes:
        [i] = draws.choices(range(len(corpus)), priorities)
        priorities[i] -= 1
        t = draws.choice(changes)
        low, high = t.extents or (0, 0)
        extent = torch.tensor([low + (high - low) * draws.random()])
        mutant = t.apply(Batch(corpus[i]), extent, [draws.getrandbits(63)]).float().clamp(0, 1)
        failed = bool(net(mutant).argmax() != net(corpus[i]).argmax())
        if kept := not failed and objective(corpus[i], mutant):
            corpus.append(mutant)
            priorities.append(10)
        if failed and by_property:
            changes.remove(t)
        log.append((t.name, failed, kept, mutant))
    return log


OBJECTIVES = {"NC": NC, "TKNC": lambda: TKNC(2), "NLC": lambda: NLC(greedy=1), "entropy": Entropy, "ARand": ARand}


@pytest.mark.parametrize("orientation", ["input", "property"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_round_of_one_is_algorithm_1(net, seeds, name, orientation):
    log = algorithm_1(net, seeds, by_hand(name, net, seeds), 250, orientation == "property", random.Random(5))
    options = {"orientation": orientation, "iterations": 250, "round_size": 1, "seed": 5}
    found = fuzz(Subject(net), seeds, CHANGES, objective=OBJECTIVES[name](), **options)
    assert found.log[["transformation", "failed", "kept"]].to_numpy().tolist() == [list(row[:3]) for row in log]
    assert torch.equal(found.failures.x, torch.cat([mutant for _, failed, _, mutant in log if failed]))


@pytest.mark.parametrize("build", [NC, lambda: TKNC(2), lambda: NLC(greedy=1), LSA, Entropy])
def test_each_objective_accepts_and_rejects(net, seeds, build):
    reference = Suite(torch.rand(300, 1, 6, 6))
    log = fuzz(Subject(net), seeds, CHANGES, objective=build(), reference=reference, iterations=300).log
    assert set(log.query("not failed").kept) == {True, False} and not log.query("failed").kept.any()


def test_nlc_admits_what_its_definition_does():
    rows = torch.randn(60, 5, generator=torch.Generator().manual_seed(0)).double()
    kept = list(rows[:1])
    expected = []
    for row in rows[1:]:
        before, after = (torch.stack(rows).T.cov(correction=0).abs().sum() for rows in (kept, [*kept, row]))
        expected.append(bool(after > before))
        kept += [row] * expected[-1]
    (criterion := NLC(greedy=1)).update(Activations({"a": rows[:1]}))
    assert criterion.admit(Activations({"a": rows[1:]})).tolist() == expected and 5 < len(kept) < 55
    assert criterion.compute() == pytest.approx(torch.stack(kept).T.cov(correction=0).abs().mean().item())


def test_batch_size_changes_nothing_and_failures_survive_a_file(net, seeds, tmp_path):
    a, b = (fuzz(Subject(net, batch_size=n), seeds, CHANGES, objective=NC(), iterations=200) for n in (3, 64))
    assert a.log.equals(b.log)
    saved = Suite.load(a.failures.save(tmp_path / "failures.suite"))
    assert torch.equal(replay(saved.provenance, seeds), a.failures.x)


def test_an_embedding_fails_by_its_distance_from_the_seed(net, seeds):
    subject = Subject(net[:2], output="embedding", threshold=1.0)
    failures = fuzz(subject, seeds, CHANGES, objective=ARand(), iterations=300).failures
    sources = seeds.x[failures.provenance.source.astype(int).tolist()]
    assert 0 < len(failures) < 300 and ((net[:2](failures.x) - net[:2](sources)).norm(dim=1) > 1).all()


def test_misclassified_seeds_are_left_out_and_a_sound_model_has_no_failures(net, seeds):
    y = Subject(net).predict(seeds)
    y[2] = (y[2] + 1) % 3
    found = fuzz(Subject(net), seeds.replace(y=y), CHANGES)
    assert (found.wrong_seeds, found.stopped, len(found.log)) == (("2",), "seeds exhausted", 70)
    constant = fuzz(Subject(lambda x: torch.zeros(len(x), dtype=torch.long)), seeds, CHANGES)
    assert (len(constant.failures), constant.erroneous, constant.properties.failures.sum()) == (0, [], 0)
