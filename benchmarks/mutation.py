"""Mutation testing beside copying the model and running it whole, with identical results, and its memory."""

import resource
import subprocess
import sys

import torch
from _timing import compare, record

from dnntest import Subject, Suite, load_subject, load_suite
from dnntest.models import reference_model
from dnntest.models._readers import Reader
from dnntest.mutation import (
    GF,
    LA,
    LD,
    LR,
    NAI,
    NEB,
    NS,
    SC,
    SGF,
    WGF,
    WS,
    Mutant,
    Operator,
    kill_matrix,
    segment_scores,
)
from dnntest.mutation.segments import segment_mutants


def matrices(
    title: str, subject: Subject, suite: Suite, operators: list[Operator], count: int, target: float = 1
) -> None:
    places = {operator: operator.places(subject, suite) for operator in operators}
    mutants = [
        Mutant(operator, seed, sites[seed * 7 % len(sites)])
        for operator, sites in places.items()
        for seed in range(count)
    ]
    found = {}

    def whole() -> None:
        original = subject.predict(suite)
        found["whole"] = torch.stack([mutant.on(subject).predict(suite) != original for mutant in mutants])

    def patched() -> None:
        found["patched"] = kill_matrix(subject, suite, mutants).matrix

    works = {"a whole copy for each mutant": whole, f"{len(mutants)} {title} mutants": patched}
    compare(works, 3, f"of {subject.name}, on {len(suite):,} inputs", target)
    assert torch.equal(found["whole"], found["patched"])


def segments(subject: Subject, review: Suite) -> None:
    """The peer does every 16th segment, so ten times faster is a ratio of 1.6."""
    found = {}

    def whole() -> None:
        original = subject.outputs(review).double().sigmoid()
        for segment in range(15, 80, 16):
            mutants = segment_mutants(SGF(std=1), review.ids[0], segment)
            outputs = torch.cat([mutant.on(subject).outputs(review) for mutant in mutants])
            found[segment] = float((outputs.double().sigmoid() - original).abs().mean())

    def resumed() -> None:
        found["ours"] = segment_scores(subject, review, SGF(std=1))["kscore2"]

    works = {"whole copies, for only 5 of the segments": whole, "all 80 segments of one input": resumed}
    compare(works, 3, "to that LSTM, with 100 mutations each", 1.6)
    assert all(abs(found[segment] - found["ours"][segment]) < 1e-6 for segment in range(15, 80, 16))


def peak(count: int) -> None:
    subject = load_subject("timm:resnet18.a1_in1k", device="cpu")
    kill_matrix(subject, Suite(torch.rand(1, 3, 224, 224)), [Mutant(GF(), seed) for seed in range(count)])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def main() -> None:
    lenet = load_subject("dnntest:lenet5")
    digits = load_suite("digits")
    matrices("WS, NEB, NAI and NS", lenet, digits, [WS(), NEB(), NAI(), NS()], 25, 1 / 3)
    for operator in (GF(), LA()):
        matrices(operator.name, lenet, digits, [operator], 40)
    matrices("LR and LD", reference_model("resnet8", data="digits", epochs=1), digits[::5], [LR(), LD()], 6)
    torch.manual_seed(0)
    reader = Subject(Reader("lstm", classes=2, words=20_000), output="logit", name="an untrained IMDB LSTM")
    reviews = Suite(torch.randint(20_000, (200, 80)))
    for recurrent in (WGF(), SC()):
        matrices(recurrent.name, reader, reviews, [recurrent], 20)
    segments(reader, reviews[0])
    few, many = (
        int(subprocess.run([sys.executable, __file__, n], check=True, capture_output=True).stdout)
        for n in ("10", "1000")
    )
    record("peak memory with 1,000 GF mutants of ResNet-18", "with 10", many / few, 2)


if __name__ == "__main__":
    peak(int(sys.argv[1])) if sys.argv[1:] else main()
