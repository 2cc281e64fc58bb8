"""How much of the default two minutes goes into tests of a text model, and into the passes of a detector.

The targets are 0.6 tests for each bare pass that would fit the budget, and 0.8 of the time in the detector.
Needs sst2 and coco_val_50 in DNNTEST_DATA.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from _timing import record, seconds

from dnntest import load_subject, load_suite

TEXT = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BUDGET = 120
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


def audited(folder: str, model: str, inputs: Path) -> tuple[dict, float]:
    command = [Path(sys.executable).with_name("dnntest"), "audit", model, inputs]
    taken = seconds(lambda: subprocess.run(command, cwd=folder, check=True))
    return json.loads(Path(folder, "audit/report.json").read_text()), taken


def main() -> None:
    data = Path(os.environ["DNNTEST_DATA"]).resolve()
    subject = load_subject(TEXT)
    texts = sorted(load_suite(data / "sst2/dev.tsv")[::4].texts, key=len)
    batches = [subject.tokeniser(texts[i : i + 32]) for i in range(0, len(texts), 32)]

    def pace() -> float:
        with torch.no_grad():
            return seconds(lambda: [subject.model(x.to(subject.device), lengths) for x, lengths in batches]) / len(
                texts
            )

    with tempfile.TemporaryDirectory() as folder:
        paces = [pace(), pace()]
        report, _ = audited(folder, TEXT, data / "sst2/dev.tsv")
        work = f"one of the {report['tests']:,} tests of `dnntest audit`, with DistilBERT on SST-2, all else included"
        record(
            work,
            "a bare pass, batched by length",
            BUDGET / statistics.median([*paces, pace()]) / report["tests"],
            1 / 0.6,
        )
        Path(folder, "timed.py").write_text(TIMED)
        report, taken = audited(folder, "timed.py:build", data / "coco_val_50/annotations/instances_val2017.json")
        work = f"`dnntest audit` with DETR: {report['images_predicted']} clean photos and {report['tests']} tests"
        record(work, "its time in the model", taken / float(Path(folder, "seconds").read_text()), 1 / 0.8)


if __name__ == "__main__":
    main()
