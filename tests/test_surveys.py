"""Surveys under strain, the published sheets, and a paper that asks people."""

import shutil
import subprocess
import sys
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


def test_many_classes_are_shortlisted(tmp_path):
    predicted = torch.tensor([7, 7, 7, 8, 8, 9, 20, 3])
    images = (predicted / 100).view(-1, 1, 1, 1)
    subject = Subject(
        lambda x: (100 * x.flatten()).round().long(), classes=[f"c{i:02}" for i in range(30)], output="labels"
    )
    suites, checks = {"g": Suite(images[:7], [1] * 7)}, Suite(images[7:], [3])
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
