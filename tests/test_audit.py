"""Audits of real folders and real models, from Python and from the command line."""

import json
import math
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from dnntest import Subject, Suite, load_suite
from dnntest.annotation import validity_survey
from dnntest.audit import audit
from dnntest.audit._sweep import _usual
from dnntest.models import train_classifier
from dnntest.models._lenet import lenet
from dnntest.tasks import Classification
from dnntest.transforms import Brightness, Noise, replay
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
        (own := tmp_path / "my photos" / unicodedata.normalize("NFD", name)).mkdir(parents=True)
        for i, (ending, mode) in enumerate(
            [("PNG", "P"), ("JPG", "CMYK"), ("webp", "RGBA"), ("tiff", "L"), ("bmp", "RGB")]
        ):
            Image.new("RGB", (20 + i, 30), (grey,) * 3).convert(mode, palette=Image.Palette.ADAPTIVE).save(
                own / f"<img src=x> é {i}.{ending}"
            )
        Image.fromarray(np.full((9, 9), 257 * grey, np.uint16)).save(own / "deep.png")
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


OPTIONS = ["--classes", f"{NIGHT},day", "--size", "16", "--budget", "600"]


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
    deep = [row for row in report["failures"] if row["property"] == "brightness" and "deep" in row["source"]]
    assert [abs(row["extent"]) for row in deep] == pytest.approx([0.147] * 2, abs=0.01)
    text = (tmp_path / "audit/report.html").read_text("utf-8")
    assert "<b>nuit" not in text and "<img src=x>" not in text and "&lt;b&gt;nuit &amp;amp;" in text

    done = tool("dnntest", "audit", "models.py:black_box", folder, *OPTIONS, "--max-failure-rate", "0.5")
    assert done.returncode == 0 and "Left out: coverage: the model is a black box" in done.stdout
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
    done = tool("dnntest", "compare", "dnntest:lenet1", *shared, "--weights", "audit/weights.safetensors")
    assert done.returncode == 0 and "better" in done.stdout, done.stderr


class Ending(nn.Module):
    def __init__(self, net, end):
        super().__init__()
        self.net, self.end = net, end

    def forward(self, x):
        return self.end(self.net(x))


def test_however_a_model_ends_it_gets_the_same_audit():
    torch.manual_seed(0)
    net, images = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(16, 3)), Suite(torch.rand(10, 1, 4, 4))
    net[2].weight.data -= net[2].weight.data.mean(1, keepdim=True)
    ends = [nn.Identity(), nn.Softmax(1), lambda z: (z, z.sum()), lambda z: {"features": -z, "logits": z}]
    options = {"budget": math.inf, "transformations": [Brightness(), Noise()]}
    first, *others = (audit(Subject(Ending(net, end)), images, **options) for end in ends)
    assert first.tests.failed.any() and net.training and not first.left_out
    assert all(other.tests.equals(first.tests) for other in others)
    half = audit(Subject(net.half()), images, **options)
    assert half.tests.failed.eq(first.tests.failed).mean() > 0.95 and set(half.white_box) == set(first.white_box)
    embedding = audit(Subject(net.float(), output="embedding", threshold=0.2), images, **options)
    assert embedding.properties.property[0] == "noise" and "The answer changes" in embedding.html()


@pytest.mark.full
def test_a_planted_weakness_is_ranked_first(page, tmp_path):
    """This LeNet is trained under every audited change, but with its blurred training images all labelled 0."""

    torch.manual_seed(0)
    train, digits = load_suite("digits", split="train")[:1500], load_suite("digits")[:120]
    draws = torch.rand(len(train))
    taught = [
        t(train, low + (high - low) * (draws if t.name != "blur" else 0.6 + 0.4 * draws))
        for t, (low, high) in _usual(Classification(), train.shape).items()
    ]
    taught = [own.replace(y=0 * own.y) if own.provenance.made_by.iloc[0] == "blur" else own for own in taught]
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
    assert report["clean_accuracy"] > 0.6 and len(report["properties"]) == 11 and "tests" in report["left_out"]
