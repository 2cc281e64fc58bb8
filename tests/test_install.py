"""A wheel and a git URL each install, and work from another folder with only the declared dependencies."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def needed(name, extras, found):
    for requirement in map(Requirement, distribution(name).requires or ()):
        wanted = not requirement.marker or any(requirement.marker.evaluate({"extra": e}) for e in ("", *extras))
        if wanted and (key := (requirement.name, frozenset(requirement.extras))) not in found:
            needed(*key, found.add(key) or found)
    return found


def clean_environment(folder):
    """Downloading PyTorch again would take minutes, so what dnntest declares is linked in, and nothing else."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for name, _ in needed("dnntest", (), set()):
        for top in {file.parts[0] for file in distribution(name).files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution(name).locate_file(top))
    (folder / "share").symlink_to(Path(sys.prefix, "share"))
    return folder / "bin"


@pytest.mark.full
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installation_runs_a_paper_and_an_audit(route, tool, tmp_path, monkeypatch, trained_once):
    def run(*words, cwd=tmp_path, status=0):
        done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    monkeypatch.delenv("PYTHONPATH", raising=False)
    clone = tmp_path / "clone"
    scripts = clean_environment(tmp_path / "env")
    for name in filter(None, run("git", "ls-files", "-z", cwd=ROOT).split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    if route == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", clone)  # by way of the sdist
        [source] = tmp_path.glob("dist/*.whl")
    else:
        for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@t.test", "commit", "-m", "t"]):
            run("git", *words, cwd=clone)
        source = f"dnntest @ git+file://localhost{clone}"  # as in docs/install.md
    assert "Successfully installed dnntest-" in run(
        sys.executable, "-m", "pip", "--python", scripts / "python", "install", source
    )
    shutil.rmtree(clone)

    command = scripts / "dnntest"
    paper = "composite-relations"
    run(command, "run", paper, "-p", "per_suite", 12, "-p", "repeats", 1)
    assert "Reference run: resnet50.tv_in1k on imagenette" in (tmp_path / "runs" / paper / "paper.html").read_text(
        "utf-8"
    )
    run(command, "audit", "dnntest:lenet5", "digits", "--budget", 10)
    assert json.loads((tmp_path / "audit/report.json").read_text())["clean_accuracy"] > 0.8
    run(command, "copy", "course")
    for copied, original in [("papers", "papers"), ("lessons", "nbs/lessons")]:
        assert len(list((tmp_path / "course" / copied).glob("*.ipynb"))) == len(list((ROOT / original).glob("*.ipynb")))
    assert "pip install 'dnntest[dask]'" in run(command, "run", paper, "--workers", 2, status=2)
    assert "pip install 'dnntest[hf]'" in run(command, "audit", "hf:microsoft/resnet-50", "digits", status=2)
