"""An NC-guided campaign with the nine pixel transformations, beside bare passes and beside a one-at-a-time loop.

The targets are at most 1.5x a bare pass on ResNet-18, and at least 8x faster than the loop on LeNet-5.
"""

import random

import timm
import torch
from _timing import compare

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.core.suite import Batch
from dnntest.coverage import NC
from dnntest.data import sample_photos
from dnntest.fuzzing import fuzz
from dnntest.models import from_timm
from dnntest.transforms import Transformation, standard_transformations


def one_at_a_time(net: torch.nn.Module, seeds: Suite, changes: list[Transformation], iterations: int) -> None:
    """Algorithm 1 written plainly and leanly: one pass for each test, with the parent's answer remembered."""
    draws = random.Random(0)
    seen = []
    layers = [layer for layer in net.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)]
    hooks = [layer.register_forward_hook(lambda layer, args, output: seen.append(output)) for layer in layers]

    def run(x: torch.Tensor) -> tuple[list[int], torch.Tensor]:
        seen.clear()
        answers = net(x).argmax(1).tolist()
        means = [a.mean((2, 3)) if a.ndim == 4 else a for a in seen]
        scaled = [(a - (low := a.amin(1, True))) / (a.amax(1, True) - low) for a in means]
        return answers, (torch.cat(scaled, 1) > 0.75).any(0)

    with torch.no_grad():
        answers, covered = run(seeds.x)
        corpus = list(seeds.x[:, None])
        priorities = [10] * len(seeds)
        failures = []
        for _ in range(iterations):
            [i] = draws.choices(range(len(corpus)), priorities)
            t = draws.choice(changes)
            priorities[i] -= 1
            extent = torch.tensor([draws.uniform(*t.extents or (0, 0))])
            changed = t.apply(Batch(corpus[i]), extent, [draws.getrandbits(63)]).float().clamp(0, 1)
            [answer], hit = run(changed)
            if answer != answers[i]:
                failures.append(changed)
            elif (hit & ~covered).any():
                covered |= hit
                corpus = [*corpus, changed]
                priorities = [*priorities, 10]
                answers = [*answers, answer]
    for hook in hooks:
        hook.remove()


def main() -> None:
    changes = [t for t in standard_transformations() if t.category == "pixel"]
    lenet = load_subject("dnntest:lenet5", device="cpu")
    digits = Suite(load_suite("digits").sample(500).x)
    works = {
        "a lean loop that takes one at a time": lambda: one_at_a_time(lenet.model, digits, changes, 5000),
        "the default rounds of 64": lambda: fuzz(lenet, digits, changes, objective=NC()),
        "rounds of 500": lambda: fuzz(lenet, digits, changes, objective=NC(), round_size=500),
    }
    compare(works, 5, "in an NC-guided campaign of 5,000 tests on LeNet-5", 1 / 8)

    torch.manual_seed(0)
    resnet: Subject = from_timm(timm.create_model("resnet18").to(memory_format=torch.channels_last).eval())
    photos = Suite(sample_photos().x.repeat(8, 1, 1, 1))
    x = torch.rand(8, 3, 224, 224)

    def bare() -> None:
        with torch.no_grad():
            for _ in range(320 // len(x)):
                resnet.model(x)

    def campaign() -> None:
        fuzz(resnet, photos, changes, objective=NC(), iterations=320, priority=20)

    works = {"bare batched passes": bare, "320 tests": campaign}
    compare(works, 3, "on ResNet-18 with random weights, the set-up included", 1.5)


if __name__ == "__main__":
    main()
