"""A gate passes only on what it saw, and an audit says only what its tests show."""

import json
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from dnntest import Preprocessing, Subject, Suite, load_subject, load_suite
from dnntest.audit import Report, audit, compare, repair
from dnntest.audit.baseline import read_baseline
from dnntest.cli import _app
from dnntest.cli._auditing import Gate
from dnntest.core.errors import InputError
from dnntest.core.suite import Origin
from dnntest.data import annotated
from dnntest.diagnosis import weak_slices
from dnntest.mutation.ranking import write_ranking
from dnntest.prompts import sample_sums, simulated_model
from dnntest.text import Case, Links, Places, Spacing
from dnntest.transforms import Brightness, Contrast, Fog, Noise, replay

STORED = Path(__file__).parent / "stored"
LABELS = torch.arange(40) % 2
SHADES = (0.3 + 0.4 * LABELS + torch.arange(40) / 1000).view(-1, 1, 1, 1).repeat(1, 1, 4, 4)
GREYS = Suite(SHADES, LABELS, classes=["dark", "light"])
MILD = {"tests": 80, "transformations": {Brightness(): (-0.1, 0.1)}}


def light(x):
    return x.mean((1, 2, 3))


def meter(function=lambda x: (light(x) > 0.5).long(), **options):
    return Subject(function, preprocessing=Preprocessing(), **options or {"classes": GREYS.classes, "output": "labels"})


def outcomes(report, **limits):
    return {check.outcome for check in report.checks(**limits)}


def command(words):
    return CliRunner().invoke(_app, words.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(**extra):
    """The greys in class folders, and so many files of each `extra` kind."""
    for number, shade in enumerate(light(SHADES).tolist()):
        (folder := Path("photos", GREYS.classes[number % 2])).mkdir(parents=True, exist_ok=True)
        image = Image.new("L", (4, 4), round(255 * shade))
        image.putpixel((0, 0), 100 + number)  # so that no two are the same
        image.save(folder / f"{number}.png")
    for ending, count in extra.items():
        for number in range(count):
            Path(f"photos/dark/extra{number}.{ending}").write_text("no image")
    return load_suite("photos")


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("extra", "outcome"), [({"jpg": 20}, "undecided"), ({"jpg": 1}, "passed"), ({"txt": 20}, "passed")]
)
def test_skipped_files_hold_a_gate_only_if_they_could_turn_it(extra, outcome):
    report = audit(meter(), photos(**extra), **MILD)
    for limit in ({"min_accuracy": 0.8}, {"max_failure_rate": 0.2}, {"limits": {"dark": 0.3}}):
        assert outcomes(report, **limit) == {outcome}
    [count] = extra.values()
    assert f"{count} of {40 + count}, such as dark/extra" in report.html().partition("<h2>")[0]


def test_texts_of_a_misspelt_class_hold_the_gate():
    texts = Suite([f"film {i}" for i in range(80)], [0, 1] * 40, classes=["bad", "godo"])
    always_bad = Subject(lambda texts: [0] * len(texts), classes=["bad", "good"], output="labels")
    report = audit(always_bad, texts, tests=80, transformations=[Case()])
    assert outcomes(report, min_accuracy=0.9, max_failure_rate=0.2) == {"undecided"}
    assert "40 inputs that were skipped" in repr(compare(always_bad, always_bad, texts, transformations=[Case()]))


def scenes(*names):
    greys = torch.full((40, 3, 40, 40), 0.5)
    greys[range(40), :, -1, range(40)] = 0.4  # a dot of its own, so that none is a copy
    images = Suite(list(greys), kind="scenes")
    rows = [(item, name, 20 * i, 0, 20 * i + 15, 15) for item in images.ids for i, name in enumerate(names)]
    return annotated(images, pd.DataFrame(rows, columns=["image", "name", "x0", "y0", "x1", "y1"]))


def detector(label=0, phantom=False):
    def detect(x):
        kites = [[[20, 20, 35, 35, 0.9, 2]] if phantom and image.mean() > 0.52 else [] for image in x]
        return [torch.tensor([[0, 0, 15, 15, 0.9, label], *kite]) for kite in kites]

    return meter(detect, task="detection", classes=["car", "bus", "kite"])


