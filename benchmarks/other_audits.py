"""How much of an audit's time goes into tests of a text model, and into the passes of a detector.

The targets are 0.6 tests for each bare pass that would fit the budget, and 0.8 of the time in the detector.
Needs sst2 and coco_val_50 in DNNTEST_DATA.
"""

import os
import statistics
import tempfile
from pathlib import Path

import torch
from _auditing import DEFAULT_BUDGET, PASSES_A_TEST, audited, budgets
from _timing import record, seconds

from dnntest import load_subject, load_suite

TEXT = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TIMED = """
import atexit, pathlib, time
from dnntest import load_subject

def build():
    subject, times = load_subject("hf:facebook/detr-resnet-50"), []
    subject.model.register_forward_pre_hook(lambda *_: times.append(-time.perf_counter()))
    subject.model.register_forward_hook(lambda *_: times.append(time.perf_counter()))
    atexit.register(lambda: pathlib.Path("seconds").write_text(str(sum(times))))
    return subject
"""


def texts_audit(table: Path) -> None:
    subject = load_subject(TEXT)
    texts = sorted(load_suite(table)[::4].texts, key=len)
    batches = [subject.tokeniser(texts[i : i + 32]) for i in range(0, len(texts), 32)]

    @torch.no_grad()
    def bare() -> None:
        for x, lengths in batches:
            subject.model(x.to(subject.device), lengths)

    timed = [seconds(bare), seconds(bare)]
    runs = [audited(TEXT, table, budget) for budget in budgets(timed[-1] / len(texts))]
    pace = statistics.median([*timed, seconds(bare)]) / len(texts)
    for run in runs:
        passes = run.budget / pace
        work = f"one of the {run.tests:,} tests of {run.command}, with DistilBERT on SST-2, all else included"
        peer = f"a bare pass, batched by length, of which {round(passes, -2):,.0f} would fit"
        record(work, peer, passes / run.tests, PASSES_A_TEST)


def detector_audit(annotations: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "timed.py").write_text(TIMED)
        run = audited("timed.py:build", annotations, DEFAULT_BUDGET, cwd=folder)
        in_the_model = float(Path(folder, "seconds").read_text())
    work = f"{run.command} with DETR: {run.report['images_predicted']} clean photos and {run.tests} tests"
    record(work, "its time in the model", run.seconds / in_the_model, 1 / 0.8)


def main() -> None:
    data = Path(os.environ["DNNTEST_DATA"]).resolve()
    texts_audit(data / "sst2/dev.tsv")
    detector_audit(data / "coco_val_50/annotations/instances_val2017.json")


if __name__ == "__main__":
    main()
