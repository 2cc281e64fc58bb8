"""Timing the audit command, for the benchmarks that set its tests against bare passes."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _timing import seconds

DEFAULT_BUDGET = 120
PASSES_A_TEST = 1 / 0.6  # the target


def budgets(pace: float) -> list[int]:
    """The default budget; and if a pass of `pace` seconds is slow, also one that 5,000 passes would fill.

    An audit has costs that do not grow with its budget, so only runs of as many passes compare across machines.
    """
    longer = round(5000 * pace)
    return [DEFAULT_BUDGET, longer] if longer > 1.2 * DEFAULT_BUDGET else [DEFAULT_BUDGET]


@dataclass(frozen=True)
class Run:
    command: str
    budget: int
    seconds: float
    report: dict[str, Any]

    @property
    def tests(self) -> int:
        return int(self.report["tests"])


def audited(model: str, inputs: Path, budget: int, *flags: str, cwd: str | None = None) -> Run:
    options = [*flags] if budget == DEFAULT_BUDGET else [*flags, "--budget", str(budget)]
    with tempfile.TemporaryDirectory() as folder:
        words = [Path(sys.executable).with_name("dnntest"), "audit", model, inputs, "--out", folder, *options]
        taken = seconds(lambda: subprocess.run(words, cwd=cwd, check=True))
        report = json.loads(Path(folder, "report.json").read_text("utf-8"))
    return Run(f"`{' '.join(['dnntest audit', *options])}`", budget, taken, report)