def test_objects_of_a_misspelt_class_hold_the_gate():
    assert outcomes(audit(detector(), scenes("car"), **MILD), min_accuracy=0.9, max_failure_rate=0.2) == {"passed"}
    report = audit(detector(), scenes("car", "buss"), **MILD)
    assert outcomes(report, min_accuracy=0.9, max_failure_rate=0.2) == {"undecided"}
    assert "40 of 80 have a class that the model lacks" in repr(report)


def test_a_detector_that_is_fed_wrongly_is_refused():
    def needs_bytes(x):
        return [torch.tensor([[0, 0, 15, 15, 0.9, 0], [20, 0, 35, 15, 0.9, 1]])[: 1 + (one.max() > 9)] for one in x]

    bare = Subject(needs_bytes, task="detection", classes=["car", "bus"])
    with pytest.raises(InputError, match=r"fed wrongly.*\[0, 255\]"):
        audit(bare, scenes("car", "bus"), **MILD)
    told = bare.replace(preprocessing=Preprocessing(std=1 / 255))
    assert audit(told, scenes("car", "bus"), **MILD).preflight.accuracy.value == 1
    half_blind = bare.replace(model=lambda x: needs_bytes(0 * x))
    assert audit(half_blind, scenes("car", "bus"), **MILD).preflight.accuracy.value == 0.5


def test_a_class_with_only_false_detections_has_no_rate():
    report = audit(detector(phantom=True), scenes("car").replace(y=None, classes=None), **MILD)
    kites = int((report.tests["extent"] > 0).sum())
    assert report.by_class["class"].tolist() == ["car"] and f"kite {kites}." in report.html()


def test_a_property_that_is_unanswered_holds_the_gate():
    def choking(x):
        if x.flatten(1).std(1).max() > 0.002:
            raise ValueError("grain")
        return (light(x) > 0.5).long()

    changes = {Brightness(): (-0.1, 0.1), Contrast(): (0, 0.1), Noise(): (0, 0.004)}
    before = audit(meter(), GREYS, tests=720, transformations=changes).save("before")
    report = audit(meter(choking), GREYS, tests=720, transformations=changes)
    assert "No change broke it" not in repr(report)
    assert outcomes(report, limits={"noise": 0.35}) == {"undecided"}
    assert outcomes(report, limits={"brightness": 0.1}) == {"passed"}
    assert outcomes(report, baseline=before) == {"passed", "undecided"}


def test_more_tests_are_not_asked_for_when_most_got_no_answer():
    def fragile(x):
        return scores(x).masked_fill(x.flatten(1).std(1, keepdim=True) > 0.02, torch.nan)

    report = audit(
        meter(fragile, output="logits", classes=GREYS.classes), GREYS, tests=60, transformations={Noise(): (0, 0.12)}
    )
    [check] = report.checks(max_failure_rate=0.1)
    assert check.outcome == "undecided" and "never seen" in check.message and "more tests" not in check.message


def test_copies_of_one_mistake_are_no_weak_slice():
    repeated = torch.cat([SHADES, torch.full((10, 1, 4, 4), 0.05)])
    report = audit(meter(), Suite(repeated, [*LABELS.tolist(), *[1] * 10]), **MILD)
    assert not [finding for finding in report.findings if finding.kind == "slice"]


def test_a_property_that_was_never_tried_holds_the_gate():
    changes = {Brightness(): (-0.1, 0.1), Contrast(): (0, 0.1)}
    report = audit(meter(), GREYS, tests=160, transformations=changes)
    cut_short = replace(report, tests=report.tests.query("property == 'contrast'"), untested=["brightness"])
    assert [outcomes(each, max_failure_rate=0.4) for each in (report, cut_short)] == [{"passed"}, {"undecided"}]
    assert len(audit(meter(), GREYS, tests=1, transformations=changes).untested) == 1


