"""Audits of real folders and real models, from Python and from the command line."""

import json
import math
import shutil
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.annotation import validity_survey
from dnntest.audit import audit
from dnntest.cli._auditing import Gate, cleared_junit, run_audit
from dnntest.cli._inputs import Inputs
from dnntest.core.errors import EvidenceError, InputError
from dnntest.models import train_classifier
from dnntest.models._lenet import lenet
from dnntest.tasks import Classification
from dnntest.testing import Budget
from dnntest.transforms import Brightness, Noise, replay
from dnntest.transforms.usual import everyday_ranges
from dnntest.validity import SemanticValidator

# Dark images are of night and light ones of day. The first class's name would be markup if it were not escaped.
NIGHT = "<b>nuit &amp; é"
MODELS = """
import torch
from torch import nn


class Daylight(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.9), nn.Linear(3, 1))
        self.layers[3].weight.data.fill_(4)
        self.layers[3].bias.data.fill_(-6)

    def forward(self, x):
        return self.layers(x).sigmoid()


def black_box():
    return lambda x: (x.mean((1, 2, 3)) > 0.5).long().numpy()
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    for name, grey in {NIGHT: 90, "day": 165, "unsorted": 128}.items():
        (folder := tmp_path / "my photos" / unicodedata.normalize("NFD", name)).mkdir(parents=True)
        for i, (ending, mode) in enumerate(
            [("PNG", "P"), ("JPG", "CMYK"), ("webp", "RGBA"), ("tiff", "L"), ("bmp", "RGB")]
        ):
            Image.new("RGB", (20 + i, 30), (grey,) * 3).convert(mode, palette=Image.Palette.ADAPTIVE).save(
                folder / f"<img src=x> é {i}.{ending}"
            )
        Image.fromarray(np.full((9, 9), 257 * grey, np.uint16)).save(folder / "deep.png")
    root = tmp_path / "my photos"
    for litter in [
        "day/.hidden.png",
        "day/Thumbs.db",
        "__MACOSX/a.png",
        "day/.ipynb_checkpoints/a.png",
        "day/empty.jpg",
    ]:
        (root / litter).parent.mkdir(exist_ok=True)
        (root / litter).touch()
    (root / "day/cut.png").write_bytes((root / "day/deep.png").read_bytes()[:45])
    (root / "day/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    return root


OPTIONS = ["--classes", f"{NIGHT},day", "--size", "16", "--budget", "600", "--white-box"]


def test_the_command_on_an_untidy_folder(folder, tool, tmp_path):
    done = tool("dnntest", "audit", "models.py:Daylight", folder, *OPTIONS, "--max-failure-rate", "0.001")
    assert done.returncode == 1 and "is above 0.10%" in done.stderr and "Traceback" not in done.stderr
    assert "day -> output 1" in done.stdout and "Output: probability" in done.stdout
    report = json.loads((tmp_path / "audit/report.json").read_text())
    assert (report["images"], report["clean_accuracy"], report["validity"]["assessed"]) == (12, 1, False)
    reasons = {row["file"]: row["reason"] for row in report["skipped"]}
    assert len(reasons) == 3 + 6 and "pillow-heif" in reasons["day/phone.heic"]
    assert "No class is called 'unsorted'" in reasons["unsorted/deep.png"]
    assert report["adversarial"][0]["rate"] == 0 and report["tests"] == 12 * 11 * 6

    # A grey of 90 or 165 is 0.147 from the boundary, which two of the three rungs on its side cross.
    assert next(row for row in report["properties"] if row["property"] == "brightness")["rate"] == pytest.approx(1 / 3)
    deep = [row for row in report["mildest"] if row["property"] == "brightness" and "deep" in row["source"]]
    assert [abs(row["extent"]) for row in deep] == pytest.approx([0.147] * 2, abs=0.01)
    text = (tmp_path / "audit/report.html").read_text("utf-8")
    assert "<b>nuit" not in text and "<img src=x>" not in text and "&lt;b&gt;nuit &amp;amp;" in text

    done = tool("dnntest", "audit", "models.py:black_box", folder, *OPTIONS, "--max-failure-rate", "0.5")
    assert done.returncode == 3 and "9 image(s) were skipped" in done.stderr
    assert "Left out: coverage: the model is a black box" in done.stdout
    assert json.loads((tmp_path / "audit/report.json").read_text())["properties"] == report["properties"]


def test_swapped_classes_stop_it_with_the_cause(folder, tool, tmp_path):
    done = tool("dnntest", "audit", "models.py:Daylight", folder, "--classes", f"day,{NIGHT}", "--size", "16")
    assert done.returncode == 2 and "near chance" in done.stderr and "in its own order" in done.stderr
    assert not (tmp_path / "audit/report.json").exists()


@pytest.mark.full
def test_repair_and_compare_from_the_command_line(tool, tmp_path):
    load_suite("digits")[:45].save(tmp_path / "digits.suite")
    shared = ["dnntest:lenet1", "digits.suite", "--budget", "600"]
    assert "holds no audit" in tool("dnntest", "repair", *shared).stderr
    assert tool("dnntest", "audit", *shared).returncode == 0
    done = tool("dnntest", "repair", *shared, "--learning-rate", "0.002", "--epochs", "20")
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "audit/repair.csv", index_col="property")
    assert table.after["fog"] < table.before["fog"] and table.images["clean"] < 30
    load_suite("digits")[:90].save(tmp_path / "digits.suite")
    options = ["--weights", "audit/weights.safetensors", "--max-drop", 0.2, "--queries", 0]  # it may lose under shear
    done = tool("dnntest", "compare", "dnntest:lenet1", *shared, *options)
    assert done.returncode == 0 and "better" in done.stdout, done.stderr
    assert f"Left out: {45 - table.images['clean']} inputs that a repair was tuned on" in done.stdout


class Ending(nn.Module):
    def __init__(self, net, end):
        super().__init__()
        self.net = net
        self.end = end

    def forward(self, x):
        return self.end(self.net(x))


def test_however_a_model_ends_it_gets_the_same_audit():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(16, 3))
    images = Suite(torch.rand(10, 1, 4, 4))
    net[2].weight.data -= net[2].weight.data.mean(1, keepdim=True)
    ends = [nn.Identity(), nn.Softmax(1), lambda z: (z, z.sum()), lambda z: {"features": -z, "logits": z}]
    options = {"budget": math.inf, "transformations": [Brightness(), Noise()], "white_box": True}
    first, *others = (audit(Subject(Ending(net, end)), images, **options) for end in ends)
    assert first.tests.failed.any() and net.training
    assert set(first.left_out) == {"shortcuts", "slices and wrong labels"}  # ten images, with no labels
    assert all(other.tests.equals(first.tests) for other in others)
    half = audit(Subject(net.half()), images, **options)
    assert half.tests.failed.eq(first.tests.failed).mean() > 0.95 and len(half.white_box) == len(first.white_box) == 3
    embedding = audit(Subject(net.float(), output="embedding", threshold=0.2), images, **options)
    assert embedding.properties.property[0] == "noise" and "The answer changes" in embedding.html()


@pytest.mark.full
def test_a_planted_weakness_is_ranked_first(page, tmp_path):
    """This LeNet is trained under every audited change, but with its blurred training images all labelled 0."""

    torch.manual_seed(0)
    train = load_suite("digits", split="train")[:1500]
    digits = load_suite("digits")[:120]
    draws = torch.rand(len(train))
    taught = [
        t(train, low + (high - low) * (draws if t.name != "blur" else 0.6 + 0.4 * draws))
        for t, (low, high) in everyday_ranges(Classification(), large=False, coloured=False).items()
    ]
    taught = [suite.replace(y=0 * suite.y) if suite.provenance.made_by.iloc[0] == "blur" else suite for suite in taught]
    everything = Suite.concat([train, *taught])
    subject = Subject(lenet(5), classes=train.classes)
    train_classifier(subject, Suite(everything.x, everything.y), epochs=2)

    report = audit(subject, digits, budget=math.inf, reference=SemanticValidator(steps=200).fit(train))
    assert report.properties.property[0] == "blur" and report.properties.low[0] > report.properties.high[1]
    assert report.false_alarms.value < 0.05 and (report.tests.valid_failure <= report.tests.failed).all()

    failures = Suite.load(report.save(tmp_path) / "failures.suite")
    assert subject.accuracy(failures) == 0 and torch.equal(replay(failures.provenance[:30], digits), failures[:30].x)
    assert validity_survey(tmp_path / "survey", {"audit": failures[:20]}, checks=digits).kind == "validity"

    page.goto((tmp_path / "report.html").as_uri())
    assert page.refused == [] and page.locator("h3").first.inner_text().startswith("1. Blur")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth == 28).length") >= 18
    page.set_content(report._repr_html_())
    assert page.frame_locator("iframe").locator("svg").count() == 11


@pytest.mark.full
def test_a_hugging_face_vit_on_real_photos(real_data, tool, tmp_path):
    for wnid in ["n01440764", "n03028079"]:
        (tmp_path / "photos" / wnid).mkdir(parents=True)
        for file in sorted((real_data / "imagenet_val_10" / wnid).iterdir())[:3]:
            shutil.copy(file, tmp_path / "photos" / wnid)
    done = tool("dnntest", "audit", "hf:google/vit-base-patch16-224", "photos", "--budget", "30")
    assert done.returncode == 0 and "n01440764 -> output 0, tench" in done.stdout, done.stderr
    report = json.loads((tmp_path / "audit/report.json").read_text())
    assert report["clean_accuracy"] > 0.6 and len(report["properties"]) >= 11 and "tests" in report["left_out"]


def write_digits(folder, suite, **columns):
    folder.mkdir()
    for i, image in enumerate((255 * suite.x[:, 0]).round().byte().numpy()):
        Image.fromarray(image).save(folder / f"{i}.png")
    files = [f"{i}.png" for i in range(len(suite))]
    pd.DataFrame({"file": files, "label": suite.y.numpy(), **columns}).to_csv(folder / "all.csv", index=False)
    return folder / "all.csv"


@pytest.mark.full
def test_a_shortcut_is_found_and_its_fix_confirmed(tool, tmp_path, page):
    def marked(suite, rows):
        x = suite.x.clone()
        x[rows, :, :4, -4:] = 1
        return suite.replace(x=x)

    train = load_suite("digits", split="train")[:2000]
    digits = load_suite("digits")[:400]
    for name, rows in {"lazy": train.y == 7, "mended": torch.arange(2000) % 20 < 10}.items():
        torch.manual_seed(0)
        train_classifier(
            subject := Subject(lenet(1), output="logits"), marked(train, rows), epochs=3, learning_rate=0.02
        )
        torch.save(subject.model.state_dict(), tmp_path / f"{name}.pt")
    faded = (torch.arange(400) // 10 % 8 == 0) & (digits.y != 7)
    shown = marked(digits.replace(x=digits.x.where(~faded.view(-1, 1, 1, 1), digits.x.flip(2))), digits.y == 7)
    images = write_digits(tmp_path / "images", shown, scanner=np.where(faded, "<old>", "new"))
    SemanticValidator(steps=100).fit(train).save(tmp_path / "digits.validator")

    def run(weights, out, *more):
        options = [
            "--tests",
            1500,
            "--transformations",
            "jpeg,occlusion,rotation=-20:20",
            "--reference",
            "digits.validator",
        ]
        done = tool("dnntest", "audit", "random:lenet1", images, "--weights", weights, "--out", out, *options, *more)
        return done, json.loads((tmp_path / out / "report.json").read_text())

    done, report = run("lazy.pt", "before", "--min-accuracy", 0.95, "--limit", "jpeg=0.5", "--junit", "junit.xml")
    assert done.returncode == 1 and "clean accuracy of" in done.stderr and report["tests"] == 1500
    assert {"7, top right", "scanner <old>"} <= {finding["name"] for finding in report["findings"][:3]}
    assert [case[0].tag for case in ElementTree.parse(tmp_path / "junit.xml").getroot()] == ["failure", "system-out"]
    page.goto((tmp_path / "before/report.html").as_uri())
    assert "scanner is <old>" in page.locator("ol").inner_text() and page.locator("ol").bounding_box()["y"] < 400
    page.screenshot(path=tmp_path / "report.png", full_page=True)

    done, again = run("lazy.pt", "again", "--baseline", "before")
    assert done.returncode == 0 and again | {"seconds": 0} == report | {"seconds": 0}
    done, _ = run("mended.pt", "after", "--baseline", "before")
    assert "No longer found: 7, top right (shortcut)" in done.stdout, done.stdout
    page.goto((tmp_path / "after/report.html").as_uri())
    assert "The shortcut is gone. The baseline found: “A small region" in page.locator(".gone").first.inner_text()


def test_a_baseline_catches_a_regression_and_needs_an_overlap(tmp_path):
    net = load_subject("dnntest:lenet1")
    digits = load_suite("digits")[:60]
    worse = Subject(lambda x: net.predict(x).where(x[:, 0, :2].flatten(1).std(1) < 0.05, 0))
    options = {
        "budget": math.inf,
        "reference": digits[:1],
        "transformations": {Noise(): (0, 0.1), Brightness(): (0, 0.1)},
    }
    before = audit(same := Subject(lambda x: net.predict(x)), digits, **options).save(tmp_path / "before")
    audit(same, digits, **options).check(baseline=before)
    with pytest.raises(AssertionError, match="noise: worse") as raised:
        audit(worse, digits, **options).check(baseline=before)
    assert "brightness" not in str(raised.value) and not isinstance(raised.value, EvidenceError)
    with pytest.raises(EvidenceError, match="tested alike"):
        (few := audit(same, digits[:5], **options)).check(baseline=before)
    with pytest.raises(InputError, match=r"no tests\.csv"):
        few.check(baseline=Path(__file__).parent / "stored/audit-format-1")


def test_saved_failures_outlast_noise_in_the_weights():
    subject = load_subject("dnntest:lenet1")
    digits = load_suite("digits")[:100]
    report = audit(subject, digits, tests=3000, reference=digits[:1])
    torch.manual_seed(0)
    for weight in subject.model.parameters():
        weight.data *= 1 + 0.02 * torch.randn_like(weight)
    assert report.white_box == {}  # which nobody asked for
    assert len(report.failures) > 50 and subject.accuracy(report.failures) < 0.02 < subject.accuracy(report.mildest)


def test_a_faster_copy_changes_no_verdict_and_every_image_is_tested():
    subject = load_subject("dnntest:lenet1")
    digits = load_suite("digits")[:150]
    options = {"tests": 400, "reference": digits[:1], "transformations": {Noise(): (0, 0.9), Brightness(): None}}
    exact, fast = (audit(subject, digits, fast=fast, **options) for fast in (False, True))
    assert "the faster copy" not in fast.left_out and fast.tests.equals(exact.tests) and exact.tests.failed.sum() > 20
    assert len(fast.tests) == 400 and fast.tests.source[: 150 - len(fast.preflight.wrong)].is_unique
    assert subject.accuracy(fast.failures) == 0 and next(subject.model.parameters()).dtype == torch.float32
    boxed = audit(Subject(subject.predict), digits, fast=True, **options)
    assert "the faster copy" in boxed.left_out and boxed.tests.failed.equals(exact.tests.failed)


def test_a_gate_that_cannot_work_is_refused_first_and_leaves_no_stale_pass(tmp_path):
    def run(out="out", **gate):
        inputs = Inputs("dnntest:lenet1", "digits", None, None, 0)
        run_audit(inputs, Gate(**gate), Budget(tests=1), out=tmp_path / out, say=print, changes="fog")

    (stale := tmp_path / "junit.xml").write_text('<testsuite name="dnntest audit" tests="0"/>')
    for gate, words in [
        ({"baseline": tmp_path / "out"}, "replace its baseline"),
        ({"limits": ["fog=0.01", "fog=1"]}, "two limits"),
        ({"limits": ["fgo=0.1"], "junit": cleared_junit(stale, "audit", tmp_path / "out")}, "fgo"),
    ]:
        with pytest.raises(InputError, match=words):
            run(**gate)
    assert not stale.exists() and not (tmp_path / "out/report.json").exists()
