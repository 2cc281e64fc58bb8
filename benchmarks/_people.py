"""How many people a human claim needs: the share of simulated studies that decide it, with its control.

Run it by hand. It prints the tables in docs/remote.md, and needs the sheets of the input validity study.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from dnntest.annotation import Results
from dnntest.experiments.erroneous_properties.pilot import PILOT_CLAIMS, as_published, pilot_evidence
from dnntest.experiments.input_validity.sheets import published_verdicts
from dnntest.experiments.input_validity.verdicts import ASKED_AGAIN, claims
from dnntest.studies.claims import DECIDED

STUDIES = 200
PILOTS = 50
SECONDS = 5
CHOICES = SimpleNamespace(validators="both", split_votes="lost")


def decided(judged: list, found: dict) -> dict[str, bool]:
    return {claim.name: claim.judge(found[claim.name], measured_on="")["verdict"] in DECIDED for claim in judged}


def pilot(pairs: int, seed: int) -> dict[str, bool]:
    """Three assessors a question, who answer as the paper's did."""
    pair = np.tile(np.arange(2 * pairs), 2)
    questions = pd.DataFrame({"pair": pair, "first": 0, "second": pair // pairs, "votes": [["yes"] * 3] * len(pair)})
    questions["property"] = np.where(pair < pairs, "consistency", "uniqueness")
    people = as_published(Results("equivalence", True, pd.DataFrame(), pd.DataFrame(), questions), seed=STUDIES + seed)
    return decided(PILOT_CLAIMS, pilot_evidence(people, seed=seed))


def validity(sheets: pd.DataFrame, each: int, seed: int) -> dict[str, bool]:
    """Images drawn again from the study's own, with the answers that its workers gave them."""
    drawn = sheets.groupby(["data", "generator"], sort=False).sample(each, replace=True, random_state=seed)
    drawn = drawn.reset_index(drop=True).assign(item=range(len(drawn)))
    found = {name: measure(drawn, CHOICES) for name, measure in ASKED_AGAIN.items()}
    return decided([claim for claim in claims() if claim.name in found], found)


def row(*cells: object, studies: list[dict[str, bool]]) -> None:
    print(
        "|",
        " | ".join([*map(str, cells), *(f"{share:.0%}" for share in pd.DataFrame(studies).mean())]),
        "|",
        flush=True,
    )


if __name__ == "__main__":
    sheets = published_verdicts()
    row(100, studies=[validity(sheets[sheets["data"] == "MNIST"], 100, seed) for seed in range(STUDIES)])
    for pairs in (30, 100, 200, 750):
        minutes = round((4 * pairs / 6 + 50) * SECONDS / 60)
        row(pairs, 18, minutes, studies=[pilot(pairs, seed) for seed in range(PILOTS)])
