"""PGD beside foolbox's, with the same steps. The target is no slower, at no lower success."""

import foolbox
import torch
from _timing import compare

from dnntest import load_subject, load_suite
from dnntest.core._devices import hardware
from dnntest.generators import PGD

EPSILON, STEPS, STEP_SIZE = 0.1, 40, 0.01


def main() -> None:
    subject, digits = load_subject("dnntest:lenet5"), load_suite("digits")
    peer = foolbox.PyTorchModel(subject.model, bounds=(0, 1), device=subject.device)
    theirs, ours = (
        foolbox.attacks.LinfPGD(abs_stepsize=STEP_SIZE, steps=STEPS),
        PGD(EPSILON, steps=STEPS, step_size=STEP_SIZE, rounded=False),
    )
    batches = [batch.to(subject.device) for batch in subject.batches(digits)]
    failures: dict[str, list[int]] = {"foolbox": [], "dnntest": []}

    def with_foolbox() -> None:
        torch.manual_seed(len(failures["foolbox"]))
        found = [theirs(peer, batch.x, batch.y.to(subject.device), epsilons=EPSILON)[2] for batch in batches]
        failures["foolbox"].append(int(torch.cat(found).sum()))

    def with_dnntest() -> None:
        failures["dnntest"].append(int(ours(subject, digits, seed=len(failures["dnntest"])).provenance["failed"].sum()))

    print(f"{ours.name} on LeNet-5, {len(digits):,} digits in batches of {len(batches[0])}, on {hardware()}")
    compare({"foolbox": with_foolbox, "dnntest": with_dnntest}, 7)
    print(f"  failures from each random start: {failures}")


if __name__ == "__main__":
    main()
