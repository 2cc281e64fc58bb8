"""PGD beside foolbox's, with the same steps. The target is no slower, at no lower success."""

import foolbox
import torch
from _timing import compare, record

from dnntest import load_subject, load_suite
from dnntest.generators import PGD

EPSILON = 0.1
STEPS = 40
STEP_SIZE = 0.01


def main() -> None:
    subject = load_subject("dnntest:lenet5")
    digits = load_suite("digits")
    peer = foolbox.PyTorchModel(subject.model, bounds=(0, 1), device=subject.device)
    theirs = foolbox.attacks.LinfPGD(abs_stepsize=STEP_SIZE, steps=STEPS)
    ours = PGD(EPSILON, steps=STEPS, step_size=STEP_SIZE, rounded=False)
    batches = [batch.to(subject.device) for batch in subject.batches(digits)]
    failures: dict[str, list[int]] = {"foolbox": [], "dnntest": []}

    def with_foolbox() -> None:
        torch.manual_seed(len(failures["foolbox"]))
        found = [theirs(peer, batch.x, batch.y.to(subject.device), epsilons=EPSILON)[2] for batch in batches]
        failures["foolbox"].append(int(torch.cat(found).sum()))

    def with_dnntest() -> None:
        failures["dnntest"].append(int(ours(subject, digits, seed=len(failures["dnntest"])).provenance["failed"].sum()))

    works = {f"foolbox {foolbox.__version__}": with_foolbox, f"{STEPS} steps of PGD": with_dnntest}
    compare(works, 5, f"on {len(digits):,} digits with LeNet-5", 1)
    record("its failures, in number", "foolbox's", sum(failures["dnntest"]) / sum(failures["foolbox"]))


if __name__ == "__main__":
    main()
