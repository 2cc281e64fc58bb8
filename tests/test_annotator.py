"""The annotator in a real browser, served, from a file and in JupyterLab. All answers are marked as scripted."""

import json
import re

import nbformat
import psutil
import pytest
from on_screen import question_showing, stored
from playwright.sync_api import expect

from dnntest import load_suite
from dnntest.annotation import equivalence_survey, hand_out_page, merge_answers, validity_survey
from dnntest.transforms import Blur, Noise, Rotation, Shear

pytestmark = pytest.mark.full
NAME = "<img src=x onerror=alert(1)> script"
# Timed inside the page, since on a busy machine two presses from outside can arrive a second apart.
DOUBLE_PRESS = """async key => {
  const press = () => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  press();
  await new Promise(done => setTimeout(done, 120));
  press();
}"""
expect.set_options(timeout=30_000)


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
    expect(page.locator(".dnntest-annotator [aria-disabled=true]")).to_have_count(0)
    addresses = [image.get_attribute("src") for image in page.locator(".dnntest-annotator img").all()]
    return question_showing(survey, addresses)


def validity(folder):
    digits = load_suite("digits")
    digits = digits.replace(classes=["<b>zero</b>", *digits.classes[1:]])
    suites = {"secret-turner": Rotation()(digits[:2], 40), "secret-noiser": Noise()(digits[2:4], 0.3)}
    return validity_survey(folder / "survey", suites, checks=digits[500:])


def equivalence(folder, **options):
    options = {"pairs": 1, "forms": 1, "checks": 0, "warm_up": 1} | options
    return equivalence_survey(folder / "survey", load_suite("digits"), [Blur(), Shear()], **options)


def test_annotate(served, page, tmp_path):
    command = ("annotate", survey := validity(tmp_path), "--assessor", NAME, "--no-browser")
    server, address = served(*command)
    traffic = []
    page.on("requestfinished", lambda request: traffic.append(request.url + request.response().text()))
    page.goto(address)
    page.get_by_role("button", name="Start").click()
    given = {on_screen(page, survey, "Question 1 of 5"): "none of these"}
    page.screenshot(path=tmp_path / "validity.png")
    assert page.locator(".dnntest-annotator img").bounding_box()["width"] == 336
    expect(page.locator(".dnntest-annotator header span")).to_contain_text(NAME)
    page.evaluate(DOUBLE_PRESS, "n")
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
    assert " ".join(traffic).count('{"images":') == 4  # the next is already here
    assert not any(word in seen for word in ("secret-", str(survey.folder), *survey._questions))
    assert not psutil.Process(server.pid).children()

    server.kill()
    page.keyboard.press("7")
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    assert stored(survey) == given
    server, again = served(*command)
    on_screen(page, survey, "Question 4 of 5")
    given[third] = "7"
    assert again == address and stored(survey) == given
    page.reload()
    page.get_by_role("button", name="Resume").click()
    for number in (4, 5):
        given[on_screen(page, survey, f"Question {number} of 5")] = str(number)
        page.keyboard.press(str(number))
    expect(page.get_by_role("heading", name="Finished")).to_be_visible()
    assert stored(survey) == given and len(given) == 5 and page.refused == []
    server.terminate()
    assert server.wait(30) == 0


