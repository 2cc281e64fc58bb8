"""The audit's throughput, its keeping of the budget, and its memory, with a ResNet-18 on JPEG files.

The targets: 80% of bare throughput, the budget within 10%, and at most 1.2x the memory for ten times the photos.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from _timing import compare, record
from PIL import Image

from dnntest import load_subject, load_suite
from dnntest.audit._sweep import ladders, sweep
from dnntest.audit.clock import Clock
from dnntest.data import sample_photos

MODEL, BUDGET = "timm:resnet18.a1_in1k", 60


def write_photos(folder: Path, count: int) -> Path:
    """Different crops of the two sample photos, without labels."""
    folder.mkdir()
    photos = (255 * sample_photos(size=(400, 600)).x).byte().permute(0, 2, 3, 1).numpy()
    for i in range(count):
        Image.fromarray(photos[i % 2, i % 173 :, i % 373 :][:224, :224]).save(folder / f"{i}.jpg")
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        peaks = []
        for count in (500, 5000):
            folder, start = write_photos(Path(temporary, str(count)), count), time.perf_counter()
            command = [Path(sys.executable).with_name("dnntest"), "audit", MODEL, folder, "--budget", str(BUDGET)]
            child = subprocess.Popen(command, cwd=temporary, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            peaks.append(usage.ru_maxrss)
            share = (time.perf_counter() - start) / BUDGET
            record(f"`dnntest audit` of ResNet-18 on {count:,} photos", f"its budget of {BUDGET} s", share, 1.1)
        record("its peak memory on 5,000 photos", "on 500", peaks[1] / peaks[0], 1.2)

        subject = load_subject(MODEL)
        photos = load_suite(Path(temporary, "500"), subject)[:10]
        plan = {t: ladder[-1:] for t, ladder in ladders(subject, photos, None).items()}
        x = subject.preprocessing(photos.x).to(subject.device)

        def bare() -> None:
            with torch.no_grad():
                for _ in plan:
                    subject.model(x)

        def tested() -> None:
            for _ in sweep([subject], photos, plan, Clock(1e6), 1e6, 0):
                pass

        work = f"reading 10 JPEG files, changing each in {len(plan)} ways and testing them, without the validator"
        compare({"bare batched passes": bare, work: tested}, 5, target=1.25)


if __name__ == "__main__":
    main()
