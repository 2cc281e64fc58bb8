"""The semantic validator against people's recognition of distorted photos (Geirhos et al. 2018).

Run it by hand, with DNNTEST_DATA set. It prints the figures in docs/validity.md, in about five minutes.

Low contrast, uniform noise and blur are the kinds that a design may be chosen on. The rule for choosing: among designs
that cost at most a fifth more, endorse 93% of clean photos, and accept at most 10% of each kind of destroyed photo and
endorse at most 5% under a wrong label, take the least mean error on those kinds, and the simpler of two within 0.01.
The study's other kinds are left out. People's accuracy on them is not read until the design is fixed, and the design is
then measured on them once, beside the one before it.
"""

import os
from pathlib import Path

import pandas as pd
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from dnntest import load_suite
from dnntest.validity import SemanticValidator
from dnntest.validity.semantic import _against_rest, _not_outdone

CHANCE, RULES = 1 / 16, [(times, step / 2) for times in (1, 2, 3, 5, 10) for step in range(-10, 9)]


def distorted(x: Tensor, experiment: str, level: float) -> Tensor:
    grey = (x * torch.tensor([0.2125, 0.7154, 0.0721]).view(3, 1, 1)).sum(1, keepdim=True)
    if experiment == "low-pass":
        shown = torch.from_numpy(gaussian_filter(grey.numpy(), (0, 0, level, level), mode="constant", cval=0.4423))
    else:
        contrast, noise = (level, 0) if experiment == "contrast" else (0.3, level)
        shown = (1 - contrast) / 2 + contrast * grey + noise * (2 * torch.rand_like(grey) - 1)
    return ((255 * shown.clamp(0, 1)).round() / 255).expand_as(x)


def main() -> None:
    table = pd.read_csv(Path(os.environ["DNNTEST_DATA"], "human_recognition/accuracy.csv"))
    table = table[table["experiment"].isin(["contrast", "uniform noise", "low-pass"])].astype({"level": float})
    above = (table["human_accuracy"] - CHANCE).groupby(table["experiment"])
    table = table.assign(people=above.transform(lambda own: own / own.iloc[0]))[above.cumcount() > 0]

    torch.manual_seed(7)
    photos = load_suite("imagenette")
    train, test = (photos[rows] for rows in torch.randperm(len(photos))[:400].split(300))
    validator = SemanticValidator().fit(train)
    found = []
    for row in table.itertuples():
        suite = test.replace(x=distorted(test.x, row.experiment, row.level))
        logits = validator.each_batch(suite, validator._logits)
        kept = [
            _not_outdone(logits[:, :-1], test.y, times) & (_against_rest(logits, -1) <= -cut) for times, cut in RULES
        ]
        found.append(torch.stack([validator.endorses(suite), *kept]).double().mean(1).tolist())
    shares = pd.DataFrame(found, table.index)  # column 0 is the validator as shipped
    errors = shares.sub(table["people"], axis=0).abs()
    print(table.assign(endorsed=shares[0]).round(2).to_string(index=False))
    print(f"As shipped: {errors[0].mean():.3f}", errors[0].groupby(table["experiment"]).mean().round(3).to_dict())
    left_out = [
        errors.loc[own.index, errors.drop(index=own.index, columns=0).mean().idxmin()]
        for _, own in table.groupby("experiment")
    ]
    print(f"With its rule chosen on the other two distortions: {pd.concat(left_out).mean():.3f}")

    wrong = (test.y + torch.randint(1, 10, (len(test),))) % 10
    others = {"clean": test, "under a wrong label": test.replace(y=wrong)}
    others |= {"upside down": test.replace(x=test.x.rot90(2, (2, 3))), "noise": test.replace(x=torch.rand_like(test.x))}
    print("Endorsed, of 100:", {name: int(validator.endorses(suite).sum()) for name, suite in others.items()})


if __name__ == "__main__":
    main()
