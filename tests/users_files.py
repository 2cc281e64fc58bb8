"""Small files, written in the current folder as a user would have them."""

from pathlib import Path

from PIL import Image


def write(name, text=""):
    """A file of text, or for a PNG a picture of 64 by 64 pixels."""
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64)).save(path) if path.suffix == ".png" else path.write_text(text, "utf-8")
    return path