def test_a_visitor_begins_on_a_phone_and_ends_with_a_keyboard(served, page, tmp_path):
    (consent := tmp_path / "consent.txt").write_text("You may stop at any time.\n\nWe keep <b>answers</b>.")
    survey = equivalence(tmp_path, warm_up=2)
    back = "https://platform.invalid/complete?cc=C0DE"
    _, link, researcher = served("serve", survey, "--consent", consent, "--redirect", back)
    phone = page.context.browser.new_page(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    phone.goto(link + "?PROLIFIC_PID=p1")
    expect(phone.locator(".consent")).to_contain_text("<b>answers</b>")
    phone.screenshot(path=tmp_path / "consent.png")
    phone.get_by_role("button", name="I agree").tap()
    phone.get_by_role("button", name="Start").tap()
    colours = {}
    for number in (1, 2):
        right = survey._warm_up[on_screen(phone, survey, f"Practice {number} of 2")]["correct"]
        phone.get_by_role("button", name="yes").tap()
        expect(feedback := phone.get_by_role("status")).to_contain_text("Right" if right == "yes" else "Wrong")
        colours[right] = feedback.evaluate("node => getComputedStyle(node).backgroundColor")
        phone.screenshot(path=tmp_path / f"practice-{right}.png")
        phone.get_by_role("button", name="Next").tap()
    assert colours["yes"] != colours["no"] and phone.evaluate("document.documentElement.scrollWidth") == 360
    given = {on_screen(phone, survey, "Question 1 of 4"): "no"}
    phone.get_by_role("button", name="no", exact=True).tap()
    on_screen(phone, survey, "Question 2 of 4")
    address = phone.url
    phone.goto(link + "?PROLIFIC_PID=p1")
    phone.get_by_role("link", name="Carry on").tap()
    expect(phone).to_have_url(address)

    page.goto(address)
    expect(page.locator(".dnntest-annotator")).to_be_focused()
    page.keyboard.press("Enter")
    with page.expect_request(back):  # which the fixture stops
        for number in (2, 3, 4):
            given[on_screen(page, survey, f"Question {number} of 4")] = "yes"
            page.keyboard.press("y")
    assert stored(survey) == given
    (watching := page.context.browser.new_page()).goto(researcher)
    expect(watching.get_by_role("row").last).to_contain_text(re.compile("accepted.*p1"))
    watching.screenshot(path=tmp_path / "researcher.png")


def test_behind_https_no_choice_of_a_visitor_is_lost(served, page, proxy, tmp_path):
    survey = equivalence(tmp_path, warm_up=0)
    _, link, researcher = served("serve", survey, "--completion-code", "C0DE")
    server = link.partition("/join/")[0]
    public = proxy.start(server)
    browser = page.context.browser.new_context(ignore_https_errors=True, viewport={"width": 700, "height": 620})
    (tab := browser.new_page()).goto(link.replace(server, public))
    tab.get_by_role("button", name="Take part").click()
    tab.get_by_role("button", name="Start").click()
    given = {on_screen(tab, survey, "Question 1 of 4"): "no"}
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in browser.cookies()] == [(True, True)]

    (stale := browser.new_page()).goto(link.replace(server, public))  # the open link again
    expect(stale.get_by_role("button")).to_have_count(0)
    stale.screenshot(path=tmp_path / "again.png")
    stale.get_by_role("link", name="Carry on").click()
    stale.get_by_role("button", name="Start").click()
    on_screen(stale, survey, "Question 1 of 4")

    proxy.stop()  # one answer and then another, with no connection
    tab.bring_to_front()
    tab.get_by_role("button", name="yes").click()
    expect(tab.get_by_role("alert")).to_contain_text("connection is lost")
    tab.get_by_role("button", name="no", exact=True).click()
    expect(tab.locator(".pending span")).to_have_text("no")
    tab.screenshot(path=tmp_path / "pending.png")
    proxy.start(server)
    on_screen(tab, survey, "Question 2 of 4")
    assert stored(survey) == given

    stale.bring_to_front()
    stale.get_by_role("button", name="yes").click()
    expect(stale.get_by_role("alert")).to_contain_text("another tab")
    expect(stale.locator("[aria-pressed=true] span")).to_have_text("no")
    assert stored(survey) == given

    tab.bring_to_front()
    for number in (2, 3, 4):
        given[last := on_screen(tab, survey, f"Question {number} of 4")] = "yes"
        tab.get_by_role("button", name="yes").click()
    expect(tab.locator(".code")).to_have_text("C0DE")
    tab.screenshot(path=tmp_path / "done.png")
    tab.get_by_role("button", name="Change my last answer").click()
    on_screen(tab, survey, "Question 4 of 4")
    expect(tab.get_by_role("button", name="Back")).to_be_disabled()
    tab.get_by_role("button", name="no", exact=True).click()
    expect(tab.locator(".code")).to_have_text("C0DE")
    assert stored(survey) == given | {last: "no"} and len(survey.progress(scripted=True)) == 1

    tab.set_viewport_size({"width": 1200, "height": 700})
    tab.goto(researcher.replace(server, public))
    assert tab.locator("a[href*='/a/']").count() == 0
    tab.screenshot(path=tmp_path / "researcher.png")
    tab.goto(tab.get_by_role("textbox").input_value())
    expect(tab.locator(".code")).to_have_text("C0DE")


def test_an_answer_whose_reply_was_lost_gives_way_to_the_next_choice(served, page, tmp_path):
    survey = equivalence(tmp_path, warm_up=0)
    page.goto(served("annotate", survey, "--assessor", NAME, "--no-browser")[1])
    page.get_by_role("button", name="Start").click()
    first = on_screen(page, survey, "Question 1 of 4")

    def deliver_without_reply(route):
        if route.request.post_data_json.get("choice") == 0:
            route.fetch()
        route.abort()

    page.route(page.url, deliver_without_reply)
    choices = page.locator(".options button")
    choices.nth(0).click()
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    options = survey._questions[first]["options"]
    assert stored(survey) == {first: options[0]}
    choices.nth(1).click()
    page.unroute(page.url)
    on_screen(page, survey, "Question 2 of 4")
    assert stored(survey) == {first: options[1]}


