"""Build the site: `python website/build.py FOLDER [PAGE]...`. Nothing is run; pages show the stored outputs."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import reference
import yaml
from fastcore.nbio import read_nb, write_nb
from nbdev.processors import FilterDefaults

from dnntest.studies import list_papers
from dnntest.studies._page import to_html
from dnntest.teaching.course import without_solutions

HERE = Path(__file__).parent
ROOT = HERE.parent
PAGES = ("CHANGELOG.md", "docs/*.md", "nbs/**/*.ipynb")
WIDGET = "application/vnd.jupyter.widget-view+json"
# Quarto fetches these for any notebook with an HTML output, in case it is a widget. Ours are plain tables.
LOADERS = re.compile(r"""<script [^>]*(/npm/(jquery|requirejs)@[^>]*>|>define\('jquery'[^<]*)</script>""")


class WithSource(FilterDefaults):
    """nbdev's processors, less those that run every notebook to show signatures in place of the source."""

    def base_procs(self) -> list[object]:
        skipped = {"add_show_docs", "exec_show_docs", "rm_export", "add_links", "add_fold", "mv_exports"}
        return [processor for processor in super().base_procs() if processor.__name__ not in skipped]


def pages() -> list[Path]:
    found = [path for pattern in PAGES for path in ROOT.glob(pattern)]
    return sorted(path.relative_to(ROOT) for path in found if ".ipynb_checkpoints" not in path.parts)


def stage_notebook(source: Path, target: Path) -> None:
    notebook = json.loads(source.read_text("utf-8"))
    if source.parent.name == "lessons":
        notebook["cells"] = without_solutions(notebook["cells"])
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":  # Jupyter's anchors keep capitals and punctuation, and Quarto's do not
            cell["source"] = re.sub(
                r"(?<=\]\(#)[^)]+", lambda m: re.sub(r"[^\w-]", "", m[0].lower()), to_articles("".join(cell["source"]))
            )
        if "outputs" in cell:
            cell["outputs"] = [output for output in cell["outputs"] if WIDGET not in output.get("data", {})]
    # nbdev takes the title and description from the first cell, and drops the rest of it.
    first = notebook["cells"][0]
    first["source"], rest = re.match(r"(# .*\n*(?:> .*)?)([\s\S]*)", first["source"]).groups()
    notebook["cells"].insert(1, first | {"id": "introduction", "source": rest})
    target.write_text(json.dumps(notebook), "utf-8")
    WithSource()(processed := read_nb(target))
    write_nb(processed, target)


def to_articles(text: str) -> str:
    """Links to a paper's notebook become links to its article, which Quarto does not make."""
    return re.sub(r"(papers/[\w-]+)\.ipynb\)", r"\1.html)", text)


def home() -> str:
    """The README, with the articles first."""
    opening, *sections = re.split(r"^(?=## )", (ROOT / "README.md").read_text("utf-8"), flags=re.MULTILINE)
    title, _, toolkit = opening.partition("\n")
    return f"{title}\n\n{sections[0]}## The toolkit\n{toolkit}{''.join(sections[1:])}"


def write_articles(folder: Path) -> None:
    """Each paper's stored outputs, as the page that a run writes."""
    folder.mkdir(exist_ok=True)
    for paper in list_papers():
        page = to_html(nbformat.read(paper.path, 4), paper.title, "../index.html")
        (folder / f"{paper.name}.html").write_text(page, "utf-8")


def titled(markdown: str) -> str:
    heading, _, body = to_articles(markdown).replace("../README.md", "../index.md").partition("\n")
    return f"---\ntitle: {json.dumps(heading.removeprefix('# '))}\n---\n{body}"


def sidebar(folder: Path) -> list[object]:
    """A folder's own page, and then its notebooks and subfolders in the order in which that page links to them."""
    here = ROOT / folder
    found = sorted([*here.glob("*.ipynb"), *here.glob("[a-z]*/index.ipynb")])
    found.sort(key=lambda path: len(re.match(r"\d*", path.name)[0]))  # so that lesson 10 follows lesson 9
    indexes = [path for path in found if path.parent == here and path.stem in ("index", "package")]
    links = [here / link for path in indexes for link in re.findall(r"\]\(([\w/]+\.ipynb)\)", path.read_text("utf-8"))]
    return [
        path.relative_to(ROOT).as_posix()
        if path.parent == here
        else {"section": path.parent.name, "contents": sidebar(folder / path.parent.name)}
        for path in dict.fromkeys([*indexes, *links, *found])
    ]


def manual() -> list[object]:
    """Each row of the README's table of the manual, with the pages that its own page lists."""
    readme = (ROOT / "README.md").read_text("utf-8")
    link = r"^- \[.*?\]\((\w+\.md)\)"
    found: list[object] = []
    for title, page in re.findall(r"^\| \[(.*?)\]\((docs/.*?)\)", readme, re.MULTILINE):
        listed = re.findall(link, (ROOT / page).read_text("utf-8"), re.MULTILINE)
        found.append({"section": title, "contents": [page, *(f"docs/{name}" for name in listed)]})
    return found


def stage(folder: Path, only: list[str]) -> None:
    """Lay the pages out as they are in the repository, so that its relative links hold."""
    (folder / "index.md").write_text(titled(home()), "utf-8")
    for page in pages():
        (folder / page).parent.mkdir(parents=True, exist_ok=True)
        if page.suffix == ".md":
            (folder / page).write_text(titled((ROOT / page).read_text("utf-8")), "utf-8")
        else:
            stage_notebook(ROOT / page, folder / page)
    for name in ("LICENSE", "CITATION.cff", "settings.ini", "data/catalogue.toml", *ROOT.glob("docs/*.png")):
        (target := folder / (ROOT / name).relative_to(ROOT)).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, target)
    shutil.copy(HERE / "style.scss", folder)
    (folder / "api").mkdir()
    for name, text in (api := reference.pages()).items():
        (folder / name).write_text(titled(text), "utf-8")
    config = yaml.safe_load((HERE / "quarto.yml").read_text("utf-8"))
    config["project"]["render"] = only or ["index.md", *api, *(page.as_posix() for page in pages())]
    articles = [{"text": paper.title, "href": f"papers/{paper.name}.html"} for paper in list_papers()]
    config["website"]["sidebar"]["contents"] = [
        {"text": "Home", "href": "index.md"},
        {"section": "Articles", "contents": articles},
        *manual(),
        {"text": "Leaderboards", "href": "nbs/bench/leaderboards.ipynb"},
        {"section": "Lessons", "contents": sidebar(Path("nbs/lessons"))},
        {"section": "API reference", "contents": list(api)},
        {"section": "Library", "contents": sidebar(Path("nbs"))},
    ]
    (folder / "_quarto.yml").write_text(yaml.safe_dump(config), "utf-8")


def quarto() -> list[str]:
    if shutil.which("quarto"):
        return ["quarto"]
    if not (prefix := Path(sys.prefix, "quarto")).is_dir():
        sys.exit("Install quarto, or run `make site`, which fetches it with micromamba.")
    return ["micromamba", "run", "--prefix", str(prefix), "quarto"]


def main(out: str = "_site", *only: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        command = [*quarto(), "render", "--no-execute"]
        stage(folder := Path(temporary), list(only))
        subprocess.run(command, cwd=folder, check=True)
        for page in (folder / "_site").rglob("*.html"):
            page.write_text(LOADERS.sub("", page.read_text("utf-8")), "utf-8")
        write_articles(folder / "_site" / "papers")
        shutil.copytree(folder / "_site", out, dirs_exist_ok=True)
    print(f"The site is at {Path(out, 'index.html')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
