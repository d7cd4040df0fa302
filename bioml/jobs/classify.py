"""The classification job: a recipe that gives `probabilities`, tested against labels."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from bioml.data.protocols import Split
from bioml.data.samples import Sample
from bioml.evaluation.classifying import ClassResults
from bioml.jobs.experiment import Experiment
from bioml.jobs.extractor import Extractor
from bioml.jobs.fitted import Fitted
from bioml.jobs.outcome import Processed, described
from bioml.runtime.errors import InputError


class ClassExperiment(Experiment):
    """Its config has the classes' `names`."""

    @abstractmethod
    def draw(self, sample: Sample) -> np.ndarray:
        """A picture for the report."""

    def tested_splits(self, model: Fitted) -> list[Split]:
        return self.unseen_splits(model)

    def merged_classes(self) -> Mapping[str, Mapping[str, str]]:
        """Further accuracies, each by the classes that it merges."""
        return {}

    def further_metrics(
        self, split: Split, model: Fitted, predictions: Processed, workdir: Path | None
    ) -> Iterable[tuple[str, Sample, float]]:
        """Metrics that are means over samples: the name, the sample and its value."""
        return ()

    def file_names(self) -> list[str]:
        return ["predictions.csv"]

    def classify(self, samples: list[Sample], model: Fitted) -> Processed:
        return Extractor(self.recipe, model).process(samples)

    def evaluate(self, model: Fitted, workdir: Path | None) -> ClassResults:
        splits = self.tested_splits(model)
        if not splits[0].probe:
            raise InputError(
                f"{self.source} has only images to train on: mark some as test, or use folds"
            )
        unknown = np.full(len(self.config.names), np.nan)
        probabilities: dict[Sample, np.ndarray] = {}
        failures: dict[Sample, str] = {}
        shares: dict[str, list[tuple[Sample, float]]] = defaultdict(list)
        remarks: list[str] = []
        for split, fitted in self.models(model, splits, workdir, remarks):
            predictions = self.classify(split.probe, fitted)
            failures |= predictions.failures
            for sample in split.probe:
                found = predictions.values.get(sample)
                probabilities[sample] = found["probabilities"] if found else unknown
            for name, sample, value in self.further_metrics(split, fitted, predictions, workdir):
                shares[name].append((sample, value))
            remarks += _leaks(split, fitted)
        if len(failures) == len(probabilities):
            raise InputError(f"{self.source}: no image could be used; {described(failures)[0]}")
        return ClassResults(
            samples=list(probabilities),
            classes=self.config.names,
            probabilities=np.array(list(probabilities.values()), float),
            failures=failures,
            coarser=self.merged_classes(),
            shares=shares,
            protocol=splits[0].description,
            remarks=list(dict.fromkeys(remarks)),
            log=model.log,
            draw=self.draw,
        )


def _leaks(split: Split, model: Fitted) -> Iterator[str]:
    seen = set(model.trained_on)
    owners = {sample.owner for sample in split.training if sample.capture in seen}
    if any(sample.owner in owners for sample in split.probe):
        yield (
            "Some subjects have images in both training and test, "
            "so these figures are too good for new subjects."
        )
