"""One calibrated LLR from the scores of several sources, by a rule fitted on development scores."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from bioml.evaluation.joining import Joined
from bioml.evaluation.likelihood_ratios import Linear, fit_logistic
from bioml.evaluation.scores import Scores
from bioml.evaluation.tiles import Tile
from bioml.runtime.errors import InputError

METHODS = {
    "logistic": "logistic regression",
    "sum-z": "the sum rule after z-normalisation",
    "sum-minmax": "the sum rule after min-max normalisation",
}


@dataclass(frozen=True)
class Fusion:
    """Each set of sources gets a rule of its own, so an LLR stays calibrated when one fails."""

    dev: Joined
    method: str
    _rules: dict[tuple[int, ...], Linear] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, spread in zip(self.dev.names, self._ranges(), strict=True):
            if spread == 0:
                raise InputError(f"{name}: all its scores are the same: leave this source out")

    def __call__(self, scores: Float[np.ndarray, "n sources"]) -> Float[np.ndarray, " n"]:
        """The LLR of each row, from the sources that have a score; nan where none has."""
        present = pl.DataFrame(~np.isnan(scores), orient="row")
        # This groups millions of rows far sooner than `np.unique` does.
        groups = present.with_row_index().group_by(present.columns, maintain_order=True)
        llrs = np.full(len(scores), np.nan)
        for pattern, group in groups:
            if sources := tuple(np.flatnonzero(pattern).tolist()):
                rows = group["index"].to_numpy()
                llrs[rows] = self._rule(sources)(scores[rows][:, sources])
        return llrs

    def calibrated(self, source: int, scores: Scores) -> Scores:
        """The LLRs of one source alone."""
        rule = self._rule((source,))

        def tiles() -> Iterator[Tile]:
            for tile in scores.tiles():
                yield tile._replace(scores=rule(tile.scores[:, None]))

        return replace(scores, tiles=tiles)

    def rules(self, names: list[str]) -> list[dict[str, Any]]:
        """Those that were needed so far, the fullest first."""
        return [
            {
                "weights": {names[n]: float(w) for n, w in zip(sources, rule.weights, strict=True)},
                "offset": rule.offset,
            }
            for sources, rule in sorted(self._rules.items(), key=lambda item: -len(item[0]))
        ]

    def _rule(self, sources: tuple[int, ...]) -> Linear:
        if sources not in self._rules:
            self._rules[sources] = self._fit(list(sources))
        return self._rules[sources]

    def _fit(self, sources: list[int]) -> Linear:
        complete = ~np.isnan(self.dev.scores[:, sources]).any(axis=1)
        scores = self.dev.scores[np.ix_(complete, sources)]
        genuine = self.dev.genuine[complete]
        if genuine.all() or not genuine.any():
            names = " and ".join(self.dev.names[n] for n in sources)
            raise InputError(
                f"{names} have no genuine or no impostor comparison in which none of them failed: "
                "give more development scores"
            )
        if self.method == "logistic":
            return fit_logistic(scores, genuine)
        # Normalising also shifts each source, but the calibration's offset takes that up.
        spreads = np.nanstd(self.dev.scores, axis=0) if self.method == "sum-z" else self._ranges()
        weights = 1 / spreads[sources]
        calibration = fit_logistic((scores @ weights)[:, None], genuine)
        return Linear(calibration.weights * weights, calibration.offset)

    def _ranges(self) -> Float[np.ndarray, " sources"]:
        return np.nanmax(self.dev.scores, axis=0) - np.nanmin(self.dev.scores, axis=0)
