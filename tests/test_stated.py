"""What a file states is read, and what it leaves open is asked about."""

import json
import math
import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps
from typer.testing import CliRunner
from users_files import FILMS, LABELS, judge, table, write

from dnntest import Preprocessing, Subject, Suite, load_suite
from dnntest.audit import audit
from dnntest.audit.baseline import read_baseline
from dnntest.cli import _app, main
from dnntest.cli._inputs import Inputs
from dnntest.core.errors import InputError
from dnntest.data import read_boxes, scenes
from dnntest.data.mask_legends import legend_in
from dnntest.teaching.project.assigning import read_roster
from dnntest.teaching.project.collecting import hours_late
from dnntest.text import Case, Punctuation, group_gaps
from dnntest.transforms import Brightness

CORNERS = ["x0", "y0", "x1", "y1"]
ROW = "0 0.5 0.5 0.5 0.25\n"
MODEL = """
from dnntest import Subject
def build():
    return Subject(lambda texts: [int("good" in text) for text in texts], output="labels", classes=["暗", "明"])
"""
READER = """
import torch
from dnntest import Subject
from dnntest.data import Vocabulary
def build():
    net = torch.nn.Sequential(torch.nn.EmbeddingBag(50, 4), torch.nn.Linear(4, 2))
    net[1].bias.data = torch.tensor([99.0, 0])
    return Subject(net, tokeniser=Vocabulary.fit(["a good film"]), classes=["neg", "pos"])
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl"])
@pytest.mark.parametrize(
    ("columns", "named", "refusal"),
    [
        ({"Frage": FILMS, "label": LABELS}, {"text_column": "frage"}, "Frage.*--text-column"),
        ({"text": FILMS, "is_spam": LABELS}, {"label_column": "is_spam"}, "is_spam.*--label-column"),
        ({"text": FILMS, "label": [1] * 12, "trueLabel": LABELS}, {"label_column": "trueLabel"}, "disagree"),
        ({"title": FILMS, "body": FILMS[::-1], "label": LABELS}, {"text_column": ["title"]}, "both be the text"),
        ({"text": FILMS, "hypothesis": "yes", "label": LABELS}, {"text_column": "text"}, "pairs of texts"),
        ({"问题": FILMS, "类别": LABELS}, {"text_column": "问题", "label_column": "类别"}, "问题"),
    ],
)
def test_a_doubtful_column_is_asked_about_and_the_answer_is_taken(ending, columns, named, refusal):
    with pytest.raises(InputError, match=refusal):
        load_suite(path := table(ending, **columns))
    suite = load_suite(path, **named)
    assert (suite.texts, suite.y.tolist()) == (FILMS, LABELS)


def test_a_manifests_labels_are_asked_about_too():
    files = [write(f"{i}.png").name for i in range(4)]
    path = table("csv", file=files, breed=["pug", "collie"] * 2)
    with pytest.raises(InputError, match="'breed' could hold them"):
        load_suite(path)
    assert load_suite(path, label_column="breed").classes == ("collie", "pug")
    assert load_suite(path, label_column="none").y is None
    with pytest.raises(InputError, match="not a table"):
        load_suite(".", label_column="breed")


def test_the_command_takes_columns_and_prints_to_a_narrow_console(monkeypatch):
    write("m.py", MODEL)
    table("csv", ask=FILMS, answer=["暗", "明"] * 6, shop=["north"] * 12)
    command = "audit m.py:build t.csv --tests 12 --transformations case --text-column ask --label-column answer"
    refused = CliRunner().invoke(_app, [*command.split(), "--text-column", "shop", "--text-column", "answer"])
    assert refused.exit_code == 2 and "the two columns of each pair" in refused.output
    with Path("log").open("w", encoding="cp1252") as console, monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", console)
        patched.setattr(sys, "argv", ["dnntest", *command.split()])
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
    assert "\\u660e -> output 1" in Path("log").read_text("cp1252")
    assert json.loads(Path("audit/report.json").read_text("utf-8"))["clean_accuracy"] == 1


@pytest.mark.parametrize(
    ("last", "refusal"),
    [
        ("it was fine,unsure", "'it was fine' has 'unsure'"),
        ("it was fine,-1", "'it was fine' has '-1'"),
        ("Total,6", "line 14: the row 'Total'"),
        (",\nSzumma,6", "line 15: the row 'Szumma'"),
        ('Average,"0,5"', "line 14: the row 'Average'"),
    ],
)
def test_an_odd_row_is_named(last, refusal):
    write("t.csv", table("csv", text=FILMS, label=LABELS).read_text() + last)
    with pytest.raises(InputError, match=refusal):
        load_suite("t.csv", judge())


def test_numbers_that_name_classes_are_names():
    assert load_suite(table("csv", text=FILMS[:2], label=[1, 2]), judge(["1", "2", "3+"])).y.tolist() == [0, 1]


@pytest.mark.parametrize("header", [True, False])
def test_both_kinds_of_tab_separated_file(header):
    texts = ['"Never, he said', 'a "fine" film', '"Great"', 'six feet 2"']
    pd.DataFrame({"text": texts, "label": LABELS[:4]}).to_csv("quoted.tsv", sep="\t", index=False, header=header)
    write("plain.tsv", "text\tlabel\n" * header + "".join(f"{text}\t{i % 2}\n" for i, text in enumerate(texts)))
    assert load_suite("quoted.tsv").texts == load_suite("plain.tsv").texts == texts


@pytest.mark.parametrize(
    "form", ["{};{}", '"{}",{}', "{1},{0}", "{} .@{}", "{} :: {}", "{1}: {0}", "[{1}] {0}", "{1} {0}", "{} {}"]
)
def test_labels_in_a_file_of_lines_are_not_read_as_part_of_the_texts(form):
    lines = list(map(form.format, FILMS, LABELS))
    with pytest.raises(InputError, match="a label in each line"):
        load_suite(write("t.txt", "\n".join(lines)))
    assert load_suite("t.txt", label_column="none").texts == lines


def test_a_class_at_the_end_of_each_line_is_not_read_as_part_of_the_texts():
    lines = [f"{text} {['neg', 'pos'][label]}" for text, label in zip(FILMS, LABELS, strict=True)]
    with pytest.raises(InputError, match="a label in each line"):
        load_suite(write("t.txt", "\n".join(lines)), judge())


@pytest.mark.parametrize("form", ["Well, {}.", "{}, I think.", "It cost 10,00{1} and {0}", "@bob {} :)", "{} at 9:0{}"])
def test_prose_is_not_taken_for_labels(form):
    lines = list(map(form.format, FILMS, LABELS))
    assert load_suite(write("t.txt", "\n".join(lines)), judge()).texts == lines


@pytest.mark.parametrize("form", ["__label__{1} {0}", "{0}\t__label__{1}", '{{"text": "{}", "label": {}}}'])
def test_a_file_of_lines_that_states_its_labels_is_read(form):
    suite = load_suite(write("t.txt", "\n".join(map(form.format, FILMS, LABELS))))
    assert (suite.texts, suite.y.tolist()) == (FILMS, LABELS)


def test_every_file_in_a_folder_of_texts_is_read_or_counted():
    read = ["neg/1.md", "neg/2", "neg/3.md", "neg/alt.51060", "pos/5.TXT"]
    for name in [*read, "neg/6.html", "pos/README.md", "README.md"]:
        write(f"films/{name}", f"a film in {name}")
    Path("films/pos/7").write_bytes(b"\xff\xd8\xff")
    with pytest.warns(UserWarning, match="Skipped 4"):
        suite = load_suite("films", judge())
    assert (list(suite.ids), suite.y.tolist()) == (read, [0, 0, 0, 0, 1])
    assert set(suite.origin.skipped) == {"neg/6.html", "pos/7", "pos/README.md", "README.md"}
    with pytest.warns(UserWarning, match="Skipped 4"):
        films = load_suite("films")
    reader = Subject(lambda texts: [int("pos" in text) for text in texts], output="labels", classes=["neg", "pos"])
    assert audit(reader, films, tests=5, transformations=[Punctuation()]).preflight.skipped_inputs == 3


@pytest.mark.parametrize(
    ("labels", "classes", "refusal"),
    [
        (["B-", "A"], ["A", "B"], "No class is called 'B-'"),
        (["1-2", "other"], ["12", "other"], "No class is called '1-2'"),
        (["x 1", "other"], ["x 1,000", "other"], "No class is called 'x 1'"),
        ([-1, 0, 1], ["neg", "neutral", "pos"], "'-1' for a label, but a model's outputs are numbered 0"),
        ([1, 2], ["1 star", "2 stars", "3 stars"], "could mean '1 star' or output 1"),
        ([0, 1, 2], ["type 1", "type 2", "healthy"], "could mean 'type 1' or output 1"),
        ([1, 2], ["world", "sports", "business"], "1 could mean 'world' if its labels count from 1"),
    ],
)
def test_a_label_is_not_taken_for_a_class_that_it_resembles(labels, classes, refusal):
    with pytest.raises(InputError, match=refusal):
        load_suite(table("csv", text=FILMS[: len(labels)], label=labels), judge(classes))


def test_numbers_that_were_read_with_no_model_are_not_taken_for_outputs_with_other_numbers_for_names():
    path = table("csv", text=FILMS[:4], label=[0, 1, 2, 3])
    reordered = judge(["0", "1", "3", "2"])
    assert load_suite(path, reordered).y.tolist() == [0, 1, 3, 2]
    assert judge(["0", "1", "2", "3"]).labels(load_suite(path)).tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="the label 3 could mean output 3, or the class '3', which is output 2"):
        reordered.labels(load_suite(path))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([0, 1, 2], ["1 star", "2 stars", "3 stars"]),
        ([0, 1, 2], ["B2B", "B2C", "other"]),
        ([1, 2], ["LABEL_0", "LABEL_1", "LABEL_2"]),
        ([1, 1], ["neg", "pos"]),
    ],
)
def test_numbers_that_can_only_be_outputs_are_read(labels, classes):
    assert load_suite(table("csv", text=FILMS[: len(labels)], label=labels), judge(classes)).y.tolist() == labels


@pytest.mark.parametrize("read", [load_suite, read_boxes])
def test_one_xml_file_is_refused_with_the_formats_to_export(read):
    Path("annotations.xml").write_text('<annotations><image name="a.png"><box label="cat"/></image></annotations>')
    with pytest.raises(InputError, match="export the boxes as VOC, COCO or YOLO"):
        read("annotations.xml")


def test_classes_that_differ_only_in_case_stay_apart():
    classes = ["us", "US"]
    assert load_suite(table("csv", text=FILMS[:2], label=classes), judge(classes)).y.tolist() == [0, 1]
    assert load_suite(table("csv", file=[write("1.png"), write("2.png")], label=["a", "A"])).y.tolist() == [1, 0]


def test_mutate_takes_the_flags_that_its_refusals_name():
    write("net.py", READER)
    table("csv", Satz=FILMS, Note=[-1, 2] * 6)
    words = "mutate net.py:build t.csv --operator GF --number 2 --threshold 0 --text-column Satz --label-column Note"
    assert "--rename" in CliRunner().invoke(_app, words.split()).output
    assert CliRunner().invoke(_app, [*words.split(), "--rename", "-1=neg,2=pos"]).exit_code == 0
    assert np.load("mutants/kills.npz")["correct"].tolist() == [True, False] * 6


def test_a_heading_that_is_blank_or_unknown_is_asked_about():
    with pytest.raises(InputError, match=r"'column \(2\)' could hold them"):
        load_suite(table("csv", **{"text": FILMS, "": LABELS}))
    with pytest.raises(InputError, match=r"line 1: .* may be a header"):
        load_suite(table("tsv", Satz=FILMS, Klasse=["gut", "mies"] * 6))


def test_rows_of_noughts_and_ones_are_not_lists_of_outputs():
    subject = Subject(lambda texts: torch.zeros(len(texts), 3), task="multilabel", output="logits")
    subject.predict(Suite(FILMS))
    rows = [[0, 0, 1], [1, 1, 0], [0, 0, 0]]
    for ending in ("jsonl", "csv"):
        assert subject.labels(load_suite(table(ending, text=FILMS[:3], labels=rows))).tolist() == rows
    assert subject.labels(load_suite(table("jsonl", text=FILMS[:3], labels=[[2], [0, 1], []]))).tolist() == rows


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("shift_jis", "つまらない"), ("big5", "太難看了"), ("cp1250", "Słaba fabuła"), ("cp1254", "Sıkıcı ve yavaş")],  # noqa: RUF001
)
def test_an_encoding_that_is_not_stated_is_refused(encoding, text):
    Path("t.csv").write_text(f"text,label\nfine,1\n{text},0\n", encoding)
    with pytest.raises(InputError, match=r"line 3: .* Save it as UTF-8"):
        load_suite("t.csv")


def test_chinese_has_words():
    things = ["故事", "音乐", "演员", "导演", "画面", "结局", "节奏", "对白"]
    texts = [f"{a}和{b}{'广告' * (i % 2)}" for i, (a, b) in enumerate((a, b) for a in things for b in things)]
    subject = Subject(
        lambda batch: torch.tensor([[0.0, 4.0 * ("广告" in text) - 2] for text in batch]), output="logits"
    )
    suite = Suite(texts, [0, 1] * 32)
    found = audit(subject, suite, tests=10, transformations=[Punctuation()]).findings
    assert [finding.name for finding in found if finding.kind == "shortcut"] == ["1, “广告”"]
    gap = group_gaps(subject, suite[::2], {"plain": ["故事"], "paid": ["广告"]})["gap"].item()
    assert gap == pytest.approx(-math.tanh(1))  # the sigmoid of -2, less that of 2


def test_odd_ids_and_columns_are_audited_and_pair_with_their_baseline():
    rows = [{"id": f"a{i}", "text": FILMS[i], "label": LABELS[i], "by\ud83d": "ana\ud83d"} for i in range(12)]
    rows[0]["id"] = "cut\ud83d"
    rows[1]["id"] = "1,2,3,4,5,6\n7,8,9,1,2,3"
    rows[2]["text"] = "dull \ud83d"
    suite = load_suite(write("t.jsonl", "\n".join(map(json.dumps, rows))))
    report = audit(judge(), suite, tests=24, transformations=[Case()])
    assert suite.ids[0] == "cut\\ud83d"
    assert set(read_baseline(report.save("audit")).tests["source"]) == set(suite.ids)


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_odd_bytes_in_any_name_of_a_folder():
    odd = os.fsdecode(b"caf\xe9")
    for i in range(6):
        write(f"{odd}/{[odd, 'tea'][i % 2]}/{odd}{i}.png")
    write(f"{odd}/tea/{odd}.txt")
    subject = Subject(lambda x: [0] * len(x), output="labels", classes=[odd, "tea"], preprocessing=Preprocessing())
    with pytest.warns(UserWarning, match="Skipped 1"):
        report = audit(subject, load_suite(odd), tests=6, transformations=[Brightness()])
    assert report.preflight.images == 6 and (report.save(f"{odd} audit") / "report.html").is_file()


def yolo(*images):
    for image in images:
        write(f"{image}.png")
        write(f"{image.replace('images', 'labels')}.txt", ROW)


@pytest.mark.parametrize(
    ("file", "settings", "images"),
    [
        ("set/data.yaml", "val: images/b", ["2.png", "night/3.png"]),
        ("set/data.yaml", "val: ../images/a", ["1.png"]),
        ("set/data.yaml", "val: [images/a, images\\b\\night]", ["a/1.png", "b/night/3.png"]),
        ("set/data.yaml", "val: some.txt", ["2.png"]),
        ("set/data.yaml", "path: /nowhere/set\nval: images/a", ["1.png"]),
        ("configs/cars.yml", "path: ../set\nval: images/a", ["1.png"]),
        ("configs/cars.yml", "path: set\nval: images/a", ["1.png"]),
    ],
)
def test_yolos_settings_say_which_images_and_names(file, settings, images):
    yolo("set/images/val/0", "set/images/a/1", "set/images/b/2", "set/images/b/night/3")
    write("set/some.txt", "./images/b/2.png\n")
    write("set/classes.txt", "yes\nno")
    boxes = read_boxes(write(file, f"{settings}\ntest: images/val\nnames: [no, yes]"))
    assert list(boxes["image"]) == images and set(boxes["name"]) == {"no"}
    assert boxes[CORNERS].iloc[0].tolist() == [16, 24, 48, 40]
    assert load_suite(file, split="test").ids == ("0.png",)


@pytest.mark.parametrize(
    ("settings", "row", "refusal"),
    [
        ("train: images/a\nnames: [car]", ROW, "key 'val'"),
        ("val: images/gone\nnames: [car]", ROW, "key 'val': there is no"),
        ("val: images/a\nnc: 2\nnames: [car]", ROW, "'nc' is '2'"),
        ("val: images/a\nnames: {1: car}", ROW, "key 'names'"),
        ("val: images/a\nnames: [car]", "0 0.5 0.5 0.5 0.25 0.78", "line 1: the sixth number"),
    ],
)
def test_what_yolos_files_leave_open_is_refused_by_key(settings, row, refusal):
    yolo("images/a/1")
    write("labels/a/1.txt", row)
    with pytest.raises(InputError, match=refusal):
        read_boxes(write("data.yaml", settings))


def coco(name="coco.json", **more):
    mark = {"image_id": 1, "category_id": 1, "bbox": [12, 27, 40, 10]} | more
    images = [{"id": 1, "file_name": write("a.png").name}]
    categories = [{"id": 1, "name": "pen"}]
    return write(name, json.dumps({"images": images, "annotations": [mark], "categories": categories}))


def voc(more="", name="pen"):
    box = "<bndbox><xmin>13</xmin><ymin>28</ymin><xmax>52</xmax><ymax>37</ymax></bndbox>"
    write("a.png")
    return write("voc/a.xml", f"<annotation><object><name>{name}</name>{box}{more}</object></annotation>").parent


def test_a_rotated_box_becomes_the_upright_one_around_it():
    wide = 20 * math.sqrt(3) / 2 + 5 / 2
    high = 20 / 2 + 5 * math.sqrt(3) / 2  # half of each side, after 30 degrees
    attribute = "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>"
    for source in (coco(attributes={"rotation": 30}), voc(attribute)):
        assert np.allclose(read_boxes(source)[CORNERS], [32 - wide, 32 - high, 32 + wide, 32 + high])
    for source in (coco(angle=0.5), voc("<angle>0.5</angle>")):
        with pytest.raises(InputError, match="is rotated"):
            read_boxes(source)


@pytest.mark.parametrize("key", ["bbox", "iscrowd", "segmentation", "image_id", "bbox_mode"])
def test_a_refusal_of_coco_names_the_entry_and_key(key):
    with pytest.raises(InputError, match=rf"annotations\[0\] .*'{key}'"):
        read_boxes(coco(**{key: [1, "x"]}))


def test_voc_is_read_in_the_encoding_that_it_states():
    file = voc(name="钢笔") / "a.xml"
    file.write_text('<?xml version="1.0" encoding="GBK"?>' + file.read_text("utf-8"), "gbk")
    assert list(read_boxes("voc")["name"]) == ["钢笔"]


def test_annotations_are_known_by_what_they_hold(monkeypatch):
    write("a.png"), write("annotations.json", '{"camera": "front"}'), write("a.xml", "<camera/>")
    assert load_suite(".", kind="scenes").y is None
    write("a.json", '{"shapes": [{"label": "pen", "points": [[1, 2], [3, 4]]}]}')
    with pytest.raises(InputError, match=r"a\.json seems to hold boxes"):
        load_suite(".", kind="scenes")
    coco("val.json")
    assert load_suite(".", kind="scenes").classes == ("pen",)
    monkeypatch.setattr(scenes, "_MOST_IMAGES", 1)
    write("bare/1.png"), write("bare/2.png")
    with pytest.raises(InputError, match="has 2 images"):
        load_suite("bare", kind="scenes")


def turned(orientations, *, on_stored):
    """Annotations of photos with these tags, and where Pillow says that each upright one has its object."""
    images = []
    marks = []
    right = {}
    for tag in orientations:
        (photo := Image.new("L", (80, 60))).paste(255, (5, 8, 25, 15))
        (exif := Image.Exif())[274] = tag
        photo.save(name := f"{tag}.png", exif=exif)
        with Image.open(name) as saved:
            upright = ImageOps.exif_transpose(saved)
        right[name] = upright.getbbox()
        drawn = photo if on_stored else upright
        x0, y0, x1, y1 = drawn.getbbox()
        images.append({"id": tag, "file_name": name, "width": drawn.width, "height": drawn.height})
        marks.append({"image_id": tag, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]})
    contents = {"images": images, "annotations": marks, "categories": [{"id": 1, "name": "card"}]}
    return write("coco.json", json.dumps(contents)), right


@pytest.mark.parametrize("on_stored", [True, False])
def test_boxes_lie_on_their_objects_under_every_orientation(on_stored):
    file, right = turned(range(1, 9), on_stored=on_stored)
    assert {row.image: (row.x0, row.y0, row.x1, row.y1) for row in read_boxes(file).itertuples()} == right
    with pytest.warns(UserWarning, match=r"3\.png: has an EXIF tag"):
        assert list(read_boxes(turned([1, 3], on_stored=on_stored)[0])["image"]) == ["1.png"]


def test_names_beside_numbers_decide_the_class():
    subject = Subject(lambda texts: [0] * len(texts), output="labels", classes=["negative", "positive"])
    table = write("films.csv", "text,label,label_name\na good film,0,positive\na dull film,1,negative\n")
    assert load_suite(table, subject).y.tolist() == [1, 0]


def test_an_archives_classes_name_its_numbers():
    subject = Subject(lambda x: [0] * len(x), output="labels", classes=["cat", "dog"], preprocessing=Preprocessing())
    np.savez("pets.npz", x=np.zeros((3, 3, 8, 8), np.uint8), y=[0, 0, 1], classes=["dog", "cat"])
    assert load_suite("pets.npz", subject).y.tolist() == [1, 1, 0]


def test_an_archives_numbers_may_be_the_names_of_classes():
    subject = Subject(lambda x: [0] * len(x), output="labels", classes=["1", "10", "2"], preprocessing=Preprocessing())

    def read(**labels):
        np.savez("parts.npz", x=np.zeros((3, 3, 8, 8), np.uint8), **labels)
        return load_suite("parts.npz", subject).y.tolist()

    assert read(y=[1, 2, 10]) == read(y=[0, 2, 1]) == [0, 2, 1]
    with pytest.raises(InputError, match="could mean the class '1' or output 1"):
        read(y=[1, 2, 2])
    assert read(y=["1", "2", "2"]) == [0, 2, 2]
    assert read(y=[1, 2, 2], classes=subject.classes) == [1, 2, 2]


@pytest.mark.parametrize("content", [b'{"question": "a", "answer": "b"}\n{broken\n', b"\xff\xfa", b'{"other": 1}\n'])
def test_a_refusal_names_a_file_of_questions_once(content):
    Path("asked.jsonl").write_bytes(content)
    with pytest.raises(InputError) as raised:
        load_suite("asked.jsonl", Subject(sorted, task="generation"))
    assert str(raised.value).count("asked.jsonl") == 1


def test_a_reference_that_fits_two_folders_of_images_is_refused():
    for folder, shade in {"test": 0, "train": 200}.items():
        Path(folder).mkdir()
        Image.new("RGB", (16, 16), (shade,) * 3).save(f"{folder}/a.png")
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 8, 8]}
    coco = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [box], "categories": [{"id": 1, "name": "cat"}]}
    Path("train/boxes.json").write_text(json.dumps(coco))
    detector = Subject(sorted, task="detection", classes=["cat"])
    inputs = Inputs("", "test.json", None, None, 0, image_folder=Path("test"))
    with pytest.raises(InputError, match="others of the same names"):
        inputs.reference(detector, "train/boxes.json")
    Path("test/a.png").rename("test/b.png")
    assert inputs.reference(detector, "train/boxes.json").x[0].min() > 0.5


def test_yolo_rows_need_no_zero_before_the_point():
    for folder, row in {"with": ROW, "without": ROW.replace("0.", ".")}.items():
        write(f"{folder}/images/val/a.png")
        write(f"{folder}/labels/val/a.txt", row)
    assert read_boxes("without/labels/val").values.tolist() == read_boxes("with/labels/val").values.tolist()


def test_a_deleted_voc_object_is_left_out():
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    objects = [f"<object><name>cat</name><deleted>{deleted}</deleted>{box}</object>" for deleted in (0, 1)]
    write("voc/a.png")
    write("voc/a.xml", f"<annotation><filename>a.png</filename>{''.join(objects)}</annotation>")
    assert len(read_boxes("voc")) == 1


def test_a_split_keeps_the_rows_of_the_whole_table():
    rows = ["text,label,split", '"one\ntwo\nthree",1,val', "four,1,test", '"five\nsix",0,val', "seven,7,test"]
    path = write("all.csv", "\n".join(rows))
    assert list(load_suite(path, split="test").origin.rows.values()) == [3, 5]
    with pytest.raises(InputError, match="in row 5, the text 'seven'"):
        load_suite(path, Subject(len, classes=["bad", "good"], output="labels"), split="test")


def test_a_measurement_that_is_no_number_is_refused_by_its_row():
    path = write("weights.csv", "text,label\na cat,4.5\na dog,12 kg")
    with pytest.raises(InputError, match="Row 3: The label '12 kg'"):
        load_suite(path, Subject(len, task="regression", threshold=1))


def test_yolos_count_of_classes_bounds_its_rows():
    write("images/val/0.png")
    write("labels/val/0.txt", "2 .5 .5 .4 .4")
    with pytest.raises(InputError, match="line 1: there is no class 2"):
        load_suite(write("data.yaml", "val: images/val\nnc: 2"))


def test_an_archive_is_not_taken_for_text_in_another_encoding():
    path = Path(shutil.make_archive("packed", "zip", write("sheets/texts.csv", "text\nfine").parent))
    with pytest.raises(InputError, match="Unpack it"):
        load_suite(path.rename("texts.csv"))


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("heading", "training", "held_out", "split"),
    [
        ("is_training_image", 1, 0, "test"),
        ("is_test", "no", "yes", "test"),
        ("is_test", "nein", "ja", "ja"),
        ("train", True, False, "test"),
        ("split", "训练集", "测试集", "测试集"),
        ("Data Split", "entrenamiento", "prueba", "prueba"),
        ("partition", 0, 2, "2"),
        ("part", "trn", "tst", "tst"),
    ],
)
def test_a_column_of_splits_is_asked_about_whatever_it_holds(ending, heading, training, held_out, split):
    path = table(ending, text=FILMS, label=LABELS, **{heading: [training] * 8 + [held_out] * 4})
    with pytest.raises(InputError, match=f"column '{heading}' divides them.*--split"):
        load_suite(path)
    assert load_suite(path, split=split).texts == FILMS[8:]


@pytest.mark.parametrize(
    "column", [{"split": "prueba"}, {"split": ["Test", "test"] * 6}, {"test": ["a", "b"] * 6}, {"stock_split": LABELS}]
)
def test_a_column_that_divides_no_splits_is_not_asked_about(column):
    assert len(load_suite(table("csv", text=FILMS, label=LABELS, **column))) == 12


@pytest.mark.parametrize("classes", [("neg", "pos"), ("0", "1"), ("no", "yes")])
def test_a_second_column_of_the_same_classes_is_asked_about(classes):
    labels = [*classes] * 12
    corrected = [classes[1], *labels[1:]]
    path = table("csv", text=FILMS * 2, label=labels, corrected=corrected)
    with pytest.raises(InputError, match=r"'label' and 'corrected' could both be the label.*--label-column"):
        load_suite(path)
    assert load_suite(path, label_column="corrected").y[0] == 1
    assert load_suite(path, label_column="label").y[0] == 0
    assert len(load_suite(table("csv", text=FILMS * 2, label=labels, checked=["", *labels[1:]]))) == 24


@pytest.mark.parametrize("values", [("0", "1"), ("no", "yes")])
def test_an_unrelated_flag_is_not_taken_for_labels(values):
    path = table("csv", text=FILMS * 2, label=[*values] * 12, verified=sorted([*values] * 12))
    assert len(load_suite(path)) == 24


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["Отлично", "رائع", "ดีมาก"])
def test_one_word_of_unmarked_utf16_is_refused(word, encoding):
    write("p/neg/a.txt", "a stray \x08 is still text")
    assert len(load_suite("p")) == 1
    write("p/pos/a.txt").write_text(word, encoding)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load_suite("p")


def move_to_icloud(name):
    Path(name).rename(Path(name).with_name(f".{Path(name).name}.icloud"))


@pytest.mark.parametrize("ending", ["png", "txt"])
def test_an_input_that_is_only_in_icloud_is_skipped(ending):
    write(f"p/neg/1.{ending}", "dull")
    move_to_icloud(write(f"p/pos/2.{ending}"))
    with pytest.warns(UserWarning, match="Skipped 1 of 2.*Download Now"):
        assert list(load_suite("p").origin.skipped) == [f"pos/2.{ending}"]
    move_to_icloud(f"p/neg/1.{ending}")
    with pytest.raises(InputError, match="Download Now"):
        load_suite("p")


@pytest.mark.parametrize("source", ["data.yaml", "labels/val"])
def test_labels_that_are_only_in_icloud_do_not_mean_an_empty_scene(source):
    yolo("images/val/1", "images/val/2")
    write("data.yaml", "val: images/val\nnames: [car]")
    move_to_icloud("images/val/2.png")
    with pytest.warns(UserWarning, match=r"2\.png: is in iCloud"):
        assert load_suite(source).ids == ("1.png",)
    move_to_icloud("labels/val/2.txt")
    with pytest.raises(InputError, match=r"2\.txt: is in iCloud"):
        load_suite(source)


@pytest.mark.parametrize("split", [None, "val"])
@pytest.mark.parametrize("form", ["{}", "JPEGImages/{}.png", "{}.xml", "{}  1"])
def test_a_listed_image_with_no_xml_is_skipped(form, split):
    voc()
    write("b.png")
    write("ImageSets/Main/val.txt", "\n".join(form.format(stem) for stem in ("a", "b", "lost")))
    write("ImageSets/Main/train.txt", "elsewhere")
    with pytest.warns(UserWarning, match="Skipped 2 of 3.*has no XML file"):
        suite = load_suite("voc", split=split)
    assert (suite.ids, list(suite.origin.skipped)) == (("a.png",), ["b.png", "lost"])


@pytest.mark.parametrize("source", ["data.yaml", "labels/val"])
def test_a_file_of_labels_with_no_image_is_named_and_counted(source):
    yolo("images/val/1", "images/val/2")
    write("labels/val/3.txt", ROW)
    write("data.yaml", "val: images/val\nnames: [car]")
    with pytest.warns(UserWarning, match=r"the image that 3\.txt labels: is not in val"):
        suite = load_suite(source)
    box = torch.tensor([[16, 24, 48, 40, 0.9, 0]])
    detector = Subject(lambda x: [box] * len(x), task="detection", classes=["car"])
    assert audit(detector, suite, tests=2, transformations=[Brightness()]).preflight.skipped_inputs == 1


@pytest.mark.parametrize("bbox", [[0.2, 0.2, 0.3, 0.4], [0.7, 0.7, 0.9, 0.9]])
def test_coco_boxes_in_shares_are_refused_as_such(bbox):
    with pytest.raises(InputError, match=r"shares of its image.*Multiply"):
        read_boxes(coco(bbox=bbox))


@pytest.mark.parametrize("subject", [None, judge()])
@pytest.mark.parametrize("ending", ["png", "txt"])
def test_an_empty_class_folder_is_refused(ending, subject):
    write(f"p/neg/1.{ending}", "dull")
    write("p/reports/audit/.dnntest/lock")
    assert len(load_suite("p", subject)) == 1
    write("p/pos/.gitkeep")
    with pytest.raises(InputError, match="pos holds no inputs"):
        load_suite("p", subject)


@pytest.mark.filterwarnings("ignore:Skipped")
def test_notes_do_not_fill_a_class_folder_and_a_spare_folder_does_no_harm():
    write("p/neg/1.png")
    write("p/pos/README.md")
    with pytest.raises(InputError, match="pos holds no inputs"):
        load_suite("p", judge())
    write("p/pos/2.png")
    Path("p/New folder").mkdir()
    assert len(load_suite("p", judge())) == 2


@pytest.mark.parametrize("mask", ["masks/1.png", "Labels/1_mask.png", "images/1_mask.png"])
def test_masks_are_not_read_as_a_class(mask):
    write("p/images/1.png")
    write(f"p/{mask}")
    with pytest.raises(InputError, match="--task segmentation"):
        load_suite("p")


@pytest.mark.parametrize("ending", ["csv", "tsv"])
def test_a_header_in_unknown_words_is_answered_with_both_options(ending):
    with pytest.raises(InputError, match=r"If the first line is a header.*--text-column NAME and --label-column"):
        load_suite(table(ending, **{"评论": FILMS, "标签": LABELS}))


def test_a_header_that_returns_in_another_order_is_refused_by_its_line():
    with pytest.raises(InputError, match="line 3: the header is repeated"):
        load_suite(write("t.csv", "text,label\ndull,neg\nlabel,text\npos,good"))


COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0)]
ROADS = Subject(lambda x: x, task="segmentation", classes=["background", "road", "car"])
LEGENDS = {
    "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncar:128,0,0::\nroad:0,128,0::\n",
    "label_colors.txt": "128 0 0\tCar\n0 128 0\t\tRoad\n0 0 0\tBackground\n",
    "class_dict.csv": "name,r,g,b\nCar,128, 0, 0\nRoad,0, 128, 0\nBackground,0, 0, 0\n",
    "id2label.json": '{"2": "road", "0": "background", "1": "car", "255": "ignore"}',
    "codes.txt": "background\ncar\nroad\n",
}


def write_mask(mode, root="d", stem="1"):
    """An image, and its mask with background in the first row, a car in the second, and road below."""
    write(f"{root}/images/{stem}.png")
    numbers = np.full((64, 64), 2, np.uint8)
    numbers[:2] = [[0], [1]]
    mask = Image.fromarray(numbers)
    if mode != "L":
        mask.putpalette(np.ravel(COLOURS).tolist())
    mask.convert(mode).save(write(f"{root}/masks/{stem}.png"))


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
@pytest.mark.parametrize("legend", LEGENDS)
def test_a_legend_says_which_class_is_which(legend, mode):
    write_mask(mode, "d/val")
    write(f"d/{legend}", LEGENDS[legend])
    refusals = {
        ("label_colors.txt", "L"): "gives only colours",
        ("class_dict.csv", "L"): "gives only colours",
        ("id2label.json", "RGB"): "which colour is which class",
        ("codes.txt", "RGB"): "which colour is which class",
    }
    if refusal := refusals.get((legend, mode)):
        with pytest.raises(InputError, match=refusal):
            load_suite("d", ROADS, split="val")
    else:
        assert load_suite("d", ROADS, split="val").y[0].pixels[:3, 0].tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("mode", "labelmap", "refusal"),
    [
        ("RGB", "background:0,0,0::\ncar:128,0,0::", r"\(0, 128, 0\).*no classes"),
        ("RGB", "background:0,0,0::\ncar:128,0,0::\nbus:128,0,0::", "to 2 classes"),
        ("RGB", "background:0,0,0::\ncar:red::", "line 2"),
        ("L", "car:128,0,0::\nroad:0,128,0::\nbackground:0,0,0::", "could be numbers or colours"),
    ],
)
def test_what_a_legend_leaves_open_is_refused(mode, labelmap, refusal):
    write_mask(mode)
    write("d/images/2.png")
    write("d/masks/2.png")  # all black
    write("d/labelmap.txt", labelmap)
    with pytest.raises(InputError, match=refusal):
        load_suite("d", ROADS)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_legend_of_colours_may_have_another_order_than_one_of_numbers(mode):
    write_mask(mode)
    for legend in ("codes.txt", "class_dict.csv"):
        write(f"d/{legend}", LEGENDS[legend])
    assert load_suite("d", ROADS).y[0].pixels[:3, 0].tolist() == [0, 2, 1]


def test_masks_that_are_listed_for_training_are_not_mixed_with_others():
    for stem in "12":
        write_mask("L", stem=stem)
    write("d/ImageSets/Segmentation/train.txt", "1\n")
    with pytest.raises(InputError, match="1 of the 2 images are for training"):
        load_suite("d", ROADS)
    assert load_suite("d", ROADS, split="train").ids == ("1.png",)


def test_a_listed_image_with_no_mask_is_skipped():
    write_mask("L")
    write("d/images/2.png")
    write("d/ImageSets/Segmentation/val.txt", "1\n2\n3\n")
    with pytest.warns(UserWarning, match="Skipped 2 of 3"):
        assert list(load_suite("d", ROADS).origin.skipped) == ["2.png", "the image of 3"]


def test_yolos_files_are_found_in_any_letter_case():
    yolo("images/val/1")
    write("images/val/2.png")
    write("labels/val/2.TXT", ROW)
    write("labels/val/Classes.TXT", "car")
    assert list(read_boxes("labels/val")["name"]) == ["car", "car"]
    assert list(read_boxes(write("data.yaml", "val: images/val\nnames: [car]"))["image"]) == ["1.png", "2.png"]


@pytest.mark.parametrize("legend", ["labelmap.txt", "id2label.json", "codes.txt"])
def test_legends_and_lists_are_found_in_any_letter_case(legend):
    for stem in "12":
        write_mask("P", stem=stem)
    write(f"d/{legend.upper()}", LEGENDS[legend])
    write("d/imagesets/segmentation/val.TXT", "2\n")
    suite = load_suite("d", ROADS)
    assert suite.ids == ("2.png",) and suite.y[0].pixels[:3, 0].tolist() == [0, 2, 1]


LABELME = json.dumps({"shapes": [{"label": "car", "points": [[1, 1], [9, 1], [9, 9]]}]})


@pytest.mark.parametrize("source", ["data.yaml", "labels/val"])
@pytest.mark.parametrize(
    ("file", "boxes", "no_boxes"),
    [
        ("images/val/2.XML", "<annotation><bndbox><xmin>1</xmin></bndbox></annotation>", "<annotation></annotation>"),
        ("labels/val/2.json", LABELME, '{"shapes": []}'),
        ("images/val/2.png.txt", ROW, "a street at night"),
    ],
)
def test_an_image_with_boxes_in_another_file_is_no_background(source, file, boxes, no_boxes):
    yolo("images/val/1")
    write("images/val/2.png")
    write("data.yaml", "val: images/val\nnames: [car]")
    write(file, no_boxes)
    assert load_suite(source, kind="scenes").ids == ("1.png", "2.png")
    write(file, boxes)
    with pytest.raises(InputError, match=f"no 2.txt.*{Path(file).name} holds boxes"):
        load_suite(source, kind="scenes")


@pytest.mark.parametrize(("file", "outlines"), [("d/1.json", LABELME), ("d/1.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5")])
def test_a_segmenters_images_are_not_unlabelled_beside_outlines(file, outlines):
    write("d/1.png")
    write("d/1.txt", ROW)
    write("d/1.json", '{"camera": "front", "points": 3}')
    assert load_suite("d", ROADS).y is None
    write(file, outlines)
    with pytest.raises(InputError, match="seems to hold outlines"):
        load_suite("d", ROADS)


@pytest.mark.parametrize("train", ["images/a", "images", "./images/../images/a/", "some.txt"])
def test_validation_images_that_were_trained_on_must_be_asked_for(train):
    yolo("images/a/1", "images/b/1")
    write("some.txt", "./images/a/1.png")
    write("data.yaml", f"train: {train}\nval: images/a\nnames: [car]")
    with pytest.raises(InputError, match=r"under 'train' too.*--split val"):
        load_suite("data.yaml")
    assert len(load_suite("data.yaml", split="val")) == 1
    for elsewhere in ("images/b", "gone"):
        assert len(load_suite(write("data.yaml", f"train: {elsewhere}\nval: images/a\nnames: [car]"))) == 1


@pytest.mark.parametrize(
    ("numbers", "names", "expected"),
    [
        ([0, 1, 255], {0: "background", 1: "road", 255: "car"}, [0, 1, 2]),
        ([0, 255], {0: "road", 255: "car"}, [1, 2]),
        ([0, 255], {0: "road", 255: "Ignore_Index"}, [1, -1]),
        ([254, 255], {number: f"thing {number}" for number in range(300)} | {254: "road", 255: "car"}, [1, 2]),
    ],
)
def test_255_is_what_the_legend_calls_it(numbers, names, expected):
    write("d/images/1.png")
    Image.fromarray(np.resize(np.uint8(numbers), (64, 64))).save(write("d/masks/1.png"))
    write("d/id2label.json", json.dumps(names))
    truth = ROADS.truth(load_suite("d", ROADS))
    assert truth[0].pixels[0, : len(numbers)].tolist() == expected


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("label2id.json", '{"background": 0, "car": 1, "road": 2}', [0, 2, 1]),
        ("classes.csv", "id,name\n0,background\n1,car\n2,road\n", [0, 2, 1]),
        ("masks/key.txt", "# number and name\n0 background\n2 road\n1 car\n", [0, 2, 1]),
        ("labels.txt", "background\nroad\ncar\n", [0, 1, 2]),
        ("config.yaml", "epochs: 10\nclasses:\n  - background\n  - road\n  - car\n", [0, 1, 2]),
        ("colours.csv", "id,name,hex\n0,background,black\n1,road,grey\n2,car,red\n", [0, 1, 2]),
        ("weights.json", '{"car": 2.5, "road": 1.0, "background": 0.1}', [0, 1, 2]),
        ("seen.csv", "file,most,least\n1.png,road,car\n", [0, 1, 2]),
        ("README.txt", "car\nroad\n", [0, 1, 2]),
        ("labels.txt", "background\ncar\nroad\n", None),
        ("labels.txt", "unlabelled\nbackground\nroad\ncar\n", None),
        ("meta.json", '{"classes": [{"id": 1, "name": "car"}, {"id": 2, "name": "road"}]}', None),
    ],
)
def test_a_legend_under_another_name_is_read_or_refused(file, text, expected):
    write_mask("L")
    write(f"d/{file}", text)
    if expected:
        assert load_suite("d", ROADS).y[0].pixels[:3, 0].tolist() == expected
    else:
        with pytest.raises(InputError, match=f"{file} names the model's classes"):
            load_suite("d", ROADS)


@pytest.mark.parametrize("task", ["classification", "detection", "segmentation"])
def test_each_further_page_of_a_tiff_is_skipped(task):
    page = Image.open(write("d/1.png"))
    page.save("d/scans.TIF", save_all=True, append_images=[page, page.reduce(4), page])
    page.save("d/phone.jpg", "MPO", save_all=True, append_images=[page])
    with pytest.warns(UserWarning, match="Skipped 2 of 5"):
        suite = load_suite("d", Subject(lambda x: x, task=task, classes=["road", "car"]))
    assert list(suite.origin.skipped) == ["scans.TIF, page 2", "scans.TIF, page 3"]


def coco_of(images, **more):
    outline = {"category_id": 1, "bbox": [1, 1, 8, 8], "segmentation": [[1, 1, 9, 1, 9, 9, 1, 9]]} | more
    listed = [{"id": i, **image} for i, image in enumerate(images)]
    marks = [{"image_id": i, **outline} for i in range(len(images))]
    categories = [{"id": 1, "name": "car"}]
    return write("coco.json", json.dumps({"images": listed, "annotations": marks, "categories": categories}))


def test_splits_are_known_in_paths_keys_and_arrays():
    splits = ["train", "test", "train", "train"]
    paths = [write(f"photos/{split}/{i}.png").as_posix() for i, split in enumerate(splits)]
    images = [{"file_name": write(f"{i}.png").name, "split": split} for i, split in enumerate(splits)]
    np.savez("a.npz", x=np.zeros((4, 8, 8)), y=[0, 1, 0, 0], subset=splits, notes=np.array([{}] * 4))
    sources = [
        (table("csv", file=paths, label=list("abab")), None, "the folder of each file"),
        (table("jsonl", text=FILMS[:4], label=LABELS[:4], meta=[{"split": one} for one in splits]), None, "meta.split"),
        (coco_of(images), None, "key 'split'"),
        (coco_of(images), ROADS, "key 'split'"),
        ("a.npz", None, "array 'subset'"),
    ]
    for source, subject, divider in sources:
        with pytest.raises(InputError, match=f"mixes training.*{divider}"):
            load_suite(source, subject)
        assert len(load_suite(source, subject, split="test")) == 1
    assert load_suite("a.npz", split="test").y.tolist() == [1]
    assert len(load_suite(table("csv", file=paths, label=list("abab"), split="test"))) == 4


def test_a_class_called_train_is_no_split():
    paths = [write(f"test/{name}/1.png").as_posix() for name in ("train", "bus")]
    assert len(load_suite(table("csv", file=paths, label=["train", "bus"]))) == 2


@pytest.mark.parametrize("subject", [None, ROADS])
def test_a_models_answers_in_cocos_form_are_not_the_truth(subject):
    images = [{"file_name": write("1.png").name}]
    assert len(load_suite(coco_of(images, score=1.0), subject)) == 1
    with pytest.raises(InputError, match="a model's answers"):
        load_suite(coco_of(images, score=0.83), subject)


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_texts_are_read_beside_the_names_of_absent_images(ending):
    path = table(ending, text=FILMS, label=LABELS, image=[f"post{i}.jpg" for i in range(12)])
    assert load_suite(path, judge()).texts == FILMS
    with pytest.raises(InputError, match=r"none of its files is there.*--text-column"):
        load_suite(path, Subject(lambda x: x, preprocessing=Preprocessing(size=(8, 8))))


@pytest.mark.parametrize(
    ("file", "text", "refusal"),
    [
        ("t.jsonl", '[{"text": "fine", "label": 1}]', "one JSON list"),
        ("data.yaml", "val: images\nnames:\n\t0: car", "line 3.*in place of the tab"),
        ("data.yaml", "val: images\nnames:\n\xa0\xa00: car", "line 3.*no-break"),
        ("data.yaml", "val:\xa0images\nnames: [car]", "line 1.*no-break"),
        ("t.csv", 'text,label\n"a \\"fine\\" film, really",1\n', "line 2.*backslash"),
        ("t.csv", 'text,label\n"yes, a \\"fine\\" film",1\n', "line 2.*backslash"),
    ],
)
def test_a_slip_of_syntax_is_refused_by_its_cause(file, text, refusal):
    with pytest.raises(InputError, match=refusal):
        load_suite(write(file, text))


@pytest.mark.parametrize("heading", ["aspect", "about"])
def test_a_column_that_decides_a_repeated_texts_label_is_asked_about(heading):
    twice = [f"food {i // 2} was good, but the service was slow" for i in range(12)]
    with pytest.raises(InputError, match=f"'text' and '{heading}' could both be the text"):
        load_suite(table("csv", text=twice, label=LABELS, **{heading: ["service", "food"] * 6}), judge())
    assert len(load_suite(table("csv", text=FILMS, label=LABELS, about=["plot", "cast"] * 6), judge())) == 12


def test_the_column_that_holds_the_models_classes_is_named():
    path = table("tsv", Target=["tax"] * 6 + ["war"] * 6, Tweet=FILMS, Side=["neg", "pos"] * 6)
    with pytest.raises(InputError, match="--label-column 'Side'"):
        load_suite(path, judge())
    assert load_suite(path, judge(), label_column="Side").y.tolist() == LABELS
    with pytest.raises(InputError, match="'Target' and 'Stance' could both be the label"):
        load_suite(table("tsv", Target=["tax"] * 6 + ["war"] * 6, Tweet=FILMS, Stance=["neg", "pos"] * 6))


def test_a_line_with_two_labels_is_named():
    with pytest.raises(InputError, match=r"row 2.*several labels"):
        load_suite(write("t.txt", "__label__pos a good film\n__label__neg __label__pos a mixed film\n"), judge())


def test_a_stray_quote_is_found_where_the_rows_are_sorted_by_label():
    rows = ["text,label", "dull,neg", '"Jaws is good,pos', "so good,pos", "quite good,pos", 'dull at 15",neg']
    with pytest.raises(InputError, match="line 3: a quote runs on"):
        load_suite(write("t.csv", "\n".join(rows)))


def test_a_folder_and_its_files_may_code_their_accents_differently():
    Path("cafe\u0301").mkdir()
    Image.new("L", (8, 8)).save("cafe\u0301/\xe9.png")
    assert len(load_suite(write("t.csv", "file,label\ncaf\xe9/\xe9.png,a\n"))) == 1


@pytest.mark.parametrize("key", ["classes", "target_names", "ClassNames"])
def test_an_archive_names_its_classes_under_any_usual_key(key):
    np.savez("a.npz", x=np.zeros((2, 4, 4), "uint8"), y=[0, 1], feature_names=["a", "b"], **{key: ["pos", "neg"]})
    assert load_suite("a.npz", Subject(len, classes=["neg", "pos"])).y.tolist() == [1, 0]


@pytest.mark.parametrize("inputs", ["text", "file"])
def test_a_card_says_what_the_numbers_in_a_table_mean(inputs):
    write("dataset_info.json", json.dumps({"features": {"label": {"names": ["pos", "neg"], "_type": "ClassLabel"}}}))
    cells = FILMS if inputs == "text" else [f"{i}.png" for i in range(12)]
    for name in cells if inputs == "file" else ():
        Image.new("L", (8, 8)).save(name)
    suite = load_suite(table("csv", label=LABELS, **{inputs: cells}), judge())
    assert suite.y.tolist() == [1 - label for label in (LABELS if inputs == "text" else labels_of(suite))]


def labels_of(images):
    return [int(name.removesuffix(".png")) % 2 for name in images.ids]


def test_a_label_that_was_verified_as_absent_is_refused():
    with pytest.raises(InputError, match="line 3: 'Confidence' is 0"):
        load_suite(table("csv", text=FILMS, LabelName=["neg", "pos"] * 6, Confidence=[1, 0, 1] * 4))


def two_classes_of(kind):
    for number, name in enumerate(["neg", "pos"] * 2):
        write(f"in/{name}/{number}.{kind}", FILMS[number])
        if kind == "png":
            Image.new("L", (8, 8), number).save(f"in/{name}/{number}.png")


@pytest.mark.parametrize(("kind", "ending"), [("txt", "csv"), ("txt", "jsonl"), ("png", "npz"), ("png", "parquet")])
def test_a_file_of_many_inputs_does_not_count_as_one_that_was_skipped(kind, ending):
    two_classes_of(kind)
    write(f"in/neg/0.{ending}", "about one input")
    with pytest.warns(UserWarning, match="0." + ending):
        assert len(load_suite("in", judge())) == 4
    write(f"in/neg/more.{ending}", "500 more")
    with pytest.raises(InputError, match=f"more.{ending} may stand for any number"):
        load_suite("in", judge())


@pytest.mark.parametrize("line", ["{}.png {}", "./{}.png\tn0144076{}\t0\t32\t44\t62"])
def test_a_list_of_labels_with_no_header_is_not_passed_over(line):
    Path("in").mkdir()
    for number in range(4):
        Image.new("L", (8, 8), number).save(f"in/{number}.png")
    write("in/val.txt", "\n".join(line.format(number, number % 2) for number in range(4)))
    with pytest.raises(InputError, match=r"val\.txt gives labels"):
        load_suite("in", judge())
    write("in/val.txt", "\n".join(f"{number}.png by Ada" for number in range(4)))
    with pytest.warns(UserWarning, match="val.txt"):
        assert load_suite("in", judge()).y is None


def test_boxes_that_follow_the_names_of_images_are_not_passed_over():
    write("in/_annotations.txt", "0.jpg 1,1,6,6,2 3,3,7,7,0\n")
    Image.new("RGB", (8, 8)).save("in/0.jpg")
    with pytest.raises(InputError, match="seems to hold boxes"):
        load_suite("in", Subject(len, task="detection"))


@pytest.mark.parametrize(
    "column",
    [
        {"intent": ["pos", "neg"] * 6},
        {"corrected": ["1", "0", "1"] + [""] * 9},
        {"title": ["Awful", "Superb"] * 6},
    ],
)
def test_a_column_that_changes_the_labels_or_the_text_is_asked_about(column):
    with pytest.raises(InputError, match=f"{next(iter(column))}' could both be"):
        load_suite(table("csv", text=FILMS, label=LABELS, **column), judge())


def test_a_card_is_found_in_any_case():
    write("readme.MD", "---\ndataset_info:\n  class_label:\n    names: [pos, neg]\n---\n")
    assert load_suite(table("csv", text=FILMS, label=LABELS), judge()).y.tolist() == [1, 0] * 6


def test_ids_that_pandas_gave_a_point_stay_the_same():
    assert load_suite(table("csv", id=[101.0, 102.0], text=FILMS[:2])).ids == ("101", "102")


@pytest.mark.parametrize(
    ("name", "text"), [("legend.csv", "0.0,road\n1.0,sky\n"), ("a.json", '```json\n{"0": "road", "1": "sky"}\n```')]
)
def test_a_legend_is_known_by_its_content_however_it_was_saved(name, text):
    write(name, text)
    assert legend_in([Path()], ["sky", "road"]).names == ("road", "sky")
    Path(name).write_text(text + "\n2,caf\xe9", "cp1252")
    with pytest.raises(InputError, match="UTF-8"):
        legend_in([Path()], ["sky", "road"])


def test_annotations_may_code_an_accent_otherwise_than_the_disk():
    write("in/caf\xe9.png")
    box = {"image_id": 1, "category_id": 1, "bbox": [4, 4, 9, 9]}
    images = [{"id": 1, "file_name": "cafe\u0301.png"}]
    write("in/a.json", json.dumps({"images": images, "categories": [{"id": 1, "name": "cat"}], "annotations": [box]}))
    assert len(load_suite("in/a.json")) == 1


def test_a_roster_and_a_table_of_times_spell_students_alike():
    roster = read_roster(write("roster.csv", "student\nRen\xe9 Dupont\n20310045\n20 310 046\n"))
    times = table("csv", student=["Rene\u0301\xa0Dupont", "20310045.0", "20310046"], submitted=["2031-03-14 18:00"] * 3)
    assert hours_late(times, "2031-03-14 17:00") == dict.fromkeys(roster, 1)


def test_an_archive_with_a_second_array_of_labels_is_refused():
    x = np.zeros((12, 4, 4), "uint8")
    np.savez("a.npz", x_train=x, y_train=LABELS[::-1], x_test=x, y_test=LABELS, weight=LABELS[::-1])
    assert load_suite("a.npz").y.tolist() == LABELS
    np.savez("a.npz", x=x, y=LABELS, y_corrected=[1, 0, *LABELS[2:]])
    with pytest.raises(InputError, match="'y_corrected' could be the labels too"):
        load_suite("a.npz")


@pytest.mark.parametrize(("name", "text"), [("classes.txt", "pos\nneg\n"), ("map.json", '{"neg": 1, "pos": 0}')])
def test_a_list_of_classes_beside_a_table_must_agree_with_the_model(name, text):
    write(name, text)
    path = table("csv", text=FILMS, label=LABELS)
    assert load_suite(path, judge(["pos", "neg"])).y.tolist() == LABELS
    with pytest.raises(InputError, match="--rename 0=pos,1=neg"):
        load_suite(path, judge())
    assert load_suite(path, judge(), rename={"0": "pos", "1": "neg"}).y.tolist() == [1, 0] * 6


@pytest.mark.parametrize(("task", "source"), [("classification", "d/images"), ("segmentation", "d")])
def test_a_list_of_the_training_files_is_not_passed_over(task, source):
    for number in range(4):
        write(f"d/images/{number}.png")
        write(f"d/masks/{number}.png")
    write("d/splits/train.txt", "0\n1\n2\n")
    with pytest.raises(InputError, match="3 of the 4 files"):
        load_suite(source, Subject(len, task=task))


@pytest.mark.parametrize(
    ("name", "text", "is_refused"),
    [
        ("TrainImages.txt", "0.png\n1.png", True),
        ("splits.json", '{"train": ["0.png"], "val": ["1.png", "2.png"]}', True),
        ("train_test_split.txt", "1 0\n2 1\n3 1", True),
        ("list_eval_partition.csv", "image_id,partition\n0.png,0\n1.png,1\n2.png,2", True),
        ("test_split.txt", "0.png 0\n1.png 1\n2.png 0", False),
        ("train_log.csv", "1,0.5\n2,0.4", False),
        ("train.csv", "\n".join(f"{row},0.5" for row in range(1, 20)), False),
        ("train_config.json", '{"train": true}', False),
    ],
)
def test_published_lists_of_splits_are_known(name, text, is_refused):
    for number in range(3):
        write(f"valves/{number}.png")
    write(name, text)
    with pytest.raises(InputError, match=name) if is_refused else nullcontext():
        assert len(load_suite("valves")) == 3


def test_a_column_about_the_labels_is_no_rival_to_them():
    path = table("csv", text=FILMS, label=["neg", "pos"] * 6, label_confidence=np.linspace(0.5, 0.9, 12))
    assert load_suite(path, judge()).y.tolist() == LABELS


def test_a_column_for_each_class_is_read_as_the_labels():
    for number in range(2):
        write(f"{number}.png")
    path = write("_classes.csv", "filename, Unlabeled, pos, neg, width\n0.png, 0, 1, 0, 64\n1.png, 0, 0, 1, 64\n")
    suite = load_suite(path, judge())
    assert suite.y.tolist() == [1, 0] and suite.origin.other_columns == ("width",)


def test_a_pointer_of_git_lfs_is_not_read_as_texts():
    with pytest.raises(InputError, match="git lfs pull"):
        load_suite(write("t.txt", "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"))
