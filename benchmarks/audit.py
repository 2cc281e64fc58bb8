"""How much of an audit's time goes into tests, with ResNet-18 on 500 ImageNet photos.

The target is 0.6 tests for each bare pass that would fit the budget: at most 1.67 passes a test.
The photos are the folder imagenet_val_10, in DNNTEST_DATA.
"""

import os
import statistics
import sys
from pathlib import Path

import torch
from _auditing import DEFAULT_BUDGET, PASSES_A_TEST, audited, budgets
from _timing import record, seconds

from dnntest import load_subject

MODEL = "timm:resnet18.a1_in1k"


def main() -> None:
    photos = Path(os.environ.get("DNNTEST_DATA", "."), "imagenet_val_10").resolve()
    if not photos.is_dir():
        sys.exit("Set DNNTEST_DATA to a folder that holds imagenet_val_10.")
    subject = load_subject(MODEL)
    x = torch.rand(8, 3, 224, 224, device=subject.device)

    def paces() -> list[float]:
        with torch.no_grad():
            return [seconds(lambda: subject.model(x)) / len(x) for _ in range(16)][4:]

    timed = paces()
    plans = [(budget, []) for budget in budgets(statistics.median(timed))]
    if any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name):
        plans.append((DEFAULT_BUDGET, ["--fast"]))
    runs = []
    for budget, flags in plans:
        runs.append(audited(MODEL, photos, budget, *flags))
        timed += paces()
    pace = statistics.median(timed)  # one figure for all, so that they can be compared
    for run in runs:
        passes = run.budget / pace
        work = (
            f"one of the {run.tests:,} tests of {run.command}, with ResNet-18 on {run.report['images_tested']} photos"
        )
        peer = f"a bare float32 pass, channels-last, of which {round(passes, -2):,.0f} would fit"
        record(f"{work}, all else included", peer, passes / run.tests, PASSES_A_TEST)
        record("its whole time", f"its budget of {run.budget} s", run.seconds / run.budget, 1.1)


if __name__ == "__main__":
    main()
