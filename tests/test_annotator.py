"""The annotator in a real browser, in Voila and in JupyterLab. All answers are marked as scripted."""

import base64
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import psutil
import pytest
from playwright.sync_api import expect

from dnntest import load_suite
from dnntest.annotation import equivalence_survey, validity_survey
from dnntest.transforms import Blur, Noise, Rotation, Shear

pytestmark = pytest.mark.full
NAME = "<img src=x onerror=alert(1)> script"
expect.set_options(timeout=30_000)


@pytest.fixture
def voila(tmp_path):
    """Start `dnntest annotate`, and give its process and address."""
    servers = []

    def start(survey):
        options = ["--assessor", NAME, "--scripted", "--no-browser"]
        command = [Path(sys.executable).with_name("dnntest"), "annotate", survey.folder, *options]
        servers.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return server, next(found[0] for line in server.stdout if (found := re.search(r"http\S+", line)))

    yield start
    for server in servers:
        server.terminate()
        server.communicate(timeout=30)


def kill_kernels():
    kernels = [
        child
        for child in psutil.Process().children(recursive=True)
        if "ipykernel_launcher" in " ".join(child.cmdline())
    ]
    assert kernels
    for kernel in kernels:
        kernel.kill()


def on_screen(page, survey, title):
    """Wait for a title, and find the question by its pictures, since the page does not name it."""
    expect(page.locator(".dnntest-annotator header b")).to_have_text(title)
    shown = [
        base64.b64decode(image.get_attribute("src").split(",")[1])
        for image in page.locator(".dnntest-annotator img").all()
    ]
    [name] = [name for name in survey._questions if [path.read_bytes() for path in survey._images(name)] == shown]
    return name


def stored(survey):
    answers = survey.answers()
    assert answers["scripted"].all()
    return dict(zip(answers["question"], answers["answer"], strict=True))


def test_voila(voila, page, tmp_path):
    digits = load_suite("digits")
    digits = digits.replace(classes=["<b>zero</b>", *digits.classes[1:]])
    suites = {"secret-turner": Rotation()(digits[:2], 40), "secret-noiser": Noise()(digits[2:4], 0.3)}
    survey = validity_survey(tmp_path / "survey", suites, checks=digits[500:])
    server, address = voila(survey)
    base, port = address.partition("?")[0], int(re.search(r":(\d+)/", address)[1])
    listening = [
        c.laddr.ip for p in psutil.Process(server.pid).children() for c in p.net_connections() if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    assert page.request.get(base, max_redirects=0).status in (302, 403)

    traffic = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: traffic.append(str(frame))))
    page.goto(address)
    page.get_by_role("button", name="Start").click()
    given = {on_screen(page, survey, "Question 1 of 5"): "none of these"}
    page.screenshot(path=tmp_path / "validity.png")
    assert page.locator(".dnntest-annotator img").bounding_box()["width"] == 336
    expect(page.locator(".dnntest-annotator header span")).to_contain_text(NAME)
    expect(page.locator("img[class^=dnntest-still]")).to_be_hidden()
    page.keyboard.press("n")
    given[second := on_screen(page, survey, "Question 2 of 5")] = "3"
    page.get_by_role("button", name="3", exact=True).dblclick(delay=80)
    on_screen(page, survey, "Question 3 of 5")
    assert stored(survey) == given
    page.keyboard.press("ArrowLeft")
    assert on_screen(page, survey, "Question 2 of 5") == second
    expect(page.locator("[aria-pressed=true]")).to_have_text("3")
    page.get_by_role("button", name="<b>zero</b>").click()
    given[second] = "<b>zero</b>"
    third = on_screen(page, survey, "Question 3 of 5")
    page.keyboard.press("p")
    expect(page.get_by_role("heading", name="Paused")).to_be_visible()
    assert page.locator(".dnntest-annotator img").count() == 0
    page.keyboard.press("Enter")
    on_screen(page, survey, "Question 3 of 5")

    seen = page.content() + " ".join(traffic)
    assert "Question 3 of 5" in " ".join(traffic)
    assert not any(word in seen for word in ("secret-", "import annotate", str(survey.folder), *survey._questions))
    assert page.request.get(base + "voila/files/key.json").status in (403, 404)

    kill_kernels()
    page.keyboard.press("7")
    expect(page.get_by_role("alert")).to_contain_text("No reply")
    assert stored(survey) == given
    page.goto(address)
    page.get_by_role("button", name="Resume").click()
    assert on_screen(page, survey, "Question 3 of 5") == third
    for number in (3, 4, 5):
        given[on_screen(page, survey, f"Question {number} of 5")] = str(number)
        page.keyboard.press(str(number))
    expect(page.get_by_role("heading", name="Finished")).to_be_visible()
    assert stored(survey) == given and len(given) == 5 and page.refused == []
    server.terminate()
    assert server.wait(30) == 0 and not any(
        c.laddr.port == port and c.status == "LISTEN" for c in psutil.net_connections()
    )


def test_jupyterlab(lab, page, tmp_path):
    options = {"pairs": 1, "forms": 1, "checks": 0, "warm_up": 1}
    survey = equivalence_survey(tmp_path / "survey", load_suite("digits"), [Blur(), Shear()], **options)
    cell = "from dnntest.annotation import annotate\nannotate('survey', assessor='a script', scripted=True)"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)], metadata=kernel), tmp_path / "a.ipynb"
    )

    def run_all():
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")

    page.set_default_timeout(120_000)
    page.goto(lab.format("a.ipynb"))
    run_all()
    page.get_by_role("button", name="Start", exact=True).click()
    on_screen(page, survey, "Practice 1 of 1")
    expect(page.locator("img[alt^='A still picture']")).to_be_hidden()
    page.keyboard.press("y")  # in JupyterLab's command mode, this and Enter mean something else
    expect(page.locator(".dnntest-annotator .feedback")).to_contain_text("The answer is “no”")
    page.screenshot(path=tmp_path / "equivalence.png")
    page.keyboard.press("Enter")
    first = on_screen(page, survey, "Question 1 of 4")
    page.get_by_role("button", name="yes", exact=True).click()
    given = {first: "no", on_screen(page, survey, "Question 2 of 4"): "yes"}
    page.get_by_role("button", name="Back", exact=True).click()
    on_screen(page, survey, "Question 1 of 4")
    page.keyboard.press("n")
    on_screen(page, survey, "Question 2 of 4")
    page.keyboard.press("y")
    on_screen(page, survey, "Question 3 of 4")
    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")

    kill_kernels()
    assert stored(survey) == given
    page.get_by_role("dialog").get_by_role("button", name="Ok").click()  # JupyterLab starts a new kernel
    page.reload()
    expect(page.locator("img[alt^='A still picture']")).to_be_visible()
    page.screenshot(path=tmp_path / "still.png")
    run_all()
    page.get_by_role("button", name="Resume", exact=True).click()
    for number in (3, 4):
        given[on_screen(page, survey, f"Question {number} of 4")] = "no"
        page.keyboard.press("n")
    expect(page.get_by_role("heading", name="Finished")).to_be_visible()
    assert stored(survey) == given and len(given) == 4
