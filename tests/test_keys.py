"""A stored result outlives an edit to plumbing or words, and never an edit to its method."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest._runtime import source as _source
from dnntest.core.modality import MODALITIES
from dnntest.core.store import stored
from dnntest.core.task import TASKS
from dnntest.core.transformation import Transformation
from dnntest.experiments import composite_relations, mutation_testing
from dnntest.models import reference
from dnntest.mutation import GF

ROOT = Path(__file__).parents[1]
TRAINING = "dnntest.models.reference", "_trained_weights"
GENERATING = "dnntest.experiments.input_validity.cells", "generated"
RELATING = "dnntest.experiments.composite_relations.cells", "relation_outcomes"
EDITS = {  # a file, some text in it and its replacement, and the keys that must change
    "an error message": ("core/subject.py", "needs the model's gradients", "wants the model's gradients", []),
    "a docstring": ("models/training.py", "Train the module in place", "Fit the module in place", []),
    "a progress bar's title": ("models/training.py", 'f"Training {', 'f"Fitting {', []),
    "writing files": ("_runtime/files.py", "def make_folder(folder", "def make_folder(where", []),
    "a neighbour in the file": ("experiments/composite_relations/cells.py", "limit or len(images)", "limit", []),
    "the optimiser": ("models/training.py", "optim.SGD", "optim.RMSprop", [TRAINING]),
    "a constant": ("models/_lenet.py", "(120, 84)", "(120, 80)", [TRAINING]),
    "an import": ("models/_lenet.py", "import Pool2d", "import Pool1d as Pool2d", [TRAINING]),
    "a relation": ("experiments/composite_relations/cells.py", "Rotation(), 30", "Rotation(), 31", [RELATING]),
    "a method of Subject": (
        "core/subject.py",
        "(~self.task.differs",
        "(self.task.differs",
        [TRAINING, GENERATING, RELATING],
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_only_an_edit_to_the_method_changes_a_key(edit, tmp_path):
    file, old, new, changed = EDITS[edit]
    shutil.copytree(ROOT / "dnntest", tmp_path / "dnntest", ignore=shutil.ignore_patterns("__pycache__"))
    text = (tmp_path / "dnntest" / file).read_text("utf-8")
    assert old in text
    (tmp_path / "dnntest" / file).write_text(text.replace(old, new), "utf-8")
    cells = [TRAINING, GENERATING, RELATING]
    assert [c for c in cells if _source.source_digest(*c, tmp_path) != _source.source_digest(*c)] == changed


def test_everything_that_a_cell_runs_is_in_its_key_or_is_plumbing():
    """The profiler is the oracle: it sees each function that runs, however it was reached."""
    digits = load_suite("digits").sample(12)
    with torch.random.fork_rng():
        net = Subject(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)), output="logits")
    digits = digits.replace(y=net.predict(digits))
    calls = [
        (reference._trained_weights, ["lenet1", digits, 1, 0, torch.device("cpu")], {}),
        (composite_relations.relation_outcomes, [net, digits], {"angle": 5, "shear": 0.2}),
        (mutation_testing.input_scores, [net, digits], {"operator": GF(0.1), "count": 2, "threshold": 0, "seed": 0}),
    ]
    for cell, args, kwargs in calls:
        ran = set()
        sys.setprofile(lambda f, *_, ran=ran: ran.add((f.f_globals.get("__name__", ""), f.f_code.co_qualname)))
        try:
            cell.function(*args, **kwargs)
        finally:
            sys.setprofile(None)
        ours = {(home, name.partition(".")[0]) for home, name in ran if home.startswith("dnntest.") and name[0] != "<"}
        ours = {own for own in ours if own[1] != "__create_fn__"}  # which dataclasses write
        methods = {own for own in ours if not f"{own[0]}.".startswith(_source._PLUMBING)}
        roots = [cell, *(type(value) for value in kwargs.values() if isinstance(value, GF))]  # arguments are in the key
        roots += [*TASKS.every(), *MODALITIES.every()]  # and so are these
        keyed = {name for root in roots for name in _source.reached((root.__module__, root.__name__), ROOT)}
        assert len(methods) > 10 and methods <= keyed


@stored
def first_output(subject, suite):
    return float(subject.outputs(suite)[0, 0])


NET = """
import json, pathlib, torch
from {home} import ops
GAIN = json.loads(pathlib.Path(__file__).with_name("at_import.json").read_text())

class Net(torch.nn.Module):
    def forward(self, x):
        return ops.scale(x) * GAIN * json.loads(pathlib.Path(__file__).with_name("at_run.json").read_text())
"""


@pytest.mark.parametrize("file", ["at_import.json", "at_run.json", "ops.py"])
def test_an_edit_to_anything_that_a_model_reads_is_noticed(file, tmp_path, monkeypatch):
    (home := tmp_path / f"nets_{Path(file).stem}").mkdir()
    files = {"__init__.py": "", "net.py": NET.format(home=home.name), "at_import.json": "1", "at_run.json": "1"}
    for name, text in (files | {"ops.py": "scale = lambda x: 1 * x"}).items():
        (home / name).write_text(text)
    (tmp_path / "mine.py").write_text(f"from {home.name}.net import Net\nbuild = lambda: Net()")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def result():
        return first_output(load_subject(f"{tmp_path / 'mine.py'}:build", output="logits"), Suite(torch.ones(1, 2)))

    assert result() == 1
    (home / file).write_text((home / file).read_text().replace("1", "5"))
    result()  # the old code is still in memory, and must not be stored as the new
    for name in [name for name in sys.modules if name.startswith(home.name)]:
        del sys.modules[name]
    assert result() == 5


class Lift(Transformation):
    targets, extents = "brightness", (0.0, 0.1)

    def apply(self, batch, extents, seeds):
        return batch.x + float(os.environ["LIFT"])

    def fingerprint(self):
        return "the same, whatever it does"


def test_a_transformation_is_known_by_what_it_does(monkeypatch):
    brightest, dark = stored(lambda change, suite: float(change(suite, 0.1).x.max())), Suite(torch.zeros(2, 1, 4, 4))
    for lift in (0.25, 0.5):
        monkeypatch.setenv("LIFT", str(lift))
        assert brightest(Lift(), dark) == lift


def test_a_key_is_the_same_in_every_process(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\nNAMES = {'a', 'b', 'c'}\nclass Net(torch.nn.Flatten):\n"
        "    def forward(self, x): return super().forward(x) * len(NAMES)\nbuild = lambda: Net()"
    )
    code = (
        "from dnntest import *; from dnntest.experiments.composite_relations import relation_outcomes as cell;"
        "print(cell.key(load_subject('mine.py:build'), load_suite('digits')[:4], angle=5, shear=0.2))"
    )
    keys = {subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) for _ in range(2)}
    assert len(keys) == 1
