"""What is stated beside the inputs or the weights: tables of labels, splits, outlines, and a checkpoint's notes."""

import json
from argparse import Namespace
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from users_files import write

from dnntest import Subject, load_subject, load_suite
from dnntest.core.errors import InputError
from dnntest.data import read_boxes

pytestmark = pytest.mark.filterwarnings("ignore")
PETS = Subject(lambda x: x.mean((2, 3)), classes=["cat", "dog", "fox"])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("stray", "text", "refusal"),
    [
        ("metadata.csv", "file_name,label\ncat/1.png,dog\ndog/2.png,cat", "give its path"),
        (
            "metadata.jsonl",
            '{"file_name": "cat/1.png", "label": "fox"}\n{"file_name": "dog/2.png", "label": "fox"}',
            "path",
        ),
        ("labels.tsv", "id\tclass\n1\t0\n2\t0", "give its path"),
        ("labels.csv", "id,breed\n1,fox\n2,fox", "give its path"),
        ("_classes.csv", "filename, fox\n1.png, 1\n2.png, 1", "give its path"),
        ("fox.tar.gz", "", "a whole class"),
        ("cat/1_mask.png", "", "masks"),
        ("cat/hard.zip", "", "any number of inputs"),
        ("cat/hard.dvc", "", "any number of inputs"),
        ("cat/3.png.dvc", "", None),
        ("metadata.parquet", "damaged", None),
        ("metadata.csv", "file_name,label\ncat/1.png,Cat\ndog/2.png,Dog", None),
        ("metadata.csv", "file_name,label\n1.png,0\n2.png,1", None),
        ("metadata.csv", "file_name,camera\ncat/1.png,old\ndog/2.png,old", None),
        ("cat.zip", "", None),
    ],
)
def test_a_folder_is_refused_only_if_a_stray_file_changes_its_meaning(stray, text, refusal):
    for name in ("p/cat/1.png", "p/dog/2.png"):
        write(name)
    write(f"p/{stray}", text)
    if refusal:
        with pytest.raises(InputError, match=refusal):
            load_suite("p", PETS)
    else:
        assert load_suite("p", PETS).y.tolist() == [0, 1]


def test_labels_in_a_parquet_table_and_a_link_to_an_absent_folder_are_not_passed_over():
    for name in ("p/1.png", "p/2.png", "q/cat/1.png", "q/dog/2.png"):
        write(name)
    pd.DataFrame({"file_name": ["1.png", "2.png"], "label": [1, 0]}).to_parquet("p/metadata.parquet")
    with pytest.raises(InputError, match=r"metadata\.parquet gives labels.*save it as CSV"):
        load_suite("p", PETS)
    Path("q/cat/hard").symlink_to("unmounted")
    with pytest.raises(InputError, match="any number of inputs"):
        load_suite("q", PETS)


def test_the_table_that_a_refusal_names_can_be_given_and_labels_renamed():
    for name in ("p/1.png", "p/2.png"):
        write(name)
    write("p/metadata.jsonl", '{"file_name": "1.png", "label": "fox"}\n{"file_name": "2.png", "label": "kitten"}')
    with pytest.raises(InputError, match=r"metadata\.jsonl.*give its path"):
        load_suite("p", PETS)
    assert load_suite("p/metadata.jsonl", PETS, rename={"kitten": "cat"}).y.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "file,label,set\n1.png,cat,train\n2.png,dog,valid"),
        ("t.csv", "text,label,is_valid\none,cat,False\ntwo,dog,True"),
        (
            "t.jsonl",
            '{"text": "one", "label": "cat", "split": "Train"}\n{"text": "two", "label": "dog", "split": "valid"}',
        ),
    ],
)
def test_training_rows_are_not_mixed_with_held_out_ones(name, text):
    write("1.png"), write("2.png"), write(name, text)
    with pytest.raises(InputError, match="mixes training and held-out"):
        load_suite(name, PETS)
    assert load_suite(name, PETS, split="valid").y.tolist() == [1]


def test_a_rejected_label_is_not_the_truth():
    rows = [{"text": "one", "label": "cat", "answer": answer} for answer in ("accept", "reject")]
    with pytest.raises(InputError, match="line 2: the label was not accepted"):
        load_suite(write("t.jsonl", "\n".join(map(json.dumps, rows))))


def test_darknet_keeps_its_training_images_out():
    for stem, split in (("a", "train"), ("b", "valid")):
        write(f"data/obj/{stem}.png")
        write(f"data/obj/{stem}.txt", "0 0.5 0.5 0.5 0.5\n")
        write(f"data/{split}.txt", f"data/obj/{stem}.png\n")
    write("data/obj.names", "cat\n")
    with pytest.raises(InputError, match="1 of the 2 images in obj are for training"):
        load_suite("data", kind="scenes")
    held_out = load_suite(write("data/data.yaml", "val: valid.txt\nnames: [cat]"))
    assert [Path(item).name for item in held_out.ids] == ["b.png"] and held_out.classes == ("cat",)


