"""Every way of loading a model, on awkward inputs: we answer as the model's own library does, or we refuse.

A case builds a model with random weights, saves it as its users would, and gives our outputs beside those of the
library's documented call. A new loader needs a case in `AGREES`. What must be refused is in `REFUSED`.
"""

import json
from argparse import Namespace
from functools import partial

import numpy as np
import onnx
import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers as T
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms.functional import pil_to_tensor

from dnntest import Preprocessing, Subject, Suite, load_subject, load_suite
from dnntest.core.errors import DnntestError, OutputError
from dnntest.core.seeding import seeded
from dnntest.models import from_huggingface, from_timm
from dnntest.validity.meaning import sentence_encoder

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film", "day"]
TEXTS = ["a good film", "bad", "a film [SEP] a bad day", "[PAD] good [PAD]", "[CLS] day", "Ünïcode 電影", "good " * 40]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
NAMES = {0: "x", 1: "y", 2: "z"}


def pictures():
    """Wide, tall, tiny, grey, and one that already has the size to which the others are cropped."""
    shapes = [(45, 90, 3), (91, 46, 3), (5, 7, 3), (50, 61), (32, 32, 3)]
    coarse = [np.random.default_rng(0).integers(256, size=(4, 4, *shape[2:]), dtype=np.uint8) for shape in shapes]
    return [Image.fromarray(small).resize(shape[1::-1]) for small, shape in zip(coarse, shapes, strict=True)]


def outputs_for_files(subject, folder):
    (folder / "images").mkdir()
    for number, picture in enumerate(pictures()):
        picture.save(folder / "images" / f"{number}.png")
    return subject.outputs(load_suite(folder / "images", subject))


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder / "model")
    return f"hf:{folder / 'model'}"


# Hugging Face. Its two kinds of image processor round a resized pixel differently, and we resize as Pillow does.


def bert(kind=T.BertConfig, **options):
    config = kind(vocab_size=len(WORDS), max_position_embeddings=24, initializer_range=0.5, id2label=NAMES, **SIZES)
    config.update({"pad_token_id": 0} | options)
    tokenizer = T.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)}, model_max_length=20)
    return T.AutoModelForSequenceClassification.from_config(config).eval(), tokenizer


def vit():
    config = T.ViTConfig(image_size=32, patch_size=8, initializer_range=0.2, id2label=NAMES, **SIZES)
    return T.ViTForImageClassification(config).eval(), T.ViTImageProcessorPil(size={"height": 32, "width": 32})


def vit_of_bytes():
    model, processor = vit()
    processor.do_rescale = processor.do_normalize = False
    return model, processor


def convnext():
    config = T.ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1], initializer_range=0.2, id2label=NAMES)
    return T.ConvNextForImageClassification(config).eval(), T.ConvNextImageProcessorPil(size={"shortest_edge": 32})


def levit():
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    return convnext()[0], T.LevitImageProcessorPil(**sizes)


def efficientnet():
    return convnext()[0], T.EfficientNetImageProcessorPil(size={"height": 32, "width": 32}, rescale_offset=True)


def timm_in_transformers():
    model = T.TimmWrapperForImageClassification(T.TimmWrapperConfig(architecture="test_resnet", id2label=NAMES))
    recipe = dict(model.timm_model.pretrained_cfg) | {"input_size": (3, 32, 32)}
    return model.eval(), T.TimmWrapperImageProcessor(pretrained_cfg=recipe, architecture="test_resnet")


def detr(labels=3, **processing):
    backbone = T.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"])
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = T.DetrConfig(backbone_config=backbone, d_model=32, num_queries=3, num_labels=labels, init_std=0.2, **sizes)
    processor = T.DetrImageProcessor(size={"max_height": 48, "max_width": 48}, **processing)
    return T.DetrForObjectDetection(config).eval(), processor


