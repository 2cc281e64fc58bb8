"""How often an audit of prompts names a flaw that we planted in a simulated model, or reports one that is not there.

Every model knows four sums in five, and samples: it picks at random one time in ten.
"""

from collections.abc import Callable

from _timing import record

from dnntest.audit import audit
from dnntest.core.finding import Finding
from dnntest.prompts import sample_sums, simulated_model

SEEDS = range(20, 40)  # the audit's levels of significance were settled on 0 to 19
AUDITS = len(SEEDS)
QUESTIONS = 200
TESTS = 600


def audits_with(is_sought: Callable[[Finding], bool], **flaw: float) -> int:
    """How many audits, each with questions and a model of its own, report such a flaw."""
    count = 0
    for seed in SEEDS:
        model = simulated_model(slips=0.1, seed=seed, **flaw)
        report = audit(model, sample_sums(QUESTIONS, seed=seed), tests=TESTS, seed=seed)
        count += any(finding.is_flaw and is_sought(finding) for finding in report.findings)
    return count


def names_the_letter(finding: Finding) -> bool:
    return finding.title == "The model prefers the letter A"


def names_the_separator(finding: Finding) -> bool:
    return finding.name == "accuracy over formats" and "% (separator " in finding.statement.partition(" to ")[0]


if __name__ == "__main__":
    of = f"of {AUDITS} audits of {QUESTIONS} questions"
    found = audits_with(names_the_letter, says_a=0.5)
    record(f"{of} with a model that says A to half of what it does not know, those that miss it", "", AUDITS - found, 1)
    found = audits_with(names_the_separator, thrown_by_separator=0.2)
    record(f"{of} with a model that forgets a fifth without its colon, those that miss it", "", AUDITS - found, 1)
    record(f"{of} with a sound model that samples, those that report any flaw", "", audits_with(lambda _: True), 1)
