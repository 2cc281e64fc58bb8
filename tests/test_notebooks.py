"""Every library notebook runs, each in a process of its own, and is fit to publish."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from forked import run_notebook

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
PAPERS = sorted((ROOT / "papers").glob("*.ipynb"))


def relative(path):
    return path.relative_to(ROOT).as_posix()


def cells(path):
    return json.loads(path.read_text("utf-8"))["cells"]


@pytest.mark.parametrize("path", [path for path in NOTEBOOKS if path.parent.name != "lessons"], ids=relative)
def test_notebook_runs(path, request):
    if (
        path.parent.name not in ("runtime", "data", "models", "studies") and path.stem != "store"
    ):  # which test the cache
        request.getfixturevalue("trained_once")
    assert (done := run_notebook(path)).returncode == 0, done.stdout + done.stderr


def test_links_between_notebooks_lead_somewhere():
    for path in NOTEBOOKS:
        prose = "\n".join("".join(cell["source"]) for cell in cells(path) if cell["cell_type"] == "markdown")
        links = re.findall(r"\]\(([\w./-]+\.(?:ipynb|md))", prose)
        assert [link for link in links if not (path.parent / link).is_file()] == [], path


def test_a_failing_notebook_is_noticed(tmp_path):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1 / 0")]), tmp_path / "bad.ipynb")
    done = run_notebook(tmp_path / "bad.ipynb")
    assert done.returncode == 1 and "ZeroDivisionError" in done.stdout + done.stderr


def test_notebooks_mirror_the_package():
    for path in NOTEBOOKS:
        for module in re.findall(r"#\| default_exp ([\w.]+)", path.read_text("utf-8")):
            *folders, name = module.split(".")
            stem = ("index" if folders else "package") if name == "__init__" else name.lstrip("_")
            assert relative(path) == "/".join(["nbs", *(folder.lstrip("_") for folder in folders), f"{stem}.ipynb"])


@pytest.mark.parametrize("path", NOTEBOOKS + PAPERS, ids=relative)
def test_outputs_hold_no_errors_warnings_or_local_paths(path):
    for output in (output for cell in cells(path) for output in cell.get("outputs", [])):
        assert output["output_type"] != "error" and output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"/(tmp|home|root|Users|work)/|site-packages", json.dumps(output))


@pytest.mark.parametrize("path", PAPERS, ids=relative)
def test_papers_use_public_names_and_hold_a_quick_run(path):
    code = "\n".join("".join(cell["source"]) for cell in cells(path) if cell["cell_type"] == "code")
    assert not re.search(r"[. ]_[a-z]", code)
    assert "(a trial: not evidence)" in json.dumps([cell.get("outputs") for cell in cells(path)])
