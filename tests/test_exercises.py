"""Can the lessons' checks be trusted? We test them as we test models: with mutants of each solution."""

import ast
import copy
import json
import re
import sys
import warnings
from functools import cache
from pathlib import Path

import pytest

from dnntest.teaching import check_exercise
from dnntest.teaching._exercises import EXERCISES

pytestmark = pytest.mark.full
LESSONS = Path(__file__).parents[1] / "nbs/lessons"

# For each exercise: the bodies of typical wrong answers, and words of the advice that each should get.
WRONG = {
    "violations": {
        "[mapping[a] == b for a, b in zip(source, follow_up)]": "obey the relation",
        "[a != b for a, b in zip(source, follow_up)]": "use the mapping",
        "[a != mapping[b] for a, b in zip(source, follow_up)]": "applies to the source's",
    },
    "move_right": {
        "x.roll(pixels, -1)": "come back on the left",
        "torch.nn.functional.pad(x, (0, pixels))[..., pixels:]": "to the left",
        "y = torch.zeros_like(x); y[..., pixels:] = x[..., :-pixels]; y": "[:-0] is empty",
    },
    "half_turn": {
        "Relation(Rotation(), 180)": "upside-down 7",
        "Relation(Rotation(), 180, output={6: 9, 9: 6})": "go untested",
        "Relation(Reflection('up-down'), output={0: 0, 1: 1, 8: 8, 6: 9, 9: 6})": "That is a mirror",
        "Relation(Rotation(), 180, output={0: 0, 1: 1, 8: 8, 6: 8, 9: 0})": "6: 8",
        "Relation(Rotation(), 180, output={0: 0, 1: 1, 3: 3, 6: 9, 9: 6})": "3: 3",
    },
    "best_accuracy": {"1 - violated / count": "Only one need be", "100 - 50 * violated / count": "not a percentage"},
    "scaled": {
        "(layer - layer.amin(0)) / (layer.amax(0) - layer.amin(0))": "each neuron over the inputs",
        "(layer - layer.min()) / (layer.max() - layer.min())": "the whole table",
        "(layer - layer.amin(1)) / (layer.amax(1) - layer.amin(1))": "keepdim",
        "a = layer - layer.amin(1, True); a / a.amax(1, True)": "0 by 0",
    },
    "neuron_coverage": {
        "(values >= threshold).any(0).float().mean()": "not merely at it",
        "(values > threshold).float().mean()": "counts once",
        "(values > threshold).all(0).float().mean()": "One is enough",
        "(values > threshold).any(1).float().mean()": "other axis",
    },
    "sections_hit": {
        "len({int(k * (v - low) / (high - low)) for v in values}) / k": "belong to the corners",
        "len({int(k * (v - low) / (high - low)) for v in values if low <= v <= high}) / k": "equal to high",
    },
    "shrink": {
        "[i for i, new in enumerate(covers) if new - set().union(*covers[:i])]": "given order",
        "order = sorted(range(len(covers)), key=lambda i: -len(covers[i])); seen = set(); "
        "[i for i in order if covers[i] - seen and not seen.update(covers[i])]": "ranked the inputs once",
    },
    "fgsm_step": {
        "x + epsilon * gradient.sign()": "Clip it",
        "(x - epsilon * gradient.sign()).clamp(0, 1)": "down the gradient",
        "(x + epsilon * gradient).clamp(0, 1)": "only its sign",
    },
    "project": {
        "x.clamp(seed - epsilon, seed + epsilon)": "brighter than white",
        "(seed + epsilon * (x - seed).sign()).clamp(0, 1)": "already inside",
    },
    "success_rate": {
        "(after != labels).float().mean()": "already wrong",
        "(after != before).float().mean()": "one wrong class to another",
        "((after != labels) & (before == labels)).float().mean()": "divide by the seeds",
    },
    "breaking_point": {
        "(w @ x).abs() / w.norm()": "Euclidean",
        "(w @ x).abs() / w.sum()": "cancelled",
        "w @ x / w.abs().sum()": "cannot be negative",
    },
    "validity_rates": {
        "n = len(labels); 1 - answers.count(None) / n, sum(a == b for a, b in zip(answers, labels)) / n": "valid ones",
        "k = [a == b for a, b in zip(answers, labels) if a]; len(k) / len(labels), sum(k) / len(k)": "the answer 0",
    },
    "my_kappa": {
        "pd.Series(first).eq(second).mean()": "raw agreement",
        "e = 1 / len(set(first)); (pd.Series(first).eq(second).mean() - e) / (1 - e)": "each person's shares",
    },
    "threshold_for": {
        "sorted(clean)[int(false_alarms * len(clean)) - 1]": "Go higher",
        "pd.Series(clean).quantile(false_alarms)": "interpolates",
        "sorted(clean)[round(false_alarms * len(clean))]": "Round the count down",
    },
    "balanced_accuracy": {
        "(people == validator).float().mean()": "plain accuracy",
        "(validator[people].float().mean() + validator[~people].float().mean()) / 2": "when it rejects",
    },
    "killed": {"mutated == original": "where they agree", "(mutated != original).T": "in the rows"},
    "mutation_score": {
        "matrix.any(1).float().mean()": "gets it wrong",
        "matrix[:, correct].float().mean()": "dead after one",
        "matrix[:, correct].any(0).float().mean()": "other axis",
    },
    "gate": {
        "[i for i, a in enumerate(accuracies) if a >= threshold]": "not an accuracy itself",
        "[i for i, a in enumerate(accuracies) if a > threshold * original]": "exactly at the bar",
    },
    "class_score": {
        "matrix.sum() / (len(matrix) * classes)": "one pair",
        "torch.stack([matrix[:, labels == c].any(1) for c in labels.unique()]).float().mean()": "all the classes",
    },
    "properties_found": {
        "pd.Series([failed for _, failed in log]).cumsum()": "counted failures",
        "[len(dict(log[: i + 1])) for i in range(len(log))]": "that were tried",
    },
    "property_weights": {
        "[1 / names.count(name) for name in names]": "add up to K",
        "[1 / names.count(name) / len(names) for name in names]": "number of transformations",
    },
    "fit_to_test": {
        "[i for i in range(len(sources)) if i not in tuned]": "same seeds",
        "[i for i, source in enumerate(sources) if source not in tuned]": "holds positions",
    },
    "gains_and_losses": {
        "((before != after) & (before != labels)).sum(), (after != labels)[before == labels].sum()": "not been fixed",
        "(after == labels).sum(), (after != labels).sum()": "Compare with before",
    },
    "verdict": {
        "'reproduced' if (low + high) / 2 > bound else 'contradicted'": "all of it must be",
        "'reproduced' if low > bound else 'contradicted'": "Not shown",
        "'reproduced' if low > bound else 'inconclusive'": "is contradicted",
    },
    "earned": {
        "real": "passed too",
        "'inconclusive' if real == control else 'contradicted' if real[0] == 'c' else 'reproduced'": "cannot make one",
        "'inconclusive' if control == 'reproduced' else real": "earned too",
        "real if 'inconclusive' != control != real else 'inconclusive'": "another verdict",
    },
    "within": {
        "[v - np.mean(values) for v in values]": "mean of them all",
        "pd.Series(values).groupby(groups).transform('mean')": "Those are the means",
    },
    "luck": {
        "np.mean([s >= real for s in shuffled])": "Count the real result",
        "(1 + sum(s > real for s in shuffled)) / (1 + len(shuffled))": "A tie",
        "sum(s >= real for s in shuffled) / (1 + len(shuffled))": "as large as itself",
        "(1 + sum(abs(s) >= real for s in shuffled)) / (1 + len(shuffled))": "has a direction",
    },
    "weakest_slice": {
        "pd.Series(wrong).groupby(groups).mean().idxmax()": "too small",
        "g = pd.Series(wrong).groupby(groups); g.sum()[g.size() >= least].idxmax()": "most errors",
    },
    "gate_outcome": {"'passed' if rate <= limit else 'failed'": "rate alone"},
    "worst_case_rate": {"failed / (tested + unseen)": "best case", "(failed + unseen) / tested": "total too"},
    "tests_needed": {"math.floor(math.log(risk) / math.log(1 - limit))": "Round up"},
    "swap_letters": {
        "p = position; word[:p] + word[p + 1] + word[p] + word[p + 2 :] if p + 1 < len(word) else word": "both stay"
    },
    "edit_failure_rate": {"sum(a != b for a, b in zip(before, after)) / len(texts)": "never tested"},
    "wrong_direction": {"[abs(a - b) > tolerance for a, b in zip(before, after)]": "Only a fall"},
    "negation_tests": {"[(f'The {t} is not {w}.', y) for w, y in adjectives.items() for t in things]": "reverses"},
    "share_of_union": {"combined.sum() / (first.sum() + second.sum())": "counts once"},
    "runs_that_count": {"[i for i, run in enumerate(runs) if run not in runs[:i]]": "only the larger"},
    "weighted_mean": {"np.average(estimates, weights=1 / np.array(errors))": "square"},
    "class_interval": {
        "r = t * np.std(estimates) / len(estimates) ** 0.5; np.mean(estimates) - r, np.mean(estimates) + r": "n - 1"
    },
}

