"""`dnntest serve` under 200 scripted assessors at once, with the researcher's page open.

The targets are 100 ms for the 95th percentile of an answer, and 300 MB for the server.
"""

import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
from _timing import record

from dnntest import Suite, transforms
from dnntest.annotation import Survey, equivalence_survey
from dnntest.data import sample_photos

PEOPLE = 200
QUESTIONS = 40


class Browser:
    """One connection, with as little work on this side as can be, since it shares the server's cores."""

    async def open(self, link: str) -> "Browser":
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", urlsplit(link).port)
        return self

    async def ask(self, path: str, body: str = "") -> str:
        kind = "application/json" if body.startswith("{") else "application/x-www-form-urlencoded"
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: here\r\nContent-Type: {kind}\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        reply = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        assert reply[9] in "23", reply
        return reply + (await self.reader.readexactly(int(re.findall(r"Length: (\d+)", reply)[0]))).decode()


async def assessor(link: str, number: int, pause: float) -> list[float]:
    browser = await Browser().open(link)
    draws = random.Random(number)
    times = []
    joining = f"{urlsplit(link).path}?PROLIFIC_PID={number}"
    ticket = re.findall(r'"ticket" value="(\w+)', await browser.ask(joining))[0]
    address = re.findall(r"Location: \.\.(\S+)", await browser.ask(joining, f"ticket={ticket}"))[0]
    form = int(re.findall(r'"form": (\d+)', await browser.ask(address))[0])
    for position in range(QUESTIONS):
        place = {"form": form, "position": position}
        await browser.ask(address, json.dumps(place | {"action": "images"}))
        await asyncio.sleep(pause * draws.uniform(0.5, 1.5))
        start = time.perf_counter()
        await browser.ask(address, json.dumps(place | {"choice": int(draws.random() < 0.2), "id": str(position)}))
        times.append(1000 * (time.perf_counter() - start))
    return times


async def crowd(link: str, researcher: str, pause: float, server: psutil.Process) -> tuple[float, float]:
    everyone = asyncio.gather(*(assessor(link, number, pause) for number in range(PEOPLE)))
    memory = 0
    watching = await Browser().open(researcher)
    while True:
        last = everyone.done()
        await watching.ask(urlsplit(researcher).path)
        memory = max(memory, server.memory_info().rss)
        if last:
            return float(np.percentile(everyone.result(), 95)), memory / 1e6
        await asyncio.wait([everyone], timeout=10)


def measure(survey: Survey, pause: float) -> tuple[float, float]:
    command = [Path(sys.executable).with_name("dnntest"), "serve", survey.folder, "--scripted"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link, researcher = re.findall(
                r"http\S+", "".join(takewhile(lambda s: "Ctrl" not in s, server.stdout or ()))
            )
            found = asyncio.run(crowd(link, researcher, pause, psutil.Process(server.pid)))
        finally:
            server.terminate()
    assert len(survey.answers()) == PEOPLE * QUESTIONS
    (survey.folder / "answers.sqlite").unlink()
    return found


def main() -> None:
    changes = [transforms.Rotation(), transforms.Blur()]
    photos = Suite(sample_photos(size=(128, 128)).x)
    with tempfile.TemporaryDirectory() as folder:
        size = {"pairs": 500, "forms": 50, "assessors": 4, "checks": 0, "warm_up": 0}
        survey = equivalence_survey(folder, photos, changes, **size)
        slowest, memory = measure(survey, 1)
        record("95th percentile of an answer: 200 assessors, each answering once a second", "", slowest, 100, " ms")
        record("the server's memory then, with the researcher's page open", "", memory, 300, " MB")
        record("the same percentile, if they never pause", "", measure(survey, 0)[0], unit=" ms")


if __name__ == "__main__":
    main()
