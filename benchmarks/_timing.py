"""Timing several pieces of work in turns, so that a change in the machine's speed hits them all."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(works: Mapping[str, Callable[[], object]], rounds: int) -> float:
    """Print each work's time as a ratio to the first's (median and range of the rounds), and return the first's."""
    peer, *others = names = list(works)
    times = [{name: seconds(works[name]) for name in (names if i % 2 else names[::-1])} for i in range(rounds)]
    print(f"  {peer}: {(base := statistics.median(own[peer] for own in times)):.3f} s")
    for name in others:
        ratios = [own[name] / own[peer] for own in times]
        print(f"  {name}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    return base
