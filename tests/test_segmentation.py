"""Segmentation from end to end: files, scores against peers, the audit and the comparison."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from torch import nn
from torchmetrics.classification import MulticlassJaccardIndex

from dnntest import Preprocessing, Subject, Suite, load_suite
from dnntest.audit import audit, compare
from dnntest.cli._inputs import Inputs
from dnntest.core.errors import InputError, OutputError
from dnntest.core.oracle import RandomModelError, check_repeatable
from dnntest.data.shape_masks import sample_masks
from dnntest.fuzzing import fuzz
from dnntest.metamorphic import Relation, check_relations
from dnntest.models.segmenter import shape_segmenter
from dnntest.transforms import Noise, Occlusion, Reflection, Rotation, Scale, Shear, Translation
from dnntest.transforms.replaying import replay_answers

CLASSES = ["background", "disc", "square", "triangle"]
MOVES = [Reflection(), Rotation(), Scale(), Shear(), Translation("diagonally"), Occlusion()]


def by_colour(x):
    "Right by construction, and absurd wherever an image is black or covered in a grey that no background has."
    colour = x - x.mean(1, keepdim=True)
    scores = torch.cat([torch.full_like(x[:, :1], 0.183), colour], 1)
    scores[:, 1] += (x.amax(1) < 0.3) | (x.amin(1) > 0.7)
    return scores


def exact(model=by_colour, **framing):
    return Subject(model, task="segmentation", classes=CLASSES, preprocessing=Preprocessing(**framing))


@pytest.fixture(scope="module")
def network():
    return shape_segmenter()


def write_folder(root, count=6, images="images", masks="masks", size=lambda number: (64, 64)):
    shapes = sample_masks(count)
    for folder in (images, masks):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, (image, mask) in enumerate(zip(shapes.x, shapes.y, strict=True)):
        pictures = {images: shapes.modality.show(image), masks: Image.fromarray(mask.pixels.byte().numpy())}
        for folder, picture in pictures.items():
            picture.resize(size(number), Image.Resampling.NEAREST).save(root / folder / f"{number}.png")
    return root


def mean_iou(subject, suite):
    return subject.task.score(subject.outputs(suite), suite).value


def test_mean_iou_is_that_of_torchmetrics(network):
    noisy = Noise()(Rotation()(sample_masks(12), 20), 0.5)
    with torch.no_grad():
        scores = nn.functional.interpolate(network.model(network.preprocessing(noisy.x)), 64, mode="bilinear")
    truth = torch.stack([mask.pixels for mask in noisy.y]).long()
    theirs = MulticlassJaccardIndex(4, ignore_index=-1)(scores, truth).item()
    assert 0.1 < theirs < 0.95 and mean_iou(network, noisy) == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_right_model_fails_no_change_that_moves_or_covers(labelled):
    shapes = sample_masks(8)
    report = audit(exact(), shapes if labelled else Suite(shapes.x), tests=200, transformations=MOVES)
    assert report.tests["property"].nunique() == len(MOVES) and not report.tests["failed"].any()


def test_a_model_that_does_not_follow_the_image_fails():
    shapes = sample_masks(1)
    stuck = exact(lambda x: by_colour(shapes.x).expand(len(x), -1, -1, -1))
    relations = [Relation(Reflection()), Relation(Rotation(), 90), Relation(Occlusion(), 0.2) @ Relation(Scale(), -0.4)]
    assert check_relations(stuck, shapes, relations)["failed"].all()
    assert not check_relations(exact(), shapes, relations)["failed"].any()


def test_fuzzing_and_replay_follow_the_mask(network):
    shapes = sample_masks(6)
    assert not len(fuzz(exact(), shapes, [Occlusion(), Reflection()], iterations=40).failures)
    made = Occlusion()(Rotation()(shapes, 20), 0.1)
    assert replay_answers(network.task, shapes.y, made.provenance).equal(made.y)


def test_rounding_is_not_taken_for_randomness():
    def with_flips(share):
        def model(x):
            scores = by_colour(x)
            scores[:, 1] += torch.rand_like(scores[:, 1]) < share
            return scores

        return exact(model)

    torch.manual_seed(0)
    check_repeatable(with_flips(2e-5), Suite(nn.functional.interpolate(sample_masks(4).x, 256)))
    with pytest.raises(RandomModelError):
        check_repeatable(with_flips(0.05), sample_masks(4))


def test_an_audit_shows_where_the_mask_changed(network, tmp_path):
    shapes = sample_masks(20)
    options = {"tests": 150, "transformations": {Noise(): (0, 0.9), Reflection(): None}}
    report = audit(network, shapes, **options)
    assert [finding.name for finding in report.findings] == ["noise"]
    page = (report.save(tmp_path) / "report.html").read_text("utf-8")
    assert 'alt="where the mask changed"' in page and f"mean IoU is {mean_iou(network, shapes):.3f}" in page
    assert "dnntest repair" not in page
    failures = Suite.load(tmp_path / "failures.suite")
    assert network.accuracy(failures) == 0 and failures.provenance["faults"].str.contains("% wrong").all()
    assert "failed" not in {check.outcome for check in report.checks(baseline=tmp_path)}


def test_a_comparison_names_the_class_that_was_lost_whatever_the_order_of_classes():
    shapes = sample_masks(30)
    options = {"tests": 30, "queries": 10, "transformations": [Rotation()]}
    reordered = exact(lambda x: by_colour(x).flip(1)).replace(classes=CLASSES[::-1])
    assert compare(exact(), reordered, shapes, **options).agreement.value == 1
    blind = exact(lambda x: by_colour(x) - torch.tensor([0, 0, 0, 9.0]).view(4, 1, 1))
    comparison = compare(exact(), blind, shapes, **options)
    assert comparison.outcome == "failed" and comparison.by_class.index[0] == "triangle"
    [by_class] = [check.message for check in comparison.checks() if check.name == "groups by class"]
    assert by_class.startswith("Images that hold class triangle: worse") and "Images that hold" in comparison.html()
    assert 'alt="where the mask changed"' in comparison.html()


def test_a_segmenter_that_is_not_declared_is_told_what_to_do():
    with pytest.raises(OutputError, match="task='segmentation'"):
        audit(Subject(nn.Conv2d(3, 2, 3), preprocessing=Preprocessing()), Suite(torch.rand(20, 3, 16, 16)), tests=60)


@pytest.mark.parametrize(
    "framing",
    [{}, {"size": (48, 48)}, {"size": (40, 56), "resize": 61, "crop": "floor"}, {"resize": (50, 90)}],
    ids=str,
)
def test_masks_are_framed_as_their_images_are(tmp_path, framing):
    write_folder(tmp_path, size=lambda number: (100 + 21 * number, 150 - 13 * number))
    subject = exact(**framing, interpolation="nearest")
    assert mean_iou(subject, load_suite(tmp_path, subject)) == 1
    assert mean_iou(exact(**framing), load_suite(tmp_path, exact(**framing))) > 0.95
    assert mean_iou(exact(**framing), load_suite(tmp_path, exact())) > 0.9  # framed only on its way into the model


def test_voc_has_a_palette_a_list_and_pixels_to_ignore(tmp_path):
    write_folder(tmp_path, images="JPEGImages", masks="SegmentationClass")
    pixels = np.array(Image.open(tmp_path / "SegmentationClass/1.png"))
    pixels[0] = 255
    mask = Image.fromarray(pixels)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0] + [224] * 756)
    mask.save(tmp_path / "SegmentationClass/1.png")
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets/Segmentation/val.txt").write_text("1\r\n4\r\n")
    suite = load_suite(tmp_path, exact())
    assert suite.ids == ("1.png", "4.png") and (suite.y[0].pixels == -1).sum() == 64 and mean_iou(exact(), suite) == 1


def test_images_whose_masks_do_not_fit_are_named_and_a_turned_one_is_followed(tmp_path):
    write_folder(tmp_path, size=lambda number: (80, 64))
    (tmp_path / "masks/0.png").unlink()
    Image.new("L", (40, 32)).save(tmp_path / "masks/1.png")
    for number, orientation in [(2, 3), (3, 6)]:
        exif = Image.Exif()
        exif[274] = orientation
        Image.open(tmp_path / f"images/{number}.png").copy().save(tmp_path / f"images/{number}.png", exif=exif)
    with pytest.warns(UserWarning, match="Skipped 3 of 6"):
        suite = load_suite(tmp_path, exact())
    assert list(suite.origin.skipped) == ["0.png", "1.png", "2.png"]
    assert suite.y[0].height == 80 and mean_iou(exact(), suite) == 1


def test_layouts_that_could_be_misread_are_refused(tmp_path):
    for split in ("train", "val"):
        write_folder(tmp_path / "splits", 2, f"images/{split}", f"annotations/{split}")
    assert len(load_suite(tmp_path / "splits", exact(), split="val")) == 2
    write_folder(tmp_path / "odd", 2, "scans", "truth")
    write_folder(tmp_path / "white", 1)
    Image.new("L", (64, 64), 255).save(tmp_path / "white/masks/0.png")
    write_folder(tmp_path / "greys", 1)
    Image.new("L", (64, 64), 128).save(tmp_path / "greys/masks/0.png")
    refusals = {"splits": "holds splits", "odd": "seems to hold masks", "white": "only 0 and 255", "greys": "holds 128"}
    for folder, message in refusals.items():
        with pytest.raises(InputError, match=message):
            load_suite(tmp_path / folder, exact())


def test_the_names_that_a_tool_wrote_beside_its_masks_are_read(tmp_path):
    reordered = exact(lambda x: by_colour(x)[:, [0, 3, 1, 2]]).replace(classes=[CLASSES[i] for i in (0, 3, 1, 2)])
    labelme = write_folder(tmp_path / "labelme", 3, "JPEGImages", "SegmentationClass")
    (labelme / "class_names.txt").write_text("_background_\ndisc\nbox\ntriangle")
    assert mean_iou(reordered, load_suite(labelme, reordered, rename={"box": "square"})) == 1
    (labelme / "class_names.txt").write_text("disc")
    with pytest.raises(InputError, match="Name every one, from 0"):
        load_suite(labelme, reordered)

    roboflow = write_folder(tmp_path / "roboflow", 3, ".", "masks")
    for mask in list(roboflow.glob("masks/*")):
        mask.rename(roboflow / f"{mask.stem}_mask.png")
    (roboflow / "_classes.csv").write_text("Pixel Value, Class\n0, background\n1, disc\n2, square\n3, triangle\n")
    suite = load_suite(roboflow, reordered)
    assert suite.ids == ("0.png", "1.png", "2.png") and mean_iou(reordered, suite) == 1


def test_a_reference_takes_the_image_folder_only_if_it_has_no_images(tmp_path):
    write_folder(tmp_path / "test", 2)
    write_folder(tmp_path / "train", 3)
    inputs = Inputs("", str(tmp_path / "test/masks"), None, None, 0, image_folder=tmp_path / "test/images")
    for reference, count in {"train": 3, "train/images": 3, "test/masks": 2}.items():
        assert len(inputs.reference(exact(), str(tmp_path / reference))) == count
    with pytest.raises(InputError, match="could hold images, or the masks"):
        inputs.reference(exact(), str((tmp_path / "test/masks").rename(tmp_path / "drawn")))


@pytest.mark.filterwarnings("ignore:Skipped")
def test_missing_images_are_counted_and_training_images_are_not_read(tmp_path):
    write_folder(tmp_path, 4)
    (tmp_path / "images/3.png").unlink()
    assert list(load_suite(tmp_path, exact()).origin.skipped) == ["the image of 3.png"]
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets/Segmentation/train.txt").write_text("0\n1\n")
    (tmp_path / "ImageSets/Segmentation/test.txt").write_text("2\nlost one\n")
    for suite in (load_suite(tmp_path, exact()), load_suite(tmp_path / "masks", exact(), images=tmp_path / "images")):
        assert suite.ids == ("2.png",) and list(suite.origin.skipped) == ["the image of lost one"]


@pytest.mark.parametrize("slip", ["none", "misspelt", "boxes only"])
def test_no_gate_passes_on_a_class_that_was_never_judged(tmp_path, slip):
    contents = write_coco(tmp_path, 16)
    if slip == "misspelt":
        contents["categories"][0]["name"] = "traingle"
    for annotation in contents["annotations"]:
        if slip == "boxes only" and annotation["category_id"] == 30:
            annotation["bbox"] = coco_masks.toBbox(annotation.pop("segmentation")).tolist()
    (tmp_path / "coco.json").write_text(json.dumps(contents))
    report = audit(exact(), load_suite(tmp_path / "coco.json", exact()), tests=4, transformations=[Reflection()])
    [check] = report.checks(min_accuracy=0.75)
    assert check.outcome == ("passed" if slip == "none" else "undecided")
    with_triangles = sum(3 in mask.areas for mask in sample_masks(16).y)
    assert report.preflight.unmatched_objects == (0 if slip == "none" else with_triangles)


def assert_as_pycocotools(path):
    coco = COCO(path)
    names = ["background", *(category["name"] for category in coco.cats.values())]
    suite = load_suite(path, Subject(by_colour, task="segmentation", classes=names))
    assert len(suite) == len(coco.imgs)
    for image, mask in zip(coco.imgs.values(), suite.y, strict=True):
        layers = np.zeros((len(names), image["height"], image["width"]), bool)
        for annotation in coco.imgToAnns[image["id"]]:
            layers[names.index(coco.cats[annotation["category_id"]]["name"])] |= coco.annToMask(annotation) > 0
        assert np.array_equal(mask.pixels, np.where(layers.sum(0) > 1, -1, layers.argmax(0)))


def write_coco(root, count=6):
    write_folder(root, count)
    annotations = []
    for number, mask in enumerate(sample_masks(count).y):
        for category in set(mask.areas) - {0}:
            runs = coco_masks.encode(np.asfortranarray((mask.pixels == category).byte().numpy()))
            outline = runs | {"counts": runs["counts"].decode()}
            annotations.append({"image_id": number, "category_id": 10 * category, "segmentation": outline})
    return {
        "images": [{"id": i, "file_name": f"images/{i}.png", "height": 64, "width": 64} for i in range(count)],
        "categories": [{"id": 10 * number, "name": CLASSES[number]} for number in (3, 1, 2)],
        "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations)],
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pycocotools' own
def test_coco_is_drawn_as_pycocotools_draws_it(tmp_path):
    contents = write_coco(tmp_path)
    path = tmp_path / "coco.json"
    path.write_text(json.dumps(contents))
    assert mean_iou(exact(), load_suite(path, exact())) == 1
    polygons = [[3.2, 4.7, 50.1, 9.9, 30.5, 70.0], [1, 60, 9, 60, 5, 50]]
    for number, outline in enumerate([polygons, {"size": [64, 64], "counts": [70, 900, 3126]}]):
        contents["annotations"].append({"id": 99 + number, "image_id": number, "category_id": 10})
        contents["annotations"][-1]["segmentation"] = outline
    path.write_text(json.dumps(contents))
    assert_as_pycocotools(path)

    runs = contents["annotations"][0]["segmentation"]
    for damaged in (runs["counts"][:-4], runs["counts"] * 3):
        runs["counts"] = damaged
        path.write_text(json.dumps(contents))
        with pytest.raises(InputError, match=r"annotations\[0\] needs polygons, or runs"):
            load_suite(path, exact())


@pytest.mark.parametrize("number", [float("nan"), float("inf")])
def test_a_size_or_a_box_that_is_not_finite_is_refused(tmp_path, number):
    contents = write_coco(tmp_path, 1)
    wide = {"images": [contents["images"][0] | {"width": number}]}
    box = {"image_id": 0, "category_id": 10, "bbox": [0, 0, number, 5]}
    for key, damage in {"width": wide, "bbox": {"annotations": [*contents["annotations"], box]}}.items():
        (tmp_path / "coco.json").write_text(json.dumps(contents | damage))
        with pytest.raises(InputError, match=f"under the key '{key}'"):
            load_suite(tmp_path / "coco.json", exact())


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_real_coco_is_drawn_as_pycocotools_draws_it(real_data):
    assert_as_pycocotools(real_data / "coco_val_50/annotations/instances_val2017.json")


MODELS = """
from dnntest import Preprocessing, Subject
from dnntest.models.segmenter import shape_segmenter

