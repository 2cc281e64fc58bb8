"""Six coverage criteria together beside one bare forward pass. The target is 1.15x on ResNet-18."""

import argparse

import torch
from _timing import compare

from dnntest import Suite, load_subject
from dnntest.coverage import KMNC, NBC, NC, NLC, SNAC, TKNC, fit_criteria, measure
from dnntest.data import sample_photos
from dnntest.transforms import Rotation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="timm:resnet18.a1_in1k")
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    subject = load_subject(arguments.model)
    photos = sample_photos(size=(224, 224)).x
    suite = Suite(Rotation()(Suite(photos[torch.arange(arguments.images) % 2])).x)
    module = subject.require_module("This benchmark")
    criteria = [NC(), KMNC(), NBC(), SNAC(), TKNC(), NLC()]
    ready = [subject.preprocessing(batch.x.to(subject.device)) for batch in subject.batches(suite)]

    @torch.inference_mode()
    def bare() -> None:
        for x in ready:
            module(x)

    fit_criteria(subject, suite[:32], criteria)
    work = "NC, KMNC, NBC, SNAC, TKNC and NLC together"
    works = {"one bare forward pass": bare, work: lambda: measure(subject, suite, criteria)}
    for threads in (1, 2):
        torch.set_num_threads(threads)
        about = f"on {len(suite)} images with {subject.name} and {threads} thread(s), the reference already read"
        compare(works, arguments.rounds, about, 1.15)


if __name__ == "__main__":
    main()
