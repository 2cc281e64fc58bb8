"""Inputs and answers take the room that they need: nothing is padded to the size of the largest."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from dnntest import Subject, Suite
from dnntest._runtime.items import size_of
from dnntest.audit import audit
from dnntest.data import annotated
from dnntest.text import Case, KeyboardSlips
from dnntest.transforms import Rotation


def finds_a_box(x):
    return [{"boxes": torch.tensor([[2.0, 2, 10, 10]]), "scores": torch.tensor([0.95]), "labels": torch.tensor([0])}]


def test_one_long_text_makes_no_other_larger_and_crowds_out_no_failure():
    reader = Subject(lambda texts: [int("good" in text[:99]) for text in texts], classes=["bad", "good"])
    short = [f"film {number} was {['dull', 'good'][number % 2]} today" for number in range(200)]
    with_long = ["dull " + "and so on " * 30_000, *short[1:]]
    suites = [Suite(texts, torch.arange(200) % 2) for texts in (short, with_long)]

    assert size_of(suites[1][1:].x) == sum(map(len, short[1:]))
    assert reader.batch_size_for(suites[1]) == reader.batch_size_for(suites[0])
    changes = [Case(), KeyboardSlips()]
    usual, beside_long = (audit(reader, suite, tests=300, transformations=changes).failures for suite in suites)
    assert len(usual) > 30 and set(beside_long.ids) == set(usual.ids)


def test_one_large_scene_makes_no_other_larger(tmp_path):
    scenes = Suite([torch.zeros(3, 600, 800), *torch.rand(8, 3, 12, 12)])
    for suite in (scenes, Rotation()(scenes, 10), Suite.load(scenes.save(tmp_path / "scenes.suite"))):
        assert size_of(suite[1:].x) == 8 * 3 * 12 * 12 == 8 * suite.item_size


def test_a_detectors_outputs_answers_and_labels_grow_with_its_boxes():
    images = Suite(torch.rand(50, 1, 12, 12))
    boxes = pd.DataFrame({"image": list(images.ids), "name": "thing", "x0": 2, "y0": 2, "x1": 10, "y1": 10})
    suite = annotated(images, boxes)
    detector = Subject(finds_a_box, task="detection", classes=["thing"])
    answers = detector.predict(suite)
    truth = detector.labels(suite)
    starts, _ = detector.task.starting_points(answers, truth)
    for one_box_each in (detector.outputs(suite), answers, truth, starts):
        assert size_of(one_box_each) <= 50 * len(suite)


@pytest.mark.full
def test_a_detectors_audit_needs_under_100_kb_more_for_each_image():
    script = Path(__file__).with_name("detector_memory.py")
    few, many = map(int, subprocess.run([sys.executable, script], capture_output=True, check=True).stdout.split())
    assert (many - few) / 2000 < 100
