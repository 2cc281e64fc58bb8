"""Surveys under strain, the published sheets, and a paper that asks people."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import torch

from dnntest import Subject, Suite, load_suite
from dnntest.annotation import (
    Survey,
    analyse,
    equivalence_survey,
    export_answers,
    import_answers,
    import_validity_sheet,
    merge_answers,
    validity_survey,
)
from dnntest.annotation._assessor import Assessor, Terms, respond
from dnntest.annotation._recruiting import Recruiting
from dnntest.transforms import Blur, Shear

WORKER = """
import sys
from dnntest.annotation import Survey
from dnntest.annotation._assessor import Assessor, respond
assessor = Assessor(Survey(sys.argv[1]), sys.argv[2], scripted=True)
sheet = respond(assessor, {"action": "start"})
for position, question in enumerate(sheet["questions"]):
    if question["chosen"] is None:
        print(position, flush=True)
        assert "error" not in respond(assessor, {"form": sheet["form"], "position": position, "choice": 0})
"""


def test_six_assessors_at_once_and_one_is_killed(tmp_path):
    survey = equivalence_survey(
        tmp_path, load_suite("digits"), [Blur(), Shear()], pairs=50, forms=2, checks=0, warm_up=0
    )

    def start(number):
        return subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, f"script {number}"], stdout=subprocess.PIPE)

    victim, *others = [start(number) for number in range(6)]
    shown = next(count for count in map(int, victim.stdout) if count >= 20)
    victim.kill()
    shown = max([shown, *map(int, victim.communicate()[0].split())])
    assert [worker.communicate() and worker.returncode for worker in others] == [0] * 5
    assert survey.progress(scripted=True).set_index("assessor").answered["script 0"] in (shown, shown + 1)
    start(0).communicate()
    progress = survey.progress(scripted=True)
    assert sorted(progress.form) == [1, 1, 1, 2, 2, 2] and set(progress.status) == {"accepted"}
    assert len(survey.answers()) == 600 and len(analyse(survey, scripted=True).questions) == 200


def test_the_pass_mark_is_eighteen_of_twenty(tmp_path):
    survey = equivalence_survey(tmp_path, load_suite("digits"), [Blur(), Shear()], pairs=1, forms=1, warm_up=0)
    checks = [name for name, key in survey._key.items() if "correct" in key]
    for wrong in (2, 3):
        survey.script(
            f"{wrong} wrong",
            lambda q, n=wrong: ["no", "yes"][(q.get("correct") == "yes") != (q["question"] in checks[:n])],
        )
    assert survey.progress(scripted=True)[["passed", "status"]].to_numpy().tolist() == [
        [18, "accepted"],
        [17, "failed checks"],
    ]


def twenty_texts(folder, count=20):
    texts = Suite([f"text {number}" for number in range(count)], [0, 1] * (count // 2), classes=["a", "b"])
    return validity_survey(folder / "survey", {"made": texts}, checks=texts)


def test_an_export_says_which_rows_the_analysis_counts(tmp_path):
    survey = twenty_texts(tmp_path)
    rows = []  # made up, and marked as people's only so that they are counted
    for name, form in [("a", 1), ("careless", 1), ("b", 1), ("late", 1), ("alone", 2), ("slow", 2)]:
        for question in survey.forms[form][: 1 if name == "slow" else None]:
            answer = "none of these" if name == "careless" else survey._key[question].get("correct", "a")
            rows.append({"question": question, "assessor": name, "answer": answer})
    pd.DataFrame(rows).to_csv(tmp_path / "in.csv", index=False)
    import_answers(survey, tmp_path / "in.csv")
    survey.script("script", lambda question: question.get("correct", "a"))
    table = pd.read_csv(export_answers(survey, tmp_path / "out.csv"), keep_default_na=False)
    counted = table[table["counted"] == "yes"]
    assert sorted(counted["question"]) == sorted(2 * list(analyse(survey).questions.index)) and len(counted) == 20
    assert table.groupby("assessor")["why_not_counted"].agg(set).to_dict() == {
        "a": {"", "a check"},
        "b": {"", "a check"},
        "careless": {"failed checks"},
        "late": {"surplus"},
        "alone": {"form needs more assessors", "a check"},
        "slow": {"unfinished"},
        "script": {"scripted"},
    }
    assert import_answers(survey, tmp_path / "out.csv") == 0


def test_merging_reads_no_more_answers_as_the_study_grows(tmp_path, monkeypatch):
    from dnntest.annotation._store import Answer

    survey = twenty_texts(tmp_path, 200)
    reads = []
    make = Answer._make
    monkeypatch.setattr(Answer, "_make", lambda row: (reads.append(row), make(row))[1])
    counts = []
    for earlier in (0, 29):
        for number in range(earlier):
            survey.script(f"script {number}", lambda question: question.get("correct", "a"))
        copy = survey.hand_out(tmp_path / f"copy{earlier}", assessor=f"after {earlier}", scripted=True)
        with copy._store(write=True) as store:
            store.add(f"after {earlier}", copy.forms[store.seats()[0][1]][0], "a")
        reads.clear()
        assert merge_answers(survey, copy) == 1
        counts.append(len(reads))
    assert counts[0] == counts[1] > 0


def test_a_copy_that_cannot_be_written_takes_no_seat(tmp_path):
    survey = twenty_texts(tmp_path)
    survey._images(survey.forms[1][-1])[0].unlink()
    with pytest.raises(OSError):
        survey.hand_out(tmp_path / "copy", assessor="a script", scripted=True)
    assert survey.progress(scripted=True).empty and [path.name for path in tmp_path.iterdir()] == ["survey"]


def test_many_classes_are_shortlisted(tmp_path):
    predicted = torch.tensor([7, 7, 7, 8, 8, 9, 20, 3])
    images = (predicted / 100).view(-1, 1, 1, 1)
    subject = Subject(
        lambda x: (100 * x.flatten()).round().long(), classes=[f"c{i:02}" for i in range(30)], output="labels"
    )
    suites = {"g": Suite(images[:7], [1] * 7)}
    checks = Suite(images[7:], [3])
    survey = validity_survey(tmp_path, suites, checks=checks, subject=subject, listed=4)
    options = {key.get("predicted"): survey._questions[name]["options"] for name, key in survey._key.items()}
    assert options["c20"] == ["c01", "c07", "c08", "c20", "another object", "no object"]
    assert options["c07"][:4] == ["c01", "c07", "c08", "c09"] and "c03" in options[None] and len(options[None]) == 6


def test_a_survey_of_format_1_opens(tmp_path):
    survey = Survey(shutil.copytree(Path(__file__).parent / "stored/survey-format-1", tmp_path / "survey"))
    results = analyse(survey, scripted=True)
    assert list(results.screening.status) == ["accepted"] * 2 and results.rate("valid").value == 0.5
    assert merge_answers(survey, Path(__file__).parent / "stored/survey-format-1") == 0


# Table II of Riccio and Tonella: % valid, % agreement and % preserved, for DX, DLF, SV, FPT and DJ.
TABLE_II = {
    "MNIST": {"dx": (81, 93, 92), "dlf": (100, 99, 99), "sv": (100, 96, 58), "ox": (99, 94, 54), "dj": (100, 96, 93)},
    "SVHN": {"dx": (77, 68, 79), "dlf": (96, 73, 50), "sv": (90, 74, 9), "ox": (81, 75, 46), "dj": (61, 76, 9)},
    "IMAGENET": {"dx": (90, 100, 94), "dlf": (100, 100, 95), "sv": (60, 50, 83), "ox": (100, 100, 100)},
}


# Two rows are coded against their own answers, which moves four cells. On SVHN, both workers saw a 5 in 26 of DLFuzz's
# 70 valid images, by the authors' coding too, where the table has 50%.
RECODED = {"MNIST": ["dx_47_blackout_e5_p2"], "SVHN": [], "IMAGENET": ["sv_6_e963_p927"]}
DIFFERENCES = {
    "MNIST": {("dx", "valid"): 80, ("dx", "preserved"): 93},
    "SVHN": {("dlf", "preserved"): 37},
    "IMAGENET": {("sv", "valid"): 67, ("sv", "agreed"): 45},
}


@pytest.mark.full
@pytest.mark.parametrize("data", TABLE_II)
def test_the_published_sheets_give_table_ii(data, real_data, tmp_path):
    sheet = real_data / f"tig-validity/experimental_data/TIGvalidity - {data}_SURVEY.csv"
    survey = import_validity_sheet(tmp_path / "survey", sheet)
    results = analyse(survey)
    ours = 100 * results.summary().set_index("generator")[["valid", "agreed", "preserved"]]
    verdicts = results.questions["valid"].map({True: "valid", False: "invalid"}).fillna("disagreement")
    recoded = results.questions[verdicts != results.questions["authors_verdict"]]
    assert list(recoded["item"]) == RECODED[data]
    differences = {
        (tool, measure): round(ours.loc[tool, measure])
        for tool, published in TABLE_II[data].items()
        for measure, value in zip(ours, published, strict=True)
        if abs(ours.loc[tool, measure] - value) > 0.6  # the table is in whole per cents, and rounds 76.47 up
    }
    assert differences == DIFFERENCES[data]

    excel = pd.read_csv(sheet, dtype=str, keep_default_na=False).map(str.upper).to_csv(sep=";", index=False)
    (tmp_path / "excel.csv").write_text("Answers;;\n\n" + excel.replace("\n", "\n;;\n", 3), "utf-8-sig")
    again = import_validity_sheet(tmp_path / "again", tmp_path / "excel.csv")
    assert again.answers().equals(survey.answers())
    (tmp_path / "again/answers.sqlite").unlink()
    assert import_answers(again, export_answers(survey, tmp_path / "out.csv")) == 2 * len(results.questions)
    assert again.answers().equals(survey.answers())


PAPER = """
from dnntest import load_suite
from dnntest.annotation import human_estimates, validity_survey
from dnntest.studies import *
from dnntest.transforms import Noise
---
profile = "quick"
out = "runs"
settings = ""
seed: Seed = FROM_PROFILE
---
study, digits = Study("asking", globals()), load_suite("digits")
survey = study.survey("noise", lambda folder: validity_survey(folder, {"noise": Noise()(digits[:10])}, checks=digits))
survey
---
claim = Claim("valid", "Most are valid.", "§1", "Valid share", Rule(low=0.5))
study.judge([claim], human_estimates(survey, {"valid": lambda results: results.rate("valid")}), measured_on="digits")
study.finish()
"""


@pytest.mark.full
def test_a_paper_writes_its_survey_and_scripted_answers_do_not_count(tool, tmp_path, monkeypatch):
    cells = [nbformat.v4.new_markdown_cell("# Asking"), *map(nbformat.v4.new_code_cell, PAPER.split("---"))]
    cells[2].metadata.tags = ["parameters"]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "asking.ipynb")
    (tmp_path / "own.ini").write_text("[asking.quick]\nseed = 0")
    monkeypatch.setenv("DNNTEST_PAPERS", str(tmp_path))
    for scripts in (0, 2):
        done = tool("dnntest", "run", "asking", "--settings", "own.ini")
        assert done.returncode == 0 and "not run" in done.stdout, done.stderr
        [survey] = map(Survey, (tmp_path / "runs/asking/surveys").iterdir())
        assert (
            f"dnntest annotate runs/asking/surveys/{survey.folder.name}"
            in (tmp_path / "runs/asking/paper.html").read_text()
        )
        assert len(survey.answers()) == 11 * scripts
        for number in range(2 - scripts):
            survey.script(f"script {number}", lambda question: question.get("correct", "0"))
    assert analyse(survey, scripted=True).rate("valid").low > 0.5


@pytest.mark.parametrize(("released", "status"), [("no", "accepted"), ("yes", "surplus"), ("and renewed", "accepted")])
def test_a_visitor_who_comes_back_does_not_take_a_seat_that_was_handed_out(released, status, tmp_path):
    texts = Suite(["fine", "good"], [1, 1], classes=["bad", "good"])
    survey = validity_survey(tmp_path / "survey", {"typos": texts}, checks=texts, assessors=2)
    with pytest.warns(UserWarning, match="gets 1 of 3 forms"):
        copy = survey.hand_out(tmp_path / "copy", assessor="by email", forms=3, scripted=True)
    if released != "no":
        survey.release("by email")
    if released == "and renewed":
        copy = survey.hand_out(tmp_path / "again", assessor="by email", scripted=True)
    recruiting = Recruiting(survey, Terms(hold_minutes=1e-9), scripted=True)  # so a seat lapses at once
    with survey._store(write=True) as store:
        visitors = [recruiting.join(store, letter * 32, {})[1] for letter in "ab"]
    for assessor in (*visitors, Assessor(copy, "by email", scripted=True)):
        for position in range(3):
            assert "error" not in respond(assessor, {"form": 1, "position": position, "choice": 1, "id": "1"})
    with warnings.catch_warnings(action="ignore"):
        merge_answers(survey, copy)
    statuses = survey.progress(scripted=True).set_index("assessor")["status"]
    assert statuses["by email"] == status and sorted(statuses) == ["accepted", "accepted", "surplus"]
