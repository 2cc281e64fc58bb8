"""A new task and a new modality get an audit and a comparison of their own, with no edit to either recipe."""

import json
import random
from dataclasses import dataclass, replace

import pandas as pd
import pytest
import torch
from PIL import Image

from dnntest import Preprocessing, Subject, Suite
from dnntest.audit import Finding, audit, compare
from dnntest.core.answers import Answer
from dnntest.core.errors import InputError
from dnntest.fuzzing import fuzz
from dnntest.metamorphic import Relation, check_relations
from dnntest.modalities import Items, Modality
from dnntest.stats import Estimate, wilson
from dnntest.tasks import Task
from dnntest.testing import ValidityCheck, failure_rates, run_tests
from dnntest.transforms import Brightness, Reflection, Transformation

# A quiz: each input is a sum with two options, and the answer is a letter.


@dataclass(frozen=True)
class SwapOptions(Transformation):
    targets = "the order of the options"
    kind = "quizzes"

    def apply(self, batch, extents, seeds):
        return Items(item | {"options": item["options"][::-1]} for item in batch.x)

    def follow(self, answers, sources, extents, seeds):
        return Items({"A": "B", "B": "A"}[answer] for answer in answers)


@dataclass(frozen=True)
class Shout(Transformation):
    targets = "case"
    kind = "quizzes"

    def apply(self, batch, extents, seeds):
        return Items(item | {"question": item["question"].upper()} for item in batch.x)


class Quizzes(Modality):
    name = "quizzes"
    noun = "question"

    def show(self, item):
        return "{} (A) {} (B) {}".format(item["question"], *item["options"])

    def usual_changes(self, subject, suite):
        return [SwapOptions(), Shout()]

    def traits(self, subject, suite):
        return pd.DataFrame({"carry": [item["terms"][0] % 10 + item["terms"][1] > 9 for item in suite.x]})

    def validity_check(self, materials):
        def accepts(sources, changed):
            return torch.tensor([item["terms"][0] != 13 for item in sources.x])

        return ValidityCheck("by a superstitious reader", accepts, Estimate(0, 0, 0.1))


def share_of_a(outputs):
    return wilson(list(outputs).count("A"), len(outputs))


class Letters(Task):
    name = "letters"

    def read(self, raw):
        return Items(raw.value)

    def answers(self, outputs):
        return Items(output if output in ("A", "B") else None for output in outputs)

    def differs(self, answers, expected):
        return torch.tensor([answer != right for answer, right in zip(answers, expected, strict=True)]).bool()

    def truth(self, suite):
        return suite.y

    def findings(self, subject, suite, outputs, stop):
        share = share_of_a(outputs)
        return [
            Finding(
                "letters", "the letter A", f"It says A {share.value:.0%} of the time.", share, is_flaw=share.low > 0.6
            )
        ]

    def comparison_findings(self, old, new, suite, old_outputs, new_outputs, stop):
        shares = f"from {share_of_a(old_outputs).value:.0%} to {share_of_a(new_outputs).value:.0%}"
        return [Finding("letters", "the letter A", f"Its share went {shares}.", share_of_a(new_outputs))]


