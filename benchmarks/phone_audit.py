"""An audit of phone photos in the default budget. The targets: at least 100 photos tested, in under 2 GB."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from _phone import write_phone_photos
from _timing import record


def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_phone_photos(Path(temporary, "photos"), count)
        command = [Path(sys.executable).with_name("dnntest"), "audit", "timm:resnet18.a1_in1k", folder]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=temporary, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        tested = json.loads(Path(temporary, "audit/report.json").read_text("utf-8"))["images_tested"]
    record(f"`dnntest audit` of ResNet-18 on {count:,} photos of 12 megapixels", "", tested, unit=" tested")
    record("its peak memory", "", usage.ru_maxrss / 2**20, 2, " GB")


if __name__ == "__main__":
    for count in (1000, 10_000):
        measure(count)
