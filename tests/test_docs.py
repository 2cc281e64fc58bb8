"""The manual's snippets and commands run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from torchvision.transforms.v2.functional import to_pil_image

from dnntest.cli import _app
from dnntest.data import sample_photos

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(_app).commands


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page, language):
    lines = [shlex.split(line, comments=True) for block in blocks(page, language) for line in block.splitlines()]
    return [words[1:] for words in lines if words and Path(words[0]).name == "dnntest"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page_path", list(pages), ids=lambda page: page.name)


@each(PAGES)
def test_links_and_options_exist(page_path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page_path)):
        target = page_path.parent / file if file else page_path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for words in commands(page_path, "text"):
        command = COMMANDS[words[0]]
        command = command.commands[words[1]] if hasattr(command, "commands") else command
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known


def test_every_command_and_page_is_listed():
    assert set(re.findall(r"^\| `dnntest ([a-z-]+)", prose(ROOT / "docs/commands.md"), re.MULTILINE)) == set(COMMANDS)
    paths = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose(PAGES[0]), re.MULTILINE)
    listed = [re.findall(r"^- \[.*?\]\((\w+\.md)\)", prose(ROOT / "docs" / name), re.MULTILINE) for name in paths]
    assert sorted(sum(listed, paths)) == [page.name for page in PAGES[1:]]


@pytest.mark.full
@each(page for page in PAGES if blocks(page, "python"))
def test_snippets_run(page_path, tool, tmp_path, trained_once, request):
    if "published:" in "".join(blocks(page_path, "python")):
        request.getfixturevalue("real_data")
    (tmp_path / "snippets.py").write_text("\n".join(blocks(page_path, "python")), "utf-8")
    done = tool("python", "snippets.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.full
@each(page for page in PAGES if commands(page, "sh") not in ([], commands(PAGES[0], "sh")) or page == PAGES[0])
def test_commands_run(page_path, tool, tmp_path, monkeypatch, trained_once):
    for block in blocks(page_path, "(?:toml|ini)"):  # its first line names the file
        (tmp_path / block.split()[1]).write_text(block, "utf-8")
    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(sample_photos().x):
        to_pil_image(photo).save(tmp_path / f"photos/{number}.jpg")
    for words in commands(page_path, "sh"):
        if words[:2] == ["cache", "clear"]:  # other tests are using the shared one
            monkeypatch.setenv("DNNTEST_CACHE", str(tmp_path / "cache"))
            (tmp_path / "cache/store/v1" / words[2]).mkdir(parents=True)
        done = tool("dnntest", *words, fresh=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, (words, done.stderr)
