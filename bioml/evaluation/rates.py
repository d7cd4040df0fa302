"""Error rates of verification. A score at or above the threshold is accepted; nan never is."""

from bisect import bisect_left

import numpy as np
from jaxtyping import Float

FMR_TARGETS = (0.01, 0.001, 0.0001)
Thresholds = np.ndarray | np.floating | float


class ErrorRates:
    """False match and false non-match rates as functions of the threshold."""

    def __init__(self, genuine: Float[np.ndarray, " g"], impostor: Float[np.ndarray, " i"]) -> None:
        self.genuine_count, self.impostor_count = len(genuine), len(impostor)
        self.genuine, self.impostor = (np.sort(s[~np.isnan(s)]) for s in (genuine, impostor))

    def acquired(self) -> "ErrorRates":
        """The same without the comparisons that failed."""
        return ErrorRates(self.genuine, self.impostor)

    def fmr(self, threshold: Thresholds) -> np.ndarray:
        return np.asarray(_at_least(self.impostor, threshold) / self.impostor_count)

    def fnmr(self, threshold: Thresholds) -> np.ndarray:
        rejected = self.genuine_count - _at_least(self.genuine, threshold)
        return np.asarray(rejected / self.genuine_count)

    def eer_threshold(self) -> float:
        """The score at which the two rates are closest; the lowest, if several are."""
        candidates = []
        for scores in (self.genuine, self.impostor):
            crossing = bisect_left(scores, True, key=lambda t: bool(self.fnmr(t) >= self.fmr(t)))
            candidates += scores[max(crossing - 1, 0) : crossing + 1].tolist()
        return min(sorted(candidates), key=lambda t: float(abs(self.fmr(t) - self.fnmr(t))))

    def eer(self) -> float:
        """The mean of the two rates where they are closest."""
        threshold = self.eer_threshold()
        return float(self.fmr(threshold) + self.fnmr(threshold)) / 2

    def threshold_at_fmr(self, target: float) -> float | None:
        """The lowest threshold that meets the target; None if too few impostors can show it."""
        allowed = int(target * self.impostor_count + 1e-9)
        if not allowed:
            return None
        if allowed >= len(self.impostor):
            return float(np.min([*self.genuine[:1], *self.impostor[:1]], initial=np.inf))
        return float(np.nextafter(self.impostor[-allowed - 1], np.inf))

    def fnmr_at_fmr(self, target: float) -> float | None:
        threshold = self.threshold_at_fmr(target)
        return None if threshold is None else float(self.fnmr(threshold))

    def thresholds(self, count: int = 150) -> Float[np.ndarray, " t"]:
        """Scores that trace the whole curve, and every step of it where errors are rare."""
        picked = []
        for worst_first in (self.genuine, self.impostor[::-1]):
            size = len(worst_first)
            ranks = np.r_[np.geomspace(1, size, count), np.linspace(1, size, count)]
            picked.append(worst_first[ranks.round().astype(int) - 1])
        return np.unique(np.concatenate(picked))


def _at_least(ascending: np.ndarray, threshold: Thresholds) -> np.ndarray:
    # A threshold of another type would make NumPy convert all the scores.
    below = np.searchsorted(ascending, np.asarray(threshold, ascending.dtype))
    return np.asarray(len(ascending) - below)
