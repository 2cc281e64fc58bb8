"""The manual's snippets run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_and_links(page, tool, tmp_path, trained_once):
    text = page.read_text("utf-8")
    links = re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    assert [link for link in links if not (page.parent / link).exists()] == []
    if snippets := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        (tmp_path / "snippets.py").write_text("\n".join(snippets), "utf-8")
        done = tool("python", "snippets.py")
        assert done.returncode == 0, done.stderr
