"""Models as people have them: in files, from Hugging Face, and beside others of the same names."""

import json
import string
import sys
from argparse import Namespace
from collections import defaultdict, deque
from datetime import datetime

import numpy as np
import pytest
import timm
import torch
import transformers as T
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn
from typer.testing import CliRunner

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.cli import _app
from dnntest.core.errors import BlackBoxError, InputError, OutputError
from dnntest.core.seeding import seeded
from dnntest.models import from_huggingface
from dnntest.validity import SemanticValidator, load_validator

pytestmark = pytest.mark.filterwarnings("ignore")


def command(*words):
    done = CliRunner().invoke(_app, list(map(str, words)), catch_exceptions=False)
    return done.exit_code, done.output


class Normalised(nn.Module):
    """Says which of two colours is stronger, but only if the first was shifted as in training."""

    def forward(self, x):
        return x.mean((2, 3))[:, :2] * 40


class ChannelsLast(nn.Module):
    def forward(self, x):
        return Normalised()(x.permute(0, 3, 1, 2))


ONE = (torch.rand(1, 3, 8, 8),)
SAVERS = {
    "net.pt": lambda path: torch.jit.trace(Normalised(), ONE).save(path),
    "net.pt2": lambda path: torch.export.save(torch.export.export(Normalised(), ONE), path),
    "net.onnx": lambda path: torch.onnx.export(Normalised(), ONE, path, dynamo=False),
    "keras.onnx": lambda path: torch.onnx.export(ChannelsLast(), (torch.rand(1, 8, 8, 3),), path, dynamo=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_model_in_a_file_is_audited(name, tmp_path):
    SAVERS[name](tmp_path / name)
    for i in range(12):
        (folder := tmp_path / "images" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (140 + i, 40 + 60 * (i % 2), 0)).save(folder / f"{i}.png")
    words = [
        "audit",
        tmp_path / name,
        tmp_path / "images",
        "--classes",
        "a,b",
        "--budget",
        4,
        "--out",
        tmp_path / "out",
    ]
    assert command(*words)[0] == 2  # it gives every image one answer
    status, said = command(*words, "--mean", "0.3,0,0", "--std", 1)
    assert status == 0, said
    assert json.loads((tmp_path / "out/report.json").read_text())["clean_accuracy"] == 1


CHECKPOINTS = {
    "a.pth": lambda state: state,
    "b.pt": lambda state: {
        "epoch": 3,
        "model": {f"module.{name}": weight for name, weight in state.items()},
        "optimiser": {},
    },
    "d.pth": lambda state: (
        state | {"n_averaged": torch.ones(())},
        {"when": datetime.now(), "torch": torch.__version__},
    ),
    "e.pth": lambda state: {"model": state, "history": defaultdict(list, loss=[1.0]), "recent": deque([1.0])},
    "c.ckpt": lambda state: {
        "state_dict": {f"model.{name}": weight for name, weight in state.items()},
        "hyper_parameters": Namespace(rate=0.1),
        "optimizer_states": [{"state": {0: {"step": torch.ones(())}}}],
    },
}


@pytest.mark.parametrize("file", CHECKPOINTS)
@pytest.mark.parametrize("name", ["timm:resnet10t", "torchvision:squeezenet1_1"])
def test_a_checkpoint_fills_a_named_architecture_with_no_download(name, file, tmp_path):
    from torchvision.models import squeezenet1_1

    tuned = timm.create_model("resnet10t", num_classes=3) if "timm" in name else squeezenet1_1(num_classes=3)
    torch.save(CHECKPOINTS[file](tuned.eval().state_dict()), tmp_path / file)
    subject = load_subject(name, weights=tmp_path / file, classes=list("abc"))
    x = torch.rand(2, 3, 40, 40)
    torch.testing.assert_close(subject.outputs(x), tuned(subject.preprocessing(x)).detach(), atol=1e-4, rtol=0)
    assert subject.preprocessing.mean == (0.485, 0.456, 0.406)
    with pytest.raises(InputError, match=r"It lacks .* It also has "):
        load_subject("torchvision:resnet18", weights=tmp_path / file)


def test_two_models_whose_files_have_the_same_names_are_each_themselves(tmp_path):
    for gain in (1, 2):
        (folder := tmp_path / str(gain)).mkdir()
        (folder / "layers_of_mine.py").write_text(f"def scaled(x):\n    return {gain} * x")
        (folder / "mine.py").write_text("from layers_of_mine import scaled\nbuild = lambda: scaled")
    subjects = [load_subject(f"{tmp_path / name}/mine.py:build", output="logits") for name in "121"]
    assert [subject.outputs(torch.ones(1, 2))[0, 0] for subject in subjects] == [1, 2, 1]
    del sys.modules["layers_of_mine"]


def tokenizer(single, pair, **options):
    words = ["<unk>", "<pad>", "<cls>", "<sep>", *string.ascii_lowercase]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(single, pair, [("<cls>", 2), ("<sep>", 3)])
    return T.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", sep_token="<sep>", **options)


TYPED = {"pad_token": "<pad>", "model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
SMALL = {"vocab_size": 30, "pad_token_id": 1, "initializer_range": 0.5}
BERT = SMALL | {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
GPT = SMALL | {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 2, "eos_token_id": 3}
FIRST = "<cls> $A <sep>", "<cls> $A <sep> $B:1 <sep>:1"
READERS = {  # a configuration, its tokenizer, and how many tokens it can read
    "BERT of 600 places": (T.BertConfig(max_position_embeddings=600, **BERT), tokenizer(*FIRST, **TYPED), 600),
    "RoBERTa": (T.RobertaConfig(max_position_embeddings=40, **BERT), tokenizer(*FIRST, pad_token="<pad>"), 38),
    "FNet, which has no mask": (T.FNetConfig(**BERT), tokenizer(*FIRST, model_max_length=20, **TYPED), 20),
    "XLNet, padded on the left": (
        T.XLNetConfig(d_model=8, n_layer=1, n_head=1, d_inner=8, **SMALL),
        tokenizer("$A <sep> <cls>:2", "$A <sep> $B:1 <sep>:1 <cls>:2", padding_side="left", **TYPED),
        1000,
    ),
    "GPT-2, padded on the left": (
        T.GPT2Config(**GPT),
        tokenizer("$A", "$A $B", padding_side="left", pad_token="<pad>"),
        1024,
    ),
    "GPT-2 with no padding token": (T.GPT2Config(**GPT | {"pad_token_id": None}), tokenizer("$A", "$A $B"), 1024),
}


@pytest.mark.parametrize("name", READERS)
def test_a_hugging_face_reader_answers_each_text_as_it_does_alone(name):
    config, tokenizer, longest = READERS[name]
    texts = ["b", "c d e f", " ".join(27 * string.ascii_lowercase)]
    with seeded(0):
        model = T.AutoModelForSequenceClassification.from_config(config).eval()
    alone = [
        model(**tokenizer(text, truncation=True, max_length=longest, return_tensors="pt")).logits for text in texts
    ]
    tokens, lengths = (subject := from_huggingface(model, tokenizer)).tokeniser(texts)
    suite = Suite(tokens, extras={"lengths": lengths})
    torch.testing.assert_close(subject.outputs(suite), torch.cat(alone).detach(), atol=1e-4, rtol=1e-3)
    slopes = subject.gradient(next(suite.batches()), 1 - subject.predict(suite))
    assert slopes.any(2).sum(1).tolist() == lengths.tolist()


def test_a_pair_of_texts_brings_its_own_token_types():
    config, tokenizer, _ = READERS["BERT of 600 places"]
    model = T.BertForSequenceClassification(config).eval()
    pairs = [("a b", "c"), ("d", "e f g")]
    subject = from_huggingface(model, tokenizer)
    given = tokenizer(pairs, padding=True, return_tensors="pt")
    theirs = model(**given).logits.detach()
    torch.testing.assert_close(subject.outputs(Suite(given.pop("input_ids"), extras=dict(given))), theirs)
    torch.testing.assert_close(subject.outputs(Suite(pairs)), theirs)


@pytest.mark.parametrize("kind", ["ConvNext", "MobileViT", "Bit", "DeiT", "MobileNetV2"])
def test_a_hugging_face_processor_is_followed_to_the_pixel(kind):
    processor = getattr(T, f"{kind}ImageProcessor")()
    model = T.ViTForImageClassification(T.ViTConfig(**BERT))
    framing = from_huggingface(model, processor).preprocessing
    for extra in range(4):  # sharp stripes, which a crop that is one pixel off would turn over
        side = framing.resize if isinstance(framing.resize, int) else framing.resize[0]
        shape = (side, side + extra) if isinstance(framing.resize, int) else (side, side)
        picture = Image.fromarray((np.indices(shape).sum(0) % 2)[..., None].astype(np.uint8) * np.uint8([250, 90, 10]))
        theirs = processor(images=picture, return_tensors="pt")["pixel_values"]
        torch.testing.assert_close(framing(framing.frame(picture)[None] / 255), theirs, atol=1e-4, rtol=0)


def test_a_backbone_gets_its_own_size_and_statistics(tmp_path):
    with seeded(0):
        vit = T.ViTModel(T.ViTConfig(image_size=32, patch_size=8, **BERT)).eval()
        x = torch.rand(30, 3, 32, 32)
    vit.save_pretrained(tmp_path), T.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    fitted = SemanticValidator(backbone=f"hf:{tmp_path}").fit(Suite(x))
    theirs = nn.functional.normalize(vit(2 * x - 1).pooler_output)
    torch.testing.assert_close(fitted._backbone(x), theirs, atol=1e-5, rtol=0)
    assert load_validator(fitted.save(tmp_path / "a.validator")).score(Suite(x)).equal(fitted.score(Suite(x)))


class Layouts(nn.Module):
    """One reader, written in the ways that people write them."""

    def __init__(self, way):
        super().__init__()
        with seeded(0):
            self.places = nn.Embedding(4, 3)
            self.words = nn.Embedding(9, 3)
            self.head = nn.Linear(12, 2)
        self.way = way

    def forward(self, x):
        order = x.sum(1).argsort()
        words = {
            "plain": lambda: self.words(x),
            "steps first": lambda: self.words(x.T).transpose(0, 1),
            "flat": lambda: self.words(x.flatten()).view(*x.shape, 3),
            "sorted": lambda: self.words(x[order])[order.argsort()],
            "step by step": lambda: torch.stack([self.words(step) for step in x.T], 1),
        }[self.way]()
        return self.head((words + self.places(torch.arange(4))).tanh().flatten(1))


@pytest.mark.parametrize("tokens", [[[8, 7, 6, 5], [1, 2, 3, 4], [4, 4, 1, 8]], [[5] * 4] * 4])
def test_the_gradient_of_tokens_does_not_depend_on_how_the_reader_is_laid_out(tokens):
    batch = next(Suite(tokens).batches())
    labels = torch.arange(len(tokens)) % 2
    plain, *others = (
        Subject(Layouts(way)).gradient(batch, labels) for way in ("plain", "steps first", "flat", "sorted")
    )
    torch.testing.assert_close(others, [plain] * 3)
    with pytest.raises(InputError, match="embed its tokens all at once"):
        Subject(Layouts("step by step")).gradient(batch, labels)


DRIVER = """
import torch
from dnntest import Preprocessing, Subject
from dnntest.tasks import Regression

def steer(x):  # towards the brightest column
    return x.mean((1, 2)).argmax(1) - 4.0 + PULL

build = lambda: Subject(steer, task=Regression(0.5, mirror=-1), preprocessing=Preprocessing())
"""


@pytest.mark.parametrize(("pull", "rate"), [(0, 0), (0.3, 1)])
def test_a_steering_model_is_audited_from_a_manifest_and_a_mirror_negates_its_answer(pull, rate, tmp_path):
    (tmp_path / "mine.py").write_text(DRIVER.replace("PULL", str(pull)))
    for column in range(9):
        Image.fromarray(np.uint8(255 * np.eye(9)[[column] * 9])).save(tmp_path / f"{column}.png")
    (tmp_path / "roads.csv").write_text("file;label\n" + "\n".join(f"{i}.png;{i - 4},0" for i in range(9)))
    status, said = command(
        "audit", f"{tmp_path}/mine.py:build", tmp_path / "roads.csv", "--out", tmp_path / "out", "--budget", 6
    )
    assert status == 0, said
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["task"], report["modality"], report["clean_accuracy"]) == ("regression", "images", 1)
    assert [row["rate"] for row in report["properties"] if "reflection" in row["property"]] == [rate]
    failures = Suite.load(tmp_path / "out/failures.suite")
    subject = load_subject(f"{tmp_path}/mine.py:build")
    assert len(failures) and subject.accuracy(failures) == 0


def test_a_manifest_gives_several_labels_or_none(tmp_path):
    for name, colour in {"a": (255, 255, 0), "b": (0, 0, 0), "c": (0, 0, 255)}.items():
        Image.new("RGB", (4, 4), colour).save(tmp_path / f"{name}.png")
    (tmp_path / "m.csv").write_text('file,labels\na.png,"Green, red"\nb.png,\nc.png,blue')
    subject = Subject(lambda x: 4 * x.mean((2, 3)) - 2, task="multilabel", classes=["red", "green", "blue"])
    suite = load_suite(tmp_path / "m.csv", subject)
    assert suite.y.tolist() == [[1, 1, 0], [0, 0, 0], [0, 0, 1]] and subject.accuracy(suite) == 1


def dense():
    with seeded(0):
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 3))


@pytest.fixture
def noise():
    return torch.rand(12, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def test_a_patched_forward_is_mutated_or_refused(noise):
    from dnntest.mutation import NAI, mutate

    def score(net):
        return mutate(Subject(net), Suite(noise), NAI(1.0), count=2, threshold=0).kills.mutation_score()

    old = (net := dense())[1].forward
    weight = net[1].weight
    net[1].forward = lambda x: old(x) / 2
    assert score(net) == score(dense()) == 1
    net[1].forward = lambda x: x @ weight.T
    with pytest.raises(InputError, match="holds a weight itself"):
        score(net)


@pytest.mark.parametrize(
    "cut", [torch.no_grad()(lambda x: x.flatten(1) * 1), lambda x: (255 * x).div(4, rounding_mode="floor") / 64]
)
def test_a_gradient_that_misses_the_main_branch_is_refused(cut, noise):
    from dnntest.generators import FGSM

    (net := dense()).register_forward_pre_hook(lambda _, given: cut(given[0]).flatten(1) + given[0].flatten(1) / 100)
    with pytest.raises(BlackBoxError, match="is cut"):
        FGSM()(Subject(net), Suite(noise))


def test_mixing_inputs_is_judged_by_the_tolerance_and_not_the_size_of_outputs(noise):
    from dnntest.core.oracle import check_repeatable

    def kelvin(mixed):
        return Subject(lambda x: 290 + x[:, 0, 0, :1] - mixed * x[:, 0, 0, 0].mean(), task="regression", threshold=0.1)

    check_repeatable(kelvin(False), Suite(noise))
    with pytest.raises(InputError, match="other inputs of its batch"):
        check_repeatable(kelvin(True), Suite(noise))


def test_an_import_inside_a_predict_function_finds_its_own_folder(tmp_path):
    for gain in (1, 2):
        (folder := tmp_path / str(gain)).mkdir()
        (folder / "late_gain.py").write_text(f"GAIN = {gain}")
        (folder / "mine.py").write_text(
            "def f(x):\n    from late_gain import GAIN\n    return GAIN * x\nbuild = lambda: f"
        )
    subjects = [load_subject(f"{tmp_path / name}/mine.py:build", output="logits") for name in "121"]
    assert [subject.outputs(torch.ones(1, 2))[0, 0] for subject in subjects] == [1, 2, 1]
    del sys.modules["late_gain"]


def test_a_head_whose_last_layer_was_taken_out_is_not_read_as_logits():
    from torchvision.models import mobilenet_v3_small

    (net := mobilenet_v3_small()).classifier[3] = nn.Identity()
    with pytest.raises(OutputError, match="no head"):
        Subject(net).predict(torch.rand(2, 3, 32, 32))


EXPORTS = {
    "bounded": lambda net, x: torch.export.export(
        net, (x,), dynamic_shapes=({0: torch.export.Dim("b", max=8)},)
    ).module(),
    "by keyword": lambda net, x: torch.export.export(net, (), {"input": x}).module(),
    "a part, before dropout": lambda net, x: nn.Sequential(torch.export.export(net, (x,)).module(), nn.Dropout()),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_answers_as_its_module_does(name, noise):
    subject = Subject(EXPORTS[name](dense(), noise[:5]), output="logits")
    torch.testing.assert_close(subject.outputs(noise), dense()(noise).detach())


@pytest.mark.parametrize(
    ("stem", "channels"),
    [([nn.Conv2d(1, 3, 1)], 1), ([nn.Conv2d(3, 3, 1, groups=3)], 3), ([nn.PixelUnshuffle(2), nn.Conv2d(12, 3, 1)], 3)],
)
def test_torchscript_is_given_the_channels_that_it_takes(stem, channels, tmp_path):
    net = nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    torch.jit.trace(net, torch.rand(1, channels, 8, 8)).save(tmp_path / "net.pt")
    assert load_subject(tmp_path / "net.pt").preprocessing.channels == channels
