"""Redraw the manual's pictures, by running its own examples. Needs chromium."""

import base64
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        for name in ("testing", "replacing", "comparing", "asking", "text", "detection", "segmentation"):
            blocks = re.findall(r"^```python\n(.*?)^```", (DOCS / f"{name}.md").read_text("utf-8"), re.S | re.M)
            subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=folder, check=True)
        shutil.copy(Path(folder, "comparing.png"), DOCS)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 960, "height": 730})
        page.goto(Path(folder, "before/report.html").as_uri())
        page.screenshot(path=DOCS / "audit.png")
        page.goto(Path(folder, "careless/report.html").as_uri())
        page.screenshot(path=DOCS / "replacing.png")
        for name in ("text", "detection", "segmentation"):
            page.goto(Path(folder, name, "report.html").as_uri())
            page.get_by_role("heading", name="The evidence").evaluate("heading => heading.scrollIntoView()")
            page.screenshot(path=DOCS / f"{name}.png")
        page.set_viewport_size({"width": 720, "height": 600})
        page.goto(Path(folder, "assessor-1.html").as_uri())
        page.get_by_role("button").first.click()
        page.wait_for_timeout(1000)
        page.screenshot(path=DOCS / "asking.png")
    cells = json.loads((ROOT / "nbs/lessons/7-controls.ipynb").read_text("utf-8"))["cells"]
    [outputs] = (cell["outputs"] for cell in cells if "\nplay(" in "".join(cell["source"]))
    (DOCS / "course.png").write_bytes(base64.b64decode(re.findall(r"base64,([\w+/=]+)", json.dumps(outputs))[0]))


if __name__ == "__main__":
    main()
