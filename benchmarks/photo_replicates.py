"""How much of a replicate of erroneous properties is spent inside the network?

Each experiment of one MobileNetV2 repeat runs at about a fifth of its recorded size, beside the bare passes and
training steps that it asked of the network. The target is at most 1 / 0.7 of their time. The set-up, which finds and
marks the photos' parts once for all networks, is left out. This needs the Imagenette photos and the paintings.
"""

import os
import tempfile
import time
from collections import Counter
from types import SimpleNamespace

import torch
from _timing import record
from torch import nn

from dnntest._runtime.memory import keep_freed_memory
from dnntest.experiments.erroneous_properties import plan
from dnntest.studies import find_paper

SMALLER = {"seeds": 60, "held_out": 100, "hands": 12, "side_hands": 2, "sizes": 2, "cards": 5}
SMALLER |= {"repair_iterations": 1000, "rasr_seeds": 6, "final_seeds": 80}


def bare_seconds(network: nn.Module, *, training: bool) -> float:
    """For one photo: a pass in a batch of 16, or a step of SGD in a batch of 8, which moves no weight."""
    photos = torch.rand(8 if training else 16, 3, 128, 128)
    optimiser = torch.optim.SGD(network.parameters(), 0)
    photos = photos.contiguous(memory_format=torch.channels_last)
    started = time.process_time()
    with torch.set_grad_enabled(training):
        for _ in range(10):
            total = network(photos).sum()
            if training:
                total.backward()
                optimiser.step()
                optimiser.zero_grad()
    return (time.process_time() - started) / 10 / len(photos)


def main() -> None:
    keep_freed_memory()
    values = find_paper("erroneous-properties").resolve("reference", SMALLER)
    second_repeat = plan(SimpleNamespace(**values))[4:8]  # the first also scores the parts, with another network
    arguments = second_repeat[0].prepare()
    network = arguments["setup"].subject.model
    photos = Counter[bool]()  # by whether they were trained on

    def count(module: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        if type(module) is type(network):  # the subject, or a tuned copy
            photos[torch.is_grad_enabled()] += len(inputs[0])

    spent = {}
    inside = {}
    for planned in second_repeat:
        photos.clear()
        started = time.process_time()
        counting = nn.modules.module.register_module_forward_pre_hook(count)
        planned.measure(**arguments)
        counting.remove()
        name = planned.experiment
        spent[name] = time.process_time() - started
        inside[name] = sum(number * bare_seconds(network, training=kind) for kind, number in photos.items())
        record(f"a replicate of `{name}` on MobileNetV2", "its bare passes", spent[name] / inside[name], 1 / 0.7)
    whole = sum(spent.values()) / sum(inside.values())
    record("all four experiments of erroneous properties on MobileNetV2", "their bare passes", whole, 1 / 0.7)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["DNNTEST_CACHE"]:  # so that nothing is found stored
        main()
