"""The paper on input validity: the published answers, the semantic validator's targets, and the whole run."""

import json
import re
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import pandas as pd
import pytest
import requests
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.annotation import Survey, import_answers
from dnntest.experiments import input_validity as experiment
from dnntest.experiments._subjects import per_subject
from dnntest.experiments.input_validity.cells import failures_of, suite_of
from dnntest.experiments.input_validity.setups import build
from dnntest.experiments.input_validity.sheets import tally
from dnntest.generators import SINVAD, DeepXplore, DLFuzz, FeaturePerturbations, Outline
from dnntest.models import latent_model
from dnntest.studies import Pool, find_paper
from dnntest.studies.replicates import Replicate
from dnntest.transforms import Blur, Brightness, Contrast, Noise, Scale
from dnntest.validity import SemanticValidator, load_validator

ROOT = Path(__file__).parents[1]
PAPER = "input-validity"
REFERENCE = ROOT / "data/reference" / PAPER
# With 17 lost labels, the AUROC moves by some hundredths with the seed or the processor. This catches a regression; the
# reference run holds the figure that the manual quotes.
AUROC_FLOOR = 0.85


def share(mask):
    return mask.float().mean().item()


def recorded(pattern):
    return Replicate.load(min(REFERENCE.glob(f"{pattern}.replicate")))


def test_the_recorded_tally_gives_table_iii_and_the_known_baselines():
    verdicts = experiment.sheet_verdicts(Pool("sheets", [recorded("sheets*")]))
    printed = pd.read_csv(ROOT / "data/published" / PAPER / "table3.csv")
    assert printed.iloc[:, 3:].size == 112
    assert experiment.confusions(verdicts)[printed.columns].to_numpy().tolist() == printed.to_numpy().tolist()
    table = experiment.against_baseline(verdicts).set_index(["validator", "data"])
    assert table.images["DAIV"].sum() == 914
    assert table.accuracy["DAIV"][:2].round(2).tolist() == [0.67, 0.70]  # the rows Avg of Table III
    assert table.accuracy["always valid"][:2].round(2).tolist() == [0.96, 0.81]
    svhn = verdicts.query("data == 'SVHN'").dropna(subset="valid")
    balanced = balanced_accuracy_score(svhn.valid.astype(bool), svhn.DAIV)
    assert table["balanced accuracy"]["DAIV", "SVHN"] == pytest.approx(balanced)


@pytest.mark.full
def test_the_sheets_give_the_recorded_tally(real_data):
    sheets = experiment.published_verdicts()
    tables = recorded("sheets*").tables
    assert tally(sheets).astype(str).equals(tables["tally"].astype(str))
    assert experiment.recoded(sheets).item.tolist() == ["dx_47_blackout_e5_p2", "sv_6_e963_p927"]
    svhn = sheets.query("data == 'SVHN'").dropna(subset="valid")
    area = tables["orderings"].set_index(["validator", "data"]).AUROC["DAIV", "SVHN"]
    assert area == pytest.approx(roc_auc_score(svhn.valid.astype(bool), svhn["DAIV score"]))


@pytest.mark.full
def test_todays_pixel_generator_makes_the_recorded_digits(real_data):
    replicate = recorded("generators_lenet1*")
    settings = per_subject(find_paper(PAPER).resolve("reference"))[0]
    setup = build(settings | {"anomalies": "none", "latent_models": "none", "outlines": False})
    setup = replace(setup, generators={"DLFuzz": setup.generators["DLFuzz"]})
    made = failures_of(setup, seed=replicate.seed)["DLFuzz"]
    pictures = replicate.tables["pictures"].query("role == 'failure'").set_index("item").png
    known = made[[item for item in made.ids if item in pictures]]
    gaps = (known.x - suite_of(pictures[list(known.ids)]).x).abs().flatten(1).amax(1)
    assert (gaps < 0.02).sum() >= 90  # another processor may round a few of the hundred otherwise


def test_without_the_sheets_there_is_a_reason():
    assert "dnntest data fetch tig-validity" in experiment.published_verdicts()