def yolos():
    config = T.YolosConfig(image_size=[32, 48], patch_size=8, num_detection_tokens=3, initializer_range=0.2, **SIZES)
    return T.YolosForObjectDetection(config).eval(), T.YolosImageProcessor(size={"height": 32, "width": 48})


def from_folder(folder, model, processor):
    return load_subject(saved(folder, model, processor))


def from_timms_folder(folder, model, processor):
    """As timm's repositories on the hub are laid out, with no word of a class of transformers."""
    config = {"architecture": "test_resnet", "num_classes": 3, "pretrained_cfg": processor.data_config}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.timm_model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    return load_subject(f"hf:{folder}")


def from_pipeline(folder, model, processor):
    if hasattr(processor, "get_vocab"):
        return Subject(T.pipeline("text-classification", model, tokenizer=processor, device="cpu"))
    task = "object-detection" if "Detection" in type(model).__name__ else "image-classification"
    return Subject(T.pipeline(task, model, image_processor=processor, device="cpu"))


def from_wrapped(folder, model, processor):
    return from_huggingface(nn.DataParallel(model), processor)


def from_checkpoint(untuned, folder, model, processor):
    torch.save(model.state_dict(), folder / "tuned.pt")
    return load_subject(saved(folder, untuned()[0], processor), weights=folder / "tuned.pt")


def texts_case(build, load, folder):
    model, tokenizer = build()
    theirs = [model(**tokenizer(text, truncation=True, return_tensors="pt")).logits for text in TEXTS]
    return load(folder, model, tokenizer).outputs(Suite(TEXTS)), torch.cat(theirs)


def images_case(build, load, folder):
    model, processor = build()
    theirs = [model(**processor(images=picture.convert("RGB"), return_tensors="pt")).logits for picture in pictures()]
    return outputs_for_files(load(folder, model, processor), folder), torch.cat(theirs)


def tables(subject, images):
    outputs = subject.outputs(Suite(images, kind="scenes"))
    return [torch.tensor(subject.task.table(row)) for row in outputs]


def as_table(found):
    return torch.column_stack([found["boxes"], found["scores"], found["labels"]])


def detector_case(build, load, folder):
    model, processor = build()
    images = [picture.convert("RGB") for picture in pictures()]
    theirs = []
    for image in images:
        outputs = model(**processor(images=image, return_tensors="pt"))
        theirs += processor.post_process_object_detection(outputs, threshold=0, target_sizes=[image.size[::-1]])
    return tables(load(folder, model, processor), list(map(pil_to_tensor, images))), list(map(as_table, theirs))


def pipeline_in_a_file_case(folder):
    name = saved(folder, *bert()).removeprefix("hf:")
    call = f"pipeline('text-classification', {name!r}, truncation=True, max_length=5, top_k=None, device='cpu')"
    (folder / "mine.py").write_text(f"from transformers import pipeline\nbuild = lambda: {call}")
    results = eval(call, {"pipeline": T.pipeline})(TEXTS)
    theirs = [[entry["score"] for entry in sorted(result, key=lambda entry: entry["label"])] for result in results]
    return load_subject(f"{folder}/mine.py:build").outputs(Suite(TEXTS)).softmax(1), torch.tensor(theirs)


# timm and torchvision


def timm_case(wrap, folder):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    theirs = model(torch.stack([transform(picture.convert("RGB")) for picture in pictures()]))
    torch.save(model.state_dict(), folder / "tuned.pt")
    subject = from_timm(wrap(model)) if wrap else load_subject("timm:test_resnet", weights=folder / "tuned.pt")
    return outputs_for_files(subject, folder), theirs


def as_published(name, **options):
    """What torchvision builds for its published weights, though here they are random."""
    architecture, _, version = name.partition(".")
    weights = torchvision.models.get_model_weights(architecture)[version or "DEFAULT"]
    state = torchvision.models.get_model(architecture, **options).state_dict()
    for key in (key for key in state if key.endswith("running_var") and "backbone.body.bn1" in key):
        state[key].fill_(1e-5)  # so that epsilon matters
        state[key.replace("running_var", "weight")].fill_(1e-5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(weights), "get_state_dict", lambda *_, **__: state)
        return torchvision.models.get_model(architecture, weights=weights).eval(), weights


