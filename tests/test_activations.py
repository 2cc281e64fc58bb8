"""Activation capture on real architectures, with random weights."""

import copy
from types import SimpleNamespace

import pytest
import timm
import torch
import torchvision
from torch import nn

from dnntest import Subject, Suite
from dnntest.core.errors import InputError
from dnntest.coverage import DSA, KMNC, NBC, NC, NLC, SNAC, TKNC, TKNP, Watcher, measure
from dnntest.models.huggingface import _TextModel

MEANINGS = ["channel", "deepxplore", "element"]


class Text(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.words = nn.Embedding(20, 8)
        self.head = nn.Linear(8, 3)
        self.body = {
            "lstm": lambda: nn.LSTM(8, 8, num_layers=2),
            "cell": lambda: nn.GRUCell(8, 8),
            "conv1d": lambda: nn.Conv1d(8, 8, 1),
            "encoder": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2),
            "time-major encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16),
        }[kind]()

    def forward(self, tokens, lengths):
        x = self.words(tokens[:, : int(lengths.max())])
        padding = torch.arange(x.shape[1]) >= lengths[:, None]
        if self.kind == "cell":
            states = [None]
            for step in x.unbind(1):
                states.append(self.body(step, states[-1]))
            x = torch.stack(states[1:], 1)
        elif self.kind == "lstm":
            x = self.body(x.transpose(0, 1))[0].transpose(0, 1)
        elif self.kind == "conv1d":
            x = self.body(x.mT).mT
        elif self.kind == "encoder":
            x = self.body(x, src_key_padding_mask=padding)
        else:
            x = self.body(x.transpose(0, 1), src_key_padding_mask=padding).transpose(0, 1)
        return self.head(x[torch.arange(len(x)), lengths - 1])


class Awkward(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.words = nn.Embedding(20, 8)
        self.body = {"sorting": nn.LSTM(8, 3), "packed data": nn.Linear(8, 3), "unpadded": nn.Conv1d(8, 3, 2)}[kind]

    def forward(self, tokens, lengths):
        x = self.words(tokens)
        if self.kind == "unpadded":
            return self.body(x.mT).amax(2)
        lengths, order = lengths.sort(descending=True)
        packed = nn.utils.rnn.pack_padded_sequence(x[order], lengths, batch_first=True)
        if self.kind == "sorting":
            return self.body(packed)[1][0][0][order.argsort()]
        return self.body(packed.data)[: len(x)][order.argsort()]


def gpt2():
    import transformers

    config = transformers.GPT2Config(
        vocab_size=20, n_embd=8, n_layer=1, n_head=2, pad_token_id=0, bos_token_id=1, eos_token_id=1
    )
    return _TextModel(
        transformers.GPT2ForSequenceClassification(config),
        SimpleNamespace(pad_token_id=0, sep_token_id=None, model_input_names=[]),
    )


SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2, "num_classes": 5}
# Each with the number of its convolutions, dense and recurrent layers, counted from its definition.
MODELS = {
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=5), 21),
    "torchvision vit": (
        lambda: torchvision.models.VisionTransformer(32, 16, 2, 2, 16, 32, num_classes=5),
        1 + 2 * 6 + 1,
    ),
    "torchvision swin": (
        lambda: torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=5),
        1 + 2 * 4 + 1,
    ),
    "timm vit": (lambda: timm.models.VisionTransformer(**SMALL), 6),
    "timm beit": (lambda: timm.models.Beit(**SMALL), 6),
    "text lstm": (lambda: Text("lstm"), 3),
    "text cell": (lambda: Text("cell"), 2),
    "text conv1d": (lambda: Text("conv1d"), 2),
    "text encoder": (lambda: Text("encoder"), 2 * 6 + 1),
    "text time-major encoder": (lambda: Text("time-major encoder"), 6 + 1),
    **{f"text {kind}": (lambda kind=kind: Awkward(kind), 1) for kind in ("sorting", "packed data", "unpadded")},
    "text gpt2": (gpt2, 5),
}


def case(name):
    torch.manual_seed(0)
    if name.startswith("text"):
        lengths = torch.tensor([5, 2, 4, 3, 1])
        suite = Suite(torch.randint(1, 20, (5, 5)) * (torch.arange(5) < lengths[:, None]), extras={"lengths": lengths})
    else:
        suite = Suite(torch.rand(5, 3, 32, 32))
    return Subject(MODELS[name][0](), output="logits"), suite


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_is_seen_and_no_input_leaks_into_another(name):
    subject, suite = case(name)
    base = Watcher(subject, suite)
    assert len(base.layers) == MODELS[name][1]
    assert any(layout.mixed for layout in base._layouts.values()) == (name in ("text sorting", "text packed data"))
    for neuron in MEANINGS:
        watcher = base.view(neuron=neuron)
        together = watcher(next(suite.batches()))
        alone = torch.cat([watcher(batch).trace for batch in suite.batches(1)])
        torch.testing.assert_close(together.trace, alone, atol=2e-4, rtol=1e-3)
        torch.testing.assert_close(together.outputs, subject.outputs(suite), atol=1e-4, rtol=1e-3)
    assert subject.model.training
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in subject.model.modules())


@pytest.mark.parametrize("neuron", MEANINGS)
def test_an_in_place_relu_changes_nothing(neuron):
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=True)
    in_place = nn.Sequential(nn.Conv2d(3, 6, 3), relu, nn.Flatten(), nn.Linear(216, 30), relu, nn.Linear(30, 3))
    plain = copy.deepcopy(in_place)
    plain[1].inplace = False
    suite = Suite(torch.rand(9, 3, 8, 8))
    reference = Suite(torch.rand(20, 3, 8, 8))
    criteria = [kind(neuron=neuron) for kind in (NC, KMNC, NBC, SNAC, TKNC, TKNP, NLC)]
    first, second = (measure(Subject(model), suite, criteria, reference=reference) for model in (in_place, plain))
    assert first.equals(second)


def test_a_residual_net_against_torchvision_s_feature_extractor():
    from torchvision.models.feature_extraction import create_feature_extractor

    subject, suite = case("resnet18")
    watcher = Watcher(subject, suite, layers=["layer2.*", "layer1.0"])
    assert len(watcher.layers) == 6
    theirs = create_feature_extractor(copy.deepcopy(subject.model).eval(), list(watcher.layers))(suite.x)
    torch.testing.assert_close(dict(watcher(suite.x).layers), {name: a.mean((2, 3)) for name, a in theirs.items()})


def test_a_layer_that_runs_for_some_inputs_only_is_an_error():
    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.step = nn.Linear(1, 2)

        def forward(self, x):
            return sum(self.step(x) * (i < x) for i in range(int(x.max())))

    for counts in ([1.0, 1, 2], [2.0, 2, 1]):
        with pytest.raises(InputError, match="runs for some batches only"):
            measure(Subject(Looping()), Suite(torch.tensor(counts)[:, None]), [NC()], batch_size=1)


def test_a_dead_network_gives_numbers_or_a_clear_error():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    subject = Subject(model, output="logits")
    suite = Suite(torch.rand(6, 4))
    for neuron in MEANINGS:
        criteria = [NC(0, neuron=neuron), *(kind(neuron=neuron) for kind in (KMNC, NBC, SNAC, TKNP, NLC))]
        assert measure(subject, suite, criteria, reference=suite).tolist() == [0, 0.01, 0, 0, 1, 0]
    with pytest.raises(InputError, match="No watched neuron varies"):
        measure(subject, suite, [DSA()], reference=suite)
