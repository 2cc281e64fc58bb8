"""Subjects as people really have them, and the promise that a module comes back as it was."""

import copy

import pytest
import torch
from PIL import Image
from torch import nn

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.core.errors import DataError, InputError, OutputError
from dnntest.core.seeding import seeded
from dnntest.metamorphic import Relation, check_relations
from dnntest.transforms import Noise, Reflection

with seeded(0):
    NET = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3)
    )
    SUITE = Suite(torch.rand(21, 1, 6, 6))
EXPECTED = copy.deepcopy(NET).eval()(SUITE.x).detach()


class Wrapped(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.net = copy.deepcopy(NET)
        self.ending = ending

    def forward(self, x):
        out = self.ending(self.net(x))
        x.zero_()
        return out


ENDINGS = {
    "tuple": lambda z: (z, None),
    "dict": lambda z: {"features": z * 0, "logits": z},
    "softmax": lambda z: z.softmax(1),
    "log softmax": lambda z: z.log_softmax(1),
    "trailing axes": lambda z: z[..., None, None],
    "squeezed": lambda z: z.squeeze(),
}


@pytest.mark.parametrize("batch_size", [1, 10, None])
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_ending_and_batch_size_gives_the_same_margins(ending, batch_size):
    subject = Subject(Wrapped(ENDINGS[ending]))
    before = SUITE.x
    best = EXPECTED.topk(2).values
    assert torch.equal(subject.predict(SUITE, batch_size=batch_size), EXPECTED.argmax(1))
    margins = subject.task.margin(subject.outputs(SUITE, batch_size=batch_size), EXPECTED.argmax(1))
    torch.testing.assert_close(margins, best[:, 0] - best[:, 1])
    assert torch.equal(SUITE.x, before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    outputs = Subject(copy.deepcopy(NET).to(dtype)).outputs(SUITE)
    torch.testing.assert_close(outputs, EXPECTED, atol=0.02, rtol=0)


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_the_module_comes_back_as_it_was(error):
    def ending(z):
        if error:
            raise error
        return z

    module = Wrapped(ending)
    module.net[3].eval()
    weights = copy.deepcopy(module.state_dict())
    modes = [layer.training for layer in module.modules()]
    subject = Subject(module)
    if error:
        with pytest.raises(error):
            check_relations(subject, SUITE, [Relation(Reflection())])
    else:
        check_relations(subject, SUITE, [Relation(Reflection())])
    torch.testing.assert_close(module.state_dict(), weights, atol=0, rtol=0)
    assert [layer.training for layer in module.modules()] == modes


def test_a_gradient_leaves_no_gradients_or_hooks_on_the_module():
    module = nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(6, 2))
    Subject(module).gradient(next(Suite([[1, 2, 3]]).batches()), torch.tensor([0]))
    assert all(p.grad is None for p in module.parameters()) and not module[0]._forward_hooks


def test_nan_on_a_follow_up_is_an_error_that_names_it():
    subject = Subject(lambda x: x.flatten(1)[:, :2].log())
    with pytest.raises(OutputError, match=r"'0 > noise 9'"):
        check_relations(subject, Suite(torch.full((1, 1, 6, 6), 0.5)), [Relation(Noise(), 9)], seed=0)


def test_a_saved_face_suite_with_latents_tests_an_embedding_model(tmp_path):
    generator = nn.Sequential(nn.Linear(2, 16), nn.Sigmoid(), nn.Unflatten(1, (1, 4, 4)))
    latent = torch.randn(6, 2, generator=torch.Generator().manual_seed(0))
    path = Suite(generator(latent), extras={"latent": latent}).save(tmp_path / "faces.suite")
    faces = Subject(nn.Flatten(), output="embedding", threshold=0.05)
    suite = load_suite(path, faces)[2:]
    torch.testing.assert_close(generator(suite.extras["latent"]), suite.x)
    assert torch.equal(Noise()(suite, 0.1).extras["latent"], latent[2:])
    results = check_relations(faces, suite, [Relation(Noise(), 0.001), Relation(Noise(), 0.2)])
    assert results.failed.tolist() == [False] * 4 + [True] * 4


def test_editing_a_model_file_or_its_helper_changes_the_fingerprint(tmp_path):
    (tmp_path / "gain_of_mine.py").write_text("GAIN = 1\n")
    text = "from torch import nn\nimport gain_of_mine\nclass Net(nn.Module):\n def forward(self, x): return x\n"
    seen = []
    for file, content in [("mine.py", text), ("mine.py", text.replace("n x", "n -x")), ("gain_of_mine.py", "GAIN = 2")]:
        (tmp_path / file).write_text(content)
        seen.append(load_subject(f"{tmp_path}/mine.py:Net").fingerprint())
    assert len(set(seen)) == 3 and load_subject(f"{tmp_path}/mine.py:Net").fingerprint() == seen[-1]


def test_a_model_loaded_before_an_edit_is_not_taken_for_the_edited_one(tmp_path):
    text = "from torch import nn\nclass Net(nn.Module):\n def forward(self, x): return x\n"
    (tmp_path / "mine.py").write_text(text)
    old = load_subject(f"{tmp_path}/mine.py:Net")
    (tmp_path / "mine.py").write_text(text.replace("n x", "n -x"))
    assert old.fingerprint() != load_subject(f"{tmp_path}/mine.py:Net").fingerprint()


def test_labels_keep_their_meaning_when_folders_are_joined(tmp_path):
    for name in ("a/1/x.png", "a/2/x.png", "b/1/y.png", "b/2/y.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / name)
    joined = Suite.concat([load_suite(tmp_path / "a"), load_suite(tmp_path / "b")])
    nameless = Subject(NET)
    assert nameless.labels(joined).tolist() == [1, 2, 1, 2] and joined.origin.items == 4
    assert nameless.labels(Suite(joined.x, joined.y, classes=joined.classes)).tolist() == [1, 2, 1, 2]
    with pytest.raises(InputError, match="no class names"):
        nameless.labels(joined.replace(classes=["cat", "dog"]))


def test_a_class_that_the_model_lacks_is_an_error_not_a_failure():
    with pytest.raises(InputError, match="numbered 0 to 2"):
        Subject(NET).accuracy(SUITE.replace(y=[3] * 21))
    with pytest.raises(InputError, match="numbered 0 to 2"):
        check_relations(Subject(NET), SUITE, [Relation(Reflection(), output={0: 9, 1: 9, 2: 9})])


def test_black_boxes_with_float_labels_or_a_reused_buffer():
    assert Subject(lambda x: [0.0, 2.0, 1.0]).predict(SUITE[:3]).tolist() == [0, 2, 1]
    buffer = torch.empty(3, 3)
    net = copy.deepcopy(NET).eval()
    torch.testing.assert_close(Subject(lambda x: buffer.copy_(net(x)), batch_size=3).outputs(SUITE), EXPECTED)


def test_an_exported_program():
    program = torch.export.export(copy.deepcopy(NET).eval(), (SUITE.x,))
    torch.testing.assert_close(Subject(program.module()).outputs(SUITE), EXPECTED)


def test_torchvision_by_name(monkeypatch, tmp_path):
    """With random weights in place of the download."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    from torchvision import models

    network = models.squeezenet1_1().eval()
    with pytest.raises(DataError, match="DNNTEST_OFFLINE"):
        load_subject("torchvision:squeezenet1_1")
    monkeypatch.delenv("DNNTEST_OFFLINE")
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda self, **options: network.state_dict())
    subject = load_subject("torchvision:squeezenet1_1")
    x = torch.rand(1, 3, 256, 300)
    expected = network(models.SqueezeNet1_1_Weights.DEFAULT.transforms()(x))
    torch.testing.assert_close(subject.outputs(x), expected.detach(), atol=1e-4, rtol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("name", ["timm:resnet18.a1_in1k", "hf:microsoft/resnet-50", "hf:google/vit-base-patch16-224"])
def test_pretrained_models_answer_as_through_their_own_pipelines(name, real_data):
    import timm
    import transformers

    subject = load_subject(name)
    folder = real_data / "imagenette/val"
    suite = load_suite(folder, subject)[::200]
    assert set(suite.y.tolist()) == {0, 217, 482, 491, 497, 566, 569, 571, 574, 701}
    images = [Image.open(folder / item).convert("RGB") for item in suite.ids]
    with torch.no_grad():
        if name.startswith("timm"):
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(subject.model))
            theirs = subject.model(torch.stack([transform(image) for image in images]))
        else:
            processor = transformers.AutoImageProcessor.from_pretrained(name.removeprefix("hf:"))
            theirs = subject.model(**processor(images=images, return_tensors="pt")).logits
    outputs = subject.outputs(suite)
    assert subject.fingerprint() == load_subject(name).fingerprint()  # or no grid cell would ever be reused
    torch.testing.assert_close(outputs.softmax(1), theirs.softmax(1), atol=0.02, rtol=0)
    assert (outputs.argmax(1) == suite.y).float().mean() >= 0.7


@pytest.mark.full
def test_a_pretrained_text_classifier_on_imdb(real_data):
    subject = load_subject("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    reviews = load_suite("imdb", subject).sample(24)
    assert subject.accuracy(reviews) >= 0.75
    batch = next(reviews.batches(1))
    reached = subject.gradient(batch, 1 - subject.predict(reviews[0])).any(2)
    assert reached.sum() == batch.extras["lengths"]
    with pytest.raises(InputError, match="no classification head"):
        load_subject("hf:facebook/dinov2-small")