@pytest.mark.full
def test_the_semantic_validator_against_people_on_mnist(real_data):
    validator = SemanticValidator().fit(load_suite("mnist", split="train"))
    clean = load_suite("mnist").sample(2000)
    images = experiment.published_images("MNIST")
    sheets = experiment.published_verdicts()
    people = sheets.query("data == 'MNIST'").set_index("item").loc[list(images.ids)]
    agreed = people.valid.notna().to_numpy()
    named = (people.preserved.notna() & ~people.split).to_numpy(bool)
    assert balanced_accuracy_score(people.valid[agreed].astype(bool), validator.accepts(images[agreed])) >= 0.95
    assert roc_auc_score(people.preserved[named].astype(bool), validator.preservation(images[named])) >= AUROC_FLOOR
    assert share(validator.accepts(clean)) >= 0.99

    x = (some := clean[:500]).x
    draws = torch.Generator().manual_seed(0)
    scrambled = x.flatten(1)[:, torch.randperm(784, generator=draws)].view_as(x)
    for suite in Suite(scrambled), Suite(torch.rand(x.shape, generator=draws)), load_suite("fashion-mnist")[:1000]:
        assert share(validator.accepts(suite)) <= 0.05
    for suite in Noise()(some, 0.1), Brightness()(some, 0.3), Brightness()(some, -0.2):
        assert share(validator.accepts(suite)) >= 0.95


@pytest.mark.full
def test_on_photos_it_accepts_mild_changes_and_rejects_ruin(real_data, tmp_path, monkeypatch):
    monkeypatch.delenv("DNNTEST_OFFLINE")
    fitted = SemanticValidator().fit(load_suite("imagenette").sample(120))
    validator = load_validator(fitted.save(tmp_path / "photos.validator"))
    photos = load_suite(real_data / "imagenet_val_10", load_subject("timm:resnet18.a1_in1k")).sample(20)
    for change, mild, extreme in [
        (Noise(), 0.05, 2),
        (Blur(), 0.005, 0.2),
        (Contrast(), -0.3, -0.99),
        (Scale(), 0.1, -0.95),
    ]:
        assert share(validator.accepts(change(photos, mild))) >= 0.9
        assert share(validator.accepts(change(photos, extreme))) <= 0.1
    # It was fitted on folders named by WordNet id, and these are labelled by the model's class numbers.
    assert share(validator.preservation(photos) > 0.5) >= 0.8


def test_validator_format_1():
    validator = load_validator(ROOT / "tests/stored/format-1.validator")
    x = torch.linspace(0, 1, 128).view(2, 1, 8, 8)
    expected = json.loads((ROOT / "tests/stored/format-1.validator.json").read_text())
    assert validator.score(Suite(x)).tolist() == pytest.approx(expected["score"], rel=1e-3)
    assert validator.preservation(Suite(x, [0, 1])).tolist() == pytest.approx(expected["preservation"], rel=1e-3)


@pytest.mark.full
def test_searches_ignore_batch_size_and_their_failures_survive_a_file(tmp_path):
    subject = load_subject("dnntest:lenet1")
    gan = latent_model("gan", epochs=4)
    seeds = gan.sample(30)
    weights = subject.fingerprint()
    one_by_one = Subject(subject.model, classes=subject.classes, batch_size=7)
    latent = [SINVAD(gan, generations=3), FeaturePerturbations(gan, steps=30, growth=0.02, learning_rate=0.02)]
    for search in [DeepXplore(steps=10), DLFuzz(strategy="rarely"), *latent]:
        tests = search(subject, seeds)
        again = search(one_by_one, seeds)
        assert (tests.provenance.failed & ~tests.provenance.seed_failed).any(), search.name
        assert share((tests.x - again.x).abs().flatten(1).amax(1) < 0.02) >= 0.9, search.name  # rounding may tip a few
        saved = Suite.load(tests.save(tmp_path / "tests.suite"))
        assert (subject.predict(saved) != saved.y).tolist() == saved.provenance.failed.tolist()
    assert subject.fingerprint() == weights and all(weight.grad is None for weight in subject.model.parameters())


@pytest.mark.full
def test_a_browser_draws_an_outline_as_we_do(page, tmp_path):
    from PIL import Image
    from torchvision.transforms.functional import to_tensor

    outline = Outline.trace(load_suite("digits").x[8])
    page.set_content(f"<body style='margin:0'>{outline.svg()}")
    page.locator("svg").screenshot(path=tmp_path / "eight.png")
    theirs = to_tensor(Image.open(tmp_path / "eight.png").convert("L").reduce(4))
    assert (theirs - outline.draw()).abs().max() < 0.06


def make_up_answers(survey, digit, tmp_path):
    """Two made-up people read every image as this digit, in a folder that the test throws away."""
    rows = [(q, name, key.get("correct", digit)) for q, key in survey._key.items() for name in ("one", "two")]
    pd.DataFrame(rows, columns=["question", "assessor", "answer"]).to_csv(tmp_path / "answers.csv", index=False)
    import_answers(survey, tmp_path / "answers.csv")


