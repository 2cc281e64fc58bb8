"""Surveys in Firefox, served behind HTTPS and sent by email. All answers are marked as scripted.

Playwright drives only a Firefox of its own making, so these use Marionette, which is Mozilla's driver.
"""

import json
import shutil
import socket
import subprocess

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import NoSuchElementException, StaleElementException
from marionette_driver.marionette import Marionette
from on_screen import question_showing, stored

from dnntest import load_suite
from dnntest.annotation import equivalence_survey, hand_out_page, merge_answers
from dnntest.transforms import Blur, Shear

pytestmark = pytest.mark.full


@pytest.fixture
def firefox(missing, tmp_path):
    """A Firefox that looks up no host, and saves downloads in the test's folder."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        missing("Install Firefox.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "marionette.port": port,
        "network.dns.disabled": True,
        "browser.download.folderList": 2,  # which means the folder below
        "browser.download.dir": str(tmp_path),
    }
    (profile := tmp_path / "profile").mkdir()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in settings.items()]
    (profile / "user.js").write_text("\n".join(lines))
    with subprocess.Popen([program, "--headless", "--marionette", "--no-remote", "--profile", profile]) as process:
        try:
            browser = Marionette(port=port)
            browser.raise_for_port(timeout=60)
            browser.start_session({"acceptInsecureCerts": True})
            yield browser
            browser.delete_session()
        finally:
            process.terminate()


def wait_for(firefox, condition):
    redrawn = (NoSuchElementException, StaleElementException)
    return Wait(firefox, timeout=30, ignored_exceptions=redrawn).until(lambda _: condition())


def see(firefox, words):
    wait_for(firefox, lambda: words in firefox.find_element(By.TAG_NAME, "body").text)


def press(firefox, name):
    ready = f"(//button|//a)[not(@aria-disabled='true')][starts-with(normalize-space(), '{name}')]"
    wait_for(firefox, lambda: firefox.find_element(By.XPATH, ready)).click()


def asked(firefox, survey, title):
    """The question under that title, known by its pictures."""
    see(firefox, title)
    addresses = [image.get_attribute("src") for image in firefox.find_elements(By.TAG_NAME, "img")]
    return question_showing(survey, addresses)


def survey_in(folder, forms):
    options = {"pairs": 1, "forms": forms, "checks": 0, "warm_up": 0}
    return equivalence_survey(folder / "survey", load_suite("digits"), [Blur(), Shear()], **options)


def test_behind_https_the_last_choice_is_the_one_stored(firefox, served, proxy, tmp_path):
    survey = survey_in(tmp_path, forms=1)
    _, link, _ = served("serve", survey, "--completion-code", "C0DE")
    server = link.partition("/join/")[0]
    open_link = link.replace(server, proxy.start(server))
    firefox.navigate(open_link)
    press(firefox, "Take part")
    press(firefox, "Start")
    given = {asked(firefox, survey, "Question 1 of 4"): "no"}

    proxy.stop()
    press(firefox, "yes")
    see(firefox, "connection is lost")
    press(firefox, "no")
    assert firefox.find_element(By.CSS_SELECTOR, ".pending span").text == "no"
    proxy.start(server)
    see(firefox, "Question 2 of 4")

    firefox.navigate(open_link)
    assert [cookie["secure"] for cookie in firefox.get_cookies()] == [True]
    press(firefox, "Carry on")
    press(firefox, "Resume")
    for number in (2, 3, 4):
        given[last := asked(firefox, survey, f"Question {number} of 4")] = "yes"
        press(firefox, "yes")
    press(firefox, "Change my last answer")
    press(firefox, "no")
    see(firefox, "C0DE")
    assert stored(survey) == given | {last: "no"}
    assert len(survey.progress(scripted=True)) == 1


def test_an_emailed_page_keeps_its_answers_through_reloads(firefox, tmp_path):
    survey = survey_in(tmp_path, forms=2)
    firefox.navigate(hand_out_page(survey, tmp_path / "page.html", assessor="zoë", forms=2, scripted=True).as_uri())
    press(firefox, "Start")
    given = {asked(firefox, survey, "Question 1 of 2"): "yes"}
    press(firefox, "yes")
    given[asked(firefox, survey, "Question 2 of 2")] = "no"
    firefox.refresh()
    press(firefox, "Resume")
    press(firefox, "no")
    see(firefox, "There is another")
    firefox.refresh()
    see(firefox, "You have finished set 1 of 2")

    press(firefox, "Start")
    for number, answer in enumerate(["no", "yes"], 1):
        given[asked(firefox, survey, f"Question {number} of 2")] = answer
        wait_for(firefox, lambda: not firefox.find_elements(By.CSS_SELECTOR, "[aria-disabled=true]"))
        firefox.get_active_element().send_keys(answer[0])
    see(firefox, "Finished")
    press(firefox, "Save my answers")
    saved = tmp_path / "answers-zoë.json"
    wait_for(firefox, lambda: saved.exists() and saved.stat().st_size)
    merge_answers(survey, saved)
    assert stored(survey) == given and len(given) == 4
