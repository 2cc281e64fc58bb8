"""What each `paper` profile would cost on one GPU. Nothing is timed: operations are counted, at an assumed speed."""

import functools
from dataclasses import replace
from typing import Any

import torch
from _timing import record
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from dnntest import Subject
from dnntest._dry_run import _plan
from dnntest.studies import _pace, list_papers

FLOPS, LAUNCH = 2e13, 2e-5  # operations a second, and seconds for each call of an operator
ELEMENTS = 20_000_000  # in a batch on a GPU, as in Subject


class Calls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return function(*args, **kwargs or {})


@functools.cache
def assumed_pace(model: str, data: str, pixels: int | None, batch: int | None, gradients: bool) -> float:
    """Seconds an input: its arithmetic, and its share of launching the batch's operators."""
    subject = _pace.network(model, data)
    some = next(_pace.inputs_for(subject, data, pixels).batches())
    if pixels:
        framing = replace(subject.preprocessing, size=(pixels, pixels), resize=None)
        subject = Subject(subject.model, preprocessing=framing, output=subject.output, threshold=subject.threshold)
    with subject.evaluating(), torch.no_grad(), FlopCounterMode(display=False) as flops, Calls() as calls:
        subject(some)
    size = min(batch or 512, ELEMENTS // some.x[0].numel())
    return (2 if gradients else 1) * (flops.get_total_flops() / len(some) / FLOPS + calls.count * LAUNCH / size)


def main() -> None:
    _pace._pace = assumed_pace
    for paper in list_papers():
        hours = sum(cells.seconds() for cells in _plan(paper, paper._typed("paper", {}, None)).cells) / 3600
        record(f"{paper.name}, `paper` profile: estimated, not measured", "", float(f"{hours:.1g}"), unit=" GPU hours")


if __name__ == "__main__":
    main()
