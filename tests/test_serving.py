"""`dnntest serve`, as a script on this machine meets it."""

import io
import json
import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin

import pandas as pd
import psutil
import pytest
import requests

from dnntest import load_suite
from dnntest.annotation import Survey, equivalence_survey, merge_answers
from dnntest.transforms import Blur, Shear


def survey_in(folder, **options):
    options = {"pairs": 1, "forms": 1, "assessors": 2, "checks": 1, "warm_up": 0} | options
    return equivalence_survey(folder / "survey", load_suite("digits"), [Blur(), Shear()], **options)


def join(link, **ids):
    tickets = re.findall(r'name="ticket" value="(\w+)"', requests.get(link, ids).text)
    return requests.post(link, {"ticket": (tickets or ["0" * 32])[0]}, params=ids)


def sheet_of(page):
    return json.JSONDecoder().raw_decode(page.text.partition("const data = ")[2])[0]


def answer(page, position, choice=0, **more):
    message = {"form": sheet_of(page)["form"], "position": position, "choice": choice, "id": str(position)}
    return requests.post(page.url, json=message | more, timeout=10)


def test_from_consent_to_the_completion_code(served, tmp_path):
    (consent := tmp_path / "consent.txt").write_text("Zoë's <script>study</script>", "utf-16")
    survey = survey_in(tmp_path)
    server, link, researcher = served("serve", survey, "--consent", consent, "--completion-code", "C0DE")
    assert [c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]

    before = (survey.folder / "answers.sqlite").read_bytes()
    welcome = requests.get(link, {"PROLIFIC_PID": "looker"})
    assert "Zoë&#39;s &lt;script&gt;" in welcome.text and not welcome.cookies
    assert (survey.folder / "answers.sqlite").read_bytes() == before

    page = join(link, PROLIFIC_PID="=1+<b>", SESSION_ID="s", other="unwanted")
    replies = [answer(page, position).json() for position in range(5)]
    assert replies == [{}] * 4 + [{"code": "C0DE", "redirect": "", "closed": True}]
    assert not any(word in page.text for word in ("C0DE", "Blur", "correct", researcher, *survey._questions))
    assert answer(page, 4).json() == replies[-1] and sheet_of(requests.get(page.url))["code"] == "C0DE"
    assert "closed" in answer(page, 0, 1, id="changed").json()["error"]
    requests.post(page.url, json={"action": "more"})
    assert len(survey.progress(scripted=True)) == 1 and survey.progress().empty

    assert "=1+&lt;b&gt;" in requests.get(researcher).text
    people, answers = (
        pd.read_csv(io.BytesIO(requests.get(researcher + name).content)) for name in ("participants.csv", "answers.csv")
    )
    assert people[["PROLIFIC_PID", "SESSION_ID", "answered"]].values.tolist() == [["'=1+<b>", "s", 5]]
    assert list(answers["scripted"]) == ["yes"] * 5
    spare = urljoin(researcher, re.findall(r'href="(\S+/a/\w+)"', requests.get(researcher[:-1]).text)[0])
    assert sheet_of(requests.get(spare)) == sheet_of(requests.get(page.url + "/"))
    server.terminate()
    assert server.wait(10) == 0 and server.stdout.read() == ""
    served("serve", survey)
    assert "Zoë" in requests.get(link).text and sheet_of(requests.get(spare))["code"] == "C0DE"
    merge_answers(twin := survey_in(tmp_path / "twin"), survey)
    assert twin.participants(scripted=True).equals(survey.participants(scripted=True))
    stored = (survey.folder / "answers.sqlite").read_bytes()
    assert not any(word.encode() in stored for word in ("127.0.0.1", "unwanted", "looker", page.url[-32:]))


