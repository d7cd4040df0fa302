"""Identification: each probe is searched for among the enrolled subjects."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bioml.evaluation.tiles import Tile


class Searches(NamedTuple):
    """The outcome for each probe.

    Attributes:
        ranks: Its subject's rank: inf after a failure, and nan for a non-mated probe.
        scores: A non-mated probe's best score. A mated probe's own if it is first, or else nan.
        rivals: The number of its best reference, if that is another subject's; or else -1.
        best: Its best score.
    """

    ranks: Float[np.ndarray, " probes"]
    scores: Float[np.ndarray, " probes"]
    rivals: Int[np.ndarray, " probes"]
    best: Float[np.ndarray, " probes"]

    @property
    def mated(self) -> Bool[np.ndarray, " probes"]:
        return ~np.isnan(self.ranks)

    def cmc(self, longest: int) -> Float[np.ndarray, " ranks"]:
        """The share of mated probes that are found within ranks 1 to `longest`."""
        found = self.ranks[self.mated, None] <= np.arange(1, longest + 1)
        return np.asarray(found.mean(axis=0))

    def accepted(self, threshold: float) -> Bool[np.ndarray, " probes"]:
        """Mated probes that are first and reach the threshold, and non-mated ones that reach it."""
        return self.scores >= self.scores.dtype.type(threshold)


def search(
    tiles: Callable[[], Iterator[Tile]],
    probe_subjects: Int[np.ndarray, " probes"],
    reference_subjects: Int[np.ndarray, " references"],
    dtype: np.dtype,
) -> Searches:
    """Rank in two passes. A subject has its best template's score; ties count against the probe."""
    count = len(probe_subjects)
    mated = np.zeros(count, bool)
    own = np.full(count, np.nan, dtype)
    best = np.full(count, np.nan, dtype)
    for tile in tiles():
        mates = tile.select(probe_subjects[tile.probes] == reference_subjects[tile.references])
        mated[mates.probes] = True
        np.fmax.at(own, mates.probes, mates.scores)
        np.fmax.at(best, tile.probes, tile.scores)

    enrolled, columns = np.unique(reference_subjects, return_inverse=True)
    at_least_own = np.zeros((count, len(enrolled)), bool)
    rivals = np.full(count, -1)
    for tile in tiles():
        leading = tile.select(tile.scores == best[tile.probes])
        rivals[leading.probes] = leading.references
        ahead = tile.select(tile.scores >= own[tile.probes])
        at_least_own[ahead.probes, columns[ahead.references]] = True

    ranks = np.where(np.isnan(own), np.inf, at_least_own.sum(axis=1))
    rivals[own == best] = -1
    scores = np.where(mated & (ranks > 1), np.nan, best)
    return Searches(np.where(mated, ranks, np.nan), scores, rivals, best)
