"""The results of a fusion: its scores, and its metrics beside those of each source."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bioml.evaluation.comparing import ScoreComparison
from bioml.evaluation.fusion import METHODS, Fusion
from bioml.evaluation.joining import join
from bioml.evaluation.metrics import Chosen
from bioml.evaluation.score_files import write_scores
from bioml.evaluation.scores import Scores
from bioml.evaluation.systems import Systems
from bioml.evaluation.thresholds import Targets
from bioml.runtime.errors import InputError

FUSED = "Fused"  # its name among the sources
_FUSED_DEV = "the fused development scores"
_BAYES = Chosen(0.0, "Bayes' rule at equal priors and costs")
_NO_ERRORS = (
    "The development scores hold no error, so they say little of the weights, and the LLRs are "
    "cautious. More development people would settle them."
)


@dataclass(frozen=True, repr=False)
class FusionResults:
    """A fusion that was fitted on development scores, and what it does on the test's."""

    fusion: Fusion
    sources: list[str]
    dev: Scores
    comparison: ScoreComparison

    @classmethod
    def of(cls, sources: Systems, method: str, targets: Targets, seed: int) -> "FusionResults":
        if FUSED in sources.test:
            raise InputError(f"{FUSED} is the name of the result: give that source another")
        test = join(sources.test)
        dev = join(sources.dev)
        fusion = Fusion(dev, method)

        def calibrated(systems: dict[str, Scores]) -> dict[str, Scores]:
            """Each on its own comparisons: those that it lacks would count against it."""
            return {name: fusion.calibrated(n, systems[name]) for n, name in enumerate(systems)}

        test_llrs = calibrated(sources.test)
        dev_llrs = calibrated(sources.dev)
        if len(test_llrs) > 1:
            test_llrs = {FUSED: test.with_scores(fusion(test.scores)), **test_llrs}
            dev_llrs = {_FUSED_DEV: dev.with_scores(fusion(dev.scores)), **dev_llrs}
        remarks = [*sources.remarks, *test.remarks, *dev.remarks]
        fused_dev = next(iter(dev_llrs.values()))
        if fused_dev.rates.genuine[0] > fused_dev.rates.impostor[-1]:
            remarks.append(_NO_ERRORS)
        systems = Systems(test_llrs, dev_llrs, tuple(remarks))
        comparison = ScoreComparison.of(systems, targets, seed, llrs=True)
        if not targets.fmr:
            bayes = {n: own._replace(verify=_BAYES) for n, own in comparison.thresholds.items()}
            comparison = replace(comparison, thresholds=bayes)
        return cls(fusion, list(test.names), fused_dev, comparison)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        fusion = {"method": self.fusion.method, "rules": self.fusion.rules(self.sources)}
        return self.comparison.metrics | {"fusion": fusion}

    def llrs(self, scores: ArrayLike) -> np.ndarray:
        """The LLRs of new comparisons, from each source's score along the last axis, or nan."""
        table = np.asarray(scores, float)
        if table.shape[-1:] != (len(self.sources),) or np.isinf(table).any():
            raise InputError(
                f"give {len(self.sources)} scores along the last axis, one for each source, "
                "and nan for a failed comparison"
            )
        return self.fusion(table.reshape(-1, len(self.sources))).reshape(table.shape[:-1])

    def write(self, folder: Path, *, for_print: bool = False) -> None:
        write_scores(folder / "scores.csv", next(iter(self.comparison.systems.values())))
        write_scores(folder / "scores-dev.csv", self.dev)
        method = METHODS[self.fusion.method]
        self.comparison.write(folder, self.metrics, method=method, for_print=for_print)
