"""LSA and DSA with 5,000 reference inputs, beside LeNet-5's forward pass (the target is 2x) and beside dnn-tip."""

import io
from contextlib import redirect_stderr, redirect_stdout
from functools import partial

import torch
from _timing import compare
from dnn_tip import surprise as tip
from scipy.stats import gaussian_kde

from dnntest import Suite, load_subject, load_suite
from dnntest.coverage import DSA, LSA, Activations, Watcher, surprise
from dnntest.transforms import Rotation

CRITERIA = {"LSA": LSA, "LSA, Scott's rule": partial(LSA, bandwidth="scott"), "DSA": DSA}


def against_dnn_tip(name: str, known: Activations, new: Activations) -> None:
    train, test = ((seen.trace.numpy(), seen.predictions.numpy()) for seen in (known, new))
    tip.StableGaussianKDE = gaussian_kde  # its own subclass no longer works with SciPy

    def theirs() -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            peer = (
                tip.DSA(*train) if name == "DSA" else tip.MultiModalSA.build_by_class(*train, lambda a, _: tip.LSA(a))
            )
            peer(*test, num_threads=torch.get_num_threads())

    def ours() -> None:
        criterion = CRITERIA[name]()
        criterion.fit(known)
        criterion.scores(new)

    compare({"dnn-tip 0.1.1": theirs, name: ours}, 3, f"fitted, and scoring {len(new):,} from given activations", 1)


def main() -> None:
    subject = load_subject("dnntest:lenet5", device="cpu")
    reference = Suite(torch.cat([load_suite("digits", split=split).x for split in ("train", "test")]))
    suite = Suite(Rotation()(Suite(reference.x.repeat(2, 1, 1, 1)), torch.linspace(-20, 20, 10_000)).x)
    module = subject.require_module("This benchmark")
    ready = [batch.x for batch in subject.batches(suite)]

    @torch.inference_mode()
    def bare(batches: list[torch.Tensor]) -> None:
        for x in batches:
            module(x)

    both = ready + [batch.x for batch in subject.batches(reference)]
    cold = {
        name: lambda make=make: surprise(subject, suite, [make()], reference=reference)
        for name, make in CRITERIA.items()
    }
    about = f"on all layers of LeNet-5, reading {len(reference):,} inputs and scoring {len(suite):,}"
    compare({"a bare forward pass over both": partial(bare, both), **cold}, 7, about, 2)

    watcher = Watcher(subject, suite)
    known = watcher(reference.x)
    new = watcher(suite.x)
    against_dnn_tip("LSA, Scott's rule", known, new)
    against_dnn_tip("DSA", known, new[::100])  # dnn-tip would take minutes over them all


if __name__ == "__main__":
    main()