def test_a_baseline_notices_a_class_that_is_now_skipped():
    many = Suite(SHADES.repeat(3, 1, 1, 1), [0, 1] * 55 + [2] * 10, classes=["dark", "light", "dusk"])
    many = many.replace(x=torch.cat([many.x[:110], torch.full((10, 1, 4, 4), 1.0)]))
    whole = meter(lambda x: (light(x) > 0.5).long() + (light(x) > 0.87), classes=many.classes, output="labels")
    options = MILD | {"tests": 240, "reference": many[:1]}
    before = audit(whole, many, **options).save("before")
    assert outcomes(audit(whole, many, **options), baseline=before) == {"passed"}
    assert "undecided" in outcomes(audit(meter(), many, **options), baseline=before)


def test_a_baseline_notices_a_class_that_is_no_longer_given():
    many = Suite(SHADES.repeat(2, 1, 1, 1), [0, 1] * 40)
    options = MILD | {"tests": 160, "reference": GREYS[:1]}
    before = audit(meter(), many, **options).save("before")
    checks = audit(meter(), many[::2], **options).checks(baseline=before)
    [absent_class, absent_inputs] = [check for check in checks if check.outcome != "passed"]
    assert absent_class.outcome == "undecided" and "none of the baseline's images of light" in absent_class.message
    assert absent_inputs.outcome == "undecided" and "lacks 40 of the baseline's 80" in absent_inputs.message


def test_a_baseline_notices_inputs_that_are_no_longer_given():
    labels = torch.arange(120) % 2
    greys = Suite((0.3 + 0.35 * labels + torch.arange(120) / 2000).view(-1, 1, 1, 1), labels, classes=GREYS.classes)
    options = {"tests": 240, "transformations": {Brightness(): (-0.1, 0.1)}}
    audit(meter(), greys, **options).save("old")
    assert outcomes(audit(meter(), greys[1:], **options), baseline="old") == {"passed"}
    last = audit(meter(), greys[35:], **options).checks(baseline="old")[-1]
    assert last.outcome == "undecided" and "lacks 35 of the baseline's 120 images" in last.message


def many_greys(count, side=1, offset=0):
    labels = torch.arange(count) % 2
    shades = 0.25 + 0.35 * labels + torch.arange(count) / (16 * count) + offset
    return Suite(shades.view(-1, 1, 1, 1).repeat(1, 1, side, side), labels, classes=GREYS.classes)


def test_a_baseline_does_not_pair_other_images_that_have_the_same_ids_but_allows_another_size():
    options = {"tests": 240, "transformations": {Brightness(): (-0.1, 0.1)}}
    audit(meter(), many_greys(120), **options).save("old")
    assert outcomes(audit(meter(), many_greys(120, side=2), **options), baseline="old") == {"passed"}
    assert outcomes(audit(meter(), many_greys(120, offset=0.03), **options), baseline="old") == {"undecided"}


def test_losses_that_each_pass_a_baseline_are_judged_together():
    greys = many_greys(400)
    options = {"tests": 800, "transformations": {Brightness(): (-0.1, 0.1)}}
    audit(meter(), greys, **options).save("old")

    def against_old(absent, skipped):
        origin = Origin("greys", "memory", 400, skipped=dict.fromkeys(greys.ids[absent : absent + skipped], "damaged"))
        rest = greys[absent + skipped :].replace(origin=origin)
        return outcomes(audit(meter(), rest, **options), baseline="old")

    assert against_old(absent=4, skipped=0) == against_old(absent=0, skipped=4) == {"passed"}
    assert "undecided" in against_old(absent=4, skipped=4)


@pytest.mark.parametrize("replaced", [0, 35, 120])
def test_a_baseline_does_not_pair_other_texts_that_have_the_same_ids(replaced):
    reader = Subject(lambda texts: [int("good" in text) for text in texts], classes=["bad", "good"], output="labels")
    texts = [f"a {reader.classes[i % 2]} film of {i} minutes" for i in range(120)]
    options = {"tests": 240, "transformations": [Links()]}
    audit(reader, Suite(texts, [0, 1] * 60), **options).save("old")
    edited = [text.replace("film", "play") for text in texts[:replaced]] + texts[replaced:]
    found = outcomes(audit(reader, Suite(edited, [0, 1] * 60), **options), baseline="old")
    assert "failed" not in found and ("undecided" in found) == (replaced > 0)


