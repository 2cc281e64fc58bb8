"""Failures found per second, and a step of DeepXplore and DLFuzz beside a bare pass. The target for a step is 1.5x."""

import time
from functools import partial

import torch
from _timing import compare, record

from dnntest import load_subject, load_suite
from dnntest.generators import SINVAD, DeepJanus, DeepXplore, DLFuzz, FeaturePerturbations
from dnntest.models import latent_model

STEPS = 30


def main() -> None:
    subject = load_subject("dnntest:lenet5", device="cpu")
    digits = load_suite("digits")
    seeds = digits[subject.predict(digits) == digits.y][:100]

    def bare(x: torch.Tensor = seeds.x) -> None:
        for _ in range(STEPS + 1):
            torch.autograd.grad(subject.model(inputs := x.clone().requires_grad_())[:, 0].sum(), inputs)

    # With steps this small no seed fails, so every step has the whole batch.
    options = {"steps": STEPS, "step_size": 1e-6}
    stepping = {"DeepXplore": DeepXplore(**options), "DLFuzz": DLFuzz(starts=1, **options)}
    works = {name: partial(generator, subject, seeds) for name, generator in stepping.items()}
    about = f"for {STEPS} steps on 100 digits with LeNet-5, the set-up included"
    compare({"bare forward and backward passes": bare, **works}, 9, about, 1.5)

    plain, conditional = (latent_model(conditional=told, device="cpu") for told in (False, True))
    for generator in DeepXplore(), DLFuzz(), SINVAD(plain), FeaturePerturbations(conditional), DeepJanus():
        start = time.perf_counter()
        found = int(generator(subject, seeds).provenance["failed"].sum())
        work = f"{type(generator).__name__} with its defaults, which broke {found} of 100 digits"
        record(work, "", found / (time.perf_counter() - start), unit=" failures a second")


if __name__ == "__main__":
    main()
