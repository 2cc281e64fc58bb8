"""A stored result outlives an edit to plumbing or words, and never an edit to its method."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dnntest import Subject, Suite, load_suite
from dnntest._runtime import source as _source
from dnntest.core.store import classes_in_use, stored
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
        "= ~self.task.differs",
        "= self.task.differs",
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
        ours = {function for function in ours if function[1] != "__create_fn__"}  # which dataclasses write
        methods = {function for function in ours if not f"{function[0]}.".startswith(_source._PLUMBING)}
        roots = [cell, *(type(value) for value in kwargs.values() if isinstance(value, GF))]  # arguments are in the key
        roots += classes_in_use(dict(enumerate(args)))  # and so are these
        keyed = {name for root in roots for name in _source.reached((root.__module__, root.__name__), ROOT)}
        assert len(methods) > 10 and methods <= keyed


@stored
def first_output(subject, suite):
    return float(subject.outputs(suite)[0, 0])


class Dimmer(torch.nn.Module):
    def forward(self, x):
        return x * float(os.environ["GAIN"])


class Lift(Transformation):
    targets = "brightness"
    extents = (0.0, 0.1)

    def apply(self, batch, extents, seeds):
        return batch.x + float(os.environ["GAIN"])

    def fingerprint(self):
        return "the same, whatever it does"


def test_results_of_a_users_code_are_kept_only_under_a_version(monkeypatch):
    subject = Subject(Dimmer(), output="logits")
    ones = Suite(torch.ones(1, 2))

    def with_gain(gain):
        monkeypatch.setenv("GAIN", str(gain))
        return first_output(subject, ones)

    assert [with_gain(2), with_gain(3)] == [2, 3]
    monkeypatch.setenv("DNNTEST_CODE_VERSION", "a")
    assert [with_gain(4), with_gain(5)] == [4, 4]
    monkeypatch.setenv("DNNTEST_CODE_VERSION", "b")
    assert with_gain(5) == 5


def test_a_users_code_is_seen_wherever_it_is_in_a_call():
    cell = mutation_testing.input_scores
    digits = load_suite("digits")[:4]
    settings = {"count": 1, "threshold": 0, "seed": 0}
    plain, hooked = (torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)) for _ in range(2))
    hooked.register_forward_hook(lambda layer, inputs, output: output)
    assert cell.entry(Subject(plain), digits, operator=GF(), **settings)
    assert not cell.entry(Subject(hooked), digits, operator=GF(), **settings)
    assert not cell.entry(Subject(torch.nn.Sequential(plain, Dimmer())), digits, operator=GF(), **settings)
    assert not cell.entry(Subject(plain), digits, operator=[Lift()], **settings)


def test_training_on_digits_depends_on_no_other_task_and_on_no_message():
    nouns = classes_in_use({"suite": load_suite("digits")[:2]})
    reached = [
        _source.reached(start, ROOT) for start in (TRAINING, *((noun.__module__, noun.__name__) for noun in nouns))
    ]
    modules = {module.removeprefix("dnntest.") for names in reached for module, _ in names}
    assert {"tasks.classification", "modalities.images"} <= modules
    assert not modules & {"tasks.detection", "tasks.regression", "modalities.scenes", "modalities.text"}

    def wordless(cure):
        source = f"def f(x):\n    cure = {cure!r}\n    if x:\n        raise ValueError(f'Bad. {{cure}}')"
        return ast.dump(_source._Wordless().visit(ast.parse(source)))

    assert wordless("Mend it.") == wordless("Try again.")


@pytest.mark.full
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