def test_a_baseline_notices_a_change_that_is_no_longer_made():
    both = {Brightness(): (-0.1, 0.1), Contrast(): (-0.1, 0.1)}
    before = audit(meter(), GREYS, tests=160, transformations=both).save("before")
    [held] = [check for check in audit(meter(), GREYS, **MILD).checks(baseline=before) if check.outcome != "passed"]
    assert held.outcome == "undecided" and "none of the baseline's tests of contrast" in held.message


@pytest.mark.parametrize("classes", [None, ["unused", "1", "2"]])
def test_labels_that_are_counted_from_one_are_refused(classes):
    nameless = meter(lambda x: torch.stack([0.5 - light(x), light(x) - 0.5], 1), output="logits")
    from_one = Suite(SHADES, LABELS + 1, classes=classes, origin=Origin("photos", "photos", 40))
    with pytest.raises(InputError, match="run from 1 to 2"):
        audit(nameless, from_one, **MILD)


def test_a_class_has_no_limit_where_a_test_has_several():
    tagger = meter(lambda x: x.flatten(1)[:, :2], task="multilabel", classes=["a", "b"], output="probabilities")
    with pytest.raises(InputError, match="no failure rate of its own"):
        audit(tagger, Suite(SHADES), **MILD).checks(limits={"a": 0.5})


@pytest.mark.parametrize("task", ["multilabel", "segmentation"])
@pytest.mark.parametrize("limit", ["a=0.5", "class 1=0.5"])
def test_such_a_limit_is_refused_before_the_model_is_asked(task, limit):
    never_asked = meter(pytest.fail, task=task, classes=["a", "b"])
    with pytest.raises(InputError, match="no failure rate of its own"):
        Gate(limits=[limit]).check_applies(never_asked, Suite(SHADES), [Brightness()])


def repeated(count, times):
    return Suite(SHADES[:count].repeat(times, 1, 1, 1), LABELS[:count].repeat(times), classes=GREYS.classes)


