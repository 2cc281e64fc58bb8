"""A small class is assigned projects, solves them from the handouts alone, and is marked."""

import hashlib
import json
import re
import runpy
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from dnntest.core.errors import InputError
from dnntest.teaching.project import assign, assigning, mark, open_project
from dnntest.teaching.project.flaws import FLAWS

ROOT = Path(__file__).parents[1]
BRIEF = (ROOT / "docs/brief.md").read_text("utf-8")
SECRET = "secret 871"  # which gives these three students every flaw, and none
PLANTED = {"Zoë Ng": "slice shortcut", "007": "leak labels training", "c@d.test": "none"}
scripted = runpy.run_path(str(ROOT / "benchmarks/_students.py"), run_name="students")
Work = scripted["Work"]


def test_the_brief_states_the_bounds_that_projects_are_held_to():
    stated = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|$", BRIEF, re.MULTILINE)
    assert {kind: (float(low), float(high)) for kind, low, high in stated} == {
        kind: (flaw.innocent_gap, flaw.planted_gap) for kind, flaw in FLAWS.items()
    }


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """The lecturer's folder. The first run is interrupted at the second student, and the next one resumes."""
    folder = tmp_path_factory.mktemp("lecturer")
    (roster := folder / "roster.csv").write_text("\n".join(["student", *PLANTED]), "utf-8")
    make_project = assigning.make_project
    asked = []

    def interrupted_once(secret, student):
        asked.append(student)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return make_project(secret, student)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("secrets.token_hex", lambda size: SECRET)
        patch.setattr(assigning, "make_project", interrupted_once)
        with pytest.raises(KeyboardInterrupt):
            assign(roster, folder / "course")
        with pytest.raises(InputError, match="007 has no project"):
            mark(folder / "course", folder, folder / "marks.csv")
        assert "Made 2 project(s), and kept 1" in assign(roster, folder / "course")
    assert asked == ["Zoë Ng", "007", "007", "c@d.test"]
    return folder / "course"


@pytest.fixture(scope="module")
def desks(course, tmp_path_factory):
    """Each student's copy of their handout, their solution, and a model that was merely trained again."""
    folder = shutil.copytree(course / "handouts", tmp_path_factory.mktemp("students") / "desks")
    return {student: (folder / student, *scripted["solve"](folder / student)) for student in PLANTED}


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def marks_of(course, inbox, **options):
    mark(course, inbox, inbox.parent / "marks.csv", **options)
    return pd.read_csv(inbox.parent / "marks.csv", dtype={"student": str}).set_index("student")


def feedback(inbox, student):
    return (inbox.parent / f"marks-feedback/{student}.html").read_text("utf-8")


@pytest.mark.full
def test_the_commands_assign_and_mark_and_every_project_can_be_solved(course, desks, inbox, tool, tmp_path):
    before = (course / "handouts/007/train.npz").read_bytes()
    shutil.rmtree(course / "handouts/007")
    done = tool("dnntest", "assign", course.parent / "roster.csv", "--out", course)
    assert "Made 0 project(s)" in done.stdout and (course / "handouts/007/train.npz").read_bytes() == before
    assert pd.read_csv(course / "private/projects.csv")["flaws"].tolist() == list(PLANTED.values())

    for desk, solution, _ in desks.values():
        shutil.copy(solution.hand_in(desk), inbox)
    done = tool("dnntest", "mark", course, inbox, "--out", "marks.csv")
    assert done.returncode == 0 and "3 marked" in done.stdout, done.stderr
    assert (pd.read_csv(tmp_path / "marks.csv")["total"] >= 90).all(), (tmp_path / "marks.csv").read_text()
    assert "A mark in the" in feedback(inbox, "Zoë Ng")

    (tmp_path / "marks.csv").write_text("the lecturer's own changes")
    done = tool("dnntest", "mark", course, inbox, "--out", "marks.csv")
    assert done.returncode == 2 and (tmp_path / "marks.csv").read_text() == "the lecturer's own changes"


