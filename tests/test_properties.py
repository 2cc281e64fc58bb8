"""Properties that hold for every transformation and every way of cutting up a suite."""

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dnntest import Subject, Suite, transforms
from dnntest.data import sample_photos
from dnntest.metamorphic import Relation, check_relations

OTHERS = {"Transformation", "replay", "Style", "AdaIN", "load_styles", "standard_transformations"}
STYLES = transforms.load_styles(sample_photos())
ALL = [*(getattr(transforms, name)() for name in transforms.__all__ if name not in OTHERS), STYLES[1]]
PIXEL = [change for change in ALL if change.category == "pixel"]
quick = settings(max_examples=12, derandomize=True, deadline=None, database=None)
shapes = st.tuples(st.integers(1, 6), st.sampled_from([1, 3]), st.integers(1, 20), st.integers(1, 20))


def images(shape):
    return Suite(torch.rand(shape, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("change", ALL, ids=lambda change: change.name)
@quick
@given(shape=shapes, seed=st.integers(0, 2**40))
def test_in_range_independent_of_batching_and_replayable(change, shape, seed):
    suite = images(shape)
    state = torch.get_rng_state()
    made = change(suite, seed=seed)
    x = made.x
    assert x.shape == shape and x.dtype == torch.float32 and x.min() >= 0 and x.max() <= 1
    assert torch.equal(torch.cat([batch.x for batch in made.batches(2)]), x)
    assert torch.equal(transforms.replay(made.provenance, suite, using=STYLES), x)
    assert torch.equal(torch.get_rng_state(), state)
    if change.extents:
        assert torch.equal(change(suite, 0).x, suite.x)


BY_PIXEL = ("noise", "sensor noise", "jpeg", "low resolution", "occlusion", "white balance")  # or not for a grey blob


@pytest.mark.parametrize("change", [c for c in PIXEL if c.extents and c.name not in BY_PIXEL], ids=lambda c: c.name)
def test_an_extent_means_the_same_at_any_size(change):
    def blob(size):
        at = (torch.arange(size) + 0.5) / size
        # Half bright, because a peak that is clipped before averaging differs from one clipped after.
        return Suite(0.5 * (-((at[:, None] - 0.4) ** 2 + (at - 0.55) ** 2) / 0.02).exp()[None, None])

    extent = 0.8 * change.extents[1]
    small = change(blob(64), extent).x
    large = torch.nn.functional.avg_pool2d(change(blob(256), extent).x, 4)
    assert (small - large).abs().max() < 0.01 < (small - blob(64).x).abs().max()


@pytest.mark.parametrize("change", [c for c in ALL if c not in PIXEL], ids=lambda change: change.name)
def test_weather_and_style_make_much_the_same_change_at_any_size(change):
    def coarse(size):
        photos = sample_photos(size=(size, size))
        return torch.nn.functional.adaptive_avg_pool2d(change(photos, 0.7).x - photos.x, 8).flatten()

    small = coarse(64)
    large = coarse(320)
    assert torch.stack([small, large]).corrcoef()[0, 1] > 0.8 and 0.6 < small.norm() / large.norm() < 1.6


@pytest.mark.parametrize("change", [c for c in ALL if c not in PIXEL], ids=lambda change: change.name)
@pytest.mark.parametrize("shape", [(200, 1, 28, 28), (5, 3, 100, 128), (2, 3, 260, 300)], ids=str)
def test_weather_and_style_replay_exactly_at_working_sizes(change, shape):
    suite = images(shape)
    made = change(suite)
    assert torch.equal(transforms.replay(made.provenance, suite, using=STYLES), made.x)


@quick
@given(batch_size=st.integers(1, 9), seed=st.integers(0, 99))
def test_outcomes_do_not_depend_on_batch_size_or_order(batch_size, seed):
    subject = Subject(lambda x: x.flatten(1).argmax(1))
    suite = images((9, 1, 5, 5))
    relations = [Relation(transforms.Noise()) @ Relation(transforms.Shear()), Relation(transforms.Blur())]
    whole = check_relations(subject, suite, relations, seed=seed)
    pieces = check_relations(subject, suite[::-1], relations, seed=seed, batch_size=batch_size)
    pd.testing.assert_frame_equal(pieces.sort_values(["relation", "id"], ignore_index=True), whole)
