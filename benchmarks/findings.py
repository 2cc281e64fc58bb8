"""Does an audit name a flaw that was planted, and keep quiet about errors that fall at random?

Each of 20 set-ups has its own LeNet-1, 600 digits and flaws. The shortcut is learnt; the rest are put in afterwards.
"""

import zlib
from collections import Counter

import numpy as np
import torch
from _timing import record
from torch import Tensor

from dnntest import Subject, Suite, load_suite
from dnntest.audit import Finding, audit
from dnntest.core.seeding import seeded
from dnntest.models import train_classifier
from dnntest.models._lenet import lenet
from dnntest.transforms import JPEG, Blur, Noise, Rotation

SET_UPS = 20
TRAIN = load_suite("digits", split="train")
TEST = load_suite("digits")


def trained(suite: Suite, seed: int) -> Subject:
    with seeded(seed):
        subject = Subject(lenet(1), classes=suite.classes, output="logits")
    train_classifier(subject, suite, epochs=3, learning_rate=0.02, seed=seed)
    return subject


def found(subject: Subject, suite: Suite, kind: str | None = None, tests: int = 3) -> list[Finding]:
    changes = {Blur(): (0, 0.03), Noise(): (0, 0.1), Rotation(): (-15, 15)}
    report = audit(subject, suite, tests=tests, transformations=changes, reference=suite[:1])
    return [finding for finding in report.findings if kind in (None, finding.kind)]


def set_up(seed: int) -> dict[str, float]:
    draws = np.random.default_rng(seed)
    test = TEST.sample(600, seed=seed)
    train = TRAIN.sample(2000, seed=seed)
    label = int(draws.integers(10))
    side = int(draws.integers(3, 6))
    top, left = draws.permutation([draws.choice([0, 1, 27 - side, 28 - side]), draws.integers(29 - side)])

    def marked(suite: Suite) -> Suite:
        x = suite.x.clone()
        x[suite.y == label, :, top : top + side, left : left + side] = 1
        return suite.replace(x=x)

    def changed_at_random(x: Tensor) -> Tensor:
        unlucky = torch.tensor([zlib.crc32(image.numpy().tobytes()) % 100 < 12 for image in x])
        return healthy(x).where(~unlucky[:, None], healthy(x).roll(1 + seed % 9, 1))

    def grainy(x: Tensor) -> Tensor:
        return healthy(x).where(x[:, 0, :2].flatten(1).std(1, keepdim=True) < 0.05, torch.arange(10.0))

    healthy = trained(train, seed)
    picked = torch.from_numpy(draws.permutation(600))
    dark = test.x.clone()
    labels = test.y.clone()
    dark[picked[:100]] *= 0.03
    labels[picked[:40]] = (labels[picked[:40]] + torch.from_numpy(draws.integers(1, 10, 40))) % 10
    flagged = [item for finding in found(healthy, test.replace(y=labels), "labels") for item in finding.examples]
    copies = JPEG()(test[picked[:5]], 0.1)
    copied = {
        item for finding in found(healthy, Suite.concat([test, copies]), "duplicates") for item in finding.examples
    }
    shortcuts = found(misled := trained(marked(train), seed), marked(test), "shortcut")
    worst = marked(test).x.clone()
    worst[picked[-100:]] *= 0.03
    together = [f"{finding.kind} {finding.name}" for finding in found(misled, test.replace(x=worst, y=labels))]
    unlucky = found(Subject(changed_at_random, classes=test.classes, output="logits"), test)
    return {
        "a shortcut": any(finding.name.startswith(f"{label},") for finding in shortcuts),
        "a dark slice": any("brightness" in finding.name for finding in found(healthy, test.replace(x=dark), "slice")),
        "wrong labels": bool(flagged),
        "duplicates": copied >= set(copies.ids),
        "a weakness to noise": found(Subject(grainy, output="logits"), test, "property", 600)[0].name == "noise",
        "a shortcut, a dark slice and wrong labels all": all(
            any(finding.startswith(start) for finding in together)
            for start in (f"shortcut {label},", "slice low brightness", "labels")
        ),
        "flagged": len(flagged),
        "wrongly flagged": len(set(flagged) - set(test[picked[:40]].ids)),
        "false": any(finding.kind in ("slice", "shortcut") for finding in unlucky),
        "healthy": any(finding.kind in ("shortcut", "labels") for finding in found(healthy, test)),
    }


def main() -> None:
    totals = Counter[str]()
    for seed in range(40, 40 + SET_UPS):  # the rules were adjusted after seeing the seeds before these
        totals.update(outcomes := set_up(seed))
        print(seed, outcomes, flush=True)
    for flaw in list(totals)[:6]:
        record(f"of 20 audits with {flaw} planted, those that miss any", "", SET_UPS - totals[flaw], 2)
    record(
        "of the labels flagged as wrong, the share that were right",
        "",
        totals["wrongly flagged"] / totals["flagged"],
        0.2,
    )
    record("of 20 audits with errors at random, those that report a slice or a shortcut", "", totals["false"], 1)
    record("of 20 audits with nothing planted, those that report a shortcut or wrong labels", "", totals["healthy"])


if __name__ == "__main__":
    main()
