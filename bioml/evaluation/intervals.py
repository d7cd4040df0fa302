"""Confidence intervals by resampling people, since one person's scores are far from independent.

A resample gives each person a count. A comparison within one person weighs that count, and one
between two people the product of theirs.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from bioml.evaluation.rates import FMR_TARGETS, ErrorRates

RESAMPLES = 500
PAIRS_AT_ONCE = 2**21
_MOST_UNITS = 2000  # More people than this are drawn in groups.


class Comparisons(NamedTuple):
    """The numbers of the two sides' people, and the score."""

    first: Int[np.ndarray, " n"]
    second: Int[np.ndarray, " n"]
    scores: Float[np.ndarray, " n"]


@runtime_checkable
class Scored(Protocol):
    @property
    def rates(self) -> ErrorRates: ...

    def comparisons(self, numbers: Mapping[str, int], genuine: bool) -> Iterator[Comparisons]: ...


def resampled_counts(people: int, seed: int) -> Float[np.ndarray, "people resamples"]:
    """How often each person is drawn in each resample."""
    draws = np.random.default_rng(seed).multinomial(people, np.full(people, 1 / people), RESAMPLES)
    return draws.T.astype(np.float32)


def interval(resampled: np.ndarray) -> list[float]:
    """The middle 95% of the values that are finite; empty if none is."""
    finite = resampled[np.isfinite(resampled)]
    return np.percentile(finite, [2.5, 97.5]).tolist() if len(finite) else []


class Resamples:
    """One set of resamples, so that figures from several sets of scores are paired."""

    def __init__(self, owners: Collection[str], seed: int) -> None:
        self._numbers = {owner: n % _MOST_UNITS for n, owner in enumerate(sorted(owners))}
        self._counts = resampled_counts(min(len(owners), _MOST_UNITS), seed)

    def mean(self, owners: Sequence[str], values: Iterable[Any]) -> np.ndarray:
        numbers, size = np.array([self._numbers[owner] for owner in owners], int), len(self._counts)
        sums = np.bincount(numbers, np.fromiter(values, float), size) @ self._counts
        with np.errstate(invalid="ignore"):
            return sums / (np.bincount(numbers, minlength=size) @ self._counts)

    def verification(self, scored: Scored) -> dict[str, np.ndarray]:
        """The EER and the FNMRs. They are nan where a resample lacks a kind of pair."""
        thresholds = scored.rates.thresholds()
        thresholds = thresholds[thresholds >= scored.rates.genuine[0]]
        with np.errstate(invalid="ignore"):
            fnmr = 1 - self._accepted(scored.comparisons(self._numbers, True), thresholds)
            fmr = self._accepted(scored.comparisons(self._numbers, False), thresholds)
        closest = np.abs(fmr - fnmr).argmin(axis=0), np.arange(RESAMPLES)
        return {"eer": (fmr[closest] + fnmr[closest]) / 2} | {
            f"fnmr_at_fmr_{target:g}": np.where(fmr > target, 1, fnmr).min(axis=0)
            for target in FMR_TARGETS
        }

    def _accepted(
        self, comparisons: Iterator[Comparisons], thresholds: Float[np.ndarray, " t"]
    ) -> Float[np.ndarray, "t resamples"]:
        """The weighted share of the scores at or above each threshold."""
        counts, people = self._counts, len(self._counts)
        shape = (len(thresholds) + 1) * people, people + 1
        # Pairs of people by band of score; the last column holds a person's pairs with themself.
        pairs = sparse.csr_array(shape, dtype=np.float32)
        for first, second, scores in comparisons:
            band = np.searchsorted(thresholds, scores, side="right") * ~np.isnan(scores)
            places = band * people + first, np.where(first == second, people, second)
            pairs += sparse.csr_array((np.ones(len(scores), np.float32), places), shape=shape)
        partners = np.vstack([counts, np.ones_like(counts[:1])])
        weights = [
            np.sum(pairs[start : start + people] @ partners * counts, axis=0, dtype=float)
            for start in range(0, shape[0], people)
        ]
        at_least = np.cumsum(weights[::-1], axis=0)[::-1]
        return np.asarray(at_least[1:] / at_least[0])