@pytest.mark.parametrize("different", [2, 20])
def test_copies_are_no_further_evidence(different, tmp_path):
    "Wilson's interval starts at 0.96 for 100 of 100, and at 0.84 for 20 of 20."
    copies = repeated(different, 100 // different)
    report = audit(meter(), copies, **MILD | {"tests": 300})
    assert len(report.preflight.copies) == 100 - different
    report.save(tmp_path)
    for limit in [
        {"min_accuracy": 0.9},
        {"max_failure_rate": 0.08},
        {"limits": {"dark": 0.15}},
        {"baseline": tmp_path},
    ]:
        *with_copies, without = report.checks(**limit)
        assert {check.outcome for check in with_copies} == {"passed"}
        assert (without.name, without.outcome) == ("copies", "undecided")
    for suite, limit in [(copies, {"max_drop": 0.08}), (Suite(copies.x), {"min_agreement": 0.92})]:
        *with_copies, without = compare(meter(), meter(), suite, queries=0, **MILD).checks(**limit)
        assert {check.outcome for check in with_copies} == {"passed"}
        assert (without.name, without.outcome) == ("copies", "undecided")


def test_copies_hold_back_no_gate_that_passes_without_them(tmp_path):
    unlabelled = Suite(repeated(40, 2).x)
    audit(meter(), unlabelled, **MILD | {"tests": 300}).save(tmp_path)
    assert outcomes(audit(meter(), unlabelled, **MILD | {"tests": 300}), baseline=tmp_path) == {"passed"}
    assert outcomes(audit(meter(), repeated(40, 2), **MILD), min_accuracy=0.9) == {"passed"}
    assert compare(meter(), meter(), repeated(40, 2), max_drop=0.2, queries=0, **MILD).outcome == "passed"


def test_a_mistake_counts_as_often_as_its_input_comes():
    "One text of 41 is answered wrongly, and it is a fifth of the traffic."
    texts = Suite([f"parcel {number}" for number in range(40)] + ["thanks"] * 10, [0, 1] * 20 + [1] * 10)
    by_last_digit = Subject(lambda batch: [int(text[-1] in "13579") for text in batch], output="labels")
    report = audit(by_last_digit, texts, tests=20, transformations=[Spacing()])
    assert report.preflight.accuracy.value == pytest.approx(0.8)
    assert outcomes(report, min_accuracy=0.85) == {"failed"}


def test_without_labels_no_answer_is_called_right(tmp_path):
    audit(meter(), Suite(SHADES), **MILD).save(tmp_path)
    swapped = meter(lambda x: (light(x) < 0.5).long())
    said = " ".join(check.message for check in audit(swapped, Suite(SHADES), **MILD).checks(baseline=tmp_path))
    said += str(compare(meter(), meter(lambda x: (light(x) > 0.36).long()), Suite(SHADES), queries=0, **MILD))
    assert "Passed tests went from" in said and "Right answers" not in said


def test_a_model_that_mostly_refuses_is_not_blamed_on_its_labels():
    questions = sample_sums(12)
    first = str(questions.x[0])
    wrong = "A" if simulated_model(knows=1).model([first]) != ["A"] else "B"

    def refuse(prompts):
        return [wrong if prompt == first else "Sorry, that is beyond me." for prompt in prompts]

    with pytest.raises(InputError, match="11 more answers could not be parsed"):
        audit(Subject(refuse, task="generation", samples=False), questions, tests=10)


def test_a_report_among_the_inputs_is_not_counted_as_skipped():
    audit(meter(), photos(), **MILD).save("photos/audit")
    assert not load_suite("photos").origin.skipped
    Path("photos/audit/mine.png").write_text("no image")
    with pytest.warns(UserWarning, match="Skipped 1 of 41"):
        load_suite("photos")


def test_a_plot_of_ours_among_the_inputs_is_not_an_input():
    inputs = photos()
    write_ranking(pd.DataFrame({"kscore1": [0.5]}), "photos/ranked", "kscore1", plot=Figure())
    assert Path("photos/ranked/kscore1.png").exists()
    again = load_suite("photos")
    assert (again.ids, again.classes) == (inputs.ids, inputs.classes)


def scores(x):
    return 20 * torch.stack([0.5 - light(x), light(x) - 0.5], 1)


UNLABELLED = {
    "classification": (scores, lambda x: -scores(x), {"output": "logits"}),
    "multilabel": (scores, lambda x: -scores(x), {"task": "multilabel", "output": "logits"}),
    "regression": (light, lambda x: light(x) + 1, {"task": "regression", "threshold": 0.2}),
    "embedding": (scores, lambda x: -scores(x), {"output": "embedding", "threshold": 4}),
}


@pytest.mark.parametrize("task", [*UNLABELLED, "detection"])
def test_without_labels_other_clean_answers_hold_the_gate(task):
    if task == "detection":
        images = Suite([torch.full((3, 20 + i, 40), 0.5) for i in range(40)], kind="scenes")
        same = detector()
        other = detector(label=1)
    else:
        *functions, options = UNLABELLED[task]
        images = Suite(SHADES)
        same, other = (meter(function, **options) for function in functions)
    report = audit(same, images, **MILD)
    assert outcomes(report, baseline=report.save("before")) == {"passed"}
    [held] = [check for check in audit(other, images, **MILD).checks(baseline="before") if check.outcome != "passed"]
    assert "100.0% of 40 clean answers changed" in held.message


def test_an_audit_of_format_2_is_a_baseline_if_both_have_labels():
    options = {"tests": 240, "transformations": {Brightness(): (-0.18, 0.18)}}
    assert outcomes(audit(meter(), GREYS, **options), baseline=STORED / "audit-format-2") == {"passed"}
    assert "undecided" in outcomes(audit(meter(), Suite(SHADES), **options), baseline=STORED / "audit-format-2")


def test_a_black_box_passes_only_if_its_feeding_is_stated_or_checked():
    bare = Subject(scores, output="logits")
    unlabelled = Suite(SHADES)
    assert outcomes(audit(bare, unlabelled, **MILD), max_failure_rate=0.5) == {"passed", "undecided"}
    assert outcomes(audit(bare, Suite(SHADES, LABELS), **MILD), max_failure_rate=0.5) == {"passed"}
    assert outcomes(audit(meter(scores, output="logits"), unlabelled, **MILD), max_failure_rate=0.5) == {"passed"}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("raise SystemExit(1)", 2),
        ("raise __import__('asyncio').CancelledError", 70),
        ("raise SystemExit(0)", 2),
        ("return Broken(abs)", 70),
        ("return Full(abs)", 2),
    ],
)
def test_only_a_failed_gate_gives_status_1(body, status):
    Path("mine.py").write_text(f"""
from dnntest import Subject
class Broken(Subject):
    def replace(self, **changes): return self
    def evaluating(self): raise ZeroDivisionError
class Full(Broken):
    def evaluating(self): raise OSError(28, "No space left on device")
def build(): {body}
""")
    GREYS.save("greys.suite")
    assert command("audit mine.py:build greys.suite --max-failure-rate 0.5").exit_code == status