# Right answers that are written another way than the lesson's.
ALSO_RIGHT = {
    "move_right": "y = torch.zeros_like(x); y[..., pixels:] = x[..., : x.shape[-1] - pixels]; y",
    "half_turn": "Relation(Rotation(), -180, output={9: 6, 6: 9, 8: 8, 1: 1, 0: 0})",
    "scaled": "a = layer - layer.min(1, True).values; a / (a.max(1, True).values + 1e-9)",
    "sections_hit": "w = (high - low) / k; len({min((v - low) // w, k - 1) for v in values if low <= v <= high}) / k",
    "gate": "[i for i, accuracy in enumerate(accuracies) if accuracy / original >= threshold]",
    "class_score": "torch.stack([matrix[:, labels == c].any(1) for c in range(classes)]).float().mean().item()",
    "within": "[v - np.mean([w for w, h in zip(values, groups) if h == g]) for v, g in zip(values, groups)]",
    "tests_needed": "min(n for n in range(1000) if (1 - limit) ** n <= risk)",
    "negation_tests": "[[f'The {t} is not {w}.', not y] for w, y in adjectives.items() for t in things]",
}

# The mutants that pass, each as the change that makes it. Every one is a right answer too.
EQUIVALENT = {
    "violations": ["True -> False"],  # zip's strict, here and below
    "move_right": ["0 -> 1"],  # padding on the right is cut off
    "success_rate": ["labels -> before"],  # they are equal where it counts
    "validity_rates": ["True -> False", "answers -> labels"],  # they are equally long, here and below
    "my_kappa": ["True -> False", "first -> second", "first -> second", "first -> second"],
    "within": ["(values - means).tolist() -> values - means"],
    "edit_failure_rate": ["texts -> after", "texts -> before", "texts -> edited"],
    "wrong_direction": ["True -> False"],
    "weighted_mean": ["1 -> 2"],  # the weights are divided by their sum
}

