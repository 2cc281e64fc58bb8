"""`dnntest --help` beside an empty Python and beside importing PyTorch. The target is half a second."""

import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path
from statistics import median

COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "dnntest --help": [str(Path(sys.executable).with_name("dnntest")), "--help"],
    "import torch": [sys.executable, "-c", "import torch"],
}

if __name__ == "__main__":
    for name, command in COMMANDS.items():
        run = partial(subprocess.run, command, check=True, capture_output=True)
        print(f"{name}: {median(timeit.repeat(run, number=1, repeat=5)):.2f} s")
