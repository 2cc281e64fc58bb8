"""Every technique gives the same result on a device that has room for only a few inputs at once."""

import pandas as pd
import pytest
import torch
from torch import nn

from dnntest import Subject, Suite
from dnntest.coverage import DSA, KMNC, NC, measure, surprise
from dnntest.fuzzing import fuzz, prioritise, random_mutants
from dnntest.generators import FGSM, PGD, Diversity
from dnntest.metamorphic import Relation, check_relations
from dnntest.metrics import Extractor
from dnntest.mutation import GF, SGF, mutate, segment_scores
from dnntest.repair import rasr
from dnntest.transforms import Noise, Rotation
from dnntest.validity import SelfOracle

DRAWS = torch.Generator().manual_seed(0)
SUITE, OTHERS = (Suite(torch.rand(40, 1, 6, 6, generator=DRAWS)) for _ in range(2))
CHANGES = [Noise(), Rotation()]


class Cramped(nn.Module):
    def __init__(self, room):
        super().__init__()
        torch.manual_seed(0)
        self.room = room
        self.rows = nn.GRU(6, 8, batch_first=True)
        self.hidden = nn.Linear(8, 8)
        self.out = nn.Linear(8, 2)

    def forward(self, x):
        if len(x) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB (allocated size 9 GiB).")
        return self.out(self.hidden(self.rows(10 * (x[:, 0] - 0.5))[1][0]).relu())


TECHNIQUES = {
    "outputs": lambda s: s.outputs(SUITE, batch_size=32),
    "relations": lambda s: check_relations(s, SUITE, [Relation(Noise(), 0.3)]),
    "coverage": lambda s: measure(s, SUITE, iter([NC(0.9), KMNC()]), reference=OTHERS).to_frame(),
    "surprise": lambda s: surprise(s, SUITE, [DSA()], reference=OTHERS),
    "attack": lambda s: PGD(0.1, steps=3)(s, SUITE).x,
    "failures": lambda s: FGSM(0.3).failures(s, SUITE, 20).x,
    "fuzzing": lambda s: fuzz(s, SUITE[:4], CHANGES, objective=NC(), iterations=40).log,
    "priorities": lambda s: prioritise(s, random_mutants(s, SUITE[:4], CHANGES, mutations=9), SUITE),
    "mutation": lambda s: mutate(s, SUITE, GF(0.2), count=3, threshold=0).kills.matrix,
    "segments": lambda s: segment_scores(s, SUITE[:1], SGF(std=1), mutations=20),
    "rasr": lambda s: rasr(s, SUITE, CHANGES, inputs=4, mutations=5),
    "features": lambda s: Extractor(s)(SUITE).pooled,
}


@pytest.mark.parametrize("technique", TECHNIQUES.values(), ids=TECHNIQUES)
def test_a_smaller_batch_gives_the_same_result(technique):
    expected = technique(Subject(Cramped(1000)))
    with pytest.warns(UserWarning, match="Out of memory"):
        found = technique(Subject(Cramped(6)))
    if isinstance(found, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    else:
        torch.testing.assert_close(found, expected)


def test_a_group_that_the_algorithm_couples_is_never_split():
    with pytest.raises(torch.OutOfMemoryError):
        PGD(0.1, steps=1, diversity=Diversity(1, group=20))(Subject(Cramped(6)), SUITE)


def test_a_validator_goes_on_too(monkeypatch):
    validator = SelfOracle(epochs=1).fit(SUITE)
    expected = validator.score(OTHERS)
    scores = validator.scores
    monkeypatch.setattr(validator, "scores", lambda x: scores(x) if len(x) < 6 else torch.empty(2**58))
    with pytest.warns(UserWarning, match="batches of"):
        torch.testing.assert_close(validator.score(OTHERS), expected)
