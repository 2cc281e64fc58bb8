"""Rewrite what the README says of each paper, by judging its recorded replicates."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from dnntest._runtime.csv_files import read_written
from dnntest.studies import Wording, find_paper
from dnntest.studies._headlines import short_answer
from dnntest.studies._judging import Judge
from dnntest.studies._sides import recorded_side
from dnntest.studies._verdicts import Row

ROOT = Path(__file__).parents[1]
PUBLISHED = {  # what each paper's claims are made of
    "composite-relations": ["table2"],
    "neuron-coverage": ["correlations"],
    "mutation-testing": ["table3", "table4"],
    "erroneous-properties": ["table5"],
    "input-validity": [],
}


def recorded_rows(name: str) -> list[Row]:
    paper = find_paper(name)
    experiment = import_module(f"dnntest.experiments.{name.replace('-', '_')}")
    tables = [read_written(ROOT / "data/published" / name / f"{table}.csv") for table in PUBLISHED[name]]
    record = recorded_side(paper.reference, written=True)
    committed = {choice.name: choice.default for choice in paper.choices.values()}
    options = {choice.name: choice.options for choice in paper.choices.values()}
    claims = experiment.claims(*tables)
    wording = getattr(experiment, "WORDING", Wording())
    return Judge(claims, experiment.measures(), record, committed, options, experiment.stand_ins, wording).rows(record)


def progress(name: str) -> str:
    """How much of a paper's plan is recorded, unless all of it is."""
    paper = find_paper(name)
    experiment = import_module(f"dnntest.experiments.{name.replace('-', '_')}")
    plan = experiment.plan(SimpleNamespace(**paper.typed("reference", None, None)))
    recorded = sum((paper.reference / planned.file_name).exists() for planned in plan)
    return f" So far {recorded} of its {len(plan)} planned replicates are recorded." if recorded < len(plan) else ""


def paragraph(name: str, rows: list[Row]) -> str:
    paper = find_paper(name)
    return f"- **[{paper.title}](papers/{name}.ipynb)** After {paper.authors}. {short_answer(rows)}{progress(name)}"


def main() -> None:
    lines = (ROOT / "README.md").read_text("utf-8").split("\n")
    for number, line in enumerate(lines):
        if line.startswith("- **[") and "](papers/" in line:
            name = line.partition("](papers/")[2].partition(".ipynb")[0]
            lines[number] = paragraph(name, recorded_rows(name))
    (ROOT / "README.md").write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    main()
