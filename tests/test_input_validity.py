"""The paper on input validity: the published answers, the semantic validator's targets, and the whole run."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.annotation import Survey, import_answers
from dnntest.experiments import input_validity as experiment
from dnntest.experiments.input_validity.sheets import tally
from dnntest.generators import SINVAD, DeepXplore, DLFuzz, FeaturePerturbations, Outline
from dnntest.models import latent_model
from dnntest.studies import Pool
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
    sheets, tables = experiment.published_verdicts(), recorded("sheets*").tables
    assert tally(sheets).astype(str).equals(tables["tally"].astype(str))
    assert experiment.recoded(sheets).item.tolist() == ["dx_47_blackout_e5_p2", "sv_6_e963_p927"]
    svhn = sheets.query("data == 'SVHN'").dropna(subset="valid")
    area = tables["orderings"].set_index(["validator", "data"]).AUROC["DAIV", "SVHN"]
    assert area == pytest.approx(roc_auc_score(svhn.valid.astype(bool), svhn["DAIV score"]))


def test_without_the_sheets_there_is_a_reason():
    assert "dnntest data fetch tig-validity" in experiment.published_verdicts()


@pytest.mark.full
def test_the_semantic_validator_against_people_on_mnist(real_data):
    validator, clean = SemanticValidator().fit(load_suite("mnist", split="train")), load_suite("mnist").sample(2000)
    images, sheets = experiment.published_images("MNIST"), experiment.published_verdicts()
    people = sheets.query("data == 'MNIST'").set_index("item").loc[list(images.ids)]
    agreed, named = people.valid.notna().to_numpy(), (people.preserved.notna() & ~people.split).to_numpy(bool)
    assert balanced_accuracy_score(people.valid[agreed].astype(bool), validator.accepts(images[agreed])) >= 0.95
    assert roc_auc_score(people.preserved[named].astype(bool), validator.preservation(images[named])) >= AUROC_FLOOR
    assert share(validator.accepts(clean)) >= 0.99

    x, draws = (some := clean[:500]).x, torch.Generator().manual_seed(0)
    scrambled = x.flatten(1)[:, torch.randperm(784, generator=draws)].view_as(x)
    for suite in Suite(scrambled), Suite(torch.rand(x.shape, generator=draws)), load_suite("fashion-mnist")[:1000]:
        assert share(validator.accepts(suite)) <= 0.05
    for suite in Noise()(some, 0.1), Brightness()(some, 0.3), Brightness()(some, -0.2):
        assert share(validator.accepts(suite)) >= 0.95


@pytest.mark.full
def test_on_photos_it_accepts_mild_changes_and_rejects_ruin(real_data, tmp_path):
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
    validator, x = load_validator(ROOT / "tests/stored/format-1.validator"), torch.linspace(0, 1, 128).view(2, 1, 8, 8)
    expected = json.loads((ROOT / "tests/stored/format-1.validator.json").read_text())
    assert validator.score(Suite(x)).tolist() == pytest.approx(expected["score"], rel=1e-3)
    assert validator.preservation(Suite(x, [0, 1])).tolist() == pytest.approx(expected["preservation"], rel=1e-3)


def test_searches_ignore_batch_size_and_their_failures_survive_a_file(tmp_path):
    subject, gan = load_subject("dnntest:lenet1"), latent_model("gan", epochs=4)
    seeds, weights = gan.sample(30), subject.fingerprint()
    one_by_one = Subject(subject.model, classes=subject.classes, batch_size=7)
    latent = [SINVAD(gan, generations=3), FeaturePerturbations(gan, steps=30, growth=0.02, learning_rate=0.02)]
    for search in [DeepXplore(steps=10), DLFuzz(strategy="rarely"), *latent]:
        tests, again = search(subject, seeds), search(one_by_one, seeds)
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

    # Made-up answers, in a folder that the test throws away: two people read every image as a 6.
    survey = Survey(next((folder / "surveys").iterdir()))
    rows = [(q, name, key.get("correct", "6")) for q, key in survey._key.items() for name in ("one", "two")]
    pd.DataFrame(rows, columns=["question", "assessor", "answer"]).to_csv(tmp_path / "answers.csv", index=False)
    import_answers(survey, tmp_path / "answers.csv")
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
