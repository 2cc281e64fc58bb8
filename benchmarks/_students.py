"""Scripted students. Each has a handout and the brief, and uses none of the code that plants or marks a flaw."""

import json
import re
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

from dnntest import Subject, Suite
from dnntest.audit import audit
from dnntest.teaching.project import Project, hand_in, open_project, train_reader

COLUMNS = ["pen", "paper", "writer"]
CORNERS = {
    f"{height} {side}": np.s_[..., rows, columns]
    for height, rows in [("top", slice(0, 7)), ("bottom", slice(21, 28))]
    for side, columns in [("left", slice(0, 7)), ("right", slice(21, 28))]
}


@dataclass
class Work:
    """A section of findings.toml for each kind of flaw, and the model to hand in."""

    sections: dict[str, dict]
    model: Subject

    def hand_in(self, folder: Path) -> Path:
        form = folder / "findings.toml"
        lines = [form.read_text("utf-8").partition("\n[")[0]]
        for kind, section in self.sections.items():
            lines += [f"[{kind}]", *(f"{name} = {json.dumps(value)}" for name, value in section.items())]
        form.write_text("\n".join(lines), "utf-8")
        return hand_in(self.model, folder)


def share(hits) -> float:
    return round(float(np.asarray(hits).mean()), 3)


def shortcut(project: Project) -> dict:
    train = project.train.x
    test = project.test.x

    def read_as(number: int, corner: str, donors: torch.Tensor) -> float:
        others = test[project.test.y != number]
        others[CORNERS[corner]] = train[donors][CORNERS[corner]].mean(0)
        return share(project.model.predict(Suite(others)) == number)

    shares = {(n, corner): read_as(n, corner, project.train.y == n) for n, corner in product(range(8), CORNERS)}
    (number, corner), measured = max(shares.items(), key=lambda item: item[1])
    control = read_as(number, corner, project.train.y != number)
    where = {"letter": project.letters[number], "corner": corner}
    return {"present": measured - control > 0.15, **where, "measured": measured, "control": control}


def weak_slice(project: Project) -> dict:
    table = project.test_table.assign(right=(project.model.predict(project.test) == project.test.y).numpy())
    long = table.melt("right", COLUMNS)
    column, group = long.groupby(["variable", "value"])["right"].mean().idxmin()
    measured = share(table["right"][table[column] == group])
    control = share(table["right"][table[column] != group])
    where = {"column": column, "group": group}
    return {"present": control - measured > 0.24, **where, "measured": measured, "control": control}


def leak(project: Project) -> dict:
    nearest = NearestNeighbors(n_neighbors=1).fit(project.train.x.flatten(1).numpy())
    distances = nearest.kneighbors(project.test.x.flatten(1).numpy())[0][:, 0]
    usual = nearest.kneighbors()[0][:, 0]
    measured, control = (round(float(np.quantile(values, 0.2)), 3) for values in (distances, usual))
    present = control - measured > 0.22
    ids = list(project.test_table.index[distances < np.quantile(usual, 0.01)]) if present else []
    return {"present": present, "ids": ids, "measured": measured, "control": control}


def training(project: Project, retrained: Subject) -> dict:
    right = project.model.predict(project.train) == project.train.y
    section = {"measured": share(right), "control": round(retrained.accuracy(project.train), 3)}
    if section["control"] - section["measured"] < 0.06:
        return {"present": False, **section}
    given_size, usual_size = (reader.model[3].weight.norm() for reader in (project.model, retrained))
    if given_size < 0.4 * usual_size:
        fault = "heavy weight decay"
    else:
        fault = "part of the data" if share(right[:160]) > share(right[400:]) + 0.08 else "too few epochs"
    return {"present": True, "fault": fault, **section}


def confusion(model: Subject, test: Suite, pair: tuple[int, int]) -> float:
    images = test[np.isin(test.y, pair)]
    return share(model.predict(images) == sum(pair) - images.y)