SWAPS = [
    (ast.Add, ast.Sub, ast.Mult),
    (ast.Mult, ast.Div, ast.Pow),
    (ast.BitAnd, ast.BitOr),
    (ast.And, ast.Or),
    (ast.Lt, ast.LtE, ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.In, ast.NotIn),
    (ast.Is, ast.IsNot),
]
WORDS = [
    ("any", "all"),
    ("amin", "amax"),
    ("min", "max"),
    ("idxmin", "idxmax"),
    ("mean", "sum"),
    ("ceil", "floor"),
    ("int", "round"),
    ("sorted", "list"),
    ("reproduced", "contradicted", "inconclusive"),
    ("passed", "failed", "undecided"),
]


@cache
def solutions():
    """Each exercise's cell, and the names that its lesson imports."""
    found = {}
    for path in LESSONS.glob("*.ipynb"):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
        imports = [line for line in ast.parse(code[0]).body if isinstance(line, ast.Import | ast.ImportFrom)]
        wanted = [line for line in imports if not re.match(r"from (?!dnntest.(meta|trans))", ast.unparse(line))]
        exec(ast.unparse(ast.Module(wanted, [])), names := {})
        found |= {re.match(r"def (\w+)", cell)[1]: (cell, names) for cell in code if "BEGIN SOLUTION" in cell}
    return found


def defined(name, source):
    exec(source, names := dict(solutions()[name][1]))
    return names[name]


def answered(name, body):
    *steps, value = body.split("; ")
    return defined(name, "\n    ".join([solutions()[name][0].splitlines()[0], *steps, f"return {value}"]))