def test_an_answer_that_a_gateway_turned_away_is_sent_again(served, page, tmp_path):
    survey = equivalence(tmp_path, warm_up=0)
    page.goto(served("annotate", survey, "--assessor", NAME, "--no-browser")[1])
    page.get_by_role("button", name="Start").click()
    first = on_screen(page, survey, "Question 1 of 4")
    page.route(page.url, lambda route: route.fulfill(status=401, json={"message": "Unauthorized"}))
    page.locator(".options button").first.click()
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    page.unroute(page.url)
    on_screen(page, survey, "Question 2 of 4")
    assert list(stored(survey)) == [first]


def test_an_emailed_page_works_by_touch(page, tmp_path):
    survey = equivalence(tmp_path)
    phone = page.context.browser.new_page(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    phone.context.set_offline(True)
    phone.goto(hand_out_page(survey, tmp_path / "page.html", assessor=NAME, scripted=True).as_uri())
    phone.get_by_role("button", name="Start").tap()
    on_screen(phone, survey, "Practice 1 of 1")
    phone.get_by_role("button", name="yes").tap()
    phone.get_by_role("button", name="Next").tap()
    given = {}
    for number, answer in enumerate(["yes", "no", "no", "yes"], 1):
        given[on_screen(phone, survey, f"Question {number} of 4")] = answer
        assert phone.evaluate("document.documentElement.scrollWidth") == 360
        phone.get_by_role("button", name=answer, exact=True).tap()
    expect(phone.locator(".dnntest-annotator img")).to_have_count(0)
    with phone.expect_download() as download:
        phone.get_by_role("button", name="Save my answers").tap()
    download.value.save_as(tmp_path / "answers.json")
    merge_answers(survey, tmp_path / "answers.json")
    assert given.items() <= stored(survey).items()


def test_a_page_by_email(page, tool, tmp_path):
    survey = equivalence(tmp_path, forms=2)
    words = ["survey", "--assessor", NAME, "--out", "page.html", "--forms", 2, "--scripted"]
    assert tool("dnntest", "hand-out", *words).returncode == 0
    assert not any(word in (tmp_path / "page.html").read_text() for word in ("Blur", "Shear", *survey._questions))

    def save(name):
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(tmp_path / name)

    def answer(title, key):
        name = on_screen(page, survey, title)
        page.keyboard.press(key)
        return {name: {"y": "yes", "n": "no"}[key]}

    page.context.set_offline(True)
    page.goto((tmp_path / "page.html").as_uri())
    page.get_by_role("button", name="Start").click()
    answer("Practice 1 of 1", "y")
    page.get_by_role("button", name="Next").click()
    answer("Question 1 of 2", "y")
    on_screen(page, survey, "Question 2 of 2")
    page.keyboard.press("p")
    expect(page.get_by_role("heading", name="Paused")).to_be_visible()
    save("early.json")
    page.reload()
    page.get_by_role("button", name="Resume").click()
    on_screen(page, survey, "Question 2 of 2")
    page.keyboard.press("ArrowLeft")
    given = answer("Question 1 of 2", "n") | answer("Question 2 of 2", "y")
    expect(page.get_by_role("button", name="another set")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="You have finished set 1 of 2")).to_be_visible()
    page.screenshot(path=tmp_path / "between.png")
    save("between.json")
    assert len(json.loads((tmp_path / "between.json").read_text())["answers"]) == 4
    page.get_by_role("button", name="Start").click()
    given |= answer("Question 1 of 2", "n") | answer("Question 2 of 2", "n")
    expect(page.get_by_role("heading", name="Finished")).to_be_visible()
    page.screenshot(path=tmp_path / "finished.png")
    save("late.json")

    forged = json.loads((tmp_path / "late.json").read_text()) | {"assessor": "another"}
    (tmp_path / "forged.json").write_text(json.dumps(forged))
    done = tool("dnntest", "collect", "survey", "early.json", "forged.json", "page.html", "late.json", "early.json")
    assert done.returncode == 2 and "not from the page" in done.stderr and "holds no answers" in done.stderr
    assert re.findall(r"(\d+) new", done.stdout) == ["2", "4", "0"]
    assert stored(survey) == given and set(survey.answers()["assessor"]) == {NAME} and page.refused == []


def test_jupyterlab(lab, page, tmp_path):
    survey = equivalence(tmp_path)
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
