"""What a matcher knows of impostors' scores, and the thresholds that follow from it.

A search among N templates needs a false match rate N times lower than its own, far below what any
training set can show. So the highest scores are fitted with a tail: -log(best score - score) falls
off exponentially, and never passes the best.
"""

import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from bioml.data.looks import Look
from bioml.data.samples import Sample
from bioml.runtime.config import Settings

VERIFY_RATE, IDENTIFY_RATE = 0.001, 0.01
HASH_DIGITS = 16

_TAIL, _LEAST_IN_TAIL = 0.02, 20
_TRUSTED = 10  # Fewer scores than this above a threshold may all be wrong labels.
_CONFIDENCE = 0.95
_FEW_PEOPLE = 40
_ROUNDING = 1e-6


class Impostors(Settings):
    """`shares[n]` of `pairs` impostor comparisons scored above `scores[n]`.

    Past `start`, which at most a `tail` of them pass, their closeness falls off on that `scale`.
    """

    people: int
    pairs: int
    shares: tuple[float, ...]
    scores: tuple[float, ...]
    best: float
    tail: float
    start: float
    scale: float

    def threshold(self, rate: float) -> float:
        fitted = self.best - math.exp(-self.start - self.scale * math.log(self.tail / rate))
        # Past the rarest share that was measured, its score is a floor.
        return max(fitted, float(np.interp(rate, self.shares, self.scores)))


class Calibration(Settings):
    """Strangers' scores against templates of images that the fit has not seen, and has `seen`."""

    unseen: Impostors
    seen: Impostors | None
    synthetic: bool
    look: Look | None
    images: tuple[str, ...] = ()  # the starts of their hashes

    def rests_on(self, samples: Iterable[Sample]) -> bool:
        return not set(self.images).isdisjoint(s.digest[:HASH_DIGITS] for s in samples)

    def threshold(self, rate: float, templates: int = 1, *, seen: bool = False) -> float:
        """The best of that many impostor scores reaches it at no more than that rate."""
        kinds = [self.seen] if seen and self.seen else filter(None, (self.unseen, self.seen))
        return max(kind.threshold(rate / templates) for kind in kinds)


def closeness(scores: Float[np.ndarray, " n"], best: float) -> Float[np.ndarray, " n"]:
    return -np.log(np.maximum(best - scores.astype(float), _ROUNDING))


def fit_impostors(
    scores: Float[np.ndarray, " n"], people: int, best: float, shift: float | None = None
) -> Impostors:
    """Scores from a stand-in, fitted on fewer people, have a `shift` to add to their closeness."""
    from scipy.special import gammaincinv

    close = np.sort(closeness(scores, best))[::-1] + (shift or 0)
    count = max(int(_TAIL * len(close)), min(len(close) // 2, _LEAST_IN_TAIL))
    excess = close[:count] - close[count]
    mean = np.minimum(excess, 7 * np.median(excess)).mean()  # Wrong labels score far too high.
    # The upper bound of an exponential's mean, as if each person gave one independent score.
    independent = min(count, people)
    scale = mean * independent / gammaincinv(independent, 1 - _CONFIDENCE)
    # A few people may happen to be unalike. A stand-in, being the weaker, has some margin already.
    doubt = 1 + _FEW_PEOPLE / people / (1 if shift is None else 2)
    ranks = np.unique(np.geomspace(min(_TRUSTED, count), len(close) - 1, 40).astype(int))
    return Impostors(
        people=people,
        pairs=len(close),
        shares=tuple(ranks / len(close)),
        scores=tuple(best - np.exp(-close[ranks])),
        best=best,
        tail=doubt * count / len(close),
        start=close[count],
        scale=scale,
    )