def quiz(count):
    items = []
    for number in range(count):
        terms = [number, 3]
        options = [sum(terms), sum(terms) + 1][:: 1 if number // 10 % 2 else -1]
        items.append({"question": f"What is <{number}> plus 3?", "terms": terms, "options": options})
    return Suite(items, [sound(item) for item in items], kind="quizzes")


def sound(item):
    return "AB"[item["options"].index(sum(item["terms"]))]


def pupil(answer=sound, **options):
    return Subject(lambda items: [answer(item) for item in items], task=Letters(), **options)


def fond_of_a(item):
    return "A" if item["terms"][0] % 4 else sound(item)


def test_the_modality_supplies_the_changes_the_validator_and_the_words(tmp_path):
    assert not run_tests(pupil(), quiz(20))["failed"].any()
    report = audit(pupil(fond_of_a), quiz(100), tests=1000)
    assert [finding.name for finding in report.findings] == ["the letter A", "swapoptions"]
    assert report.properties.set_index("property")["rate"]["shout"] == 0
    assert report.set_aside.provenance["source"].tolist() == ["13"]
    page = (report.save(tmp_path) / "report.html").read_text("utf-8")
    assert (
        "On 100 questions" in page
        and "<ins>" in page
        and "&lt;13&gt;" in page
        and "image" not in page.partition("</style>")[2]
    )
    failures = Suite.load(tmp_path / "failures.suite")
    assert [pupil(rule).accuracy(failures) for rule in (fond_of_a, sound)] == [0, 1]
    assert {check.outcome for check in report.checks(baseline=tmp_path)} == {"passed"}


def test_a_measurement_leads_the_page_and_is_no_finding_and_traits_are_slices():
    cannot_carry = pupil(lambda item: sound(item) if item["terms"][0] % 10 < 7 else "AB"[sound(item) == "A"])
    report = audit(cannot_carry, quiz(100), tests=50)
    assert [finding.name for finding in report.findings] == ["carry"]
    assert report.html().index("It says A 50% of the time.") < report.html().index("Everyday changes gave")


def test_a_comparison_leads_with_the_tasks_findings(tmp_path):
    comparison = compare(pupil(), pupil(fond_of_a), quiz(100), tests=100)
    assert comparison.summary.splitlines()[1] == "Its share went from 50% to 85%." and comparison.outcome == "failed"
    assert "questions with the carry" in comparison.by_slice.index
    page = (comparison.save(tmp_path) / "report.html").read_text("utf-8")
    assert page.index("Its share went") < page.index("What changed")
    assert pupil(fond_of_a).accuracy(Suite.load(tmp_path / "disagreements.suite")[:35]) == 0


def mumbles(item):
    "It says nothing that can be read about one question in ten, nor about two more of them when they are shouted."
    return "Erm" if item["terms"][0] % 10 < (3 if item["question"].isupper() else 1) else sound(item)


def test_an_answer_that_cannot_be_parsed_is_neither_wrong_nor_a_failure():
    tests = run_tests(pupil(mumbles), quiz(100))
    assert tests.groupby("change")["unparsed"].sum().to_dict() == {"clean": 10, "shout": 20, "swapoptions": 0}
    assert tests["failed"].isna().equals(tests["unparsed"])
    rates = failure_rates(tests).set_index("change")
    assert rates["rate"].dropna().to_dict() == {"shout": 0, "swapoptions": 0}
    assert rates["unanswered"].to_dict() == {"clean": 10, "shout": 20, "swapoptions": 0}
    assert check_relations(pupil(mumbles), quiz(100), [Relation(Shout()), Relation(SwapOptions())])["failed"].sum() == 0
    assert not len(fuzz(pupil(mumbles), quiz(20), [Shout(), SwapOptions()], iterations=50).failures)

    report = audit(pupil(mumbles), quiz(100), tests=1000)
    assert [report.preflight.accuracy.value, report.failure_rate.value, len(report.preflight.unparsed)] == [1, 0, 10]
    assert report.left_out["unparsed answers"].startswith("30 ") and "raised" not in repr(report)
    checks = report.checks(max_failure_rate=0.1, min_accuracy=0.9)
    assert all(check.outcome == "undecided" and "could not be parsed" in check.message for check in checks)

    comparison = compare(pupil(), pupil(mumbles), quiz(100), tests=100, queries=0, max_drop=0.05)
    assert comparison.harmful_flips.value == 0 and comparison.outcome == "undecided"
    assert "could not be parsed" in comparison.caveats[0]


def sampler(answer, seed):
    draws = random.Random(seed)
    return pupil(lambda item: draws.choice("AB") if draws.random() < 0.4 else answer(item), samples=True)


def test_a_model_that_samples_is_judged_beyond_its_noise():
    steady = [audit(sampler(sound, seed), quiz(200), tests=1000) for seed in range(3)]
    assert all(not report.findings and report.tests["failed"].mean() > 0.12 for report in steady)
    assert steady[0].noise_floor.low < 0.2 < steady[0].noise_floor.high and "The model samples" in steady[0].html()
    flawed = audit(sampler(fond_of_a, 0), quiz(200), tests=1000)
    assert [finding.name for finding in flawed.findings if finding.kind == "property"] == ["swapoptions"]
    assert "A second run" in repr(compare(sampler(sound, 0), sampler(sound, 1), quiz(100), tests=50))
    with pytest.raises(InputError, match="samples"):
        fuzz(sampler(sound, 0), quiz(20), [Shout()])


class Service:
    requests_left = 150

    def __call__(self, items):
        if len(items) > self.requests_left:
            raise RuntimeError("the cap is reached")
        self.requests_left -= len(items)
        return [sound(item) for item in items]


def test_a_cap_on_requests_is_shared_among_the_steps():
    service = Service()
    report = audit(Subject(service, task=Letters(), classes=["A", "B"]), quiz(1000))
    assert report.errors.empty and 0 <= service.requests_left < 5
    assert report.preflight.predicted == 30 and 40 < len(report.tests) < 60
    assert "cap on requests" in report.left_out["clean questions"]


# A mask: the answer is which pixels are bright.


@dataclass(frozen=True, eq=False)
class Bright(Answer):
    pixels: torch.Tensor

    def after(self, change, extent):
        return replace(self, pixels=self.pixels.flip(1)) if change.mirrors else self


class Brightening(Task):
    name = "brightening"

    def read(self, raw):
        return Items(Bright(pixels) for pixels in raw.value)

    def answers(self, outputs):
        return outputs

    def errors(self, answers, truth):
        return torch.tensor([(a.pixels != b.pixels).float().mean() for a, b in zip(answers, truth, strict=True)])

    def differs(self, answers, expected):
        return self.errors(answers, expected) > 0.05

    def truth(self, suite):
        return suite.y

    def follows(self, change):
        return change.mirrors

    def shown(self, answer):
        return f"{answer.pixels.sum()} bright pixels"

    def headline_scores(self, outputs, truth):
        return {"pixel accuracy": Estimate(1 - float(self.errors(outputs, truth).mean()))}

    def illustrate(self, picture, answers):
        first, second = answers.values()
        return {"where the mask changed": Image.fromarray((255 * (first.pixels != second.pixels)).byte().numpy())}


def masker(level):
    return Subject(lambda x: x[:, 0] > level, task=Brightening(), preprocessing=Preprocessing())


def test_a_task_shows_where_its_answers_differ_and_has_a_score_of_its_own(tmp_path):
    x = torch.rand(30, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    images = Suite(x, Items(Bright(image[0] > 0.5) for image in x))
    report = audit(masker(0.5), images, tests=210, transformations={Brightness(): (0, 0.3), Reflection(): None})
    assert report.properties["rate"].round().tolist() == [1, 0] and report.findings[0].name == "brightness"
    assert Reflection().name not in audit(masker(0.5), images, tests=1).planned  # which could change a class
    page = (report.save(tmp_path / "audit") / "report.html").read_text("utf-8")
    assert 'alt="where the mask changed"' in page and "Its clean pixel accuracy is 1.000" in page
    assert {check.outcome for check in report.checks(baseline=tmp_path / "audit")} == {"passed"}

    comparison = compare(masker(0.5), masker(0.7), images, tests=30)
    scores = json.loads((comparison.save(tmp_path / "compared") / "report.json").read_text())["scores"]
    assert scores["pixel accuracy"] == {"old": 1, "new": pytest.approx(1 - ((x > 0.5) & (x <= 0.7)).float().mean())}
    assert 'alt="where the mask changed"' in comparison.html()
