"""Timing several pieces of work in turns, so that a change in the machine's speed hits them all."""

import json
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 10 or value == int(value) else f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def record(work: str, peer: str, values: float | Sequence[float], target: float | None = None, unit: str = "") -> None:
    """One row of the table: the median of `values`, which is to be no more than `target`."""
    values = values if isinstance(values, Sequence) else [values]
    middle = statistics.median(values)
    spread = f" ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else ""
    missed = f"**{figure(target)}{unit}: missed by {middle / target - 1:.0%}**" if target and middle > target else ""
    row = [work, peer, figure(middle) + unit + spread, missed or (figure(target) + unit if target else "")]
    print(" | ".join(row), flush=True)
    if rows := os.environ.get("BENCHMARK_ROWS"):
        with Path(rows).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


def compare(
    works: Mapping[str, Callable[[], object]], rounds: int, about: str = "", target: float | None = None
) -> None:
    """Record each work's time as a ratio to the first's."""
    peer, *others = names = list(works)
    times = [{name: seconds(works[name]) for name in (names if i % 2 else names[::-1])} for i in range(rounds)]
    for name in others:
        record(
            " ".join(filter(None, [name, about])),
            peer,
            [round_times[name] / round_times[peer] for round_times in times],
            target,
        )
