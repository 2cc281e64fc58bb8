"""Detectors, from annotations to an audit, as a user meets them."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from dnntest import Subject, Suite, load_subject, load_suite, transforms
from dnntest.audit import audit, compare, repair
from dnntest.cli import _app
from dnntest.core.boxes import unpack
from dnntest.core.errors import InputError
from dnntest.coverage import NC, measure
from dnntest.data import annotated, read_boxes, sample_shapes
from dnntest.fuzzing import Entropy, fuzz, prioritise, random_mutants
from dnntest.generators import FGSM
from dnntest.metamorphic import Relation, check_relations
from dnntest.models import shape_detector
from dnntest.transforms import Reflection, Rotation, Scale, Shear, Translation, replay

SHAPES = sample_shapes(20)
PERFECT = shape_detector()
CORNERS = ["x0", "y0", "x1", "y1"]
# The others take away the colours by which these shapes are told apart, or need pictures.
OTHERS = (
    "standard_transformations",
    "Transformation",
    "replay",
    "AdaIN",
    "Style",
    "load_styles",
    "Greyscale",
    "Inversion",
)
CHANGES = [getattr(transforms, name)() for name in transforms.__all__ if name not in OTHERS]
CHANGES += [Reflection("both"), Translation("diagonally")]
MODEL = "from dnntest.models import shape_detector\ndef good(): return shape_detector()\n"
MODEL += "def poor(): return shape_detector(least_side=24)\n"


def written(root, suite=SHAPES):
    """The same boxes in all three formats. The last image has none, and so no YOLO file."""
    for name in ("images", "voc", "labels"):
        (root / name).mkdir()
    (root / "labels/classes.txt").write_text("\n".join(suite.classes))
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 7 * i, "name": n} for i, n in enumerate(suite.classes)],
    }
    for i in range(len(suite)):
        image = suite.modality.show(suite[i].x[0])
        found = unpack(suite.y[i])
        xml = ""
        rows = ""
        (image.point(lambda _: 99) if (last := i == len(suite) - 1) else image).save(root / f"images/{i:02}.png")
        w, h = image.size
        name = f"{i:02}.png"
        coco["images"].append({"id": 3 * i, "file_name": name, "width": w, "height": h})
        for (x0, y0, x1, y1), label in (
            [] if last else zip(found["box"].tolist(), map(int, found["label"]), strict=True)
        ):
            coco["annotations"].append(
                {"image_id": 3 * i, "category_id": 7 * label, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
            box = f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            xml += f"<object><name>{suite.classes[label]}</name><bndbox>{box}</bndbox></object>"
            rows += f"{label} {(x0 + x1) / 2 / w} {(y0 + y1) / 2 / h} {(x1 - x0) / w} {(y1 - y0) / h}\n"
        (root / f"voc/{i:02}.xml").write_text(f"<annotation><filename>{name}</filename>{xml}</annotation>")
        if rows:
            (root / f"labels/{i:02}.txt").write_text(rows)
    (root / "coco.json").write_text(json.dumps(coco))
    return coco


@pytest.mark.parametrize("change", CHANGES, ids=lambda own: own.name)
def test_a_perfect_detector_never_fails(change):
    if change.name in ("cloud", "fog", "rain", "jpeg"):  # they wash out its colours, so it is not perfect under them
        assert change(SHAPES).y.equal(SHAPES.y)
        return
    for extent in [None] if change.extents is None else np.linspace(*change.extents, 4):
        results = check_relations(PERFECT, SHAPES[:10], [Relation(change, extent)])
        assert list(results["faults"]) == [""] * 10, extent


def test_annotations_follow_composites_and_would_fail_if_they_did_not():
    made = SHAPES
    for change in (Rotation(), Translation("down"), Reflection(), Scale(), Shear()):
        made = change(made, seed=1)
    assert PERFECT.accuracy(made) == 1 and PERFECT.accuracy(made.replace(y=SHAPES.y)) < 0.1
    mutants = random_mutants(PERFECT, SHAPES, [Rotation(), Shear()], mutations=2)
    assert PERFECT.accuracy(mutants) == 1 and not prioritise(PERFECT, mutants, SHAPES, metrics="PRand")["failed"].any()


def test_three_formats_read_alike_and_faults_are_named(tmp_path):
    coco = written(tmp_path)
    first, *others = (read_boxes(tmp_path / name) for name in ("coco.json", "voc", "labels"))
    for table in others:
        assert table[["image", "name"]].equals(first[["image", "name"]]) and np.allclose(table[CORNERS], first[CORNERS])
    for name in ("coco.json", "voc", "labels"):
        assert len(suite := load_suite(tmp_path / name, PERFECT)) == 20 and PERFECT.accuracy(suite) == 1
    coco["annotations"][0]["bbox"][0] = 900
    coco["images"][5]["width"] = 7
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    with pytest.warns(UserWarning, match="Skipped 2 of 20"):
        skipped = load_suite(tmp_path / "coco.json").origin.skipped
    assert "outside the image" in skipped["00.png"] and "annotations say 7 by" in skipped["05.png"]


def test_classes_are_matched_by_name(tmp_path):
    written(tmp_path)
    boxes = read_boxes(tmp_path / "voc", rename={"disc": "circle"})
    suite = annotated(load_suite(tmp_path / "images", kind="scenes"), boxes)
    assert PERFECT.accuracy(suite) == 1  # nobody marked discs, and it knows no circles
    assert "the model lacks circle" in repr(audit(PERFECT, suite, tests=3).preflight)
    loaded_for_it = load_suite(tmp_path / "voc", PERFECT, rename={"disc": "circle"})
    assert audit(PERFECT, loaded_for_it, tests=3).preflight.unmatched_objects == (boxes["name"] == "circle").sum() > 0
    with pytest.raises(InputError, match="None of the annotated classes"):
        PERFECT.replace(classes=list("abc")).accuracy(suite)
    with pytest.raises(InputError, match="sure of no annotated object"):
        audit(PERFECT.replace(classes=["square", "triangle", "disc"]), SHAPES, tests=3)


def test_an_object_that_slips_is_shown_apart_from_one_that_vanishes():
    def fading(x):
        lit = float(x.mean()) > 0.45
        return [([[2, 2, 9, 9], [12, 12, 19, 19]], [0.9 if lit else 0.45, 0.9 if lit else 0.01], ["cat", "dog"])]

    subject = Subject(fading, task="detection", classes=["cat", "dog"])
    grey = Suite([torch.full((3, 20 + i, 20), 0.5) for i in range(4)])
    report = audit(subject, grey, tests=24, transformations={transforms.Brightness(): (-0.3, -0.1)})
    assert set(report.mildest.provenance["faults"]) == {"cat: slipped; dog: missed"}
    assert report.mildest.provenance["extent"].between(-0.06, -0.05).all()
    assert report.contents["objects"][0]["slipped"] == report.contents["objects"][0]["missed"] == 24


def test_fuzzing_and_coverage_work_and_the_rest_is_refused():
    changes = [Scale(), Rotation(), Translation()]
    poor = shape_detector(least_side=15)
    assert not len(fuzz(PERFECT, SHAPES, changes[1:], objective=NC(0.5), iterations=100).failures)
    found = fuzz(poor, SHAPES, changes, objective=NC(0.5), iterations=100).failures
    assert len(found) and replay(found.provenance, SHAPES).equal(found.x) and poor.accuracy(found) == 0
    assert measure(PERFECT, SHAPES, [NC(0.5)]).item() == 1 > measure(PERFECT, SHAPES[:1], [NC(0.5)]).item()
    for work in (
        lambda: FGSM()(PERFECT, SHAPES),
        lambda: fuzz(PERFECT, SHAPES, changes, objective=Entropy()),
        lambda: repair(poor, SHAPES, found),
    ):
        with pytest.raises(InputError, match="does not work with"):
            work()


@pytest.mark.full
def test_the_command_audits_gates_and_compares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, sample_shapes(33))
    (tmp_path / "m.py").write_text(MODEL)

    def run(words):
        return CliRunner().invoke(_app, f"{words} --transformations scale".split())

    good = run("audit m.py:good coco.json --tests 80 --out good --min-accuracy 0.8 --limit disc=0.3")
    assert good.exit_code == 0 and good.output.startswith("A pass takes"), good.output
    report = json.loads((tmp_path / "good/report.json").read_text())
    assert [report["task"], report["clean_accuracy"], report["failure_rate"]["rate"]] == ["detection", 1, 0]
    assert report["clean_map"] > 0.9 and report["objects"][0]["map"] > 0.7
    poor = run("audit m.py:poor voc --tests 80 --baseline good")
    assert poor.exit_code == 1 and "clean images: worse" in poor.output, poor.output
    fewer = PERFECT.replace(classes=["disc", "square", "trinagle"])
    checks = audit(fewer, load_suite("coco.json"), tests=3).checks(baseline="good")
    assert [check.name for check in checks if check.outcome == "failed"] == ["baseline: class triangle"]
    with pytest.raises(InputError, match="lacks triangle"):
        compare(PERFECT, fewer, SHAPES)
    failures = Suite.load(tmp_path / "audit/failures.suite")
    assert [detector.accuracy(failures) for detector in (PERFECT, shape_detector(least_side=24))] == [1, 0]
    table = compare(shape_detector(least_side=24), PERFECT, sample_shapes(30), transformations=[Scale()]).table
    assert table["verdict"][["clean", "overall"]].tolist() == ["better", "better"]


@pytest.mark.full
def test_a_torchvision_detector():
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as build

    torch.manual_seed(0)
    module = build(weights_backbone=None, num_classes=4, min_size=96, rpn_score_thresh=0, box_score_thresh=0).eval()
    subject = Subject(module, task="detection")
    two = SHAPES[:2].replace(y=None)
    [theirs] = module(two.x[1:])
    assert np.allclose(subject.task.table(subject.outputs(two)[1])[:, :4], theirs["boxes"].detach(), atol=1e-3)
    assert 0 < measure(subject, two, [NC(0.5)]).item() < 1


@pytest.mark.full
def test_voc_agrees_in_every_format(real_data):
    names = ("pascalvoc_format", "yolo_format", "coco_format_v1/instances_default.json", "coco_format_v2")
    voc, *others = (read_boxes(real_data / "voc_100/gts" / name).round(1) for name in names)
    assert len(voc) == 273 and voc["difficult"].sum() == 38
    voc[["x0", "y0"]] += 1  # the others were converted with no regard to VOC's origin
    for table in others:
        ours, theirs = (boxes.sort_values(["image", "name", "x1", "y1"], ignore_index=True) for boxes in (voc, table))
        assert ours[["image", "name"]].equals(theirs[["image", "name"]])
        assert np.allclose(ours[CORNERS], theirs[CORNERS], atol=0.11)


def their_map(file, subject, suite, outputs):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(file)
        ids = {image["file_name"]: i for i, image in truth.imgs.items()}
        rows = [
            {"image_id": ids[item], "category_id": int(label), "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score}
            for item, row in zip(suite.ids, outputs, strict=True)
            for x0, y0, x1, y1, score, label in subject.task.table(row).tolist()
        ]
        scoring = COCOeval(truth, truth.loadRes(rows), "bbox")
        scoring.params.imgIds = [ids[item] for item in suite.ids]
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


@pytest.mark.full
def test_map_is_that_of_pycocotools_for_detr_and_for_jittered_boxes(real_data, monkeypatch):
    monkeypatch.delenv("DNNTEST_OFFLINE")
    file = real_data / "coco_val_50/annotations/instances_val2017.json"
    detr = load_subject("hf:facebook/detr-resnet-50")
    photos = load_suite(file, detr)
    draws = np.random.default_rng(0)
    ours = detr.task.score(outputs := detr.outputs(photos[:3]), photos[:3]).value
    assert ours == pytest.approx(their_map(file, detr, photos[:3], outputs), abs=1e-3) and ours > 0.3

    def jittered(x, rows=iter(photos.y)):  # noqa: B008
        objects = np.tile((objects := unpack(next(rows)))[objects["role"] < 4], 2)
        boxes = objects["box"] + draws.normal(0, 0.07, (len(objects), 4)) * np.tile(
            objects["box"][:, 2:] - objects["box"][:, :2], 2
        )
        return [(boxes, draws.uniform(0.1, 1, len(objects)), objects["label"])]

    rough = detr.replace(model=jittered)
    ours = rough.task.score(outputs := rough.outputs(photos), photos).value
    assert ours == pytest.approx(their_map(file, rough, photos, outputs), abs=1e-3) and 0.2 < ours < 0.8


def test_a_gate_does_not_pass_if_no_test_held_an_object():
    empty = Suite([torch.full((3, 20, 20), shade / 200) for shade in range(40, 120)], kind="scenes")
    box = torch.tensor([[0, 0, 15, 15, 0.9, 0]])
    one_object = pd.DataFrame([{"image": "0", "name": "white", "x0": 0, "y0": 0, "x1": 15, "y1": 15}])
    images = annotated(Suite([torch.ones(3, 20, 20), *empty.x], kind="scenes"), one_object)
    detector = Subject(lambda x: [box[: int(one.min() == 1)] for one in x], task="detection", classes=["white"])
    report = audit(detector, images, tests=25, transformations={transforms.Brightness(): (-0.1, -0.05)}, seed=1)
    assert images.ids[0] not in set(report.tests["source"])
    assert [check.name for check in report.checks(0.5) if check.outcome != "passed"] == ["objects"]


def test_annotations_that_say_they_are_incomplete_are_refused(tmp_path):
    image = {"id": 1, "file_name": "a.jpg", "width": 9, "height": 9, "not_exhaustive_category_ids": [1]}
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]}
    contents = {"images": [image], "categories": [{"id": 1, "name": "cat"}], "annotations": [box]}
    (tmp_path / "lvis.json").write_text(json.dumps(contents))
    with pytest.raises(InputError, match="only some classes were annotated"):
        load_suite(tmp_path / "lvis.json", Subject(lambda x: x, task="detection"))
