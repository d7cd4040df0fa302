from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bioml.data.samples import Sample
from bioml.evaluation.classifying import ClassResults
from bioml.evaluation.intervals import RESAMPLES, Draws, Estimate
from bioml.evaluation.repeats import NamedResamples, deviation, over_seeds, paired_difference


def accuracy(right):
    """A classifier's, on one print of each person."""
    samples = [Sample(str(n), Path(), str(n), label="a") for n in range(len(right))]
    probabilities = np.column_stack([right, ~right]).astype(float)
    results = ClassResults("", [], [], samples, ("a", "b"), probabilities, {}, {}, {}, np.zeros)
    return results.estimates(NamedResamples)["accuracy"]


@pytest.mark.parametrize("people", [30, 2500])
def test_a_persons_weights_do_not_depend_on_who_else_is_tested(people):
    names = [str(n) for n in range(people)]
    both = NamedResamples(names), NamedResamples(names[5:])
    one, other = (own.weights[own.units(own.numbers(names[-9:]))] for own in both)
    np.testing.assert_array_equal(one, other)
    assert len(np.unique(one, axis=0)) == 9


def test_where_only_the_seeds_differ_the_interval_is_students():
    values = [0.40, 0.46, 0.43, 0.47]
    runs = [Estimate(value, Draws(*np.full((3, RESAMPLES), value))) for value in values]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert over_seeds(runs).interval() == pytest.approx(expected, abs=1e-3)
    assert deviation(runs) == pytest.approx(stats.tstd(values))


def test_two_classifiers_are_paired_as_in_a_paired_t_test(rng):
    worse = rng.random(400) < 0.6
    better = worse | (rng.random(400) < 0.15)
    paired = paired_difference([accuracy(better)], [accuracy(worse)], 400)
    low, high = stats.ttest_rel(better * 1.0, worse * 1.0).confidence_interval()
    assert paired.value == pytest.approx(better.mean() - worse.mean())
    assert accuracy(better).interval()[0] < accuracy(worse).interval()[1]
    # The unseen person widens it, by up to 2 points.
    assert 0 < paired.interval()[0] < low
    assert high < paired.interval()[1] < high + 0.02


def test_equal_runs_have_no_deviation_at_all():
    assert deviation([Estimate(0.025, None)] * 3) == 0
