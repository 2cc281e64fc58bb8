"""What an audit's page shows, for each kind of model, and that a phone can show it."""

import html
import json
import re

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from dnntest import Preprocessing, Subject, Suite, load_suite
from dnntest._runtime.csv_files import read_written
from dnntest.audit import audit
from dnntest.cli import _app
from dnntest.core.validator import Validator
from dnntest.data import sample_shapes
from dnntest.models import shape_detector
from dnntest.text import LookAlikes, Spacing
from dnntest.transforms import Brightness, Scale

GREYS = torch.linspace(0.21, 0.49, 12)


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.partition("</style>")[2])).split())


class DislikesStripes(Validator):
    def learn(self, train):
        pass

    def scores(self, x):
        return -x.flatten(1).std(1)

    def cut(self, clean):
        return -0.01


@pytest.fixture(scope="module")
def photos():
    "The model fails once a grey passes a half. The validator rejects one photo, whatever is done to it."
    x = GREYS.view(-1, 1, 1, 1).repeat(1, 1, 4, 4)
    x[10, :, ::2] += 0.02
    x[10, :, 1::2] -= 0.02
    ids = [f"a_very_long_folder_name_with_no_spaces_in_it/and_a_long_file_name_{i}.png" for i in range(12)]
    validator = DislikesStripes().fit(Suite(torch.full((40, 1, 4, 4), 0.5)))
    subject = Subject(lambda x: (x.flatten(1).mean(1) > 0.5).long(), classes=["night", "day"])
    suite = Suite(x, [0] * 12, ids=ids, classes=["night", "day"])
    return audit(subject, suite, tests=72, reference=validator, transformations={Brightness(): (0, 0.3)})


@pytest.fixture(scope="module")
def regression():
    "Its labels are 1,000 too high, but for one that is 9,000 too high."
    prices = 1e6 * GREYS + torch.tensor([9000] + [1000] * 11)
    subject = Subject(lambda x: 1e6 * x.flatten(1), task="regression", threshold=5000, preprocessing=Preprocessing())
    return audit(subject, Suite(GREYS.view(-1, 1, 1, 1), prices), tests=66, transformations={Brightness(): (0, 0.3)})


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    "As in a spreadsheet, the heading is row 1, a cell of three lines is row 2, row 3 is empty, and film 4 is in row 4."
    path = tmp_path_factory.mktemp("texts") / "reviews.csv"
    films = "".join(f"a good film {row},1\n" for row in range(4, 9))
    path.write_text(f'text,label\n"dull\nand\nlong",0\n\n{films}dull,0\n')
    subject = Subject(lambda texts: [int("good film" in text) for text in texts], output="labels")
    return audit(subject, load_suite(path), tests=84, transformations={LookAlikes(): (0.5, 1), Spacing(): (0.5, 1)})


def test_the_mildest_lead_and_what_was_set_aside_is_shown(photos):
    mildest = photos.mildest.provenance
    assert [int(re.findall(r"\d+", source)[0]) for source in mildest["source"][:3]] == [11, 9, 8]
    assert mildest["extent"][:3].tolist() == pytest.approx((0.5 - GREYS[[11, 9, 8]]).tolist(), abs=0.006)
    said, _, aside = words(photos.html()).partition("Failures that were set aside")
    assert re.search(r"night becomes day\. Brightness at \+[23]\.\d+ grey levels of 255", said)
    assert re.search(r"set aside 6 failures, from 1 image\. 6 of them came from \S+_10\.png", aside)
    assert "night becomes day" in aside and photos.set_aside.provenance["source"].str.endswith("_10.png").all()


def test_the_page_says_what_was_sought_and_what_the_gate_decided(photos):
    said = words(photos.html())
    assert "Wrong labelsNot looked for: that needs a classifier's scores" in said and "nothing was decided" in said
    assert "The gate failed." in words(photos.html(max_failure_rate=0.01))
    assert "The gate had too little evidence" in words(photos.html(min_accuracy=0.99))
    assert "The gate passed." in words(photos.html(min_accuracy=0.5))


