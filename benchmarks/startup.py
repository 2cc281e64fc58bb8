"""How long `dnntest --help` takes."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from _timing import record, seconds

if __name__ == "__main__":
    run = partial(subprocess.run, check=True, capture_output=True)
    ours = partial(run, [Path(sys.executable).with_name("dnntest"), "--help"])
    record("`dnntest --help`", "", [seconds(ours) for _ in range(5)], 0.5, " s")
    record("importing PyTorch", "", seconds(partial(run, [sys.executable, "-c", "import torch"])), unit=" s")
