"""The site: every page is prepared, and one of each kind is rendered and opened."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    "index.md",
    "docs/batch.md",
    "papers/composite-relations.ipynb",
    "nbs/lessons/2-coverage.ipynb",
    "nbs/coverage/neurons.ipynb",
    "api/dnntest.studies.md",
]


@pytest.mark.full
def test_the_site_builds_and_needs_no_network(tool, tmp_path, page):
    done = tool("python", ROOT / "website/build.py", "site", *(name for name in PAGES if "papers/" not in name))
    assert done.returncode == 0, done.stderr
    text = {}
    maths = {}
    for name in PAGES:
        page.goto((tmp_path / "site" / name).with_suffix(".html").as_uri())
        assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).length") == 0
        links = "[...document.querySelectorAll('main a[href^=\"#\"]')].map(a => a.getAttribute('href').slice(1))"
        assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []
        text[name] = page.locator("main").text_content()
        maths[name] = page.locator("math").count()
    _, _, paper, lesson, library, api = PAGES
    assert "from dnntest.studies import Claim" in text[api] and "Rule" in (tmp_path / "site/search.json").read_text()
    assert page.refused == [] and maths[paper] > 10 and "(a trial: not evidence)" in text[paper]
    assert "A rerun of" in text[paper]
    page.goto((tmp_path / "site/index.html").as_uri())
    articles = page.locator("main li a[href^='papers/']")
    assert articles.count() == 5
    assert text["index.md"].index("Which claims held") < text["index.md"].index("make demo")
    articles.first.click()
    page.locator(".chart select").first.wait_for()
    assert page.locator(".headline").first.is_visible() and page.refused == []
    assert "put your code" in text[lesson] and "SOLUTION" not in text[lesson]
    assert "class TKNC" in text[library] and "default_exp" not in text[library]