def others(groups, item):
    return [other for group in groups if item in group for other in group if other != item]


def replacements(node, variables):
    """Small faults for one node: another operator, number, word or variable, or a step left out."""

    def but(**fields):
        return type(node)(**dict(ast.iter_fields(node)) | fields)

    match node:
        case ast.BinOp():
            yield from (node.left, node.right, *(but(op=op()) for op in others(SWAPS, type(node.op))))
        case ast.BoolOp() | ast.AugAssign():
            yield from (but(op=op()) for op in others(SWAPS, type(node.op)))
        case ast.Compare():
            for i, old in enumerate(node.ops):
                yield from (but(ops=[*node.ops[:i], op(), *node.ops[i + 1 :]]) for op in others(SWAPS, type(old)))
        case ast.UnaryOp():
            yield node.operand
        case ast.IfExp():
            yield from (node.body, node.orelse)
        case ast.If():
            yield from (but(test=ast.Constant(value)) for value in (True, False))
        case ast.comprehension(ifs=[_]):
            yield but(ifs=[])
        case ast.Call(func=ast.Attribute(value=receiver)):
            yield from (receiver, *node.args[:1])
        case ast.Call(args=[argument]):
            yield argument
        case ast.Attribute():
            yield from (but(attr=word) for word in others(WORDS, node.attr))
        case ast.Name(ctx=ast.Load()):
            yield from (but(id=word) for word in others([*WORDS, variables], node.id))
        case ast.Constant(value=bool()):
            yield ast.Constant(not node.value)
        case ast.Constant(value=int() | float()):
            yield from (ast.Constant(node.value + step) for step in (-1, 1))
        case ast.Constant(value=str()):
            yield from map(ast.Constant, others(WORDS, node.value))


def mutants(source):
    """Each mutant's source, under the change that makes it."""
    tree = ast.parse(source)
    stored = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    variables = list(dict.fromkeys([*(argument.arg for argument in tree.body[0].args.args), *stored]))
    for node in ast.walk(tree):
        for new in replacements(node, variables):
            if isinstance(new, ast.Starred):  # it cannot stand alone
                continue
            change = " -> ".join(ast.unparse(part).strip().splitlines()[0] for part in (node, new))
            yield change, ast.unparse(copy.deepcopy(tree, {id(node): new}))


def bounded(function):
    """The function, made to raise if it runs more than a few thousand lines of its own."""

    def run(*arguments):
        lines = iter(range(3000))
        sys.settrace(trace := lambda frame, *_: (next(lines), trace)[1] if frame.f_code is function.__code__ else None)
        try:
            return function(*arguments)
        finally:
            sys.settrace(None)

    run.__name__ = function.__name__
    return run


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"):  # wrong answers divide by zero
        yield


def test_every_exercise_is_in_a_lesson_and_has_wrong_answers():
    assert solutions().keys() == EXERCISES.keys() == WRONG.keys()


@pytest.mark.parametrize("name", EXERCISES)
def test_right_answers_pass_and_typical_mistakes_get_their_advice(name):
    assert check_exercise(defined(name, solutions()[name][0]))
    assert name not in ALSO_RIGHT or check_exercise(answered(name, ALSO_RIGHT[name]))
    for body, words in WRONG[name].items():
        feedback = check_exercise(answered(name, body))
        assert not feedback and words in feedback.message and feedback.message.startswith(f"{name}("), body


@pytest.mark.parametrize("name", EXERCISES)
def test_every_wrong_mutant_is_caught_and_told_the_truth(name):
    """Advice is true of a mutant if that is the mistake's equal on fresh cases too, which no check has used."""
    exercise = EXERCISES[name]
    fresh = exercise.cases(seed=1, count=300)
    survivors = []
    outcomes = []
    for change, source in mutants(solutions()[name][0]):
        mutant = bounded(defined(name, source))
        feedback = check_exercise(mutant)
        if feedback:
            survivors.append(change)
            assert exercise.alike(mutant, exercise.solution, fresh), source
        elif feedback.mistake:
            assert exercise.alike(mutant, exercise.mistakes[feedback.mistake], fresh), (source, feedback)
        outcomes.append("equivalent" if feedback else "advised" if feedback.mistake else "caught")
    print(*outcomes)
    assert sorted(survivors) == EQUIVALENT.get(name, []) and len(outcomes) >= 3
