"""The parts that DINOv2 finds in ImageNet's validation photos of ten classes: their cost, quality and failure rate.

It needs `imagenet_val_10` in DNNTEST_DATA. They are found in 20 photos of each class, and measured on 150 others.
"""

import os
import time
from pathlib import Path

from _timing import record

from dnntest import load_subject, load_suite
from dnntest.fuzzing import random_mutants
from dnntest.perception import find_parts, part_quality, random_parts


def main() -> None:
    subject = load_subject("timm:resnet18.a1_in1k")
    photos = load_suite(Path(os.environ["DNNTEST_DATA"], "imagenet_val_10"), subject)
    others = photos.sample(150)
    parts = find_parts(photos[~photos.provenance.index.isin(others.ids)])
    started = time.process_time()
    others = parts.segment(others.replace(x=others.x))
    record("segmenting a photo of 224 px", "", 1000 * (time.process_time() - started) / len(others), unit=" ms")
    quality = part_quality(parts, others).groupby("masks", sort=False)[
        ["area", "locality", "consistency", "uniqueness"]
    ]
    print(quality.mean().round(2), quality.sem().round(3), sep="\n")
    for kind, suite in {"found": others, "random": random_parts(others)}.items():
        mutants = random_mutants(subject, suite, parts.edits(), mutations=8)
        started = time.process_time()
        mutants = mutants.replace(x=mutants.x)
        record(f"an edit through {kind} masks", "", 1000 * (time.process_time() - started) / len(mutants), unit=" ms")
        failed = subject.predict(mutants) != subject.labels(mutants)
        record(f"failures in {len(mutants)} of them", "", 100 * failed.float().mean().item(), unit="%")


if __name__ == "__main__":
    main()
