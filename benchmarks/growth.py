"""Work whose cost could grow with the wrong thing, each at a usual size and at ten times it."""

import os
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import torch
from _phone import write_phone_photos
from _timing import compare
from PIL import Image

from dnntest import Suite, load_suite
from dnntest.annotation import validity_survey
from dnntest.core.errors import InputError
from dnntest.transforms import Rotation, replay

SIZE = (224, 224)


def photos(root: Path, number: int) -> None:
    folder = write_phone_photos(root / f"photos {number}", number)

    def drafts() -> None:
        for path in folder.iterdir():
            with Image.open(path) as image:
                image.draft("RGB", SIZE)
                image.resize((299, 224))

    works = {"Pillow's `draft` of each": drafts, "listing": lambda: load_suite(folder, size=SIZE)}
    works["listing and reading"] = lambda: load_suite(folder, size=SIZE).x
    compare(works, 3, f"{number} photos of 12 megapixels", 2)


def strips(root: Path, length: int) -> None:
    works = {}
    side = round((3 * length) ** 0.5)
    for name, size in {
        "square ones of as many pixels": (side, side),
        f"20 images of 3 by {length:,}": (length, 3),
    }.items():
        (folder := root / f"{name} {length}").mkdir()
        Image.effect_noise(size, 40).save(folder / "0.png")
        for i in range(1, 20):
            os.link(folder / "0.png", folder / f"{i}.png")
        works[name] = lambda folder=folder: load_suite(folder, size=SIZE).x
    compare(works, 5, "pixels, framed", 2)


def order(root: Path, number: int) -> None:
    path = Suite(torch.randint(256, (number, 3, 64, 64), dtype=torch.uint8)).save(root / "saved.suite")

    def reading(positions: torch.Tensor) -> int:
        return sum(map(len, Suite.load(path)[positions].batches()))

    works = {"in order": lambda: reading(torch.arange(number)), "shuffled": lambda: reading(torch.randperm(number))}
    compare(works, 3, f"reading of a saved suite of {number:,} images", 2)


def replaying(number: int) -> None:
    sources = Suite(torch.rand(number, 1, 28, 28))
    made = Rotation()(sources)
    works = {"making them": lambda: Rotation()(sources).x, "`replay`": lambda: replay(made.provenance, sources)}
    compare(works, 3, f"of {number:,} rotated images", 2)


def scripting(root: Path, usual: int) -> None:
    folders = (root / f"survey {i}" for i in count())
    works = {}
    for number, repeats in [(usual, 10), (10 * usual, 1)]:
        suite = Suite(torch.rand(number, 1, 4, 4), torch.arange(number) % 2, classes=["cat", "dog"])
        surveys = [validity_survey(next(folders), {"made": suite}, checks=suite[:2]) for _ in range(repeats)]

        def answer(surveys: list = surveys) -> None:
            for survey in surveys:
                for i in range(2 * len(survey.forms)):
                    survey.script(f"script {i}", lambda question: question.get("correct", "cat"))

        works[f"ten surveys of {number}" if repeats > 1 else f"`script` for every form of {number:,} questions"] = (
            answer
        )
    compare(works, 1, target=1.5)


def refusing(root: Path, gigabytes: int) -> None:
    def saving(size: int) -> None:
        with suppress(InputError):
            Suite(torch.zeros(1, 1), extras={"e": torch.zeros(1, 1).expand(1, size // 4)}).save(root / "e.suite")

    works = {"saving 4 bytes of them": lambda: saving(4), "refusing": lambda: saving(gigabytes << 30)}
    compare(works, 5, f"{gigabytes} GB of extras", 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for scale in (1, 10):
            photos(root, 5 * scale)
            strips(root, 5000 * scale)
            order(root, 1000 * scale)
            replaying(1000 * scale)
            refusing(root, 3 * scale)
        scripting(root, 300)


if __name__ == "__main__":
    main()
