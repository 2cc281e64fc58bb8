"""The course, as a lecturer and a student meet it: copied out of the repository, and run in a real kernel."""

import os
import re
import sys
import tomllib
from pathlib import Path
from subprocess import CompletedProcess

import nbformat
import pandas as pd
import pytest

from dnntest.teaching import copy_course

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[1]
LESSONS = sorted(path.name for path in (ROOT / "nbs/lessons").glob("*.ipynb"))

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
    return [(code[i - 1], cell) for i, cell in enumerate(code) if re.search(r"\bcheck_exercise\(", cell.source)]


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
def test_a_lesson_runs_with_its_blanks_and_then_with_its_solutions(lesson, run, tmp_path, request):
    if lesson.startswith("8-"):  # so one lesson has its real data, and lesson 10 shows that it can do without
        request.getfixturevalue("real_data")
    notebook = copied(tmp_path, lesson)
    [cell] = [cell for cell in notebook.cells if re.search(r"^play\(", cell.source, re.MULTILINE)]
    cell.source = cell.source.replace("\nplay(", "\nplayer = play(") + SWEEP
    solved = exercises(nbformat.read(ROOT / "nbs/lessons" / lesson, 4))
    notebook.cells += [nbformat.v4.new_code_cell(cell.source) for pair in solved for cell in pair]
    notebook = run(notebook)
    verdicts = [said(check) for _, check in exercises(notebook)]
    assert len(verdicts) == 8 and all("is still blank" in verdict for verdict in verdicts[:4]), verdicts
    assert all(verdict.startswith("Correct") for verdict in verdicts[4:]), verdicts
    assert ("digits stand in" in said(notebook.cells[2])) == lesson.startswith("10-")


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
    for version, folder in [(notebook, tmp_path / "lessons"), (original, ROOT / "nbs/lessons")]:
        links = [
            link
            for cell in version.cells
            if cell.cell_type == "markdown"
            for link in re.findall(r"\]\((.+?)\)", cell.source)
        ]
        assert any("papers/" in link for link in links) and all((folder / link).is_file() for link in links)


def test_the_first_cell_installs_only_where_dnntest_is_missing(tmp_path, monkeypatch):
    def first_cell(folder, **options):
        return copied(tmp_path / folder, LESSONS[0], **options).cells[1].source

    plain = first_cell("plain")
    addressed = first_cell("addressed", install_from='file:///a "b"/dnntest-0.1.0-py3-none-any.whl?c&d')
    asked = []
    monkeypatch.setattr("subprocess.run", lambda words, **_: asked.append(words[5:]) or CompletedProcess(words, 0))
    monkeypatch.chdir(tmp_path)
    exec(plain, {})
    assert asked == []

    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match="lecturer's dnntest"):
        exec(plain, {})
    (tmp_path / "dnntest-0.1.0-py3-none-any.whl").touch()
    exec(plain, {})
    exec(addressed, {})
    assert asked[0] == ["--no-deps", "dnntest-0.1.0-py3-none-any.whl"] and asked[2][1].endswith("?c&d")
    assert {"ipython", "ipykernel", "tornado", "torch>=2.6"} <= set(asked[1]) and "pytest" not in str(asked[1])


def test_slides_fit_the_screen_need_no_network_and_hold_no_solution(page, tmp_path):
    copy_course(tmp_path, solutions=True)
    page.set_viewport_size({"width": 1280, "height": 720})
    for lesson in LESSONS:
        page.goto((tmp_path / "slides" / lesson).with_suffix(".html").as_uri())
        text = page.locator("body").inner_text()
        assert page.locator("section").count() > 15 and page.locator("img").count() >= 1
        assert "Exercise 4" in text and not re.search(r"SOLUTION|Notes for the discussion|\$|\*\*[A-Za-z]", text), (
            lesson
        )
        assert page.eval_on_selector_all(".body", "all => all.every(b => b.scrollHeight <= b.clientHeight + 1)"), lesson
    page.keyboard.press("ArrowRight")
    page.keyboard.press("n")
    assert page.evaluate("scrollY") == 720 and "Notes for the discussion" in page.locator("body").inner_text()
    assert page.refused == []


def test_nbgrader_releases_the_exercises_and_grades_what_comes_back(tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # nbgrader calls alembic by name

    def nbgrader(*words):
        done = tool("nbgrader", *words, cwd=tmp_path / "course")
        assert done.returncode == 0, done.stderr

    assert tool("dnntest", "copy", "course", "--nbgrader").returncode == 0
    nbgrader("generate_assignment", "7-controls")
    released = (tmp_path / "course/release/7-controls/exercises.ipynb").read_text("utf-8")
    assert "YOUR CODE HERE" in released and "seed=" not in released and "groupby" not in released

    source = nbformat.read(tmp_path / "course/source/7-controls/exercises.ipynb", 4)
    right = {cell.id: cell.source for cell in source.cells if "BEGIN SOLUTION" in cell.source}
    by_heart = (  # it passes every case that a student can see
        "from dnntest.teaching._exercises import EXERCISES\n"
        "seen = {repr(case): EXERCISES['luck'].solution(*case) for case in EXERCISES['luck'].cases()}\n"
        "def luck(*case): return seen[repr(case)]\n"
        "from dnntest.teaching import check_exercise\n"
        "print(check_exercise(luck))"
    )
    classes = {
        "right": right,
        "mixed": {"verdict": right["verdict"], "earned": "def earned(real, control): return real", "luck": by_heart},
    }
    for student, answers in classes.items():
        notebook = nbformat.reads(released, 4)
        for cell in notebook.cells:
            cell.source = answers.get(cell.metadata.nbgrader.grade_id, cell.source)
        (folder := tmp_path / "course/submitted" / student / "7-controls").mkdir(parents=True)
        nbformat.write(notebook, folder / "exercises.ipynb")
    nbgrader("autograde", "7-controls")
    nbgrader("export")
    grades = pd.read_csv(tmp_path / "course/grades.csv", index_col="student_id")
    assert grades["score"].to_dict() == {"right": 4, "mixed": 1} and set(grades["max_score"]) == {4}
    assert "Correct: luck passes" in (tmp_path / "course/autograded/mixed/7-controls/exercises.ipynb").read_text(
        "utf-8"
    )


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
