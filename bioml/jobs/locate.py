"""The locating job: masks and points in volumes, which are streamed and so have no recipe."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bioml.data.pictures import Pictures
from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample
from bioml.data.tables import read_points
from bioml.evaluation.locating import (
    PORE_METRICS,
    Case,
    Counts,
    LocatingResults,
    keep_worst_pictures,
)
from bioml.jobs.experiment import Experiment
from bioml.jobs.fitted import Fitted
from bioml.jobs.outcome import attempt
from bioml.runtime.devices import spread
from bioml.runtime.errors import InputError


@dataclass(frozen=True)
class LocatingExperiment(Experiment):
    """Its config has `protocol.folds`."""

    def __post_init__(self) -> None:
        for sample in self.samples:
            if sample.mask is None and sample.points is None and not sample.synthetic:
                raise InputError(
                    f"{self.source}: {sample.name} has no truth: fill its 'mask' or 'points' cell"
                )

    @abstractmethod
    def test(self, model: Fitted, sample: Sample) -> tuple[Counts, Pictures]:
        """One volume against its truth. It may raise `AcquisitionError`."""

    def costs(self, model: Fitted) -> dict[str, int]:
        """Of the network, for the report."""
        return {}

    def divide(self) -> list[Split]:
        return holdout_splits(self.samples, self.config.protocol.folds, self.config.seed)

    def file_names(self) -> list[str]:
        return ["samples.csv"]

    def evaluate(self, model: Fitted, workdir: Path | None) -> LocatingResults:
        splits = self.unseen_splits(model)
        if not splits[0].probe:
            raise InputError(
                f"{self.source} has only scans to train on: mark some as test, or use folds"
            )
        cases: list[Case] = []
        remarks: list[str] = []
        for split, fitted in self.models(model, splits, workdir, remarks):
            test = partial(attempt, partial(self.test, fitted))
            outcomes = spread(test, split.probe, "Testing", per_device=1)
            for sample, outcome in zip(split.probe, outcomes, strict=True):
                if outcome.failure:
                    missed = 0 if sample.points is None else len(read_points(sample.points))
                    cases.append(Case(sample, Counts(true_points=missed), {}, str(outcome.failure)))
                else:
                    cases.append(Case(sample, *outcome.value))
                keep_worst_pictures(cases)
        if all(case.failure for case in cases):
            raise InputError(
                f"{self.source}: no scan could be read; {cases[0].sample.name}: {cases[0].failure}"
            )
        return LocatingResults(
            splits[0].description, remarks, model.log, cases, self.costs(model), PORE_METRICS
        )
