"""Small files, written in the current folder as a user would have them."""

from pathlib import Path

import pandas as pd
from PIL import Image

from dnntest import Subject

FILMS = [f"film {i} was {['dull', 'good'][i % 2]}" for i in range(12)]
LABELS = [0, 1] * 6


def write(name, text=""):
    """A file of text, or for a PNG a picture of 64 by 64 pixels."""
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64)).save(path) if path.suffix == ".png" else path.write_text(text, "utf-8")
    return path


def table(ending, **columns):
    frame = pd.DataFrame(columns)
    path = Path(f"t.{ending}")
    if ending == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, sep={"csv": ",", "tsv": "\t"}[ending], index=False)
    return path


def judge(classes=("neg", "pos")):
    return Subject(lambda texts: [int("good" in text) for text in texts], output="labels", classes=classes)
