"""Each paper's quick run from an empty cache, as in `make demo`, again with everything cached, and judged."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from _timing import record, seconds

from dnntest.studies import list_papers


def main() -> None:
    cold = []
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"DNNTEST_CACHE": folder, "DNNTEST_OFFLINE": "1"}

        def run(*words: str) -> str:
            command = [Path(sys.executable).with_name("dnntest"), *words]
            return subprocess.run(
                command, cwd=folder, env=environment, check=True, capture_output=True, text=True
            ).stdout

        for paper in (paper.name for paper in list_papers()):
            cold.append(seconds(partial(run, "run", paper)))
            record(f"{paper}, quick", "", cold[-1], 180, " s")
            record(f"{paper}, quick and fully cached", "", seconds(partial(run, "run", paper)), 20, " s")
            judge = ["judge", paper, "runs", "--with-reference", "--out", f"judged/{paper}"]
            record(f"{paper}, judged with its record", "", seconds(partial(run, *judge)), 30, " s")
    record("all five quick runs", "", sum(cold), 600, " s")


if __name__ == "__main__":
    main()