def probabilities(model, x):
    return model(x).softmax(1).half()


LINEAR = """
import torch
def build():
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))
    net[1].weight.data, net[1].bias.data = torch.tensor([[0.0], [0.4]]).repeat(1, 16), torch.tensor([3.3, 0])
    return net
"""


@pytest.mark.full
def test_a_repair_is_of_the_audited_weights_and_is_not_tested_on_its_own_lessons(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path / "cache"))
    Path("mine.py").write_text(LINEAR)
    images = photos()
    shared = "mine.py:build photos --classes dark,light --transformations brightness=-0.4:0.4"
    assert command(f"audit {shared} --tests 240").exit_code == 0
    nearly = load_subject("mine.py:build", classes=GREYS.classes)
    nearly.model[1].bias.data += 1e-4
    with pytest.raises(InputError, match="other weights"):
        repair(nearly, images, Suite.load("audit/failures.suite"))
    assert command(f"repair {shared} --epochs 1").exit_code == 0
    held_out = pd.read_csv("audit/repair.csv", index_col="property")["images"]["clean"]

    safetensors.torch.load_model(nearly.model, "audit/weights.safetensors")
    assert audit(nearly, images.replace(ids=map(str, range(40)), provenance=None), **MILD).preflight.images == held_out
    original = load_subject("mine.py:build", classes=GREYS.classes)
    assert compare(original, nearly, images, transformations=[Brightness()]).table["images"]["clean"] == held_out == 20

    other = load_subject("mine.py:build")
    other.model[1].weight.data *= 2
    other.model[1].bias.data *= 2
    for model, count in [(nearly.model, 20), (original.model, 40), (other.model, 40)]:
        for form in (nn.Sequential(nn.BatchNorm2d(1, eps=1e-9), model), partial(probabilities, model)):
            assert audit(meter(form, classes=GREYS.classes), images, **MILD).preflight.images == count

    shutil.rmtree("cache")  # as on another machine
    shutil.copy("audit/weights.safetensors", "released.safetensors")
    done = command(f"audit {shared} --tests 60 --weights released.safetensors --out after")
    assert (
        json.loads(Path("after/report.json").read_text())["images"] == 20 and "20 of 40 are in the half" in done.output
    )


def test_the_whole_reference_is_searched():
    texts = Suite([f"ticket {i} of {i % 7} about {i * i}" for i in range(21_000)])
    reader = Subject(lambda texts: [len(text) % 2 for text in texts], output="labels")
    [found] = audit(reader, texts[-20:], reference=texts, tests=5, transformations=[Case()]).findings[:1]
    assert (found.name, len(found.examples)) == ("copies of the reference", 20)


