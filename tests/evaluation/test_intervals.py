from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import JOBS, POPULATIONS, Population, coverage
from bioml.data.samples import Sample
from bioml.evaluation import intervals
from bioml.evaluation.curves import resample_curves
from bioml.evaluation.intervals import Resamples
from bioml.evaluation.metrics import Chosen, summarize
from bioml.evaluation.score_files import anonymous_scores
from bioml.evaluation.scores import Scores, make_templates


def binomial_interval(errors, people, seed):
    names = list(map(str, range(people)))
    return Resamples(names, seed).share(names, np.arange(people) < errors).interval()


def faultless(people):
    templates = make_templates([Sample(str(n), Path(), str(n)) for n in people])
    scores = np.random.default_rng(0).random((len(people),) * 2) + 2 * np.eye(len(people))
    return Scores.of_matrix(templates, templates, scores)


@pytest.mark.parametrize(
    ("job", "population", "runs"),
    [
        ("verification", "goats", 80),
        ("identification", "heavy tails", 40),
        ("differences", "weak", 20),
        ("classification", "hopeless goats", 80),
        ("locating", "goats", 40),
        ("detection", "normal", 20),
    ],
)
def test_intervals_of_twenty_people_hold_the_truth(job, population, runs, rng, monkeypatch):
    monkeypatch.setattr("benchmarks.coverage.PAIRS", 500_000)
    monkeypatch.setattr("benchmarks.coverage.GALLERIES", 200)
    monkeypatch.setattr("benchmarks.coverage.LARGE_TEST", 1000)
    study = JOBS[job](POPULATIONS[population], 20, rng)
    found = {name: (covered, width) for name, covered, width, _ in coverage(study, runs, rng)}
    assert found
    for name, (covered, width) in found.items():
        assert covered >= 0.93, name
        assert width < 0.5 or name.startswith("fnir_at"), name


@pytest.mark.parametrize("people", [20, 50])
def test_one_trial_a_person_covers_a_binomial_and_is_no_wider_than_clopper_pearson(people):
    errors = np.arange(people + 1)
    ends = [[binomial_interval(count, people, seed) for count in errors] for seed in range(10)]
    low, high = np.moveaxis(ends, 2, 0)
    for rate in np.linspace(0.005, 0.995, 199):
        covered = np.mean((low <= rate) & (rate <= high), axis=0)
        assert stats.binom.pmf(errors, people, rate) @ covered >= 0.93
    exact = [np.ptp(stats.binomtest(count, people).proportion_ci()) for count in errors]
    assert np.mean(high - low) < np.mean(exact)


def test_no_error_seen_gives_the_rule_of_three():
    ends = summarize([faultless(range(100))], Chosen(1.9, ""), 0)["intervals"]
    for name in ("eer", "fnmr", "frr_at_far_0.01"):
        assert ends[name] == pytest.approx([0, 3 / 100], rel=0.1)
    assert ends["rank1"] == pytest.approx([1 - 3 / 100, 1], abs=0.003)
    assert ends["fmr"][0] == 0
    assert 3 / 9900 < ends["fmr"][1] < 0.001


def test_folds_bound_a_rate_as_closely_as_their_people_together():
    folds = [faultless(range(start, start + 20)) for start in range(0, 100, 20)]
    assert summarize(folds, None, 0)["intervals"]["eer"][1] == pytest.approx(3 / 100, rel=0.1)
    repeats = [faultless(range(20))] * 5
    assert summarize(repeats, None, 0)["intervals"]["eer"][1] > 0.12


def test_rows_that_name_nobody_count_as_independent():
    genuine = np.arange(20_000) < 10_000
    scores = anonymous_scores(genuine, genuine.astype(float))
    curve, _ = resample_curves(scores, Resamples(scores.owners, 0), [0.5])
    for rate in curve.at(0.5):
        assert rate.interval() == pytest.approx([0, 3 / 10_000], rel=0.1)


@pytest.mark.parametrize("most_units", [2000, 7])
def test_resampled_rates_are_weighted_counts(most_units, rng, monkeypatch):
    monkeypatch.setattr(intervals, "MOST_UNITS", most_units)
    scores = Population(2, failures=0.1).test(rng, 12, 12)
    resamples = Resamples(scores.owners, 0)
    rows, columns = (
        resamples.units(resamples.numbers(template.owner for template in side))
        for side in (scores.probes, scores.references)
    )
    own = resamples.weights[:, 3]
    weights = own[rows, None] * np.where(rows[:, None] == columns, 1, own[columns])
    genuine = np.equal.outer(np.arange(72) // 6, np.arange(36) // 3)
    accepted = scores.scores >= 1
    counted = (np.ones_like(genuine), ~np.isnan(scores.scores))
    for curve, among in zip(resample_curves(scores, resamples, [1.0]), counted, strict=True):
        far, frr = (rate.draws.middle[3] for rate in curve.at(1.0))
        assert far == pytest.approx(np.average(accepted, None, weights * ~genuine * among), 1e-4)
        assert frr == pytest.approx(np.average(~accepted, None, weights * genuine * among), 1e-4)


def test_where_errors_abound_the_interval_is_close_to_the_estimates_spread(rng):
    population = POPULATIONS["weak"]
    spread = np.std([population.test(rng, 60, 60).rates.eer() for _ in range(100)])
    low, high = summarize([population.test(rng, 60, 60)], None, 0)["intervals"]["eer"]
    assert 0.8 < (high - low) / (2 * 1.96 * spread) < 1.6
