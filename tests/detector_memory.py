"""Prints this process's peak memory in kB, after an audit of a detector on 200 small images and then on 2,200."""

import os
import resource
import sys

import pandas as pd
import torch

from dnntest import Subject, Suite
from dnntest.audit import audit
from dnntest.data import annotated
from dnntest.transforms import Noise


def finds_a_box(x):
    return [{"boxes": torch.tensor([[2.0, 2, 10, 10]]), "scores": torch.tensor([0.95]), "labels": torch.tensor([0])}]


os.environ.update(DNNTEST_OFFLINE="1", HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.devnull)  # so that no validator is loaded
for count in (200, 2200):
    images = Suite(torch.rand(count, 1, 12, 12))
    boxes = pd.DataFrame({"image": list(images.ids), "name": "thing", "x0": 2, "y0": 2, "x1": 10, "y1": 10})
    detector = Subject(finds_a_box, task="detection", classes=["thing"])
    audit(detector, annotated(images, boxes), tests=12, transformations=[Noise()])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(peak // 1024 if sys.platform == "darwin" else peak)