def network():
    return shape_segmenter().model

def framed(size):
    return shape_segmenter().replace(preprocessing=Preprocessing(size=size, mean=0.5, std=0.25))

def wide():
    return framed((64, 96))

def square():
    return framed((80, 80))
"""


@pytest.mark.full
def test_the_commands(tool, tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    write_folder(tmp_path / "data", 12, size=lambda number: (64 + number, 64))
    contents = write_coco(tmp_path / "coco", 12)
    (tmp_path / "coco/coco.json").write_text(json.dumps(contents))
    options = ["--task", "segmentation", "--mean", "0.5", "--std", "0.25", "--tests", "40"]
    for source, more in [("data", []), ("coco/coco.json", ["--classes", ",".join(CLASSES)])]:
        done = tool("dnntest", "audit", "models.py:network", source, *options, *more)
        assert done.returncode == 0 and "Clean mean IoU: 0.9" in done.stdout, done.stdout + done.stderr
    done = tool("dnntest", "compare", "models.py:wide", "models.py:square", "data", "--tests", "20", "--out", "both")
    assert done.returncode in (0, 3), done.stdout + done.stderr
    assert json.loads((tmp_path / "both/report.json").read_text())["scores"]["mean IoU"]["new"] > 0.85


def test_masks_in_an_unknown_layout_are_not_tested_as_images(tmp_path):
    photos = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    for folder, pictures in {"leftImg8bit": photos, "gtFine": photos[..., 0] // 86}.items():
        (tmp_path / folder).mkdir()
        for number, pixels in enumerate(pictures):
            Image.fromarray(pixels).save(tmp_path / folder / f"{number}_{folder}.png")
    with pytest.raises(InputError, match="seems to hold masks"):
        load_suite(tmp_path, exact())
    assert len(load_suite(tmp_path / "leftImg8bit", exact())) == 6
