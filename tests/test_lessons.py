"""The course, as a lecturer and a student meet it: copied out of the repository, and run in a real kernel."""

import re
import tomllib
from pathlib import Path

import nbformat
import pytest

from dnntest.teaching import copy_course

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[1]
LESSONS = sorted(path.name for path in (ROOT / "nbs/lessons").glob("*.ipynb"))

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
        "[i for i, own in enumerate(covers) if own - set().union(*covers[:i])]": "given order",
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
        "w @ x / w.sum()": "cancelled",
        "w @ x / w.abs().sum()": "cannot be negative",
    },
    "validity_rates": {
        "1 - answers.count(None) / 5, sum(a == b for a, b in zip(answers, labels)) / 5": "share of the valid ones",
        "k = [a == b for a, b in zip(answers, labels) if a]; len(k) / 5, sum(k) / len(k)": "the answer 0",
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
        "'reproduced' if low > bound else 'inconclusive'": "not 'contradicted'",
    },
    "earned": {
        "real": "passed too",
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
        "(1 + sum(abs(s) >= real for s in shuffled)) / (1 + len(shuffled))": "has a direction",
    },
}

# Takes a lesson's widget to both ends of each control, and to every word of a list.
SWEEP = """
for control in player.controls.values():
    start, pictures = control.value, set()
    for control.value in control.options if isinstance(start, str) else (control.options[0], control.options[-1]):
        assert not player.problem.value, player.problem.value
        pictures.add(bytes(player.picture.value))
    assert len(pictures) > 1, control.description
    control.value = start
"""


def copied(folder, lesson, **options):
    copy_course(folder, **options)
    return nbformat.read(folder / "lessons" / lesson, 4)


def exercises(notebook):
    """Each exercise's cell, and the check after it."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [(code[i - 1], cell) for i, cell in enumerate(code) if re.search(r"\bcheck\(", cell.source)]


def said(cell):
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in cell.outputs)


@pytest.fixture
def run(tool, tmp_path, trained_once):
    def run(notebook):
        nbformat.write(notebook, path := tmp_path / "lessons/run.ipynb")
        done = tool("jupyter-execute", "--inplace", path)
        assert done.returncode == 0, done.stderr
        notebook = nbformat.read(path, 4)
        assert [o for cell in notebook.cells for o in cell.get("outputs", []) if o.get("name") == "stderr"] == []
        return notebook

    return run


@pytest.mark.parametrize("lesson", LESSONS)
def test_the_solutions_pass_and_the_widget_works(lesson, run, tmp_path):
    notebook = copied(tmp_path, lesson, solutions=True)
    [cell] = [cell for cell in notebook.cells if re.search(r"^play\(", cell.source, re.MULTILINE)]
    cell.source = cell.source.replace("\nplay(", "\nplayer = play(") + SWEEP
    verdicts = [said(check) for _, check in exercises(run(notebook))]
    assert len(verdicts) >= 4 and all(verdict.startswith("Correct") for verdict in verdicts), verdicts


@pytest.mark.parametrize("lesson", LESSONS)
def test_blanks_and_wrong_answers_get_their_feedback(lesson, run, tmp_path):
    notebook = copied(tmp_path, lesson)
    advice = []
    blanks = exercises(notebook)
    names = [re.match(r"def (\w+)", blank.source)[1] for blank, _ in blanks]
    for name, (blank, check) in zip(names, blanks, strict=True):
        for body, words in WRONG[name].items():
            *steps, value = body.split("; ")
            attempt = re.sub("raise NotImplementedError.*", "; ".join([*steps, f"return {value}"]), blank.source)
            notebook.cells += map(nbformat.v4.new_code_cell, [attempt, check.source])
            advice.append(words)
    verdicts = [said(check) for _, check in exercises(run(notebook))]
    for verdict, words in zip(verdicts, [*(f"{name} is still blank" for name in names), *advice], strict=True):
        assert verdict.startswith("Not yet") and words in verdict


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_student_copy_is_whole_and_gives_nothing_away(lesson, tmp_path):
    notebook = copied(tmp_path, lesson)
    original = nbformat.read(ROOT / "nbs/lessons" / lesson, 4)
    nbformat.validate(notebook)
    text = "\n".join(cell.source for cell in notebook.cells)
    assert "Notes for the discussion" not in text and not re.search(r"[. ]_[a-z]", text)
    for (blank, check), (solved, passed) in zip(exercises(notebook), exercises(original), strict=True):
        assert said(passed).startswith("Correct") and check.outputs == blank.outputs == []
        assert solved.source.splitlines()[-2].strip() not in text
    [shown] = [cell for cell in notebook.cells if cell.get("outputs")]
    assert "A still picture. Run" in said(shown)
    for own, folder in [(notebook, tmp_path / "lessons"), (original, ROOT / "nbs/lessons")]:
        links = [
            link
            for cell in own.cells
            if cell.cell_type == "markdown"
            for link in re.findall(r"\]\((.+?)\)", cell.source)
        ]
        assert any("papers/" in link for link in links) and all((folder / link).is_file() for link in links)


def test_the_wheel_is_given_every_lesson():
    targets = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]["targets"]
    for name in (f"nbs/lessons/{lesson}" for lesson in LESSONS):
        assert targets["wheel"]["force-include"][name] == f"dnntest/_bundled/{name}"


def test_a_slider_changes_the_picture_in_jupyterlab(trained_once, lab, page, tmp_path):
    copy_course(tmp_path)
    page.set_viewport_size({"width": 1280, "height": 9000})  # JupyterLab draws only the cells in view
    page.set_default_timeout(180_000)
    page.goto(lab.format(f"lessons/{LESSONS[0]}"))
    still = page.locator("img[alt^='A still picture']")
    live = page.locator("img.widget-image")
    still.wait_for()
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    page.get_by_text("best_accuracy is still blank").wait_for()
    live.wait_for()
    assert still.count() == 1 and not still.is_visible()

    before = live.screenshot()
    address = live.get_attribute("src")
    page.locator(".noUi-handle").press("End")
    page.wait_for_function("old => document.querySelector('img.widget-image').src != old", arg=address)
    live.evaluate("image => image.decode()")
    assert live.screenshot() != before
    assert page.locator(".widget-readout").inner_text() == "100"
