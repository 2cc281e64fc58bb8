"""Commands replace only their own files, publish whole or not at all, and let one writer in at a time."""

import errno
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from dnntest import Suite, load_subject
from dnntest._runtime.output_folders import OutputFolder
from dnntest.audit import audit
from dnntest.audit.baseline import read_baseline
from dnntest.bench import Case, Leaderboard, run_benchmark
from dnntest.cli import _app
from dnntest.core.errors import InputError
from dnntest.models import Recipe
from dnntest.transforms import Brightness

STORED = Path(__file__).parent / "stored"
MODEL = """
import torch
from torch import nn


def build():
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    net[1].weight.data, net[1].bias.data = torch.tensor([[0.0], [0.1]]).repeat(1, 64), torch.tensor([3.2, 0])
    return net
"""
SHARED = ["mine.py:build", "greys.suite"]
COMMANDS = {
    "audit": ["audit", *SHARED, "--out", "out"],
    "repair": ["repair", *SHARED, "--audit", "out", "--epochs", "1"],
    "mutate": ["mutate", *SHARED, "--operator", "GF", "--number", "3", "--threshold", "0", "--out", "out"],
    "sort-data": ["sort-data", "out"],
}
FILES = {
    "audit": ["report.html", "report.json", "failures.suite"],
    "repair": ["weights.safetensors", "repair.csv"],
    "mutate": ["mutation.json", "mutants.json", "kills.npz"],
    "sort-data": ["kscore1.csv", "kscore1.npy", "kscore1.png"],
}
NEEDS = {"repair": "audit", "sort-data": "mutate"}


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MODEL)
    y = torch.arange(16) % 2
    x = (0.35 + 0.3 * y).view(16, 1, 1, 1).repeat(1, 1, 8, 8)
    x[:, 0, 0, 0] += torch.arange(16) / 255  # a repair is not judged on copies of what it was tuned on
    Suite(x, y).save("greys.suite")
    return tmp_path / "out"


def run(command, status=0):
    done = CliRunner().invoke(_app, COMMANDS[command], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".dnntest" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_file_is_refused_by_name(command, out):
    out.mkdir()
    if command in NEEDS:
        run(NEEDS[command])
    for name in FILES[command]:
        (out / name).write_text('{"mine": 1}')
        before = contents(out)
        assert name in run(command, status=2) and contents(out) == before
        (out / name).unlink()
    (out / "notes.txt").write_text("mine")
    run(command), run(command)
    assert {"notes.txt", *FILES[command]} <= contents(out).keys()

    with (out / FILES[command][-1]).open("ab") as file:
        file.write(b"my edit")
    before = contents(out)
    assert FILES[command][-1] in run(command, status=2) and contents(out) == before
    with OutputFolder(out):
        assert "Another dnntest" in run(command, status=2)


def test_an_audit_of_format_1_is_still_ours(out):
    before = contents(shutil.copytree(STORED / "audit-format-1", out))
    assert len(Suite.load(out / "failures.suite")) == len(json.loads(before["report.json"])["failures"]) > 0
    run("audit")
    after = contents(out)
    assert all(after[name] != before[name] for name in FILES["audit"])
    assert all(after[f"repair-1/{name}"] == before[name] and name not in after for name in FILES["repair"])


@pytest.mark.parametrize("command", COMMANDS)
def test_a_result_with_no_record_is_known_by_its_contents(command, out):
    for step in filter(None, [NEEDS.get(command), command]):
        run(step)
    shutil.rmtree(out / ".dnntest")
    run(command)
    assert OutputFolder(out).ours(FILES[command]) == FILES[command]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_no_room_leaves_the_old_audit_whole(out):
    import resource

    subject = load_subject("mine.py:build")
    greys = Suite.load("greys.suite")
    before = contents(audit(subject, greys[:2], budget=math.inf).save(out))
    report = audit(subject, greys, budget=math.inf)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in sorted(map(len, contents(report.save("whole")).values())):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, limits[1]))
        try:
            with pytest.raises(OSError, match="no room"):
                report.save(out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(out) == before


KILLED = """
import os, pathlib, sys
from dnntest._runtime.output_folders import OutputFolder

left, rename = iter(range(int(sys.argv[2]))), pathlib.Path.rename
pathlib.Path.rename = lambda *both: os._exit(9) if next(left, None) is None else rename(*both)
with OutputFolder("out", "ab") as folder, folder.publishing() as stage:
    for name in "ab":
        (stage / name).write_text(sys.argv[1])
"""


def test_a_writer_that_is_killed_never_leaves_old_beside_new(out):
    subprocess.run([sys.executable, "-c", KILLED, "old", "99"], check=True)
    for renames in range(6):
        assert subprocess.run([sys.executable, "-c", KILLED, "new", str(renames)]).returncode == 9
        assert len(set(contents(out).values())) <= 1
        with OutputFolder(out, "ab"):
            assert contents(out) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("earlier", [True, False])
def test_an_audit_that_is_killed_while_publishing_opens_as_a_baseline(earlier, out, monkeypatch):
    subject = load_subject("mine.py:build")
    greys = Suite.load("greys.suite")
    old, new = (audit(subject, greys[:count], tests=12, transformations=[Brightness()]) for count in (4, 6))
    rename = Path.rename

    def copying(source, target):
        """Each copy is the folder as a kill at that moment would leave it."""
        shutil.copytree(out, f"killed-{len(list(Path().glob('killed-*')))}")
        return rename(source, target)

    if earlier:
        old.save(out)
    monkeypatch.setattr(Path, "rename", copying)
    new.save(out)
    killed = list(Path().glob("killed-*"))
    assert len(killed) >= 6
    for baseline in map(read_baseline, killed):
        assert baseline.tests["source"].nunique() == len(baseline.answers.ids) == (4 if earlier else 6)


@pytest.mark.parametrize("words", [["new", "out"], ["copy", "out"], ["bench", "adequacy", "--out", "out"]])
def test_the_other_writers_wait_their_turn(words, out):
    with OutputFolder(out):
        done = CliRunner().invoke(_app, words, catch_exceptions=False)
    assert done.exit_code == 2 and "Another dnntest" in done.output and not contents(out)


@pytest.mark.parametrize("command", ["new", "copy"])
def test_a_new_paper_or_course_is_whole_or_absent(command, out, monkeypatch):
    write = Path.write_text
    written = []

    def filling(path, *text, **options):
        written.append(path)
        if len(written) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, *text, **options)

    monkeypatch.setattr(Path, "write_text", filling)
    assert "no room" in CliRunner().invoke(_app, [command, "out"]).output and not contents(out)
    assert CliRunner().invoke(_app, [command, "out"]).exit_code == 0 and len(contents(out)) >= 3


@pytest.mark.full
def test_a_benchmark_holds_its_folder_while_it_works(out):
    refusals = []

    def intruding(subject, suite, train):
        with pytest.raises(InputError, match="Another dnntest") as refusal:
            run_benchmark("prioritisation", out=out)
        refusals.append(refusal)
        return suite.x[:, 0]

    x = torch.randn(80, 3, generator=torch.Generator().manual_seed(0))
    items = Suite(x[:, :2], (x[:, 0] + x[:, 2] > 0).long())

    def build():
        return torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))

    case = Case("toy", build, items[::2], items[1::2], recipe=Recipe(epochs=2, learning_rate=0.05))
    run_benchmark("prioritisation", intruding, subjects=case, seeds=3, out=out)
    assert refusals and Leaderboard.load(out).run["methods"] == ["intruding"]
