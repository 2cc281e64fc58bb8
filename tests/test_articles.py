"""The five papers as a reader meets them: saved pages with the network off, and notebooks opened with no kernel."""

import re
import shutil

import nbformat
import pytest

from dnntest.studies import find_paper
from dnntest.studies._page import CHART, to_html

PAPERS = ["composite-relations", "erroneous-properties", "input-validity", "mutation-testing", "neuron-coverage"]
WIDGET = "application/vnd.jupyter.widget-view+json"


def outputs(paper):
    cells = nbformat.read(find_paper(paper).path, 4).cells
    return [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]


def drawing(chart):
    return chart.locator("svg.marks").inner_html()


def wait_for_change(page, chart, before):
    changed = "([chart, before]) => chart.querySelector('svg.marks').innerHTML != before"
    page.wait_for_function(changed, arg=[chart.element_handle(), before])


def move_every_control(page, chart):
    """Move each control with the keyboard to another setting, which the chart must follow, and back."""
    controls = chart.locator(".vega-bind :is(select, input)")
    for control in controls.all():
        before = drawing(chart)
        setting = control.input_value()
        keys = ["ArrowDown", "ArrowUp"]
        control.press(keys[0])
        if control.input_value() == setting:
            keys.reverse()
            control.press(keys[0])
        wait_for_change(page, chart, before)
        control.press(keys[1])
        assert control.input_value() == setting
    return controls.count()


@pytest.mark.parametrize("paper", PAPERS)
def test_a_committed_notebook_opens_on_its_findings_and_has_no_dead_widget(paper):
    first, *rest = outputs(paper)
    assert 'class="headline"' in first["text/html"] and "Main reason for doubt" in first["text/html"]
    assert not any(WIDGET in output for output in rest)
    assert sum(CHART in output for output in rest) >= 3


@pytest.mark.full
@pytest.mark.parametrize("paper", PAPERS)
def test_every_control_of_a_saved_page_works_offline(paper, page, tmp_path):
    found = find_paper(paper)
    (file := tmp_path / "paper.html").write_text(to_html(nbformat.read(found.path, 4), found.title, None), "utf-8")
    assert file.stat().st_size < 8e6
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(file.as_uri())
    charts = page.locator(".chart").all()
    assert sum(move_every_control(page, chart) for chart in charts) >= 6
    assert all(300 < chart.locator("svg.marks").bounding_box()["width"] <= 390 for chart in charts)
    assert page.refused == [] and errors == []

    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("[...document.images].filter(image => image.alt.length < 10).length") == 0
    words = " ".join(page.locator(".prose, .headlines, .answer, figcaption, table").all_inner_texts())
    assert not re.findall(r"\b(?:inf|nan|\d\.\d+e-\d+)\b|docs/\w+\.md", words)
    assert "slider" not in words or page.locator("input[type=range]").count()


@pytest.mark.full
def test_the_verdict_follows_the_chosen_analysis(page, tmp_path):
    found = find_paper("composite-relations")
    (file := tmp_path / "paper.html").write_text(to_html(nbformat.read(found.path, 4), found.title, None), "utf-8")
    page.goto(file.as_uri())
    chart = page.locator(".chart", has_text="Time of the combined test")
    chart.get_by_text("Verdict: reproduced").wait_for()
    chart.get_by_label("Separate tests run the original photo").select_option("once")
    chart.get_by_text("Verdict: contradicted").wait_for()
    assert "We did not plan this analysis" in chart.text_content()


@pytest.mark.full
def test_the_controls_work_in_a_notebook_that_was_never_run(lab, page, tool, tmp_path):
    shutil.copy(find_paper("composite-relations").path, tmp_path / "paper.ipynb")
    assert tool("jupyter", "trust", "paper.ipynb").returncode == 0
    page.set_viewport_size({"width": 1280, "height": 6000})  # JupyterLab draws only the cells in view
    page.set_default_timeout(120_000)
    page.goto(lab.format("paper.ipynb"))
    assert page.wait_for_selector(".headline").bounding_box()["y"] < 700
    charts = page.locator(".vega-embed:has(.vega-bind)")
    charts.nth(1).wait_for()
    assert drawing(charts.first).count("data:image/jpeg") == 4
    assert charts.first.locator("svg.marks").bounding_box()["width"] > 600
    # JupyterLab keeps the arrow keys for moving between cells, so here the menus are used as with a mouse.
    for chart, label, option in [(charts.first, "Photo", "gondola"), (charts.nth(1), "Model", "a vision transformer")]:
        before = drawing(chart)
        chart.locator(".vega-bind", has_text=label).locator("select").select_option(option)
        wait_for_change(page, chart, before)
    assert "We measure 108%" in charts.nth(1).text_content()
