"""Opening a survey of 3,000 questions (the target is 2 s), and moving to the next question in a browser (100 ms)."""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _timing import record
from playwright.sync_api import sync_playwright

from dnntest import Suite, transforms
from dnntest.annotation import equivalence_survey
from dnntest.data import sample_photos

# From a key press to the frame in which the next question's pictures are drawn.
STEP = """async () => {
  const root = document.querySelector(".dnntest-annotator");
  await new Promise((done) => setTimeout(done, 320)); // a question takes no answer at first
  const start = performance.now();
  const changed = new Promise((done) => new MutationObserver(done).observe(root, { childList: true }));
  root.dispatchEvent(new KeyboardEvent("keydown", { key: "y" }));
  await changed;
  await Promise.all([...root.querySelectorAll("img")].map((image) => image.decode()));
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def fresh_python(code: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(5))


def in_browser(folder: Path) -> None:
    command = [
        Path(sys.executable).with_name("dnntest"),
        "annotate",
        folder,
        "--assessor",
        "timer",
        "--scripted",
        "--no-browser",
    ]
    with sync_playwright() as playwright, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            start = time.perf_counter()
            page.goto(next(found[0] for line in server.stdout or () if (found := re.search(r"http\S+", line))))
            page.get_by_role("button", name="Start").click()
            page.wait_for_selector(".dnntest-annotator img")
            record(
                "from launching `dnntest annotate` to the first question", "", time.perf_counter() - start, unit=" s"
            )
            steps = sorted(page.evaluate(STEP) for _ in range(100))
            record("from a key press to the next question in Chromium, the answer on disk", "", steps, 100, " ms")
        finally:
            server.terminate()


def main() -> None:
    changes = [transforms.Rotation(), transforms.Noise(), transforms.Blur(), transforms.Shear(), transforms.Contrast()]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "survey")
        photos = Suite(sample_photos(size=(128, 128)).x)
        survey = equivalence_survey(folder, photos, changes, warm_up=0)
        for number in range(17):
            survey.script(f"script {number}", lambda question: question.get("correct", "yes"))
        peer = fresh_python("import anywidget")
        ours = fresh_python(
            f"from dnntest.annotation import annotate\n"
            f"annotate({str(folder)!r}, assessor='a', scripted=True)._ipython_display_()"
        )
        record("a new Python that opens a survey of 3,000 questions and shows it", "", ours, 2, " s")
        record("the same", "one that only imports anywidget", ours / peer)
        in_browser(folder)


if __name__ == "__main__":
    main()