def test_a_link_opens_only_its_own_door(served, tmp_path):
    _, link, researcher = served("serve", survey := survey_in(tmp_path, forms=2, assessors=1))
    first, second = join(link, PROLIFIC_PID="a"), join(link)
    assert [sheet_of(first)["form"], sheet_of(second)["form"]] == [1, 2]
    assert "already joined" in (again := join(link, PROLIFIC_PID="a")).text and first.url[-32:] not in again.text
    assert first.url[-32:] in requests.get(link, {"PROLIFIC_PID": "a"}, cookies=first.history[0].cookies).text

    start = link.partition("/join/")[0]
    closed = [f"/researcher/{own[-32:]}/{name}" for own in (link, first.url) for name in ("", "answers.csv")]
    closed += ["/", "/key.json", f"/a/{link[-32:]}", f"/join/{first.url[-32:]}"]
    assert {requests.get(start + path).status_code for path in closed} == {404}
    assert requests.get(researcher + "key.json").status_code == 404
    for wrong in ({"form": 2}, {"form": 2, "action": "images"}, {"position": -1}, {"choice": 2}, {"seconds": "1"}):
        assert answer(first, **{"position": 0} | wrong).status_code == 400
    assert requests.post(first.url, b"{").status_code == 400
    with pytest.raises(requests.RequestException):
        answer(first, 0, padding="x" * 17_000).raise_for_status()
    assert survey.answers().empty

    with requests.Session() as session:
        statuses = (session.post(first.url, json={"action": "images", "form": 1}).status_code for _ in range(5000))
        assert next(count for count, status in enumerate(statuses) if status == 429) > 280
    assert answer(second, 0).ok


def test_a_seat_is_held_and_then_freed(served, tmp_path):
    server, link, _ = served("serve", survey := survey_in(tmp_path, assessors=1))
    assert "not filled in" in join(link, PROLIFIC_PID="{{%PROLIFIC_PID%}}").text and join(link).ok
    assert "Every place" in join(link).text
    server.kill(), server.wait()
    assert "Every seat is taken" not in server.said
    server = served("serve", survey)[0]
    assert "Every seat is taken" in server.said
    server.kill(), server.wait()
    assert served("serve", survey, "--hold", 1e-6)[1] == link
    assert sheet_of(join(link))["form"] == 1
    assert list(survey.participants(scripted=True)["status"]) == ["abandoned"] * 2


def test_no_acknowledged_answer_is_lost_or_doubled_by_kill_9(served, tmp_path):
    survey = survey_in(tmp_path, pairs=15, assessors=12, checks=0)
    server, link, _ = served("serve", survey)
    pages, acknowledged, busy = [join(link) for _ in range(12)], [], threading.Semaphore(0)

    def work(page):
        deadline, position = time.monotonic() + 120, 0
        while position < 60 and time.monotonic() < deadline:
            try:
                answer(page, position, position % 2).raise_for_status()
            except requests.RequestException:
                time.sleep(0.05)
                continue
            acknowledged.append(sheet_of(page)["name"])
            position += 1
            busy.release()

    with ThreadPoolExecutor(12) as pool:
        running = pool.map(work, pages)
        for _ in range(3):
            assert all(busy.acquire(timeout=60) for _ in range(130))
            server.kill(), server.wait()
            told = pd.Series(list(acknowledged)).value_counts()
            assert (survey.answers()["assessor"].value_counts()[told.index] >= told).all()
            server = served("serve", survey)[0]
        list(running)
    with survey._store() as store:
        assert len(store.history()) == len(store.current()) == len(acknowledged) == 720
    assert all(
        [own["chosen"] for own in sheet_of(requests.get(page.url))["questions"]] == [0, 1] * 30 for page in pages
    )


def test_a_released_survey_is_served_with_its_answers(served, tmp_path):
    folder = Path(__file__).parent / "stored/survey-format-1"
    before = (survey := Survey(shutil.copytree(folder, tmp_path / "survey"))).answers()
    _, link, researcher = served("serve", survey)
    assert "Every place" in requests.get(link).text and "2 of 2 seats" in requests.get(researcher).text
    assert survey.answers().equals(before) and len(before) == 6
    assert answer(requests.get(served("annotate", survey, "--assessor", "script a", "--no-browser")[1]), 0).ok


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--hold", 0], "--hold"),
        (["--redirect", "javascript:alert(1)"], "must start with https"),
        (["--consent", "nowhere.txt"], "nowhere.txt"),
        (["--port", 70_000], "65535"),
    ],
)
def test_bad_options_are_refused(options, said, tool, tmp_path):
    done = tool("dnntest", "serve", survey_in(tmp_path).folder, *options)
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr
