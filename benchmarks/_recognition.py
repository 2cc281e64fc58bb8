"""The semantic validator against people's recognition of distorted photos (Geirhos et al. 2018).

Run it by hand, with DNNTEST_DATA set. It prints the figures in docs/validity.md, in about six minutes.

Low contrast, uniform noise and blur are the kinds that a design may be chosen on. The rule for choosing: among designs
that cost at most a fifth more, endorse 93% of clean photos, and accept at most 10% of each kind of destroyed photo and
endorse at most 5% under a wrong label, take the least mean error on those kinds, and the simpler of two within 0.01.
The study's other kinds are left out. People's accuracy on them is not read until the design is fixed, and the design is
then measured on them once, beside the one before it. A design that is chosen after today's needs fresh kinds, such as
the study's eidolons.
"""

import math
import os
from pathlib import Path

import pandas as pd
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from dnntest import Suite, load_suite
from dnntest.transforms import Blur, Contrast, Noise, Scale
from dnntest.validity import SemanticValidator

CHANCE = 1 / 16
GROUND = 0.4423  # the mean grey of the study's photos
FOR_DESIGN = ["contrast", "uniform noise", "low-pass"]
# People's accuracy at each level, the clean one first. From raw-accuracies/TF of the repository
# rgeirhos/generalisation-humans-DNNs (CC BY 4.0), by Robert Geirhos, his co-authors and their observers.
LEFT_OUT = {
    "high-pass": {
        math.inf: 0.8469,
        3: 0.8188,
        1.5: 0.7313,
        1: 0.6625,
        0.7: 0.4979,
        0.55: 0.3188,
        0.45: 0.0969,
        0.4: 0.0688,
    },
    "phase noise": {0: 0.8365, 30: 0.8146, 60: 0.7375, 90: 0.5740, 120: 0.3083, 150: 0.0917, 180: 0.0698},
    "power equalisation": {0: 0.8315, 1: 0.7015},
    "opponent colours": {0: 0.8804, 1: 0.8315},
}


def people() -> pd.DataFrame:
    "Each distorted condition, with people's accuracy above chance as a share of that on clean photos."
    table = pd.read_csv(Path(os.environ["DNNTEST_DATA"], "human_recognition/accuracy.csv"))
    table = table[table["experiment"].isin(FOR_DESIGN)].astype({"level": float})
    rows = [(kind, level, accuracy) for kind, levels in LEFT_OUT.items() for level, accuracy in levels.items()]
    table = pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)
    above = (table["human_accuracy"] - CHANCE).groupby(table["experiment"])
    return table.assign(people=above.transform(lambda levels: levels / levels.iloc[0]))[above.cumcount() > 0]


def grey(x: Tensor) -> Tensor:
    return (x * torch.tensor([0.2125, 0.7154, 0.0721]).view(3, 1, 1)).sum(1, keepdim=True)


def contrast(x: Tensor, level: float) -> Tensor:
    return (1 - level) / 2 + level * grey(x)


def uniform_noise(x: Tensor, width: float) -> Tensor:
    return contrast(x, 0.3) + width * (2 * torch.rand_like(x[:, :1]) - 1)


def low_pass(x: Tensor, deviation: float) -> Tensor:
    return torch.from_numpy(
        gaussian_filter(grey(x).numpy(), (0, 0, deviation, deviation), mode="constant", cval=GROUND)
    )


def high_pass(x: Tensor, deviation: float) -> Tensor:
    detail = grey(x) - low_pass(x, deviation)
    return detail - detail.mean((2, 3), True) + GROUND


def phase_noise(x: Tensor, degrees: float) -> Tensor:
    "The phases of real noise are uniform, and opposite at opposite frequencies, so the image stays real."
    shifts = torch.fft.fft2(torch.randn_like(x[:, :1])).angle() * degrees / 180
    shifts[..., 0, 0] = 0
    return torch.fft.ifft2(torch.fft.fft2(grey(x)) * torch.exp(1j * shifts)).real


def power_equalisation(x: Tensor, level: float) -> Tensor:
    "The mean amplitudes are those of these photos, in place of the study's."
    spectra = torch.fft.fft2(grey(x))
    return torch.fft.ifft2(spectra.abs().mean(0) * torch.exp(1j * spectra.angle())).real


def opponent_colours(x: Tensor, level: float) -> Tensor:
    "Each colour is reflected in the grey of its luminance. A gamma of 2.2 stands in for the study's monitor."
    light = x**2.2
    luminance = (light * torch.tensor([0.2588, 0.6075, 0.1337]).view(3, 1, 1)).sum(1, keepdim=True)
    return (2 * luminance - light).clamp(0, 1) ** (1 / 2.2)


DISTORTIONS = dict(
    zip(
        [*FOR_DESIGN, *LEFT_OUT],
        [contrast, uniform_noise, low_pass, high_pass, phase_noise, power_equalisation, opponent_colours],
        strict=True,
    )
)


def distorted(photos: Suite, kind: str, level: float) -> Suite:
    shown = DISTORTIONS[kind](photos.x, level).clamp(0, 1)
    return photos.replace(x=((255 * shown).round() / 255).expand_as(photos.x))


def controls(photos: Suite) -> dict[str, Suite]:
    "Two sets that should be endorsed, and six that should not."
    wrong = (photos.y + torch.randint(1, 10, (len(photos),))) % 10
    return {
        "clean": photos,
        "upside down": photos.replace(x=photos.x.rot90(2, (2, 3))),
        "under a wrong label": photos.replace(y=wrong),
        "pure noise": photos.replace(x=torch.rand_like(photos.x)),
        "drowned in noise": Noise()(photos, 2),
        "blurred away": Blur()(photos, 0.2),
        "faded away": Contrast()(photos, -0.99),
        "shrunk to a dot": Scale()(photos, -0.95),
    }


def main() -> None:
    torch.manual_seed(7)
    photos = load_suite("imagenette")
    train, test = (photos[rows] for rows in torch.randperm(len(photos))[:400].split(300))
    usual = SemanticValidator().fit(train)
    hurried = SemanticValidator().fit(train[:45])
    judges = {"default": usual.endorses, "as in an audit": lambda suite: hurried.endorses(suite, at_least=0.05)}
    report(judges, test)
    valid = {name: float(usual.accepts(suite).double().mean()) for name, suite in controls(test).items()}
    print("Valid, whatever the label:", valid)


def report(judges: dict, test: Suite) -> None:
    def shares(suite: Suite) -> dict[str, float]:
        return {name: float(judge(suite).double().mean()) for name, judge in judges.items()}

    table = people().set_index(["experiment", "level"])
    endorsed = pd.DataFrame([shares(distorted(test, kind, level)) for kind, level in table.index], table.index)
    print(endorsed.assign(people=table["people"]).round(2).to_string())
    errors = endorsed.sub(table["people"], axis=0).abs()
    print(errors.groupby("experiment", sort=False).mean().round(3).to_string())
    print("Error on the kinds for design:", errors.loc[FOR_DESIGN].mean().round(3).to_dict())
    print("Error on the kinds left out:", errors.loc[list(LEFT_OUT)].mean().round(3).to_dict())
    print(pd.DataFrame({name: shares(suite) for name, suite in controls(test).items()}).T.to_string())


if __name__ == "__main__":
    main()
