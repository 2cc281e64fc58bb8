"""The data sets' layouts: made-up copies read beside torchvision, and the real ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from dnntest import Subject, load_subject, load_suite
from dnntest.core.errors import InputError
from dnntest.data import catalogue

PIXELS = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32), dtype=np.uint8)


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNTEST_DATA", str(tmp_path))
    return tmp_path


def as_bytes(suite):
    return (suite.x * 255).round().byte().numpy()


def test_checksums_agree_with_torchvision():
    entries = catalogue.catalogue()
    theirs = {
        "mnist": dict(datasets.MNIST.resources),
        "fashion-mnist": dict(datasets.FashionMNIST.resources),
        "svhn": {name: md5 for _, name, md5 in datasets.SVHN.split_list.values()},
        "cifar10": {datasets.CIFAR10.filename: datasets.CIFAR10.tgz_md5},
        "imagenette": {url.rpartition("/")[2]: md5 for url, md5 in datasets.Imagenette._ARCHIVES.values()},
    }
    for name, files in theirs.items():
        for split in entries[name]["downloads"].values():
            assert split == {file: f"md5:{files[file]}" for file in split}


def test_svhn_reads_as_torchvision_reads_it(root, monkeypatch):
    savemat(root / "test_32x32.mat", {"X": PIXELS.transpose(2, 3, 1, 0), "y": np.array([[10], [1], [9]], np.uint8)})
    monkeypatch.setattr(datasets.SVHN, "_check_integrity", lambda self: True)
    ours = load_suite("svhn")
    theirs = datasets.SVHN(root, split="test")
    assert np.array_equal(as_bytes(ours), theirs.data) and ours.y.tolist() == theirs.labels.tolist() == [0, 1, 9]


def python2_batch(pixels, labels):
    """The opcodes with which Python 2 pickled the published batches: byte strings, and labels appended in runs."""

    def short(text):
        return b"U" + bytes([len(text)]) + text + b"q\x01"

    runs = b"".join(b"(K" + bytes([label]) + b"e" for label in labels)
    array = b"cnumpy.core.multiarray\n_reconstruct\nK\x00\x85" + short(b"u1") + b"K\x03T"
    array += pixels.size.to_bytes(4, "little") + pixels.tobytes() + b"tb"
    names = short(b"filenames") + b"](" + short(b"cat_s_01.png") + b"e"
    return b"\x80\x02}(" + short(b"labels") + b"]q\x05" + runs + short(b"data") + array + names + b"u."


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("cifar-10-batches-py/test_batch", python2_batch(PIXELS, [3, 8, 0])),
        ("cifar-10-batches-bin/test_batch.bin", np.c_[np.uint8([3, 8, 0]), PIXELS.reshape(3, -1)].tobytes()),
    ],
    ids=["python", "binary"],
)
def test_cifar_original_layouts(root, file, content):
    (root / file).parent.mkdir()
    (root / file).write_bytes(content)
    suite = load_suite("cifar10")
    assert np.array_equal(as_bytes(suite), PIXELS) and [suite.classes[y] for y in suite.y] == [
        "cat",
        "ship",
        "airplane",
    ]
    (root / file).write_bytes(content[:5000])
    with pytest.raises(InputError, match="is damaged"):
        load_suite("cifar10")


def test_a_cifar_batch_is_never_unpickled(root):
    class Trap:
        def __reduce__(self):
            return open, (str(root / "sprung"), "w")

    (root / "cifar-10-batches-py").mkdir()
    (root / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="is damaged"):
        load_suite("cifar10")
    assert not (root / "sprung").exists()


def test_imagenette_original_layout_is_never_matched_by_position(root):
    for wnid, size in {"n01440764": (320, 400), "n03028079": (480, 320)}.items():
        (folder := root / "imagenette2-320/val" / wnid).mkdir(parents=True)
        Image.new("RGB", size).save(folder / "photo.JPEG")
    suite = load_suite("imagenette", Subject(torch.nn.Flatten(), classes=["church", "tench"]))
    assert (suite.shape, suite.y.tolist(), suite.origin.note) == ((3, 224, 224), [1, 0], "")
    with pytest.raises(InputError, match="no class names"):
        Subject(torch.nn.Flatten()).accuracy(load_suite("imagenette"))


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "shape", "first_labels"),
    [
        ("mnist", (1, 28, 28), [7, 2, 1, 0, 4]),
        ("fashion-mnist", (1, 28, 28), [9, 2, 1, 1, 6]),
        ("cifar10", (3, 32, 32), [3, 8, 8, 0, 6]),
        ("imagenette", (3, 224, 224), [0, 0, 0, 0, 0]),
        ("imdb", (80,), None),
    ],
)
def test_real_copies(real_data, name, shape, first_labels):
    suite = load_suite(name)
    assert suite.shape == shape and suite.origin.copy.startswith("DNNTEST_DATA/") and suite.origin.items == len(suite)
    assert len(suite.y.unique()) == len(suite.classes) and not suite.origin.skipped
    if first_labels:
        assert suite.y[:5].tolist() == first_labels
    else:
        assert torch.equal((suite.x != 0).sum(1), suite.extras["lengths"])


@pytest.mark.full
def test_the_competitions_photos_have_imagenets_classes_and_the_sentences_their_labels(real_data):
    photos = load_suite("nips2017_dev", load_subject("timm:mobilenetv2_100.ra_in1k"))
    table = pd.read_csv(real_data / "nips2017_dev/dev_dataset.csv", index_col="ImageId")
    assert photos.y.tolist() == [table.loc[item.partition(".")[0], "TrueLabel"] - 1 for item in photos.ids]
    sentences = load_suite("sst2")
    assert (len(photos), sentences.kind, sentences.y.bincount().tolist()) == (1000, "text", [428, 444])
