"""The surveys of the stored run. Their images come from arithmetic, so that they are the same on every machine."""

import torch

from dnntest import Suite
from dnntest.annotation import equivalence_survey, validity_survey
from dnntest.transforms import Inversion, Reflection

IMAGES = Suite((torch.arange(4 * 64) * 37 % 251 / 255).view(4, 1, 8, 8), [0, 1, 0, 1], classes=["a", "b"])
SURVEYS = {
    "validity1": lambda folder: validity_survey(folder, {"stripes": IMAGES}, checks=IMAGES),
    "pilot": lambda folder: equivalence_survey(
        folder, IMAGES, [Inversion(), Reflection()], pairs=2, forms=1, checks=0, warm_up=0
    ),
}
