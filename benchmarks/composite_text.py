"""Record the composite-relations paper's extension to text: DistilBERT on SST-2, which must be in DNNTEST_DATA."""

import os
from pathlib import Path

from _timing import record

from dnntest import load_subject, load_suite
from dnntest._runtime.csv_files import write_table
from dnntest.experiments.composite_relations import text_composites

if __name__ == "__main__":
    subject = load_subject("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    tables = text_composites(subject, load_suite(Path(os.environ["DNNTEST_DATA"], "sst2/dev.tsv")))
    for name, table in tables.items():
        write_table(Path(__file__).parents[1] / "data/reference/composite-relations-text" / f"{name}.csv", table)
    for row in tables["claims"].itertuples():
        record(f"{row.measure}: {row.verdict}", row.rule, row.measured)
