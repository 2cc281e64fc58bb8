"""The real faces and paintings."""

import pytest

from dnntest import load_subject, load_suite
from dnntest.tasks.embedding import verification
from dnntest.transforms import load_styles

pytestmark = pytest.mark.full


def test_facenet_verifies_people_it_never_saw(real_data):
    subject = load_subject("dnntest:facenet")
    train, test = (load_suite("orl_faces", subject, split=split) for split in ("train", "test"))
    assert (len(train), len(test), test.shape) == (280, 120, (1, 56, 48))
    assert not set(train.classes) & set(test.classes)
    assert verification(subject, test).balanced_accuracy > 0.75


def test_the_paintings_are_deduplicated(real_data):
    assert 1 < len(load_styles("styles")) < len(load_styles("styles", threshold=1)) == 40
