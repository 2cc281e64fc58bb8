"""Make sixty projects with the installed command, and mark scripted classes. Are the projects fair, and the marks?

Give a folder to keep the work in it, and to resume. The secret is new each time, so the figures vary a little.
"""

import io
import resource
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

import _students as students
import pandas as pd
from _timing import record

from dnntest.teaching.project import open_project
from dnntest.teaching.project.flaws import FLAWS
from dnntest.teaching.project.making import open_key

SIZES = {
    "right": 14,
    "partly right": 10,
    "pasted audit": 12,
    "copied whole": 3,
    "copied, with the id changed": 3,
    "empty": 4,
    "cut short": 3,
    "broken weights": 3,
    "late": 4,
    "missing": 4,
}
ROLES = pd.Series([role for role, size in SIZES.items() for _ in range(size)]).rename("s{:02}".format)


def dnntest(*words: object) -> float:
    """Run the command that is installed beside this Python. Returns its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([Path(sys.executable).with_name("dnntest"), *map(str, words)], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def submit(folder: Path, student: str, ways: list[str]) -> None:
    """Work on a copy of a student's handout, and hand it in, in each of several ways."""
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        desk = shutil.copytree(folder / "course/handouts" / student, Path(scratch, "desk"))
        project = open_project(desk)
        solution, retrained = students.solve(desk)
        works = {
            "right": solution,
            "partly right": students.partly_right(solution, retrained),
            "guessed": students.guess(project, retrained),
            "empty": students.Work({}, project.model),
        }
        if "pasted audit" in ways:
            works["pasted audit"] = students.paste_an_audit(project, solution, retrained)
        for way, work in works.items():
            (folder / way).mkdir(exist_ok=True)
            shutil.copy(work.hand_in(desk), folder / way / f"{student}.zip")


def repacked(source: Path, target: Path, member: str, change) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))


def mixed_class(folder: Path, ids: pd.Series) -> None:
    """A submission from each student, as their role says. Those who copy do so from the first student."""
    (folder / "mixed").mkdir(exist_ok=True)
    copied = folder / "right/s00.zip"
    for student, role in ROLES.items():
        right = folder / "right" / f"{student}.zip"
        target = folder / "mixed" / f"{student}_upload.zip"
        if role == "copied, with the id changed":
            swap = (ids["s00"].encode(), ids[student].encode())
            repacked(copied, target, "findings.toml", lambda text, swap=swap: text.replace(*swap))
        elif role == "broken weights":
            repacked(right, target, "repaired.safetensors", lambda weights: weights[:1000])
        elif role == "cut short":
            target.write_bytes(right.read_bytes()[:-500])
        elif role != "missing":
            shutil.copy({"late": right, "copied whole": copied}.get(role, folder / role / right.name), target)
    times = ROLES[ROLES != "missing"].map(lambda role: "2031-03-15 09:00" if role == "late" else "2031-03-14 09:00")
    times.rename("submitted").to_csv(folder / "times.csv", index_label="student")


def marked(folder: Path, name: str, *options: object) -> pd.DataFrame:
    out = folder / "marks" / f"{name}.csv"
    seconds = dnntest("mark", folder / "course", folder / name, "--out", out, *options)
    record(f"marking 60 submissions ({name})", "", seconds, unit=" CPU seconds")
    return pd.read_csv(out, index_col="student")


def show(title: str, table: object) -> None:
    print(f"\n{title}\n{table.round(2).to_string()}\n")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ROLES.index.to_series(name="student").to_csv(folder / "roster.csv", index=False)
    seconds = dnntest("assign", folder / "roster.csv", "--out", folder / "course")
    record("making the projects that are missing, of 60", "", seconds, 30 * 60, " CPU seconds")

    projects = pd.read_csv(folder / "course/private/projects.csv", index_col="student")
    counts = projects["flaws"].map(lambda flaws: len(set(flaws.split()) & set(FLAWS))).rename("flaws")
    show("The projects", projects[["accuracy_as_given", "accuracy_repaired", "attempts"]].describe())
    measures = [open_key(folder / "course/private/keys" / student).measures for student in ROLES.index]
    gains = pd.DataFrame([m.after for m in measures]) - pd.DataFrame([m.before for m in measures])
    show("What our repair gains, where each flaw does harm", gains.describe())

    for student, role in ROLES.items():
        if not (folder / "empty" / f"{student}.zip").exists():
            submit(folder, student, [role])
    gaps = [
        {"kind": kind, "planted": kind in row["flaws"], "gap": row[f"gap_{kind}"]}
        for _, row in projects.iterrows()
        for kind in FLAWS
    ]
    show("Did each flaw take?", pd.DataFrame(gaps).groupby(["kind", "planted"])["gap"].agg(["count", "min", "max"]))

    summary = ["count", "min", "mean", "max"]
    for name in ("right", "guessed"):
        marks = marked(folder, name)
        show(f"All sixty, {name}, by the number of flaws", marks["total"].groupby(counts).agg(summary))
        show(
            "and by the kind",
            pd.DataFrame({k: marks["total"][projects["flaws"].str.contains(k)] for k in FLAWS}).mean(),
        )
        show("and all together", marks[["total", "diagnosis", "repair", *FLAWS]].describe())

    mixed_class(folder, projects["project"])
    marks = marked(folder, "mixed", "--times", folder / "times.csv", "--due", "2031-03-14 17:00")
    show("The mixed class", marks.groupby([ROLES, "status"], sort=False)["total"].agg(summary))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