def torchvision_case(name, folder, **options):
    model, weights = as_published(name, **options)
    torch.save(model.state_dict(), folder / "tuned.pt")
    theirs = model(torch.stack([weights.transforms()(picture.convert("RGB")) for picture in pictures()]))
    return outputs_for_files(load_subject(f"torchvision:{name}", weights=folder / "tuned.pt"), folder), theirs


def torchvision_detector_case(name, classes, folder):
    if classes:
        model = torchvision.models.get_model(name, weights_backbone=None, num_classes=classes).eval()
    else:
        model, _ = as_published(name, weights_backbone=None)
    torch.save(model.state_dict(), folder / "tuned.pt")
    subject = load_subject(f"torchvision:{name}", weights=folder / "tuned.pt")
    assert len(subject.classes or ()) == (0 if classes else 91)
    image = pil_to_tensor(pictures()[0])
    seen = []
    for detector in (subject.model, model):  # random boxes tie, so the scores of all of them are compared instead
        detector.transform.min_size = (64,)
        detector.score_thresh = 0
        head = detector.head if hasattr(detector, "head") else detector.roi_heads.box_predictor
        head.register_forward_hook(lambda _, given, gave: seen.append(gave))
    tables(subject, [image]), model([image / 255])
    return seen


# Files


class TwoOutputs(nn.Module):
    def __init__(self, scores_first):
        super().__init__()
        self.body = nn.Linear(48, 8)
        self.head = nn.Linear(8, 3)
        self.scores_first = scores_first

    def forward(self, x):
        features = self.body(x.flatten(1).float())
        return (self.head(features), features) if self.scores_first else (features, self.head(features))


def onnx_file(folder, model, names=(), example=None):
    example = torch.rand(2, 3, 4, 4) if example is None else example
    torch.onnx.export(model, (example,), folder / "net.onnx", output_names=list(names), dynamo=False)
    return folder / "net.onnx"


def file_case(ending, names, folder, *, scores_first=True, **options):
    model = TwoOutputs(scores_first).eval()
    x = torch.rand(5, 3, 4, 4)
    if ending == "onnx":
        onnx_file(folder, model, names)
    elif ending == "pt2":
        torch.export.save(torch.export.export(model, (x[:2],)), folder / "net.pt2")
    else:
        torch.jit.trace(model, x[:2]).save(folder / "net.pt")
    return load_subject(folder / f"net.{ending}", **options).outputs(x), model(x)[0 if scores_first else 1]


# scikit-learn