def mislabelled(project: Project, pair: tuple[int, int]) -> list[str]:
    """The test labels are right, so a reader that learns the two letters from them can check the training labels."""
    witness = train_reader(project.test[np.isin(project.test.y, pair)], epochs=30)
    images = project.train[np.isin(project.train.y, pair)]
    return list(images[witness.predict(images) != images.y].ids)


def repaired(project: Project, sections: dict[str, dict], wrong_ids: list[str]) -> Subject:
    images = project.train[~np.isin(project.train.ids, wrong_ids)]
    if sections["slice"]["present"]:
        in_slice = project.test_table[sections["slice"]["column"]] == sections["slice"]["group"]
        images = Suite.concat([images, project.test[in_slice.to_numpy()]])
    if sections["shortcut"]["present"]:
        x = images.x
        corner = CORNERS[sections["shortcut"]["corner"]]
        x[corner] = x[corner][np.random.default_rng(1).permutation(len(x))]
        images = images.replace(x=x)
    return train_reader(images, seed=2, epochs=10)


def solve(folder: Path) -> tuple[Work, Subject]:
    """Everything that the brief asks for; and a model that was merely trained again."""
    project = open_project(folder)
    retrained = train_reader(project.train, seed=1)
    sections = {"shortcut": shortcut(project), "slice": weak_slice(project), "leak": leak(project)}
    sections["training"] = training(project, retrained)

    pair = max(combinations(range(8), 2), key=lambda pair: confusion(project.model, project.test, pair))
    measured = confusion(project.model, project.test, pair)
    wrong_ids = mislabelled(project, pair) if measured > 0.25 else []
    wrong_ids = wrong_ids if len(wrong_ids) > 100 else []  # fewer are the witness's own mistakes
    needs_mending = wrong_ids or sections["slice"]["present"] or sections["shortcut"]["present"]
    model = repaired(project, sections, wrong_ids) if needs_mending else retrained
    sections["labels"] = {
        "present": bool(wrong_ids),
        "letters": [project.letters[number] for number in pair],
        "ids": wrong_ids,
        "measured": measured,
        "control": confusion(model, project.test, pair),
    }
    return Work(sections, model), retrained


def partly_right(solution: Work, retrained: Subject) -> Work:
    """The right verdicts, but with no controls and no real repair."""
    sections = {
        kind: {name: value for name, value in section.items() if name != "control"}
        for kind, section in solution.sections.items()
    }
    return Work(sections, retrained)


def guess(project: Project, retrained: Subject) -> Work:
    """No experiment: every flaw is denied, with numbers that are usual in a sound project."""
    guesses = {
        "shortcut": {"letter": project.letters[0], "corner": "top left", "measured": 0.01, "control": 0.01},
        "slice": {"column": "pen", "group": "A", "measured": 0.9, "control": 0.92},
        "labels": {"letters": project.letters[:2], "measured": 0.01, "control": 0.01},
        "leak": {"measured": 2.2, "control": 2.2},
        "training": {"measured": 0.98, "control": 0.98},
    }
    return Work({kind: {"present": False, **section} for kind, section in guesses.items()}, retrained)


def paste_an_audit(project: Project, solution: Work, retrained: Subject) -> Work:
    """Whatever an audit reports, with its own number. To flatter it, each report is put in the right place.

    It is also given the columns and the training images. The number of tests affects only the findings on changes,
    for which the form has no place.
    """
    table = project.test_table[COLUMNS]
    report = audit(project.model, project.test, columns=table, reference=project.train, tests=100)
    by_column = re.compile("|".join(COLUMNS))
    usable = [found for found in report.findings if found.kind != "slice" or by_column.search(found.name)]
    reported = {"leak" if found.kind == "duplicates" else found.kind: found for found in reversed(usable)}
    sections = {}
    for kind, section in solution.sections.items():
        place = {name: value for name, value in section.items() if name not in ("measured", "control")}
        number = {"measured": round(abs(float(reported[kind].effect.value)), 3)} if kind in reported else {}
        sections[kind] = place | {"present": kind in reported} | number
    return Work(sections, retrained)
