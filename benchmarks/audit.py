"""How much of an audit's time goes into tests, with ResNet-18 on 500 ImageNet photos and the default budget.

The target is 0.6 tests for each bare pass that would fit the budget: at most 1.67 passes a test.
The photos are the folder imagenet_val_10, in DNNTEST_DATA.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from _timing import record, seconds

from dnntest import load_subject

MODEL = "timm:resnet18.a1_in1k"
BUDGET = 120


def main() -> None:
    photos = Path(os.environ.get("DNNTEST_DATA", "."), "imagenet_val_10").resolve()
    if not photos.is_dir():
        sys.exit("Set DNNTEST_DATA to a folder that holds imagenet_val_10.")
    subject = load_subject(MODEL)
    x = torch.rand(8, 3, 224, 224, device=subject.device)

    def pace() -> list[float]:
        with torch.no_grad():
            return [seconds(lambda: subject.model(x)) / len(x) for _ in range(24)][4:]

    runs = []
    paces = pace()
    for flags in ([], ["--fast"]):
        with tempfile.TemporaryDirectory() as folder:
            command = [Path(sys.executable).with_name("dnntest"), "audit", MODEL, photos, "--out", folder, *flags]
            taken = seconds(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
            runs.append((flags, taken, json.loads(Path(folder, "report.json").read_text())))
        paces += pace()
    bare = BUDGET / statistics.median(paces)  # one figure for both, so that they can be compared
    for flags, taken, report in runs:
        name = " ".join(["`dnntest audit", *flags]) + "`"
        work = f"one of the {report['tests']:,} tests of {name}, with ResNet-18 on {report['images_tested']} photos"
        record(f"{work}, all else included", "a bare float32 pass, channels-last", bare / report["tests"], 1 / 0.6)
        record("its whole time", f"its budget of {BUDGET} s", taken / BUDGET, 1.1)


if __name__ == "__main__":
    main()