def test_voc_gives_its_held_out_images():
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for stem, split in (("a", "train"), ("b", "val")):
        write(f"voc/JPEGImages/{stem}.png")
        write(f"voc/Annotations/{stem}.xml", f"<annotation><object><name>cat</name>{box}</object></annotation>")
        write(f"voc/ImageSets/Main/{split}.txt", f"{stem}\n")
    assert load_suite("voc/Annotations").ids == ("b.png",)
    assert load_suite("voc/Annotations", split="train").ids == ("a.png",)
    write("voc/ImageSets/Main/val.txt", "JPEGImages/b.png\n")
    assert load_suite("voc/Annotations").ids == ("b.png",)
    write("voc/ImageSets/Main/val.txt", "")
    with pytest.raises(InputError, match=r"1 of the 2 files in .* are for training"):
        load_suite("voc/Annotations")


@pytest.mark.parametrize(
    ("bbox", "evidence", "is_right"),
    [
        ([10, 10, 30, 40], {"area": 600}, False),
        ([10, 10, 30, 40], {"segmentation": [[10, 10, 30, 10, 30, 40]]}, False),
        ([20, 25, 20, 30], {"segmentation": [[10, 10, 30, 10, 30, 40]]}, False),
        ([10, 10, 20, 30], {"segmentation": [[10, 10, 30, 10, 30, 40]], "area": 300}, True),
        ([10, 10, 20, 30], {"segmentation": [[10, 10, 15, 10, 15, 15]]}, True),  # the visible part
        ([10, 10, 20, 30], {"area": 417}, True),  # a mask's
    ],
)
def test_a_coco_box_must_fit_its_own_area_and_outline(bbox, evidence, is_right):
    contents = {
        "images": [{"id": 1, "file_name": write("a.png").name}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": bbox} | evidence],
    }
    path = write("coco.json", json.dumps(contents))
    if is_right:
        assert read_boxes(path)[["x0", "y0", "x1", "y1"]].to_numpy().tolist() == [[10, 10, 30, 40]]
    else:
        with pytest.raises(InputError, match="not two corners or a centre"):
            read_boxes(path)


@pytest.mark.parametrize("saver", ["train.py", "legacy", "save_for_hf"])
def test_a_tuned_timm_model_answers_as_its_training_prepared_it(saver):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    names = ["1", "10", "2"]
    settings = {"mean": [0.1, 0.2, 0.3], "std": [0.9, 0.8, 0.7], "crop_pct": 0.8}
    if saver == "save_for_hf":
        save_file(model.state_dict(), path := "model.safetensors")
        config = {"label_names": names, "pretrained_cfg": settings | {"input_size": [3, 32, 32]}}
        write("config.json", json.dumps(config))
    else:
        args = Namespace(**settings, img_size=32, input_size=None, interpolation="")
        notes = {"arch": "test_resnet", "args": args, "class_to_idx": {name: i for i, name in enumerate(names)}}
        checkpoint = notes | {"state_dict": model.state_dict()}
        torch.save(checkpoint, path := "last.pth.tar", _use_new_zipfile_serialization=saver != "legacy")
    Path("p/10").mkdir(parents=True)
    (photo := Image.effect_mandelbrot((70, 50), (-2, -1, 1, 1), 20).convert("RGB")).save("p/10/a.png")
    subject = load_subject("timm:test_resnet", weights=path, device="cpu")
    suite = load_suite("p", subject)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(settings | {"img_size": 32}, model=model))
    torch.testing.assert_close(subject.outputs(suite), model(transform(photo)[None]), atol=1e-5, rtol=1e-4)
    assert suite.y.tolist() == [1]
    assert load_subject("timm:test_resnet", weights=path, classes=["a", "b", "c"]).classes == ("a", "b", "c")


def test_a_backbone_is_not_taken_for_the_model_around_it():
    whole = nn.ModuleDict({"backbone": timm.create_model("test_resnet"), "head": nn.Linear(1000, 2)})
    torch.save({"state_dict": whole.state_dict()}, "last.ckpt")
    with pytest.raises(InputError, match=r"also has head\.weight.*last\.ckpt:state_dict\.backbone"):
        load_subject("timm:test_resnet", weights="last.ckpt")
    assert len(load_subject("timm:test_resnet", weights="last.ckpt:state_dict.backbone").classes) == 1000


def test_torchscript_keeps_the_classes_and_size_that_it_states():
    stated = json.dumps({"names": {0: "dog", 1: "cat"}, "imgsz": [4, 4]})
    net = nn.Sequential(nn.Flatten(), nn.Linear(48, 2)).eval()
    torch.jit.trace(net, torch.rand(1, 3, 4, 4)).save("best.torchscript", _extra_files={"config.txt": stated})
    subject = load_subject("best.torchscript")
    assert (subject.classes, subject.preprocessing.size) == (("dog", "cat"), (4, 4))
