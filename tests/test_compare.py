"""`compare` decides whether one model may replace another, for every task, from Python and from the command line."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from dnntest import Preprocessing, Subject, Suite
from dnntest.audit import audit, compare
from dnntest.cli import _app
from dnntest.core.errors import EvidenceError, InputError
from dnntest.core.suite import Origin
from dnntest.data import annotated
from dnntest.text import Case
from dnntest.transforms import Brightness, Inversion, Noise

SHADES = (torch.arange(40) * 5 + 30) / 255  # from 0.12 to 0.88; the lighter 20 are above 0.5
PIXELS = SHADES.view(-1, 1, 1, 1).repeat(1, 1, 4, 4)
IS_LIGHT = (SHADES > 0.5).long()
SMALL = {"tests": 40, "transformations": {Brightness(): (-0.3, 0.3)}}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def light(x):
    return x.mean((1, 2, 3))


def scores(x, switch):
    return 20 * torch.stack([switch - light(x), light(x) - switch], 1)


def boxes(x, switch):
    return [torch.tensor([[0, 0, 15, 15, 0.9, float(image.mean() > switch)]]) for image in x]


def scenes():
    images = Suite([torch.full((3, 20, 20), shade) for shade in SHADES.tolist()], kind="scenes")
    rows = [(item, ["dark", "light"][i], 0, 0, 15, 15) for item, i in zip(images.ids, IS_LIGHT, strict=True)]
    return annotated(images, pd.DataFrame(rows, columns=["image", "name", "x0", "y0", "x1", "y1"]))


def step(x, switch):
    return 10.0 * (light(x) > switch)[:, None].repeat(1, 2) + 1


TASKS = {  # each model's answer turns at its `switch`
    "classification": (scores, {"output": "logits"}, lambda: Suite(PIXELS, IS_LIGHT)),
    "multilabel": (
        scores,
        {"task": "multilabel", "output": "logits"},
        lambda: Suite(PIXELS, torch.stack([1 - IS_LIGHT, IS_LIGHT], 1)),
    ),
    "regression": (step, {"task": "regression", "threshold": 2}, lambda: Suite(PIXELS, step(PIXELS, 0.5) + 0.5)),
    "embedding": (step, {"output": "embedding", "threshold": 2}, lambda: Suite(PIXELS)),
    "detection": (boxes, {"task": "detection", "classes": ["dark", "light"]}, scenes),
}


def model(task, switch, **more):
    function, options, _ = TASKS[task]
    return Subject(lambda x: function(x, switch), preprocessing=Preprocessing(), **options | more)


@pytest.mark.parametrize("task", [*list(TASKS)[:-1], pytest.param("detection", marks=pytest.mark.full)])
def test_every_task_with_and_without_labels(task):
    """Ten of the 40 shades lie between the two switches."""
    old = model(task, 0.5)
    new = model(task, 0.695)
    suite = TASKS[task][2]()
    compare(old, old, suite, **SMALL).check()
    for inputs in (suite, suite.replace(y=None, classes=None))[task == "embedding" :]:
        found = compare(old, new, inputs, min_agreement=0.95, **SMALL)
        report = json.loads((found.save("out") / "report.json").read_text())
        assert (report["outcome"], report["agreement"]["rate"]) == ("failed", 0.75)
        if inputs.y is None:
            assert report["harmful_flips"] is report["helpful_flips"] is None
        else:
            assert (report["harmful_flips"]["rate"], report["helpful_flips"]["rate"]) == (0.25, 0)
        saved = Suite.load("out/disagreements.suite")
        assert len(saved) == 10 + report["search"]["found"] > 10
        assert old.task.differs(new.predict(saved), old.predict(saved)).all()
        if task != "embedding" and inputs.y is None:
            assert (old.accuracy(saved), new.accuracy(saved)) == (1, 0)


def test_the_search_enters_no_rate():
    old = model("classification", 0.5)
    new = model("classification", 0.508)
    suite = Suite(PIXELS, IS_LIGHT)
    without, searched = (compare(old, new, suite, queries=queries, **SMALL) for queries in (0, 100))
    assert len(searched.disagreements) > 10 + len(without.disagreements)
    assert searched.by_change.equals(without.by_change) and searched.checks() == without.checks()


def test_a_damaged_class_or_slice_fails_though_accuracy_is_the_same():
    labels = torch.arange(200) % 2
    suite = Suite(torch.arange(200).view(-1, 1, 1, 1) / 255, labels, classes=["cat", "dog"])

    def wrong_on(rows):
        answers = torch.cat([labels, torch.zeros(56, dtype=torch.long)])
        answers[rows] = 1 - answers[rows]
        return Subject(lambda x: answers[(255 * light(x)).round().long()], classes=suite.classes, output="labels")

    sites = pd.DataFrame({"site": ["north"] * 100 + ["south"] * 100}, suite.ids)
    old = wrong_on(slice(1, 50, 2))
    new = wrong_on(slice(150, 200, 2))
    found = compare(old, new, suite, columns=sites, queries=0, **SMALL)
    assert found.drop.value == 0 and found.by_class["drop"].to_dict() == {"cat": 0.25, "dog": -0.25}
    assert found.by_slice["drop"]["images whose site is south"] == 0.25
    assert [check.name for check in found.checks() if check.outcome == "failed"] == ["classes", "slices"]


def test_an_input_that_only_the_new_model_raises_for_is_a_harmful_flip():
    def choking(x):
        if light(x).max() > 0.79:
            raise ValueError("too bright")
        return scores(x, 0.5)

    old = model("classification", 0.5)
    found = compare(old, old.replace(model=choking), Suite(PIXELS, IS_LIGHT), **SMALL)
    assert found.harmful_flips.value == 5 / 40 and found.outcome == "undecided"
    assert "raised or gave NaN for 5 clean" in found.summary


def mostly_dark(light_count, skipped=0):
    shades = torch.cat([torch.linspace(0.1, 0.3, 400), torch.linspace(0.7, 0.9, light_count)])
    origin = Origin("greys", "memory", len(shades), skipped={f"light/{i}.png": "damaged" for i in range(skipped)})
    return Suite(shades.view(-1, 1, 1, 1), (shades > 0.5).long(), origin=origin)


WIDE = {"max_drop": 0.15, "tests": 60, "queries": 0, "transformations": {Brightness(): (-0.05, 0.05)}}


def test_a_class_that_the_new_model_cannot_answer_fails_as_if_it_were_wrong():
    old = model("classification", 0.5)
    new = old.replace(model=lambda x: scores(x, 0.5).masked_fill(light(x)[:, None] > 0.6, torch.nan))
    found = compare(old, new, mostly_dark(20), **WIDE)
    assert found.outcome == "failed" and found.by_class["drop"].tolist() == [1, 0] and not found.unchecked


@pytest.mark.parametrize(
    ("readable", "skipped", "outcome"), [(19, 1, "passed"), (1, 19, "undecided"), (0, 20, "undecided")]
)
def test_skipped_files_cannot_hide_the_loss_of_a_class(readable, skipped, outcome):
    old = model("classification", 0.5)
    assert compare(old, model("classification", 0.51), mostly_dark(readable, skipped), **WIDE).outcome == outcome


@pytest.mark.parametrize(("readable", "skipped", "outcome"), [(19, 1, "passed"), (0, 20, "undecided")])
def test_skipped_files_cannot_hide_a_class_without_labels_either(readable, skipped, outcome):
    unlabelled = mostly_dark(readable, skipped).replace(y=None)
    options = WIDE | {"max_drop": None, "min_agreement": 0.85}
    assert (
        compare(model("classification", 0.5), model("classification", 0.51), unlabelled, **options).outcome == outcome
    )


def test_one_change_that_gets_no_answers_is_not_hidden_by_the_others():
    old = model("classification", 0.5)
    new = old.replace(model=lambda x: scores(x, 0.5).masked_fill(light(x)[:, None] > 0.6, torch.nan))
    changes = {Brightness(): (-0.05, 0.05), Inversion(): None, Noise(): (0.01, 0.02)}
    found = compare(old, new, mostly_dark(0), **WIDE | {"max_drop": 0.4, "tests": 150, "transformations": changes})
    assert [check.name for check in found.checks() if check.outcome != "passed"] == ["what was never seen"]


@pytest.mark.parametrize("limit", [{}, {"max_drop": 0.2}, {"min_agreement": 0.8}])
@pytest.mark.parametrize("labelled", [True, False])
def test_empty_images_do_not_pass_a_detector_that_finds_nothing(labelled, limit):
    images = Suite([torch.full((3, 20, 20), i / 1000 + 0.7 * (i < 3)) for i in range(150)], kind="scenes")
    rows = pd.DataFrame({"image": images.ids[:3], "name": "light", "x0": 0, "y0": 0, "x1": 15, "y1": 15})
    suite = annotated(images, rows) if labelled or "max_drop" in limit else images

    def detector(switch):
        box = torch.tensor([[0, 0, 15, 15, 0.9, 0]])
        return Subject(lambda x: [box[: int(one.mean() > switch)] for one in x], task="detection", classes=["light"])

    options = {"tests": 20, "queries": 0, "transformations": {Brightness(): (-0.05, 0.05)}}
    assert compare(detector(0.5), detector(2), suite, **options, **limit).outcome != "passed"
    assert compare(detector(0.5), detector(0.6), suite, **options).outcome == "passed"


def test_a_copy_whose_outputs_depend_on_their_batch_is_judged_and_not_refused():
    old = model("classification", 0.5)
    scaled = old.replace(model=lambda x: scores(x, 0.5) * (1 + light(x).max()) * len(x))
    found = compare(old, scaled, Suite(PIXELS, IS_LIGHT), **SMALL)
    assert found.outcome == "passed" and "rest of their batch" in found.caveats[0]


def test_swapped_channels_fail_with_their_cause_and_an_unstated_range_is_refused():
    x = torch.stack([SHADES, torch.full((40,), 0.5), 1 - SHADES], 1)[:, :, None, None].repeat(1, 1, 4, 4)
    suite = Suite(x, IS_LIGHT)
    old = Subject(lambda x: scores(x[:, :1], 0.5), output="logits")
    found = compare(old, Subject(lambda x: scores(x[:, 2:], 0.5), output="logits"), suite, **SMALL)
    assert found.outcome == "failed" and "fed wrongly" in found.html()
    centred = Subject(lambda x: scores(x, 0), output="logits", preprocessing=Preprocessing(mean=0.5, std=0.5))
    with pytest.raises(InputError, match="fed wrongly"):
        compare(centred, Subject(centred.model, output="logits"), Suite(PIXELS, IS_LIGHT), **SMALL)


def test_texts_stay_text_and_too_few_are_undecided():
    texts = Suite([f"<script>film</script> {i} was good" for i in range(25)], [1] * 25, classes=["bad", "good"])
    old = Subject(lambda texts: [int("good" in text.lower()) for text in texts], classes=texts.classes, output="labels")
    new = old.replace(model=lambda texts: [int("good" in text) for text in texts], name="<script>")
    found = compare(old, new, texts, tests=40, transformations={Case(): (0.5, 1)})
    assert found.agreement.value == 1 and found.outcome == "failed"
    assert "<script" not in found.html() and "<ins>" in found.html()
    with pytest.raises(EvidenceError, match=r"About 1\d\d more texts would decide"):  # 3.84 / (n + 3.84) < 0.02
        compare(old, old, texts, tests=5, transformations=[Case()]).check(max_drop=0.02)


METER = """
import torch
from dnntest import Preprocessing, Subject
def build(resize=None):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 1), torch.nn.Linear(1, 2))
    net[1].weight.data, net[1].bias.data = torch.full((1, 16), 1 / 16), torch.tensor([-0.5])
    net[2].weight.data, net[2].bias.data = torch.tensor([[-9.0], [9.0]]), torch.zeros(2)
    return Subject(net, classes=["dark", "light"], preprocessing=Preprocessing(size=4, resize=resize, channels=1))
