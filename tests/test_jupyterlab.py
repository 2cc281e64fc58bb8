"""Run All in a real JupyterLab."""

import json
import shutil

import pytest

from dnntest.studies import find_paper


@pytest.mark.full
def test_run_all_shows_progress_and_writes_the_results(lab, page, tmp_path):
    shutil.copy(find_paper("composite-relations").path, tmp_path / "paper.ipynb")
    page.set_viewport_size({"width": 1280, "height": 8000})  # JupyterLab draws only the cells in view
    page.set_default_timeout(300_000)
    page.goto(lab.format("paper.ipynb"))
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    page.wait_for_selector(".jp-OutputArea progress", state="attached")
    record = tmp_path / "runs/composite-relations/run.json"
    for _ in range(600):
        if json.loads(record.read_text())["status"] == "finished":
            break
        page.wait_for_timeout(500)
    assert json.loads(record.read_text())["status"] == "finished"
    assert record.with_name("claims.csv").exists()


@pytest.mark.full
def test_a_bad_parameter_gets_one_sentence(lab, page, tmp_path):
    source = find_paper("composite-relations").path.read_text("utf-8")
    (tmp_path / "paper.ipynb").write_text(source.replace("repeats: Count = FROM_PROFILE", "repeats = -1"), "utf-8")
    page.set_viewport_size({"width": 1280, "height": 8000})
    page.set_default_timeout(120_000)
    page.goto(lab.format("paper.ipynb"))
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    error = "[data-mime-type='application/vnd.jupyter.stderr']:has-text('repeats')"
    [said] = page.wait_for_selector(error, state="attached").text_content().strip().splitlines()
    assert "-1" in said and len(said) < 200