def reviews(classes):
    """Texts whose labels follow their words only loosely, so that many answers are close."""
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS[6:], 6)) for _ in range(150)]
    labels = [["no", "yes", "maybe"][(text.count("good") + random.integers(2)) // 2 % classes] for text in texts]
    return texts, labels


def sklearn_case(classifier, classes, folder, **options):
    texts, labels = reviews(classes)
    model = make_pipeline(CountVectorizer(), classifier).fit(texts, labels)
    subject = Subject(model, **options)
    theirs = [subject.classes.index(name) for name in model.predict(texts)]
    return subject.predict(Suite(texts)), torch.tensor(theirs)


class Cautious(LogisticRegression):
    def predict(self, x):
        return self.classes_[(self.predict_proba(x)[:, 1] > 0.8).astype(int)]


STRICT = FixedThresholdClassifier(LogisticRegression(), threshold=0.8)
CLASSIFIERS = {
    "logistic": (LogisticRegression(), 3),
    "ridge": (RidgeClassifier(), 2),
    "neighbours that tie": (KNeighborsClassifier(4), 3),
    "chances that are clipped": (SGDClassifier(loss="modified_huber", random_state=0), 3),
    "a fixed threshold": (STRICT, 2),
    "a tuned threshold": (TunedThresholdClassifierCV(LogisticRegression(), scoring="recall_macro", cv=2), 2),
    "a threshold from a search": (GridSearchCV(STRICT, {"threshold": [0.8, 0.9]}, cv=2), 2),
    "Platt's scaling": (SVC(probability=True, class_weight={"no": 5}), 2),
    "one against one": (SVC(decision_function_shape="ovo"), 3),
    "a hard vote": (VotingClassifier([("a", LogisticRegression()), ("b", RidgeClassifier())]), 3),
}
PADDED = partial(detr, do_pad=True, pad_size={"height": 64, "width": 64})
AGREES = {
    "BERT from a folder": partial(texts_case, bert, from_folder),
    "ELECTRA from a folder": partial(texts_case, partial(bert, T.ElectraConfig), from_folder),
    "BERT in a pipeline": partial(texts_case, bert, from_pipeline),
    "BERT in DataParallel": partial(texts_case, bert, from_wrapped),
    "BERT from a checkpoint": partial(texts_case, bert, partial(from_checkpoint, partial(bert, num_labels=2))),
    "a pipeline in a file": pipeline_in_a_file_case,
    "ViT from a folder": partial(images_case, vit, from_folder),
    "ViT that takes bytes": partial(images_case, vit_of_bytes, from_folder),
    "ViT from a checkpoint": partial(images_case, vit, partial(from_checkpoint, vit)),
    "ViT in DataParallel": partial(images_case, vit, from_wrapped),
    "ConvNeXt in a pipeline": partial(images_case, convnext, from_pipeline),
    "LeViT's processor": partial(images_case, levit, from_folder),
    "EfficientNet's processor": partial(images_case, efficientnet, from_folder),
    "timm in transformers": partial(images_case, timm_in_transformers, from_wrapped),
    "timm's own folder": partial(images_case, timm_in_transformers, from_timms_folder),
    "DETR that pads": partial(detector_case, PADDED, from_folder),
    "DETR that rescales otherwise": partial(detector_case, partial(detr, rescale_factor=1 / 100), from_wrapped),
    "DETR from a checkpoint": partial(detector_case, detr, partial(from_checkpoint, partial(detr, 5))),
    "YOLOS in a pipeline": partial(detector_case, yolos, from_pipeline),
    "timm from a checkpoint": partial(timm_case, None),
    "timm in DataParallel": partial(timm_case, nn.DataParallel),
    "timm, compiled": partial(timm_case, partial(torch.compile, backend="eager")),
    "SqueezeNet": partial(torchvision_case, "squeezenet1_1"),
    "ONNX with named scores": partial(file_case, "onnx", ["features", "logits"], scores_first=False),
    "ONNX with an output for each class": partial(file_case, "onnx", ["output"], classes=list("xyz")),
    "ONNX with a key": partial(file_case, "onnx", ["output", "b"], scores_first=False, output_key="b"),
    "an exported program": partial(file_case, "pt2", (), output_key=0),
    "TorchScript": partial(file_case, "pt", (), scores_first=False, output_key=1),
    "scikit-learn, asked for labels": partial(sklearn_case, Cautious(), 2, output="labels"),
    **{f"scikit-learn, {name}": partial(sklearn_case, *details) for name, details in CLASSIFIERS.items()},
}
LARGE = {
    "GoogLeNet": partial(torchvision_case, "googlenet", init_weights=True),
    "RetinaNet as published": partial(torchvision_detector_case, "retinanet_resnet50_fpn", 0),
    "Faster R-CNN, tuned": partial(torchvision_detector_case, "fasterrcnn_mobilenet_v3_large_320_fpn", 3),
    "SSD, tuned": partial(torchvision_detector_case, "ssdlite320_mobilenet_v3_large", 3),
}


@pytest.mark.parametrize("name", [*AGREES, *(pytest.param(name, marks=pytest.mark.full) for name in LARGE)])
def test_we_answer_as_the_library_does(name, tmp_path):
    with seeded(0), torch.no_grad():
        ours, theirs = (AGREES | LARGE)[name](tmp_path)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


def edited_weights(edit, folder):
    name = saved(folder, *bert())
    file = folder / "model/model.safetensors"
    save_file(edit({key: tensor.clone() for key, tensor in load_file(file).items()}), file, {"format": "pt"})
    load_subject(name)


def encoder_without(part, folder):
    saved(folder, *bert())
    state = load_file(file := folder / "model/model.safetensors")
    save_file({key: tensor.clone() for key, tensor in state.items() if part not in key}, file, {"format": "pt"})
    return sentence_encoder(str(folder / "model"), torch.device("cpu"))


def with_file(name, contents, folder):
    subject_name = saved(folder, *bert())
    (folder / "model" / name).write_text(contents)
    load_subject(subject_name)


def several_labels(folder):
    model = make_pipeline(CountVectorizer(), OneVsRestClassifier(LogisticRegression()))
    Subject(model.fit(["good", "bad", "good bad"], [[1, 0], [0, 1], [1, 1]])).predict(Suite(["good bad"]))


def normalised_bytes(folder):
    file = onnx_file(folder, TwoOutputs(True), ["logits"], torch.zeros(1, 3, 4, 4, dtype=torch.uint8))
    load_subject(file, preprocessing=Preprocessing(mean=0.5, std=0.2)).predict(torch.rand(2, 3, 4, 4))


def normalised_scenes(folder):
    tables(from_huggingface(*detr(), preprocessing=Preprocessing(mean=0.5, std=0.2)), [torch.rand(3, 9, 9)])


def own_pipeline(folder):
    class Reversed(T.TextClassificationPipeline):
        def preprocess(self, text):
            return super().preprocess(text[::-1])

    model, tokenizer = bert()
    Subject(Reversed(model=model, tokenizer=tokenizer, device="cpu"))


def without_head(state):
    return {key: tensor for key, tensor in state.items() if "classifier" not in key}


REFUSED = {  # what is tried, and what the refusal says
    "a missing head": (partial(edited_weights, without_head), "classifier.bias, classifier.weight"),
    "a head of another size": (
        partial(edited_weights, lambda state: state | {"classifier.bias": torch.zeros(7)}),
        "classifier.bias of",
    ),
    "an encoder that lacks a layer": (partial(encoder_without, "intermediate"), "would be random"),
    "a missing tokenizer": (lambda folder: load_subject(saved(folder, bert()[0])), "tokenizer"),
    "a missing image processor": (lambda folder: load_subject(saved(folder, vit()[0])), "save_pretrained"),
    "an empty folder": (lambda folder: load_subject(f"hf:{folder}"), "no config.json"),
    "an adapter": (partial(with_file, "adapter_config.json", json.dumps({"peft_type": "LORA"})), "merge_and_unload"),
    "damaged weights": (partial(with_file, "model.safetensors", "version https://git-lfs"), "save_pretrained"),
    "a damaged configuration": (partial(with_file, "config.json", "{}"), "save_pretrained"),
    "a processor that cuts patches": (
        lambda folder: from_huggingface(vit()[0], T.Siglip2ImageProcessor()),
        "cannot follow",
    ),
    "a pipeline of one's own": (own_pipeline, "Call it in a function"),
    "normalised scenes": (normalised_scenes, "no mean or std"),
    "normalised bytes": (normalised_bytes, "no mean or std"),
    "ONNX features called output": (partial(file_case, "onnx", ["output"], scores_first=False), "output_key="),
    "TorchScript's features": (partial(file_case, "pt", (), scores_first=False), "output_key="),
    "a rule hidden in predict": (partial(sklearn_case, Cautious(), 2), "output='labels'"),
    "several labels": (several_labels, "task='multilabel'"),
    "a DataLoader": (lambda folder: Subject(nn.Flatten()).accuracy(DataLoader([1])), "Suite(x, y)"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_we_cannot_follow_is_refused(name, tmp_path):
    attempt, said = REFUSED[name]
    with seeded(0), pytest.raises(DnntestError) as refusal:
        attempt(tmp_path)
    assert said in str(refusal.value)


def test_a_tables_columns_are_matched_to_the_classes_by_name():
    def moods(texts):
        return pd.DataFrame({"positive": [0.9] * len(texts), "negative": 0.1})

    texts = Suite(["good"])
    assert Subject(moods, classes=["Negative", "Positive"]).predict(texts).tolist() == [1]
    assert Subject(moods, classes=["1", "0"]).predict(texts).tolist() == [0]
    for classes in (None, ["neutral", "positive"]):
        with pytest.raises(DnntestError, match="classes="):
            Subject(moods, classes=classes).predict(texts)


def test_a_label_beside_scores_must_follow_from_them():
    def with_threshold(threshold):
        return lambda x: {"label": (x[:, 0] > threshold).long(), "probabilities": torch.cat([1 - x, x], 1)}

    rows = Suite(torch.tensor([[0.1], [0.5], [0.6], [0.9]]))
    assert Subject(with_threshold(0.5)).predict(rows).tolist() == [0, 0, 1, 1]
    with pytest.raises(DnntestError, match="output_key='label'"):
        Subject(with_threshold(0.8)).predict(rows)
    assert Subject(with_threshold(0.8), output_key="label", output="labels").predict(rows).tolist() == [0, 0, 0, 1]


def test_longer_names_for_a_classifiers_classes_must_keep_its_order():
    model = LogisticRegression().fit([[0], [1]], ["neg", "pos"])
    assert Subject(model, classes=["negative", "positive"]).predict(Suite([[1.0]])).tolist() == [1]
    with pytest.raises(DnntestError, match="in the order"):
        Subject(model, classes=["positive", "negative"])


def test_an_encoder_needs_no_pooler(tmp_path):
    assert encoder_without("pooler", tmp_path)(["a good film"]).shape == (1, 16)


@pytest.mark.parametrize("ending", ["onnx", "opset13.onnx", "pt", "pt2"])
def test_an_export_with_no_head_is_not_taken_for_a_classifier(tmp_path, ending):
    x = torch.rand(2, 3, 4, 4)
    body = nn.Sequential(nn.Flatten(), nn.Linear(48, 10), nn.LayerNorm(10)).eval()
    save = {
        "onnx": lambda network, file: torch.onnx.export(network, x, file, dynamo=False),
        "opset13.onnx": lambda network, file: torch.onnx.export(network, x, file, dynamo=False, opset_version=13),
        "pt": lambda network, file: torch.jit.trace(network, x).save(file),
        "pt2": lambda network, file: torch.export.save(torch.export.export(network, (x,)), file),
    }[ending]
    whole = nn.Sequential(body, nn.Linear(10, 10)).eval()
    save(body, tmp_path / f"body.{ending}")
    save(whole, tmp_path / f"whole.{ending}")
    assert load_subject(tmp_path / f"whole.{ending}").predict(x).equal(whole(x).argmax(1))
    with pytest.raises(OutputError, match="no head"):
        load_subject(tmp_path / f"body.{ending}").predict(x)


def test_an_onnx_file_names_its_classes(tmp_path):
    model = onnx.load(file := onnx_file(tmp_path, TwoOutputs(True), ["logits"]))
    onnx.helper.set_model_props(model, {"names": "{0: 'dog', 2: 'eel', 1: 'cat'}"})
    onnx.save(model, file)
    assert load_subject(file).classes == ("dog", "cat", "eel")


def prefixed(start, state):
    return {start + name: tensor for name, tensor in state.items()}


AVERAGED = {  # how a checkpoint holds both, and the key of each. An average with no key cannot be loaded.
    "timm": (lambda plain, mean: {"state_dict": plain, "state_dict_ema": mean}, "state_dict", "state_dict_ema"),
    "torchvision": (
        lambda plain, mean: {"model": plain, "model_ema": prefixed("module.", mean) | {"n_averaged": torch.tensor(3)}},
        "model",
        "model_ema",
    ),
    "one table": (lambda plain, mean: plain | prefixed("ema.", mean), "top", "ema"),
    "Lightning": (
        lambda plain, mean: {"state_dict": prefixed("net.", plain) | prefixed("slow.", mean)},
        "state_dict.net",
        "state_dict.slow",
    ),
    "torch_ema": (lambda plain, mean: {"model": plain, "ema": {"shadow_params": [*mean.values()]}}, "model", None),
}


@pytest.mark.parametrize("name", AVERAGED)
def test_averaged_weights_are_not_passed_over(name, tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(2, 2)")
    layout, *keys = AVERAGED[name]
    states = [nn.Linear(2, 2).state_dict() for _ in keys]
    torch.save(layout(*states), file := tmp_path / "last.pt")
    load = partial(load_subject, f"{tmp_path / 'net.py'}:build")
    with pytest.raises(DnntestError) as refusal:
        load(weights=file)
    for key, state in zip(filter(None, keys), states, strict=False):
        assert f"{file}:{key}" in str(refusal.value)
        assert load(weights=f"{file}:{key}").model.weight.equal(state["weight"])


@pytest.mark.parametrize("saver", ["train.py", "save_for_hf"])
def test_a_timm_network_is_built_as_its_checkpoint_says(saver, tmp_path):
    from timm.models._hub import save_for_hf
    from timm.utils import CheckpointSaver

    model = timm.create_model("test_resnet", num_classes=3, global_pool="max", act_layer="gelu").eval()
    if saver == "train.py":
        args = Namespace(model="test_resnet", crop_pct=None, gp="max", model_kwargs={"act_layer": "gelu"})
        optimiser = torch.optim.SGD(model.parameters())
        CheckpointSaver(model, optimiser, args, checkpoint_dir=str(tmp_path)).save_checkpoint(0, 1.0)
    else:
        save_for_hf(model, tmp_path, safe_serialization=True)
    weights = tmp_path / ("last.pth.tar" if saver == "train.py" else "model.safetensors")
    subject = load_subject("timm:test_resnet", weights=weights)
    x = torch.rand(2, 3, 160, 160)
    torch.testing.assert_close(subject(x), model(subject.preprocessing(x)), atol=1e-4, rtol=0)
    with pytest.raises(DnntestError, match="Name the model timm:test_resnet"):
        load_subject("timm:test_vit", weights=weights)


def test_timms_older_configuration_is_read(tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "pytorch_model.bin")
    config = {"architecture": "test_resnet", "input_size": [3, 96, 96], "labels": ["ant", "bee"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    subject = load_subject("timm:test_resnet", weights=tmp_path / "pytorch_model.bin")
    assert (subject.preprocessing.size, subject.classes) == ((96, 96), ("ant", "bee"))


@pytest.mark.parametrize("started_from", [None, "IMAGENET1K_V1"])
def test_googlenet_rescales_its_input_only_if_it_was_trained_so(started_from, tmp_path):
    model = torchvision.models.googlenet(init_weights=False, aux_logits=False)
    args = Namespace(weights=started_from, val_crop_size=64, val_resize_size=72, interpolation="bilinear")
    torch.save({"model": model.state_dict(), "args": args}, tmp_path / "0.pth")
    assert load_subject("torchvision:googlenet", weights=tmp_path / "0.pth").model.transform_input == bool(started_from)