@pytest.mark.full
def test_two_classes_pool_with_the_record_and_a_rehearsal_never_does(tool, tmp_path):
    words = [Path(sys.executable).with_name("dnntest"), "survey", PAPER, "--out", "a", "--scripted"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            said = "".join(takewhile(lambda line: "Ctrl-C" not in line, server.stdout))
            assert requests.get(re.search(r"http://\S+", said)[0]).ok
            survey = Survey(tmp_path / "a/survey")
            for student in range(30):
                survey.script(f"script {student}", lambda question: question.get("correct", "none of these"))
        finally:
            server.send_signal(signal.SIGINT)
        assert "a/rehearsal" in server.stdout.read()
    assert survey.assessors * len(survey.forms) == 30 and not list(tmp_path.glob("a/*.replicate"))

    assert "no answers count" in tool("dnntest", "survey", PAPER, "--out", "b", "--no-serve").stdout
    for folder, digit in {"a": "5", "b": "6"}.items():
        make_up_answers(Survey(tmp_path / folder / "survey"), digit, tmp_path)
        assert (
            f"judge {PAPER} {folder} --with" in tool("dnntest", "survey", PAPER, "--out", folder, "--no-serve").stdout
        )
    done = tool("dnntest", "judge", PAPER, "a", "b", "a/rehearsal", "--with-reference", "--out", "judged")
    assert done.returncode == 0, done.stderr
    claims = pd.read_csv(tmp_path / "judged/claims.csv").set_index(["claim", "subject"])
    lost = claims.loc["ours-labels-lost", "lenet1 on mnist"]
    assert (lost.measured, lost.units, lost.verdict, lost.evidence) == (0.5, 500, "reproduced", True)
    assert claims.units["ours-mostly-valid", "lenet1 on mnist"] == len(list(REFERENCE.glob("generators_lenet1*")))
    assert not claims.evidence["ours-dlfuzz-valid", "lenet1 on mnist, with scripted answers"]


@pytest.mark.full
def test_quick_run_its_page_and_its_survey(tool, tmp_path, page, quick_run):
    quick_run(PAPER)
    folder = tmp_path / "runs" / PAPER
    failures = Replicate.load(next(folder.glob("replicates/generators*"))).tables["failures"]
    assert (failures.groupby("generator").size() >= 10).tolist() == [True] * 5
    verdicts = pd.read_csv(folder / "claims.csv", index_col="claim").verdict
    assert set(verdicts[["table3", "ours-labels-lost"]]) == {"not run"}
    page.goto((folder / "paper.html").as_uri())
    assert page.refused == [] and page.locator("img").count() >= 2
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(a => decodeURI(a.getAttribute('href').slice(1)))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []

    make_up_answers(survey := Survey(next((folder / "surveys").iterdir())), "6", tmp_path)
    assert tool("dnntest", "run", PAPER).returncode == 0
    table2, table3 = (pd.read_csv(folder / f"tables/table{n}.csv") for n in (2, 3))
    assert table2[["people", "agreed", "preserved"]].drop_duplicates().to_numpy().tolist() == [[100, 100, 0]]
    assert (100 * table3.query("validator == 'DAIV'").accuracy).tolist() == pytest.approx(
        table2.DAIV.tolist(), abs=0.01
    )
    lost = pd.read_csv(folder / "claims.csv", index_col="claim").loc["ours-labels-lost"]
    assert (lost.measured, lost.verdict) == (0, "reproduced") and lost.control_measured == 1

    # The manual's rehearsal: scripts answer, are read only when asked for, and are marked.
    for i in range(survey.assessors * len(survey.forms)):
        survey.script(f"script {i}", lambda question: question.get("correct") or question["expected"])
    done = tool("dnntest", "run", PAPER, "-p", "scripted", "true")
    assert "scripted answers: not evidence" in done.stdout and f"dnntest serve runs/{PAPER}/surveys/" in done.stdout
    claims = pd.read_csv(folder / "claims.csv", index_col="claim")
    assert claims.measured["ours-labels-lost"] == 1 and set(claims.answers) == {"scripted"}
    done = tool("dnntest", "run", PAPER, "--profile", "reference", "-p", "scripted", "true", "--record")
    assert done.returncode == 2 and "never recorded" in done.stderr
