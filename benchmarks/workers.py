"""A grid of attacks on two Dask workers of one thread each, beside one worker and beside no Dask at all."""

import itertools
import os
import tempfile

import torch
from _timing import record, seconds

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.core.store import stored
from dnntest.generators import PGD
from dnntest.studies import run_grid

CELLS = 12
ROUNDS = 3


@stored
def failures(subject: Subject, suite: Suite, seed: int) -> int:
    return int(PGD(0.1, steps=20)(subject, suite, seed=seed).provenance["failed"].sum())


def main() -> None:
    torch.set_num_threads(1)
    shared = {"subject": load_subject("dnntest:lenet5", device="cpu"), "suite": load_suite("digits")[::2]}
    fresh = itertools.count()
    times = {}

    def grid(count: int = CELLS) -> None:
        run_grid(failures, {n: {"seed": next(fresh)} for n in range(count)}, **shared)

    with tempfile.TemporaryDirectory() as cache:
        for workers in ("", "1", "2"):
            os.environ.update(DNNTEST_CACHE=cache, DNNTEST_WORKERS=workers, DNNTEST_DEVICE="cpu")
            first = seconds(lambda: grid(4))
            times[workers] = [seconds(grid) for _ in range(ROUNDS)]
    work = f"{CELLS} cells of PGD on"
    for ours, peer, target in [("2", "1", 1 / 1.7), ("1", "", None)]:
        names = {"": "no Dask", "1": "one worker", "2": "two workers"}
        ratios = [a / b for a, b in zip(times[ours], times[peer], strict=True)]
        record(f"{work} {names[ours]} of one thread, already started", names[peer], ratios, target)
    record("starting two workers", "", first - min(times["2"]) * 4 / CELLS, unit=" s")


if __name__ == "__main__":
    main()
