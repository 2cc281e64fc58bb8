"""Directions in a stored file, and on a GPU."""

import copy
from pathlib import Path

import pytest
import torch
from torch import nn

from dnntest import load_suite
from dnntest.core.latent import LatentModel
from dnntest.models import latent_model
from dnntest.perception import Directions, browse, find_directions, jacobian, locality


def test_directions_format_1():
    hidden = nn.Linear(4, 4)
    hidden.weight.data, hidden.bias.data = torch.zeros(4, 4), torch.full((4,), 0.5)
    model = LatentModel(nn.Sequential(hidden, nn.Unflatten(1, (1, 2, 2))), 4, layers=["0"])
    first, second = Directions.load(Path(__file__).parent / "stored" / "format-1.directions", model)
    assert (first.layer, first.condition, first.extents, first.region.kernel) == ("0", None, (-0.25, 0.25), 1)
    assert second.region.mask.tolist() == [[False, True], [False, False]]
    assert second(model.sample(1), 0.25).x.flatten().tolist() == [0.5, 0.75, 0.5, 0.5]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
@pytest.mark.parametrize("name", ["vae", "gan"])
def test_a_gpu_agrees_with_the_cpu(name, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    there = latent_model(name, epochs=2, device="cuda")
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path))
    assert latent_model(name, epochs=2, device="cuda").fingerprint() == there.fingerprint()
    generator = copy.deepcopy(there.generator).cpu()
    here = LatentModel(generator, there.size, classes=there.classes, layers=there.layers, truncation=there.truncation)
    items = there.sample(8, condition=3)
    torch.testing.assert_close(items.x, here.sample(8, condition=3).x, atol=1e-4, rtol=0)
    z = items.extras["latent"][0]
    torch.testing.assert_close(jacobian(there, z, 3), jacobian(here, z, 3), atol=1e-3, rtol=0)

    found = find_directions(there, condition=3, images=2)
    moved = Directions.from_tensors(found.tensors(), here)
    edited = found[0].on_batch(next(items.batches()).to(there.device)).x
    assert edited.is_cuda
    torch.testing.assert_close(edited.cpu(), moved[0](items).x, atol=1e-4, rtol=0)
    assert (locality(found, items).inside - locality(moved, items).inside).abs().max() < 1e-2
    browse(found, there.embed(load_suite("digits").sample(100), steps=5))
