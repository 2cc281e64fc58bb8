"""Rewrite what the README says of each paper that has recorded replicates, by judging them."""

from importlib import import_module
from pathlib import Path

from dnntest._runtime.csv_files import read_written
from dnntest.studies import find_paper
from dnntest.studies._cards import rival_outcome
from dnntest.studies._headlines import finding, headline_rows, tally, told
from dnntest.studies._judging import Judge
from dnntest.studies._sides import recorded_side
from dnntest.studies._verdicts import Row

ROOT = Path(__file__).parents[1]
PUBLISHED = {  # what each paper's claims are made of
    "composite-relations": ["table2"],
    "mutation-testing": ["table3", "table4"],
    "erroneous-properties": ["table5"],
    "input-validity": [],
}


def recorded_rows(name: str) -> list[Row]:
    paper, experiment = find_paper(name), import_module(f"dnntest.experiments.{name.replace('-', '_')}")
    tables = [read_written(ROOT / "data/published" / name / f"{table}.csv") for table in PUBLISHED[name]]
    record = recorded_side(paper.reference, written=True)
    committed = {choice.name: choice.default for choice in paper.choices.values()}
    options = {choice.name: choice.options for choice in paper.choices.values()}
    judge = Judge(experiment.claims(*tables), experiment.measures(), record, committed, options, experiment.stand_ins)
    return judge.rows(record)


def in_words(rows: list[Row]) -> str:
    paragraphs = []
    subjects = {row["subject"] for found in headline_rows(rows) for row in told(found)}
    for found in headline_rows(rows):
        shown = told(found)
        parts = [found[0]["statement"]]
        for row in shown:
            subject = f" ({row['subject']})" if len(subjects) > 1 else ""
            parts.append(f"**{row['verdict'].capitalize()}**{subject}. {finding(row)} {rival_outcome(row)}")
        parts.append(f"*Rival: {found[0]['rival']}*")
        if further := tally([row for row in found if row not in shown]):
            parts.append(f"On our further subjects: {further}.")
        paragraphs.append(" ".join(parts))
    return "<br><br>".join(paragraphs)


def main() -> None:
    lines = (ROOT / "README.md").read_text("utf-8").split("\n")
    for name in PUBLISHED:
        [number] = (number for number, line in enumerate(lines) if line.startswith(f"| [{name}]"))
        lines[number] = f"{lines[number].split(' | ')[0]} | {in_words(recorded_rows(name))} |"
    (ROOT / "README.md").write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    main()