def zoomed(): return build(resize=16)
"""


def command(words):
    words = f"compare mine.py:build {words} --tests 40 --transformations brightness"
    return CliRunner().invoke(_app, words.split(), catch_exceptions=False)


@pytest.fixture
def photos():
    """Each has a dark spot in its middle, which is all that a close crop sees."""
    Path("mine.py").write_text(METER)
    for number, is_light in enumerate(IS_LIGHT.tolist()):
        (folder := Path("photos", ["dark", "light"][is_light])).mkdir(parents=True, exist_ok=True)
        image = Image.new("L", (16, 16), 190 + number if is_light else 50 + number)
        image.paste(0, (6, 6, 10, 10))
        image.save(folder / f"{number}.png")


def test_the_command_and_its_statuses(photos):
    same = "mine.py:build photos"
    assert [command(f"{same} {flag}").exit_code for flag in ("", "--max-drop 0.2", "--max-drop 2")] == [0, 0, 2]
    assert command(f"{same} --max-drop 0.02 --junit j.xml").exit_code == 3
    assert ElementTree.parse("j.xml").getroot().get("errors") == "1"

    weights = {"1.weight": torch.full((1, 16), 1 / 16), "1.bias": torch.tensor([-0.5])}
    weights |= {"2.weight": torch.tensor([[-9.0], [9.0]])}
    torch.save(weights | {"2.bias": torch.zeros(2)}, "good.pt")
    torch.save(weights | {"2.bias": torch.tensor([9.0, 0])}, "bad.pt")
    done = command(f"{same} --old-weights good.pt --weights bad.pt --retrained-weights good.pt --junit j.xml")
    assert done.exit_code == 1 and ElementTree.parse("j.xml").getroot().get("failures") != "0"
    report = json.loads(Path("comparison/report.json").read_text())
    assert [report["outcome"], report["harmful_flips"]["rate"], report["first_parting"]] == ["failed", 0.5, "2"]
    assert report["noise_floor"]["agreement"]["rate"] == 1 and "clearly more" in done.output


def test_each_model_reads_the_files_in_its_own_way(photos):
    done = command("mine.py:zoomed photos")
    assert done.exit_code == 1 and "from 100.0% to 50.0%" in done.output and "first part at input" in done.output


def test_a_comparison_and_an_audit_never_replace_each_other(photos):
    old = model("classification", 0.5)
    suite = Suite(PIXELS, IS_LIGHT)
    report = audit(old, suite, **SMALL)
    found = compare(old, old, suite, **SMALL)
    with pytest.raises(InputError, match="holds an audit"):
        found.save(report.save("audit"))
    with pytest.raises(InputError, match="holds a comparison"):
        report.save(found.save("comparison"))
    Path("notes.xml").write_text("mine")
    assert command("mine.py:build photos --junit notes.xml").exit_code == 2 and Path("notes.xml").read_text() == "mine"


def test_a_drop_is_not_judged_without_labels():
    with pytest.raises(InputError, match="needs labels"):
        compare(model("classification", 0.5), model("classification", 0.5), Suite(PIXELS), max_drop=0.02)


@pytest.mark.full
def test_the_page_fits_a_phone_and_its_pictures_enlarge(page):
    classes = ["dark" * 20, "light"]
    old, new = (model("classification", switch, classes=classes, name="model_" * 15) for switch in (0.5, 0.695))
    folder = compare(old, new, Suite(PIXELS, IS_LIGHT), retrained=old, **SMALL).save("out")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((folder / "report.html").resolve().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 390 and not page.refused
    assert page.locator(".wide").evaluate_all("all => all.every(box => box.scrollWidth <= box.clientWidth)")
    page.locator("img").first.click()
    assert page.locator("img").first.bounding_box()["width"] == 390
