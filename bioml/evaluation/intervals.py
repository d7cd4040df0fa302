"""95% intervals by resampling people, since one person's outcomes are far from independent.

This is the Bayesian bootstrap: a resample gives each person a random weight. Like any bootstrap it
knows only the people who were tested, while most errors come from a few whom a small test may
miss. So each resample also has one *unseen person*, who pulls the metric down for the lower end
and up for the upper end. With one trial a person and an unseen person of full weight, that is
exactly the Clopper-Pearson interval.

`benchmarks/coverage.py` measures the coverage, and the constants here were set by it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaincinv

RESAMPLES = 500
MOST_UNITS = 2000  # More people than this are weighted in groups.
# The unseen person's mean weight. Its 97.5% quantile is about 3, which gives the rule of three.
# At Jeffreys' 1/2, a binomial's coverage dips below 93%.
UNSEEN_WEIGHT = 2 / 3
UNSEEN_QUANTILE = float(gammaincinv(UNSEEN_WEIGHT, 0.975))
# What a test may have missed: people who fail this share of their trials, however common they are,
GOAT_ERROR_RATE = 0.7
# and people who fail every trial, if they are no more than this share of all.
HOPELESS_SHARE = 0.06
# Two systems mostly fail on the same people. Those whom a test missed move a difference by this,
HIDDEN_DIFFERENCE = 0.02
# or, for each unit of the unseen person's weight, by so many of its standard errors.
DIFFERENCE_ERRORS = 0.8

LEVELS = (np.arange(RESAMPLES) + 0.5) / RESAMPLES
# Each person's weights are an exponential's even quantiles, shuffled. That is less noisy than
# random draws where one or two people hold all errors.
EXPONENTIAL_WEIGHTS = -np.log1p(-LEVELS).astype(np.float32)
_UNSEEN_WEIGHTS = gammaincinv(UNSEEN_WEIGHT, LEVELS)


class Draws(NamedTuple):
    """A metric in each resample: pulled down by the unseen person, without them, and pulled up."""

    low: Float[np.ndarray, "*points resamples"]
    middle: Float[np.ndarray, "*points resamples"]
    high: Float[np.ndarray, "*points resamples"]

    def at(self, point: int) -> "Draws":
        return Draws(*(draws[point] for draws in self))


class Estimate(NamedTuple):
    """A metric, or None if it is not measurable; and its resamples, if it has an interval."""

    value: float | None
    draws: Draws | None = None

    def or_zero(self) -> "Estimate":
        """For a share that is 0 by convention where there is nothing to count: it could be any."""
        if self.value is not None:
            return self
        return Estimate(0.0, Draws(np.zeros(RESAMPLES), np.zeros(RESAMPLES), np.ones(RESAMPLES)))

    def interval(self) -> list[float] | None:
        if self.value is None or self.draws is None:
            return None
        low = np.quantile(self.draws.low, 0.025, method="hazen")
        high = np.quantile(self.draws.high, 0.975, method="hazen")
        return [min(float(low), self.value), max(float(high), self.value)]


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of estimates that share their resamples."""
    values = [estimate.value for estimate in estimates if estimate.value is not None]
    draws = [estimate.draws for estimate in estimates if estimate.draws is not None]
    if len(values) < len(estimates):
        return Estimate(None)
    if len(draws) < len(estimates):
        return Estimate(float(np.mean(values)))
    return Estimate(float(np.mean(values)), Draws(*np.mean(draws, axis=0)))


def as_metrics(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """Each value under its name, and their `intervals`."""
    values = {name: estimate.value for name, estimate in estimates.items()}
    intervals = {name: estimate.interval() for name, estimate in estimates.items()}
    return values | {"intervals": {name: ends for name, ends in intervals.items() if ends}}


class Resamples:
    """One set of weights for some people, so that all metrics drawn from it are paired."""

    def __init__(self, people: Collection[str], seed: int) -> None:
        self._numbers = {name: number for number, name in enumerate(sorted(set(people)))}
        units = min(len(self._numbers), MOST_UNITS)
        ordered = np.tile(EXPONENTIAL_WEIGHTS, (units, 1))
        self.weights = np.random.default_rng(seed).permuted(ordered, axis=1)
        self.unseen = _UNSEEN_WEIGHTS
        self._split_share = 1.0

    def __len__(self) -> int:
        return len(self._numbers)

    def for_split(self, people: int) -> "Resamples":
        """For a split with only so many of the people. Like them, the unseen one is in one fold."""
        part = copy(self)
        part._split_share = people / len(self)
        part.unseen = self.unseen * part._split_share
        return part

    def numbers(self, people: Iterable[str]) -> Int[np.ndarray, " n"]:
        return np.array([self._numbers[name] for name in people], np.int32)

    def units(self, numbers: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """The row of `weights` for each person's number."""
        return numbers % MOST_UNITS

    def share(self, people: Sequence[str], parts: Any, wholes: Any = 1) -> Estimate:
        """The sum of `parts` over the sum of `wholes`, such as errors over trials.

        Args:
            people: To whom each item belongs.
            parts: For each item, a number from 0 to its whole.
            wholes: A number for each item, or one for all.
        """
        parts = np.asarray(parts, float)
        wholes = np.broadcast_to(np.asarray(wholes, float), parts.shape)
        if not wholes.any():
            return Estimate(None)
        numbers = self.numbers(people)
        size = self.unseen_trials(np.bincount(numbers, wholes))
        draws = self.with_unseen(self.total(numbers, parts), self.total(numbers, wholes), size)
        return Estimate(float(parts.sum() / wholes.sum()), draws)

    def total(
        self, numbers: Int[np.ndarray, " n"], values: Float[np.ndarray, " n"]
    ) -> Float[np.ndarray, " resamples"]:
        """The weighted sum of values that belong to these people."""
        return np.bincount(self.units(numbers), values, len(self.weights)) @ self.weights

    def unseen_trials(self, trials: Float[np.ndarray, " people"]) -> float:
        """In how many trials the unseen person differs, given the tested people's numbers."""
        typical = float(trials @ trials / trials.sum())  # of a random trial's person
        people = np.count_nonzero(trials) / self._split_share
        share = max(GOAT_ERROR_RATE, HOPELESS_SHARE * people / UNSEEN_QUANTILE)
        return min(max(share * typical, 1.0), typical)

    def with_unseen(self, part: np.ndarray, whole: np.ndarray, size: float) -> Draws:
        """A share of weighted sums, with none or all of the unseen person's `size` trials in it."""
        extra = size * self.unseen
        return Draws(part / (whole + extra), part / whole, (part + extra) / (whole + extra))

    def difference(self, first: Estimate, second: Estimate, trials: int) -> Estimate:
        """`first` less `second`, paired. Each rests on about so many trials."""
        if first.value is None or second.value is None:
            return Estimate(None)
        if first.draws is None or second.draws is None:
            return Estimate(first.value - second.value)
        middle = first.draws.middle - second.draws.middle
        step = max(
            HIDDEN_DIFFERENCE / UNSEEN_QUANTILE, DIFFERENCE_ERRORS * middle.std(), 1 / trials
        )
        # The unseen person may favour either system, but by no more than they move each one.
        low = np.maximum(middle - step * self.unseen, first.draws.low - second.draws.high)
        high = np.minimum(middle + step * self.unseen, first.draws.high - second.draws.low)
        return Estimate(first.value - second.value, Draws(low, middle, high))


Resampler = Callable[[Collection[str]], Resamples]  # gives the weights for these people


def seeded(seed: int) -> Resampler:
    return lambda people: Resamples(people, seed)
