"""An audit says what it did not read or test, and blames nothing that is not at fault."""

import pytest
import torch
from users_files import FILMS, LABELS, judge, table, write

from dnntest import Subject, Suite, load_suite
from dnntest.audit import audit
from dnntest.bench.report import benchmark_folder
from dnntest.core.errors import InputError
from dnntest.diagnosis import find_shortcuts
from dnntest.transforms import Brightness


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_screen_names_the_columns_that_the_model_did_not_get():
    suite = load_suite(table("csv", text=FILMS, label=LABELS, shop=["north", "south", "east"] * 4), judge())
    assert audit(judge(), suite, tests=12).preflight.in_words()["Not given to the model"] == "column 'shop'"


def test_a_benchmark_does_not_replace_the_page_of_an_audit():
    audit(judge(), Suite(FILMS, LABELS), tests=12).save("out")
    with pytest.raises(InputError, match="holds an audit"):
        benchmark_folder("out")


def test_a_change_that_few_texts_have_room_for_is_tested_before_a_gate_passes():
    texts = [f"the parcel came late, {'says Mary' if i % 200 == 150 else 'we hear'} {i}" for i in range(1000)]
    model = Subject(lambda texts: ["says" in text and "Mary" not in text for text in texts], output="labels")
    tests = audit(model, Suite(texts), tests=100).tests
    assert tests[tests["property"] == "names"]["failed"].tolist() == [True] * 5


@pytest.mark.filterwarnings("ignore:Skipped")
def test_a_sidecar_is_no_input_that_was_skipped():
    for name in ("0.png", "0.png.xmp", "1.png", "1.png:Zone.Identifier", "2.dcm"):
        write(f"in/{name}")
    meter = Subject(lambda x: (x.mean((1, 2, 3)) > 0.1).long(), output="labels")
    write("in/CITATION.cff")
    facts = audit(meter, load_suite("in"), tests=4).preflight
    assert sorted(facts.skipped) == ["2.dcm", "CITATION.cff"] and facts.skipped_inputs == 1


def test_a_baseline_with_another_tolerance_decides_nothing():
    greys = Suite(torch.linspace(0.2, 0.8, 60).view(-1, 1, 1, 1).expand(-1, 1, 8, 8), torch.linspace(0.2, 0.8, 60))

    def audited(tolerance):
        meter = Subject(lambda x: x.mean((1, 2, 3)), task="regression", threshold=tolerance)
        return audit(meter, greys, tests=120, transformations={Brightness(): (0, 0.01)})

    audited(0.1).save("old")
    for tolerance, outcome in ((0.1, "passed"), (0.4, "undecided")):
        assert {check.outcome for check in audited(tolerance).checks(baseline="old")} == {outcome}


def test_no_place_is_blamed_where_every_place_decides():
    x = torch.rand(100, 3, 32, 32, generator=torch.Generator().manual_seed(0)) / 4
    x[50:] += 0.75
    meter = Subject(lambda x: (x.mean((1, 2, 3)) > 0.15).long(), output="labels", classes=["matte", "glossy"])
    assert not find_shortcuts(meter, Suite(x)).findings
