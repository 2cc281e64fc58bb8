"""Photos as large and as grainy as a phone's."""

import os
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_images


def write_phone_photos(folder: Path, count: int) -> Path:
    """Links to two JPEG files of 12 megapixels."""
    folder.mkdir()
    grain = Image.effect_noise((4032, 3024), 40).convert("RGB")
    for i, photo in enumerate(load_sample_images().images):
        Image.blend(Image.fromarray(photo).resize(grain.size), grain, 0.1).save(folder / f"{i}.jpg", quality=92)
    for i in range(2, count):
        os.link(folder / f"{i % 2}.jpg", folder / f"{i}.jpg")
    return folder
