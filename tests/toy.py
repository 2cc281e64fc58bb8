"""A user's own paper, whose grid logs its calls and can be told to break."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

SOURCE = """
import os, resource, time
import pandas as pd
from dnntest.core.store import stored
from dnntest.stats import Estimate
from dnntest.studies import FROM_PROFILE, Claim, Control, Count, Evidence, Rule, Seed, Study, run_grid
---
profile = "quick"
out = "runs"
settings = ""
seed: Seed = FROM_PROFILE  # The first number
count: Count = FROM_PROFILE  # How many numbers
---
study = Study("toy", globals())

@stored
def square(n):
    with open("calls.txt", "a") as calls:
        calls.write(f"{n} ")
    time.sleep(float(os.environ.get("PAUSE", 0)))
    if str(n) == os.environ.get("BREAK"):
        raise ArithmeticError("no square today")
    if os.environ.get("BREAK") == "kernel":
        os._exit(9)
    if os.environ.get("BREAK") == "disk" and n == 1:  # the system itself refuses the write, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, resource.RLIM_INFINITY))
    return pd.DataFrame({"square": [n * n]})
---
p = study.parameters
squares = pd.concat(run_grid(square, {n: {"n": n + p.seed} for n in range(p.count)}).values())
study.table("squares", squares.assign(place=range(p.count))[["place", "square"]])
total = float(squares["square"].sum())
claim = Claim("large", "The sum is <large>.", "nowhere", "the sum", Rule(low=10))
found = Evidence(Estimate(total, total, total), if_false=Control("no numbers", Estimate(0, 0, 0)))
study.judge([claim], {"large": found}, measured_on="numbers")
study.finish()
"""


def write(folder):
    cells = [new_code_cell(source.strip()) for source in SOURCE.split("---")]
    cells[1].metadata.tags = ["parameters"]
    cells.insert(3, new_markdown_cell("## Squaring"))
    nbformat.write(new_notebook(cells=cells), folder / "toy.ipynb")
    (folder / "mine.ini").write_text("[toy.quick]\nseed = 0\ncount = 3\n")


def calls(folder):
    log = folder / "calls.txt"
    return [int(n) for n in log.read_text().split()] if log.exists() else []
