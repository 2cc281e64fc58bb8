"""Peak memory of the criteria with bounded state, beside predicting alone, as the suite grows tenfold."""

import resource
import subprocess
import sys

SIZES = (20_000, 200_000)


def peak(work: str, count: int) -> None:
    import torch

    from dnntest import Suite, load_subject, load_suite
    from dnntest.coverage import DSA, KMNC, LSA, MDSA, NBC, NC, NLC, SNAC, TKNC, measure
    from dnntest.transforms import Noise

    subject = load_subject("dnntest:lenet5", device="cpu")
    train = load_suite("digits", split="train")
    suite = Noise()(train, 0.1).replace(provenance=None)
    suite = Suite(suite._rows.select(torch.arange(count) % len(suite)), kind="images")  # made as it is read
    if work == "predict":
        subject.predict(suite)
    else:
        bucketed = [kind(upper=1000) for kind in (LSA, DSA, MDSA)]
        measure(subject, suite, [NC(), KMNC(), NBC(), SNAC(), TKNC(), NLC(), *bucketed], reference=train)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def main() -> None:
    from _timing import record  # here, so that the measured processes do not import it

    def run(work: str, count: int) -> int:
        return int(subprocess.run([sys.executable, __file__, work, str(count)], check=True, capture_output=True).stdout)

    run("predict", 1)  # trains the model, if it must
    peaks = {work: [run(work, count) for count in SIZES] for work in ("predict", "measure")}
    for work, (small, large) in peaks.items():
        what = "nine criteria" if work == "measure" else "predicting alone"
        record(f"peak memory of {what} with LeNet-5, on {SIZES[1]:,} digits", f"on {SIZES[0]:,}", large / small)


if __name__ == "__main__":
    peak(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
