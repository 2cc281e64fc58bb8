"""Each kind of estimator behind a verdict, in 200 seeded experiments whose truth is known (2,000 if it is quick).

An honest 95% interval decides wrongly in 5% of experiments. The count allowed is the 98th percentile for that rate:
16 of 200, or 120 of 2,000.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

from dnntest.experiments.input_validity.tables import difference
from dnntest.experiments.mutation_testing.kills import killing, lead
from dnntest.experiments.mutation_testing.words import concordance
from dnntest.stats import bootstrap, clustered, correlation, ratio, student, wilson
from dnntest.studies import Claim, Control, Evidence, Rule


def a_rate(random, effect):
    return wilson(random.binomial(120, 0.5 + effect), 120), 0.5 + effect


def a_rate_in_clusters(random, effect):
    chances = 0.5 + effect + random.uniform(-0.25, 0.25, (40, 1))
    return clustered((random.random((40, 8)) < chances).ravel(), np.repeat(range(40), 8)), 0.5 + effect


def a_difference_of_rates(random, effect):
    return difference(wilson(random.binomial(100, 0.4 + effect), 100), wilson(random.binomial(200, 0.4), 200)), effect


def a_correlation(random, effect):
    x, noise, r = *random.standard_normal((2, 60)), 2 * effect
    return correlation(x, r * x + (1 - r**2) ** 0.5 * noise)[0], r


def a_mean_over_five_seeds(random, effect):
    return student(random.normal(effect, 0.1, 5)), effect


def a_bootstrapped_ratio(random, effect):
    """Two suites, in which a composite finds a share of what the union finds."""
    draws = random.random((2, 150, 2))
    union = draws[..., 0] < [[0.3], [0.6]]
    suites = np.stack([union & (draws[..., 1] < 0.5 + effect), union], axis=2)
    share = bootstrap(lambda *samples: np.divide(*sum(s.mean(0) for s in samples)), list(suites), seed=0, resamples=300)
    return share, 0.5 + effect


def a_ratio_over_six_classes(random, effect):
    """Classes differ in how often the union fails, and in the share of that which the composite finds."""
    unions = random.binomial(400, random.uniform(0.2, 0.6, 6))
    return ratio(random.binomial(unions, 0.5 + effect + random.normal(0, 0.05, 6)), unions), 0.5 + effect


def a_bootstrapped_mean_of_few(random, effect):
    """As for rounds of timing, which are few and skewed."""
    return bootstrap(np.mean, [effect + random.gamma(4, 0.1, 30)], seed=0, resamples=300), 0.4 + effect


def a_lead_in_area_under_the_curve(random, effect):
    shift = 2**0.5 * norm.ppf(0.5 + effect)
    bad = random.standard_normal((60, 2)) + np.array([shift, 0])
    good = random.standard_normal((100, 2))
    return lead(bad, good), effect


def agreement_within_reviews(random, effect):
    """Reviews differ widely in both score and steps, which a pooled correlation would take for an effect."""
    r = np.sin(np.pi * effect / 2)  # the correlation at which two normal variables have a Somers' D of `effect`
    level = random.normal(0, 2, (5, 6, 1))
    x, noise = random.standard_normal((2, 5, 6, 20))
    scores = x - level
    steps = r * x + (1 - r**2) ** 0.5 * noise + level
    seeds = [
        [concordance(*times, [True] * 20) for times in zip(*pair, strict=True)]
        for pair in zip(scores, steps, strict=True)
    ]
    return student(np.mean(seeds, axis=1)), effect


def a_share_that_kills(random, effect):
    """Fresh inputs and fresh mutants, of which a few are much easier to kill than the rest."""

    def scores(weak):
        kills = (random.random((50, 400)) < 0.03 * (random.random((50, 1)) < 0.5)) & (random.random(400) < weak)
        return pd.DataFrame(
            {"kscore1": kills.mean(0), "first": kills.argmax(0), "id": range(400), "seed": 0, "mutants": 50}
        )

    return killing((1, scores(0.3 + effect)), (-1, scores(0.3))), effect * (1 - (1 - 0.015) ** 50)


QUICK = [a_rate, a_mean_over_five_seeds, a_lead_in_area_under_the_curve]
SLOW = [a_rate_in_clusters, a_difference_of_rates, a_correlation, a_bootstrapped_ratio, a_bootstrapped_mean_of_few]
SLOW += [
    agreement_within_reviews,
    a_share_that_kills,
    a_ratio_over_six_classes,
]


@pytest.mark.parametrize("kind", QUICK + SLOW)
def test_no_effect_is_seldom_decided_and_a_planted_one_is_covered_and_found(kind):
    random = np.random.default_rng(0)
    count = 2000 if kind in QUICK else 200
    none, planted = ([kind(random, effect) for _ in range(count)] for effect in (0, 0.2))
    claim = Claim("effect", "There is an effect.", "nowhere", kind.__name__, Rule(low=none[0][1]))
    assert sum(claim.rule.verdict(estimate) != "inconclusive" for estimate, _ in none) <= binom.ppf(0.98, count, 0.05)
    assert sum(estimate.low <= truth <= estimate.high for estimate, truth in planted) >= 0.9 * count

    pairs = zip(planted, none, strict=True)
    evidence = [Evidence(real, if_false=Control("no effect", control)) for (real, _), (control, _) in pairs]
    assert sum(claim.judge(sample, measured_on="")["verdict"] == "reproduced" for sample in evidence) >= count / 2