def test_no_edit_is_to_spare_when_edits_are_neighbours():
    words = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
    needs_a_word = Subject(lambda texts: [int("four" in text.split()) for text in texts], output="labels")
    texts = Suite([" ".join([*words, str(i)]) for i in range(8)])
    found = audit(needs_a_word, texts, tests=48, transformations={Spacing(): (0.8, 1)}).mildest
    assert len(found) > 4 and found.provenance["smallest"].all() and replay(found.provenance, texts).equal(found.x)
    for before, after in found.provenance[["before", "after"]].to_numpy():
        assert after in (before.replace(" four", "four"), before.replace("four ", "four"))

    hates_length = Subject(lambda texts: [int(len(text.split()) > 9) for text in texts], output="labels")
    found = audit(hates_length, texts, tests=8, transformations={Links(): (0.9, 1)}).mildest
    assert [len(text.split()) for text in found.texts] == [10] * 8


def test_a_change_that_decides_the_label_is_tested_only_if_it_is_named():
    near = ["France", "Italy", "Spain", "Poland"]
    far = ["Peru", "Japan", "Kenya", "India"]
    texts = Suite([f"Ship order {i} to {(near + far)[i % 8]}" for i in range(24)], [i % 8 // 4 for i in range(24)])
    router = Subject(lambda texts: [int(any(name in text for name in far)) for text in texts], output="labels")
    report = audit(router, texts, tests=200)
    assert "places" not in report.planned and "numbers" in report.planned and "places" in report.unseen
    assert audit(router, texts, tests=24, transformations=[Places()]).failure_rate.value > 0


def test_a_model_for_one_size_of_batch_is_told_the_cure():
    class Fours(nn.Module):
        def forward(self, x):
            return x[:, :2] + torch.zeros(4, 2)

    model = Fours()
    vectors = Suite(torch.eye(2).repeat(3, 1))
    with pytest.raises(InputError, match="fixed_batch") as refusal:
        Subject(model, output="logits").predict(vectors)
    assert "Preprocessing" not in str(refusal.value)
    model.fixed_batch = 4
    assert Subject(model, output="logits").predict(vectors).tolist() == [0, 1] * 3


METER = """
from dnntest import Preprocessing, Subject
def build():
    light = lambda x: (x.mean((1, 2, 3)) > 0.5).long()
    return Subject(light, classes=["dark", "light"], output="labels", preprocessing=Preprocessing())
"""
BRIEFLY = "--tests 10 --transformations brightness=-0.1:0.1"


def test_a_class_folder_that_cannot_be_listed_is_refused(monkeypatch):
    photos()
    scandir = os.scandir

    def locked(path):
        if str(path).endswith("light"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    with pytest.raises(InputError, match=r"Cannot list photos.light"):
        load_suite("photos")


def test_accuracy_without_labels_is_refused_before_the_audit():
    Path("mine.py").write_text(METER)
    Suite(SHADES).save("greys.suite")
    done = command("audit mine.py:build greys.suite --min-accuracy 0.9")
    assert done.exit_code == 2 and "needs labels" in done.output and not Path("audit/report.json").exists()


def test_the_commands_take_a_split():
    Path("mine.py").write_text(METER)
    rows = [f"photos/{item},{item.partition('/')[0]}" for item in photos().ids]
    parts = [f"{row},{'test' if place % 4 else 'train'}" for place, row in enumerate(rows)]
    Path("all.csv").write_text("\n".join(["file,label,part", *parts]))
    assert "--split" in command(f"audit mine.py:build all.csv {BRIEFLY}").output
    assert command(f"audit mine.py:build all.csv --split test {BRIEFLY}").exit_code == 0
    assert json.loads(Path("audit/report.json").read_text())["images"] == 30
    command(f"compare mine.py:build mine.py:build all.csv --split train --queries 0 {BRIEFLY}")
    assert pd.read_csv("comparison/pairs.csv")["source"].nunique() == 10


def test_a_junit_file_is_never_stale_and_never_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("old.xml").write_text('<testsuite name="dnntest compare" tests="0"/>')
    assert "did not write it" in command("audit a b --junit old.xml").output
    assert command("compare a b c --max-drop 5 --junit=~/old.xml").exit_code == 2 and not Path("old.xml").exists()
    assert "where the report goes" in command("audit a b --junit audit/report.json").output


def test_a_junit_file_that_cannot_be_written_is_refused_before_the_audit():
    Path("mine.py").write_text(METER)
    GREYS.save("greys.suite")
    for words in ("audit mine.py:build", "compare mine.py:build mine.py:build"):
        done = command(f"{words} greys.suite {BRIEFLY} --out out --junit mine.py/junit.xml")
        assert done.exit_code == 2 and "Choose another --junit" in done.output and not Path("out").exists()


def test_the_command_works_its_gate_out_once(monkeypatch):
    Path("mine.py").write_text(METER)
    GREYS.save("greys.suite")
    calls = []
    checks = Report.checks
    monkeypatch.setattr(Report, "checks", lambda *given, **more: calls.append(1) or checks(*given, **more))
    assert command(f"audit mine.py:build greys.suite {BRIEFLY} --min-accuracy 0.5").exit_code == 0
    assert calls == [1] and "The gate passed." in Path("audit/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [("False", "FALSCH", r"line 2: failed must be True or False, not 'FALSCH'"), (",failed,", ",x,", "called failed")],
)
def test_a_damaged_baseline_is_refused_by_its_line_or_column(old, new, refusal):
    tests = shutil.copytree(STORED / "audit-format-2", Path("before")) / "tests.csv"
    tests.write_text(tests.read_text().replace(old, new))
    with pytest.raises(InputError, match=refusal):
        read_baseline("before")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([2000 + i // 8 for i in range(200)], "40 images whose value is 2020 or more"),
        ([1299.5 - i / 2 for i in range(200)], "40 images whose value is 1219.5 or less"),
        (pd.date_range("2024-01-01", periods=200), "40 images whose value is 2024-06-09 or later"),
        (pd.date_range("2024-01-01 09:30", periods=200).astype(str), "40 images whose value is 2024-06-09 or later"),
    ],
)
def test_a_slice_states_a_bound_that_selects_it(values, words):
    [found] = weak_slices(pd.DataFrame({"value": values}), pd.Series([False] * 160 + [True] * 40), noun="image")
    assert words in found.statement


def test_a_change_that_makes_a_class_is_tested_only_if_it_is_named():
    weather = meter(classes=["clear", "fog"], output="labels")
    images = Suite(SHADES, LABELS)
    report = audit(weather, images, tests=12)
    assert "fog" not in report.planned and "fog" in report.unseen and "rain" in report.planned
    report = audit(weather, images, tests=80, transformations=[Fog()])
    with pytest.raises(InputError, match="'class fog' or 'property fog'"):
        report.checks(limits={"fog": 0.5})
    names = [check.name for check in report.checks(limits={"class fog": 0.5, "property fog": 0.5})]
    assert names == ["failure rate of class fog", "failure rate of fog"]
    assert report.tests["failed"].any()
    assert "No change broke it" not in repr(replace(report, tests=report.tests.assign(valid_failure=False)))


@pytest.mark.full
def test_a_repair_is_judged_on_the_changes_that_were_audited(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path / "cache"))
    Path("mine.py").write_text(LINEAR)
    photos()
    shared = "mine.py:build photos --classes dark,light"  # so brightness is not among the usual changes
    assert command(f"audit {shared} --transformations brightness=-0.4:0.4 --tests 240").exit_code == 0
    assert command(f"repair {shared} --epochs 1 --budget 5").exit_code == 0
    assert pd.read_csv("audit/repair.csv", index_col="property")["before"]["brightness"] > 0.1


def test_an_export_that_gets_the_same_pixels_is_judged_on_changed_images_too():
    Path("mine.py").write_text(LINEAR)
    photos()
    torch.onnx.export(load_subject("mine.py:build").model, torch.rand(1, 1, 4, 4), "new.onnx", dynamo=False)
    done = command("compare mine.py:build new.onnx photos --classes dark,light --mean 0 --std 1 --tests 60")
    assert "changed images" in done.output and "resize or crop" not in done.output
