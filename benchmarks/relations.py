"""Relation testing beside the bare batched forward passes that it needs. The target is 1.15x on ResNet-50."""

import argparse
import tempfile
from pathlib import Path

import torch
from _timing import compare
from torchvision.transforms.v2.functional import to_pil_image

from dnntest import Subject, load_subject, load_suite
from dnntest.data import sample_photos
from dnntest.experiments.composite_relations import design
from dnntest.metamorphic import check_relations


def benchmark(subject: Subject, folder: Path, rounds: int) -> None:
    """Ours reads and frames JPEG files, transforms and tabulates. The peer only calls the module on ready tensors."""
    suite = load_suite(folder, subject)
    plan = design()
    relations = [*plan.components, *plan.composites]
    module = subject.require_module("This benchmark")
    ready = [subject.preprocessing(batch.x.to(subject.device)) for batch in subject.batches(suite)]

    @torch.inference_mode()
    def bare() -> None:
        for x in ready:
            for _ in range(1 + len(relations)):
                module(x)

    def ours() -> None:
        check_relations(subject, suite, relations)

    check_relations(subject, suite[: len(ready[0])], relations)  # a warm-up
    about = f"on {len(suite)} JPEG files with {subject.name}, reading and tabulating included"
    compare({"the bare forward passes that they need": bare, f"{len(relations)} relations": ours}, rounds, about, 1.15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="timm:resnet50.a1_in1k")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    photos = sample_photos(size=(320, 427)).x
    with tempfile.TemporaryDirectory() as folder:
        for i in range(arguments.images):
            to_pil_image(photos[i % 2]).save(Path(folder, f"{i}.jpg"))
        benchmark(load_subject(arguments.model), Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
