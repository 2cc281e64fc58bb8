"""LSA and DSA with 5,000 reference inputs, beside LeNet-5's forward pass (the target is 2x) and beside dnn-tip."""

import warnings
from functools import partial

import torch
from _timing import compare
from dnn_tip import surprise as tip
from scipy.stats import gaussian_kde

from dnntest import Suite, load_subject, load_suite
from dnntest.core.devices import hardware
from dnntest.coverage import DSA, LSA, Watcher, fit_criteria, surprise
from dnntest.transforms import Rotation

CRITERIA = {"LSA": LSA, "LSA, Scott's rule": partial(LSA, bandwidth="scott"), "DSA": DSA}


def main() -> None:
    subject = load_subject("dnntest:lenet5", device="cpu")
    reference = Suite(torch.cat([load_suite("digits", split=split).x for split in ("train", "test")]))
    suite = Suite(Rotation()(Suite(reference.x.repeat(2, 1, 1, 1)), torch.linspace(-20, 20, 10_000)).x)
    module, ready = subject.require_module("This benchmark"), [batch.x for batch in subject.batches(suite)]

    @torch.inference_mode()
    def bare(batches: list[torch.Tensor]) -> None:
        for x in batches:
            module(x)

    print(f"LeNet-5, all layers, {len(reference):,} reference inputs and {len(suite):,} to score, on {hardware()}")
    fitted = {name: make() for name, make in CRITERIA.items()}
    fit_criteria(subject, reference, fitted.values())
    surprise(subject, suite, fitted.values())
    print("With the reference already read:")
    works = {name: partial(surprise, subject, suite, [criterion]) for name, criterion in fitted.items()}
    compare({"bare forward pass": partial(bare, ready), **works}, 7)

    print("From nothing, beside a forward pass over both suites:")
    both = ready + [batch.x for batch in subject.batches(reference)]
    cold = {name: lambda make=make: surprise(subject, suite, [make()], reference=reference) for name, make in CRITERIA.items()}
    compare({"bare forward pass": partial(bare, both), **cold}, 7)

    watcher, few = Watcher(subject, suite), suite[:500]
    known, new = watcher(reference.x), watcher(few.x)
    train, test = ((seen.trace.numpy(), seen.predictions.numpy()) for seen in (known, new))
    tip.StableGaussianKDE = gaussian_kde  # its own subclass no longer works with SciPy
    peers = {
        "LSA, Scott's rule": lambda: tip.MultiModalSA.build_by_class(*train, lambda a, _: tip.LSA(a))(*test),
        "DSA": lambda: tip.DSA(*train)(*test, num_threads=torch.get_num_threads()),
    }
    for name, peer in peers.items():
        print(f"{name} from nothing for {len(few)} inputs. dnn-tip is handed the activations; ours also runs the model:")
        ours = lambda name=name: surprise(subject, few, [CRITERIA[name]()], reference=reference)  # noqa: E731
        with warnings.catch_warnings(action="ignore"):
            compare({"dnn-tip": peer, "dnntest": ours}, 3)


if __name__ == "__main__":
    main()
