"""What a released version stored must open in every later one. The files in tests/stored are never rewritten."""

import json
import zipfile
from pathlib import Path

import pytest
import torch

from dnntest import Suite, load_suite, transforms
from dnntest._runtime.rows import Rows
from dnntest.core.boxes import unpack
from dnntest.core.errors import InputError

STORED = Path(__file__).parent / "stored"


def test_suite_format_1():
    suite = load_suite(STORED / "format-1.suite")
    sources = Suite(torch.arange(32, dtype=torch.uint8).view(2, 1, 4, 4) * 8, ids=["é", "007"])
    assert suite.ids == ("é > rotation 90 > noise 0.1 seed 5", "007 > rotation 90 > noise 0.1 seed 5")
    assert (suite.y.tolist(), suite.classes, suite.origin.items) == ([1, 0], ("cat", "dog"), 2)
    assert suite.extras["latent"].tolist() == [[0.5], [-1.0]] and suite.provenance.source.tolist() == ["é", "007"]
    torch.testing.assert_close(transforms.replay(suite.provenance, sources), suite.x)


def as_stored_and_saved_again(name, folder):
    suite = load_suite(STORED / name)
    return suite, Suite.load(suite.save(folder / name))


def test_texts_of_format_1_lose_their_padding(tmp_path):
    for suite in as_stored_and_saved_again("format-1-texts.suite", tmp_path):
        assert suite.texts == ["a fine film", "", "שלום 🎬\n", "long " * 300]
        assert (suite.y.tolist(), suite.classes, suite.shape) == ([1, 0, 1, 0], ("bad", "good"), ())


def test_scenes_of_format_1_lose_their_padding_and_keep_their_boxes(tmp_path):
    for suite in as_stored_and_saved_again("format-1-scenes.suite", tmp_path):
        wide, tall = suite.x
        assert wide.equal(torch.arange(72).view(3, 4, 6) / 255)
        assert tall.equal((200 - torch.arange(30)).view(3, 5, 2) / 255)
        assert [unpack(boxes)["box"].tolist() for boxes in suite.y] == [[[0, 1, 3, 4], [2, 0, 6, 2]], []]
        mirrored = unpack(transforms.Reflection()(suite).y[0])
        assert mirrored["box"].round(3).tolist() == [[3, 1, 6, 4], [0, 0, 4, 2]]
        assert [suite.classes[int(label)] for label in mirrored["label"]] == ["cat", "dog"]


def test_a_newer_or_corrupt_suite_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.suite", "w") as archive:
        archive.writestr("suite.json", json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade dnntest"):
        load_suite(tmp_path / "new.suite")
    content = bytearray((STORED / "format-1.suite").read_bytes())
    content[150] ^= 1
    (tmp_path / "flipped.suite").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        _ = load_suite(tmp_path / "flipped.suite").x


def test_saving_streams_and_may_overwrite_its_own_source(tmp_path):
    asked = []

    def take(positions):
        asked.append(len(positions))
        return positions.byte().view(-1, 1, 1, 1).expand(-1, 1, 512, 512)

    path = Suite(Rows(40, (1, 512, 512), take), kind="images").save(tmp_path / "large.suite")
    assert max(asked) == 8 and path.stat().st_size < 1.01 * 40 * 512 * 512
    Suite.load(path)[[39, 3, 20]].save(path)
    assert (Suite.load(path).x[:, 0, 0, 0] * 255).round().tolist() == [39, 3, 20]