@pytest.mark.full
def test_a_handout_gives_nothing_away(course):
    def outline(folder):
        project = json.loads((folder / "project.json").read_text())["project"].encode()
        files = {path.name: path.read_bytes().replace(project, b"") for path in folder.iterdir()}
        assert not any(SECRET.encode() in contents for contents in files.values())
        data = ("train", "test", "weights")
        return {
            name: len(raw) if name.startswith(data) else hashlib.sha256(raw).digest() for name, raw in files.items()
        }

    first, *others = (outline(course / "handouts" / student) for student in PLANTED)
    assert others == [first, first]
    for student in PLANTED:
        table = open_project(course / "handouts" / student).train_table
        counts = pd.concat([table[column].value_counts() for column in ("pen", "paper", "writer")])
        assert set(table["label"].value_counts()) == {200} and counts[counts < 300].tolist() == [4]


@pytest.mark.full
def test_the_brief_runs_and_the_easy_ways_out_earn_nothing(course, desks, inbox, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(course / "handouts/c@d.test", tmp_path / "desk"))
    exec(re.search(r"```py\n(.*?)```", BRIEF, re.DOTALL)[1], {})
    assert runpy.run_path("model.py")["build"]().classes == open_project().train.classes
    shutil.copy(*Path().glob("*.zip"), inbox)

    for student, present in [("Zoë Ng", True), ("007", False)]:
        desk, solution, _ = desks[student]
        unbacked = {
            kind: {name: value for name, value in section.items() if name not in ("measured", "control")}
            for kind, section in solution.sections.items()
        }
        sections = {kind: section | {"present": present} for kind, section in unbacked.items()}
        shutil.copy(Work(sections, open_project(desk).model).hand_in(desk), inbox)
    marks = marks_of(course, inbox)
    assert marks["total"].tolist() == [0, 0, 0] and set(marks["status"]) == {"marked"}
    assert marks.loc["Zoë Ng", list(FLAWS)].tolist() == [6, 6, -7, -7, -7]


@pytest.mark.full
def test_a_pasted_audit_is_far_from_full_marks(course, desks, inbox):
    desk, solution, retrained = desks["Zoë Ng"]
    pasted = scripted["paste_an_audit"](open_project(desk), solution, retrained)
    assert any(section["present"] for section in pasted.sections.values())
    shutil.copy(pasted.hand_in(desk), inbox)
    assert marks_of(course, inbox).loc["Zoë Ng", "total"] < 40


@pytest.mark.full
def test_each_kind_of_trouble_gets_its_row_and_stops_nobody(course, desks, inbox):
    files = {student: solution.hand_in(desk) for student, (desk, solution, _) in desks.items()}
    shutil.copy(files["Zoë Ng"], inbox / "Zoë Ng_1.zip")
    shutil.copy(files["Zoë Ng"], inbox / "007.zip")
    (times := inbox.parent / "times.csv").write_text("student,submitted\nZoë Ng,2031-03-14 19:00\n", "utf-8")
    marks = marks_of(course, inbox, times=times, due="2031-03-14 17:00")
    assert marks["status"].tolist() == ["late", "wrong project", "missing"]
    assert marks["total"].iloc[0] >= 90 and marks["total"].tolist()[1:] == [0, 0] and marks["hours_late"].iloc[0] == 2
    assert "same weights came from 007" in marks["note"].iloc[0] and "Zoë" not in feedback(inbox, "007")
    assert "did not have this flaw" not in feedback(inbox, "c@d.test")

    with zipfile.ZipFile(files["007"]) as archive:
        archive.extractall(inbox / "unpacked")
    (inbox / "unpacked/repaired.safetensors").write_bytes(b"\x80\x04 not weights")
    (inbox / "007.zip").unlink()
    (inbox / "c@d.test.zip").touch()
    shutil.copy(files["c@d.test"], inbox / "Zoë Ng_2.zip")
    marks = marks_of(course, inbox)
    assert marks["status"].tolist() == ["several", "damaged", "damaged"]
    assert marks["total"].isna().iloc[0] and 50 <= marks["total"].iloc[1] <= 70 and marks["total"].iloc[2] == 0
    assert "not a whole .safetensors" in feedback(inbox, "007") and "second scans" not in feedback(inbox, "007")
