"""Confidence intervals by resampling people, since one person's scores are far from independent.

A resample gives each person a count. A comparison within one person weighs that count, and one
between two people the product of theirs.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from bioml.evaluation.rates import FMR_TARGETS
from bioml.evaluation.trials import Trials

RESAMPLES = 500
_PAIRS_AT_ONCE = 2**21


def resampled_counts(people: int, seed: int) -> Float[np.ndarray, "people resamples"]:
    """How often each person is drawn in each resample."""
    draws = np.random.default_rng(seed).multinomial(people, np.full(people, 1 / people), RESAMPLES)
    return draws.T.astype(np.float32)


def confidence_intervals(splits: Sequence[Trials], seed: int) -> dict[str, tuple[float, float]]:
    """95% intervals of each figure's mean over the splits, which share their resamples."""
    owners = sorted({t.owner for trials in splits for t in (*trials.probes, *trials.references)})
    numbers = {owner: n for n, owner in enumerate(owners)}
    counts = resampled_counts(len(owners), seed)
    with np.errstate(invalid="ignore"):  # A resample may lack genuine or impostor pairs.
        figures = [_resampled(trials, numbers, counts) for trials in splits]
    intervals = {}
    for name in figures[0]:
        means = np.ma.masked_invalid([figure[name] for figure in figures]).mean(axis=0).compressed()
        if len(means):
            low, high = np.percentile(means, [2.5, 97.5])
            intervals[name] = float(low), float(high)
    return intervals


def _resampled(
    trials: Trials, numbers: dict[str, int], counts: Float[np.ndarray, "people resamples"]
) -> dict[str, np.ndarray]:
    probes, references = (
        np.array([numbers[template.owner] for template in side])
        for side in (trials.probes, trials.references)
    )
    thresholds = trials.rates.thresholds()
    thresholds = thresholds[thresholds >= trials.rates.genuine[0]]
    fnmr, fmr = (
        _accepted(trials, genuine, probes, references, thresholds, counts)
        for genuine in (True, False)
    )
    fnmr = 1 - fnmr
    closest = np.abs(fmr - fnmr).argmin(axis=0), np.arange(counts.shape[1])
    ranks = trials.identification[0]
    figures = {
        "eer": (fmr[closest] + fnmr[closest]) / 2,
        "rank1": counts[probes[ranks == 1]].sum(axis=0, dtype=float)
        / counts[probes[~np.isnan(ranks)]].sum(axis=0),
    }
    for target in FMR_TARGETS:
        figures[f"fnmr_at_fmr_{target:g}"] = np.where(fmr > target, 1, fnmr).min(axis=0)
    return figures


def _accepted(
    trials: Trials,
    genuine: bool,
    probes: Int[np.ndarray, " p"],
    references: Int[np.ndarray, " r"],
    thresholds: Float[np.ndarray, " t"],
    counts: Float[np.ndarray, "people resamples"],
) -> Float[np.ndarray, "t resamples"]:
    """The weighted share of genuine or of impostor scores at or above each threshold."""
    people = len(counts)
    shape = (len(thresholds) + 1) * people, people + 1
    # Pairs of people by band of score; the last column holds a person's pairs with themself.
    pairs = sparse.csr_array(shape, dtype=np.float32)
    step = max(1, _PAIRS_AT_ONCE // len(references))
    for rows in (slice(start, start + step) for start in range(0, len(probes), step)):
        chosen = trials.listed[rows] & (trials.same_subject[rows] == genuine)
        row, column = np.nonzero(chosen)
        first, second = probes[rows][row], references[column]
        scores = trials.scores[rows][chosen]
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
