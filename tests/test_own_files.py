"""A user's files and classes are read rightly, or refused by name."""

import json
import os
import struct
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageOps
from torch import nn

from dnntest import Subject, Suite, load_suite, mutation, transforms
from dnntest.audit import audit
from dnntest.core.errors import InputError
from dnntest.core.transformation import Transformation
from dnntest.data.images import read_image

PIXELS = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)


@pytest.mark.parametrize("ending", ["jpg", "png", "tiff", "webp"])
def test_every_orientation_is_as_pillow_has_it(tmp_path, ending):
    for orientation in range(1, 9):
        (exif := Image.Exif())[274] = orientation
        (folder := tmp_path / str(orientation)).mkdir()
        Image.fromarray(PIXELS).save(path := folder / f"a.{ending}", exif=exif)
        with Image.open(path) as image:
            expected = np.array(ImageOps.exif_transpose(image))
        suite = load_suite(folder)
        assert suite.shape[1:] == expected.shape[:2] == ((16, 24) if orientation < 5 else (24, 16))
        assert np.array_equal((255 * suite.x[0]).round().permute(1, 2, 0), expected)


@pytest.mark.parametrize("kind", range(14))
def test_a_photo_is_turned_whatever_type_another_exif_field_has(tmp_path, kind):
    entries = struct.pack("<HHHII", 2, 274, 3, 1, 6) + struct.pack("<HHII", 283, kind, 1, 38)
    block = b"Exif\0\0II*\0" + struct.pack("<I", 8) + entries + struct.pack("<Iii", 0, -300, 7)
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=block)
    assert load_suite(tmp_path).x.shape == (1, 3, 24, 16)


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_a_pgm_is_scaled_by_its_stated_white(tmp_path, white):
    values = np.array([0, white // 5, 100], "u1" if white == 255 else ">u2")
    (tmp_path / "a.pgm").write_bytes(f"P5 3 1 {white}\n".encode() + values.tobytes())
    assert np.array(read_image(tmp_path / "a.pgm")).tolist() == [[0, 51, round(25500 / white)]]


def test_floats_on_another_scale_are_refused_with_their_darker_neighbours(tmp_path):
    for name, value in {"dark": 0.9, "bright": 180}.items():
        Image.fromarray(np.full((2, 2), value, np.float32)).save(tmp_path / f"{name}.tiff")
    with pytest.raises(InputError, match=r"bright\.tiff: holds 180 to 180, on no known scale"):
        load_suite(tmp_path)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [(["1,0", "2,0"], [1, 2]), (["1.0", "2"], [1, 2]), (["1,0", "2"], None), (["1,0", "1,2"], None)],
)
def test_a_decimal_comma_is_told_from_a_list_of_classes(tmp_path, cells, labels):
    for i in range(2):
        Image.new("L", (2, 2)).save(tmp_path / f"{i}.png")
    (path := tmp_path / "m.csv").write_text(f"file;label\n0.png;{cells[0]}\n1.png;{cells[1]}\n")
    subject = Subject(nn.Sequential(nn.Flatten(), nn.Linear(4, 3)), output="logits")
    if labels:
        assert load_suite(path, subject).y.tolist() == labels
    else:
        with pytest.raises(InputError, match="line 2: '1,0' lists several classes"):
            load_suite(path, subject)


def test_listing_decodes_nothing_and_sets_bad_files_aside(tmp_path, monkeypatch):
    for ending in ("jpg", "png", "tiff", "bmp", "webp"):
        Image.fromarray(PIXELS).save(tmp_path / f"good.{ending}")
    with monkeypatch.context() as patched:
        patched.setattr(ImageFile.ImageFile, "load", None)
        assert len(load_suite(tmp_path)) == 5
    for path in list(tmp_path.iterdir()):
        path.with_stem("cut").write_bytes(path.read_bytes()[:-30])
    (flipped := bytearray((tmp_path / "good.png").read_bytes()))[200] ^= 1
    (tmp_path / "flipped.png").write_bytes(flipped)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.png")
    with pytest.warns(UserWarning, match="Skipped"):
        suite = load_suite(tmp_path)
    assert len(suite.x) == 5 and all(name.startswith("good") for name in suite.ids)


def test_an_audit_goes_on_without_a_file_that_fails_late(tmp_path):
    for i in range(4):
        Image.new("L", (8, 8), 60 * i).save(tmp_path / f"{i}.png")
    suite = load_suite(tmp_path)
    subject = Subject(lambda x: (x.mean((1, 2, 3)) > 0.4).long(), output="labels")
    (tmp_path / "2.png").unlink()
    facts = audit(subject, suite, transformations=[transforms.Brightness()]).preflight
    assert (facts.images, list(facts.skipped)) == (3, ["2.png"])


def test_a_namesake_takes_over_no_replay_and_no_saved_mutant(tmp_path):
    class Noise(Transformation):
        targets = "noise"

        def apply(self, batch, extents, seeds):
            return 1 - batch.x

    @dataclass(frozen=True)
    class GF(mutation.GF):
        pass

    sources = Suite(torch.from_numpy(PIXELS).permute(2, 0, 1)[:, None])
    both = Noise()(ours := transforms.Noise()(sources, 0.1))
    for using in ([], [Noise()]):
        assert torch.equal(transforms.replay(both.provenance, sources, using=using), 1 - ours.x)
    steps = [
        json.dumps([{k: v for k, v in json.loads(steps)[0].items() if k != "class"}]) for steps in ours.provenance.steps
    ]
    assert torch.equal(transforms.replay(ours.provenance.assign(steps=steps), sources), ours.x)  # as first released

    subject = Subject(nn.Sequential(nn.Flatten(), nn.Linear(16 * 24, 3)), output="logits")
    for kind in (GF, mutation.GF):
        path = mutation.mutate(subject, sources, kind(0.5), count=1, threshold=0).save(tmp_path / "m.json")
        assert type(mutation.Mutants.load(path).operator) is kind


def test_a_transformation_that_cannot_be_made_again_is_not_guessed():
    class Darken(Transformation):
        targets = "brightness"

        def __init__(self, amount):
            self.amount = amount / 100

        def apply(self, batch, extents, seeds):
            return batch.x - self.amount

    sources = Suite(torch.ones(2, 1, 2, 2))
    made = Darken(25)(sources)
    with pytest.raises(InputError, match="using="):
        transforms.replay(made.provenance, sources)
    assert transforms.replay(made.provenance, sources, using=[Darken(50), Darken(25)]).unique().tolist() == [0.75]
