"""Run the benchmarks named, or all of them. Each prints its figures, and the chief ones go into docs/performance.md."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from dnntest._runtime.devices import hardware

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/performance.md"
START = "<!-- table -->"
END = "<!-- end of table -->"
HEAD = ["| script | work | beside | result | target, at most |", "|---|---|---|---|---|"]
KEPT = {  # a pattern for the rows of each script that a user would choose by
    "attacks": "PGD",
    "audit": "one of the",
    "criteria": "",
    "findings": "",
    "fuzzing": "default|ResNet",
    "harness": "",
    "labels": "",
    "mutation": "WS, NEB|GF.. mutants of dnntest",
    "other_audits": "",
    "papers": "all five",
    "photo_replicates": "",
    "prompt_findings": "",
    "relations": "",
    "serving": "",
    "surprise": "fitted",
    "workers": "two workers of",
}


def rows_of(script: Path) -> list[str] | None:
    with tempfile.TemporaryDirectory() as folder:
        environment = {"BENCHMARK_ROWS": str(rows := Path(folder, "rows")), "DNNTEST_PROGRESS": "off"}
        environment["OMP_NUM_THREADS"] = (
            str(os.cpu_count()) if "audit" in script.stem or script.stem == "papers" else "1"
        )
        if subprocess.run([sys.executable, script], env=os.environ | environment).returncode:
            return None
        lines = rows.read_text("utf-8").splitlines()
    kept = [row for row in map(json.loads, lines) if script.stem in KEPT and re.search(KEPT[script.stem], row[0])]
    return [f"| {script.stem} | {' | '.join(row)} |" for row in kept]


def main(names: list[str]) -> str | None:
    scripts = {path.stem: path for path in sorted(HERE.glob("[a-z]*.py"))}
    if unknown := set(names) - set(scripts):
        return f"There is no benchmark {', '.join(sorted(unknown))}. Choose from: {', '.join(scripts)}."
    computer = hardware()
    failed = []
    machine = f"{computer['cores']} cores of {computer['cpu']}"
    machine += (
        f" and {computer['gpu']}" * bool(computer["gpu"]) + f", with PyTorch {torch.__version__.partition('+')[0]}"
    )
    for name in names or scripts:
        print(f"== {name}", flush=True)
        if (rows := rows_of(scripts[name])) is None:
            failed.append(name)
            continue
        if name not in KEPT:
            continue
        before, table, after = re.split(f"{START}|{END}", PAGE.read_text("utf-8"))
        old = table.splitlines()
        listed = re.findall(r"^- On (.*): (.*)\.$", table, re.MULTILINE)
        where = {script: place for place, scripts in listed for script in scripts.split(", ")} | {name: machine}
        each = {place: [script for script in scripts if where.get(script) == place] for place in where.values()}
        machines = [f"- On {place}: {', '.join(scripts)}." for place, scripts in each.items() if scripts]
        lines = [
            line
            for script in scripts
            for line in (rows if script == name else [line for line in old if line.startswith(f"| {script} |")])
        ]
        PAGE.write_text("\n".join([before + START, *machines, "", *HEAD, *lines, "", END + after]), "utf-8")
    return f"These failed, and their rows were not rewritten: {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
