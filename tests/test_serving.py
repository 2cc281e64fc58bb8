"""`dnntest serve`, as a script on this machine meets it."""

import io
import json
import re
import resource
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

from dnntest import Suite, load_suite
from dnntest.annotation import Survey, equivalence_survey, hand_out_page, merge_answers, validity_survey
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
    spare = urljoin(researcher, re.findall(r'data-link="(\S+/a/\w+)"', requests.get(researcher[:-1]).text)[0])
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
    first = join(link, PROLIFIC_PID="a")
    second = join(link)
    assert [sheet_of(first)["form"], sheet_of(second)["form"]] == [1, 2]
    assert "already joined" in (again := join(link, PROLIFIC_PID="a")).text and first.url[-32:] not in again.text
    assert first.url[-32:] in requests.get(link, {"PROLIFIC_PID": "a"}, cookies=first.history[0].cookies).text

    start = link.partition("/join/")[0]
    closed = [f"/researcher/{address[-32:]}/{name}" for address in (link, first.url) for name in ("", "answers.csv")]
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
    pages = [join(link) for _ in range(12)]
    acknowledged = []
    busy = threading.Semaphore(0)

    def work(page):
        deadline = time.monotonic() + 120
        position = 0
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
        [question["chosen"] for question in sheet_of(requests.get(page.url))["questions"]] == [0, 1] * 30
        for page in pages
    )


def test_a_released_survey_is_served_with_its_answers(served, tmp_path):
    folder = Path(__file__).parent / "stored/survey-format-1"
    before = (survey := Survey(shutil.copytree(folder, tmp_path / "survey"))).answers()
    _, link, researcher = served("serve", survey)
    assert "Every place" in requests.get(link).text and "2 of 2 seats" in requests.get(researcher).text
    assert survey.answers().equals(before) and len(before) == 6
    assert answer(requests.get(served("annotate", survey, "--assessor", "script a", "--no-browser")[1]), 0).ok


def test_a_seat_that_was_handed_out_is_kept_until_it_is_released(served, tool, tmp_path):
    survey = survey_in(tmp_path, assessors=3)
    hand_out_page(survey, tmp_path / "a.html", assessor="By email", scripted=True)
    _, link, _ = served("serve", survey)
    survey.hand_out(tmp_path / "copy", assessor="By copy", scripted=True)
    assert join(link).ok and "Every place" in join(link).text
    done = tool("dnntest", "hand-out", survey.folder, "--assessor", "Late", "--out", "late.html", "--scripted")
    assert done.returncode == 2 and "dnntest release" in done.stderr and not (tmp_path / "late.html").exists()
    assert tool("dnntest", "release", survey.folder, "--assessor", "by EMAIL").returncode == 0
    assert join(link).ok and "Every place" in join(link).text
    assert list(survey.participants(scripted=True)["status"]) == ["abandoned", *["unfinished"] * 3]
    with pytest.warns(match="gone to someone else"):
        hand_out_page(survey, tmp_path / "a.html", assessor="By email", scripted=True)


def test_one_browser_joins_once_unless_it_says_that_it_is_someone_else(served, tmp_path):
    texts = Suite([f"text {number}" for number in range(20)], [0, 1] * 10, classes=["a", "b"])
    _, link, _ = served("serve", validity_survey(tmp_path / "survey", {"made": texts}, checks=texts))
    assert "A study of texts" in requests.get(link).text
    with requests.Session() as browser:
        first, second_tab = (browser.post(link, {"ticket": letter * 32}) for letter in "ab")
        other = browser.post(link, {"ticket": "c" * 32, "someone_else": "yes"})
    assert first.url == second_tab.url != other.url
    assert [sheet_of(first)["form"], sheet_of(other)["form"]] == [1, 2]
    assert "Secure" not in first.history[0].headers["Set-Cookie"]


def test_a_second_server_changes_nothing_and_a_full_disk_is_named(served, tool, tmp_path):
    server, link, _ = served("serve", survey := survey_in(tmp_path))
    page = join(link)
    before = (survey.folder / "answers.sqlite").read_bytes()
    second = tool("dnntest", "serve", survey.folder, "--scripted", "--port", 8765, "--completion-code", "X")
    assert second.returncode == 2 and "Another dnntest is serving" in second.stderr
    assert (survey.folder / "answers.sqlite").read_bytes() == before
    limits = psutil.Process(server.pid).rlimit(resource.RLIMIT_FSIZE)
    psutil.Process(server.pid).rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    assert answer(page, 0).status_code == 500 and "disk may be full" in server.stdout.readline()
    psutil.Process(server.pid).rlimit(resource.RLIMIT_FSIZE, limits)
    assert answer(page, 0).ok and len(survey.answers()) == 1


def test_a_rehearsal_leaves_the_links_of_the_study_alone(tmp_path, monkeypatch):
    from dnntest.annotation import server

    monkeypatch.setattr(server, "_run", lambda site, sockets: [socket.close() for socket in sockets])
    survey = survey_in(tmp_path)
    said = []
    for scripted in (False, True, False):
        server.serve(survey.folder, host="127.0.0.1", port=0, consent=None, scripted=scripted, say=said.append)
    ports = [re.search(r":(\d+)/join", text)[1] for text in said]
    assert said[0] == said[2] and ports[0] != ports[1]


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
