"""Estimates from separate runs: kept on disk, averaged over seeds, and paired."""

import statistics
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int
from scipy.special import stdtrit

from bioml.evaluation.intervals import (
    EXPONENTIAL_WEIGHTS,
    LEVELS,
    MOST_UNITS,
    Draws,
    Estimate,
    Resamples,
    average,
)


class NamedResamples(Resamples):
    """A person's weights follow from their name, so runs are paired whoever else they test."""

    def __init__(self, people: Collection[str]) -> None:
        super().__init__(people, seed=0)
        names = sorted(set(people))
        keys = np.array([zlib.crc32(name.encode(errors="backslashreplace")) for name in names], int)
        if len(names) > MOST_UNITS:
            keys %= MOST_UNITS
        keys, self._units = np.unique(keys, return_inverse=True)
        shuffled = [np.random.default_rng(key).permutation(EXPONENTIAL_WEIGHTS) for key in keys]
        self.weights = np.array(shuffled)

    def units(self, numbers: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return self._units[numbers]


def save_draws(path: Path, estimates: Mapping[str, Estimate]) -> None:
    draws = {name: np.array(own.draws) for name, own in estimates.items() if own.draws}
    np.savez(path, **draws)  # type: ignore[arg-type]


def load_draws(path: Path) -> dict[str, Draws]:
    with np.load(path) as arrays:
        return {name: Draws(*draws) for name, draws in arrays.items()}


def deviation(runs: Sequence[Estimate]) -> float | None:
    """The sample standard deviation, if there are several runs and all have a value."""
    values = [float(run.value) for run in runs if run.value is not None]
    # Unlike NumPy's, this is exactly 0 for equal values.
    return statistics.stdev(values) if len(values) == len(runs) > 1 else None


def over_seeds(runs: Sequence[Estimate], lowest: float = 0.0) -> Estimate:
    """The mean, from `lowest` to 1. Student's t adds the doubt of so few seeds to its draws."""
    mean = average(runs)
    spread = deviation(runs)
    if mean.draws is None or spread is None:
        return mean
    errors = stdtrit(len(runs) - 1, LEVELS) * spread / np.sqrt(len(runs))
    errors = np.random.default_rng(0).permutation(errors)  # The unseen person's weights ascend.
    return Estimate(mean.value, Draws(*np.clip(np.add(mean.draws, errors), lowest, 1)))


def paired_difference(
    runs: Sequence[Estimate], others: Sequence[Estimate], trials: int
) -> Estimate:
    """`runs` less `others`, seed by seed. All have their draws from `NamedResamples`."""
    resamples = Resamples([], seed=0)  # Only its unseen person is needed.
    pairs = zip(runs, others, strict=True)
    return over_seeds([resamples.difference(run, other, trials) for run, other in pairs], -1.0)