def test_a_regression_has_errors_in_its_own_units(regression):
    error = regression.preflight.clean_error
    page = words(regression.html())
    assert [error.mean, error.median, error.largest] == pytest.approx([20_000 / 12, 1000, 9000], abs=0.1)
    assert "mean absolute error is 1667" in page and "Off by 9000: it says 210000, not 219000" in page
    assert regression.tests["moved"].to_numpy() == pytest.approx(1e6 * regression.tests["extent"], abs=2000)
    assert "accuracy" not in (page + repr(regression) + repr(regression.preflight)).lower()


def test_every_text_is_found_by_its_row_and_unseen_edits_are_named(texts, tmp_path):
    failures = read_written(texts.save(tmp_path) / "failures.csv")
    assert len(failures) >= 8 and (failures["before"] == "a good film " + failures["row"].astype(str)).all()
    assert sorted(set(read_written(tmp_path / "tests.csv")["row"])) == [2, 4, 5, 6, 7, 8, 9]
    page = words(texts.html())
    assert "from reviews.csv" in page and "Cyrillic Small Letter" in page and "<mark>" in texts.html()
    assert page.count("(id ") == len(re.findall(r"row \d \(id ", page)) > 0


def test_the_command_ranks_labels_and_puts_its_gate_on_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text(
        "def build():\n    return lambda texts: [[0.0, 9.0 - len(text)] for text in texts]\n"
    )
    (tmp_path / "data").mkdir()
    table = pd.DataFrame({"text": ["x" * size for size in range(1, 18) if size != 9], "label": [1] * 8 + [0] * 8})
    table.loc[[1, 6], "label"] = 0  # the model is sure of the first, and not of the second
    table.to_csv("data/r.csv", index=False)
    command = "audit m.py:build data/r.csv --gives logits --tests 9 --transformations case --min-accuracy 0.9"
    done = CliRunner().invoke(_app, command.split())
    assert done.exit_code == 1, done.output
    page = words((tmp_path / "audit/report.html").read_text("utf-8"))
    assert "from data/r.csv" in page and "The gate failed." in page and "clean accuracy of 87.50%" in page
    assert read_written(tmp_path / "audit/label_ranking.csv")["row"].tolist() == [3, 8] and "worth a look" in page
    sought = json.loads((tmp_path / "audit/report.json").read_text())["sought"]
    assert sought[2]["outcome"] == "not found" and not (tmp_path / "audit/labels.csv").exists()


SPLIT_NUMBERS = """() => {
    const split = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode())
        for (const found of walker.currentNode.data.matchAll(/(?<!\\w)[\\u2212+]?\\d[\\d,.]*%?(?!\\w)/g)) {
            const range = new Range();
            range.setStart(walker.currentNode, found.index);
            range.setEnd(walker.currentNode, found.index + found[0].length);
            if (range.getClientRects().length > 1) split.push(found[0]);
        }
    return split;
}"""


@pytest.mark.full
def test_every_kind_of_page_fits_a_phone_and_its_pictures_enlarge(photos, regression, texts, page, tmp_path):
    detector = audit(shape_detector(least_side=16), sample_shapes(6), tests=24, transformations={Scale(): (-0.6, 0)})
    page.set_viewport_size({"width": 390, "height": 800})
    for report in (texts, regression, detector, photos):
        page.goto((report.save(tmp_path, max_failure_rate=0.01) / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390 and page.evaluate(SPLIT_NUMBERS) == []
    page.set_viewport_size({"width": 1280, "height": 900})
    picture = page.locator("img").first
    assert picture.bounding_box()["width"] < 200
    picture.click()
    assert picture.bounding_box()["width"] > 500
    picture.click()
    assert picture.bounding_box()["width"] < 200 and page.refused == []
