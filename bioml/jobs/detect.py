"""The detection job: a recipe whose acquisition gives scored boxes, tested against masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bioml.data.boxes import mask_boxes
from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample
from bioml.evaluation.detecting import DetectionResults, Photo
from bioml.jobs.experiment import Experiment
from bioml.jobs.fitted import Fitted, State
from bioml.jobs.outcome import attempt, process
from bioml.runtime.devices import replicas
from bioml.runtime.errors import InputError


def read_marked(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """A photo and its true boxes. Without a mask, the whole image is one box."""
    pixels = sample.read_colour()
    if sample.mask is None:
        return pixels, np.array([[0.0, 0.0, pixels.shape[1], len(pixels)]])
    return pixels, mask_boxes(sample.read_mask(pixels.shape[:2]))


@dataclass(frozen=True)
class DetectionExperiment(Experiment):
    """Its config has `protocol.folds` and `least_score`."""

    def __post_init__(self) -> None:
        bare = [sample for sample in self.samples if sample.mask is None]
        if 0 < len(bare) < len(self.samples):
            raise InputError(
                f"{self.source}: {bare[0].name} has no mask: give one, all black for no boxes"
            )

    def divide(self) -> list[Split]:
        return holdout_splits(self.samples, self.config.protocol.folds, self.config.seed)

    def file_names(self) -> list[str]:
        return ["boxes.csv"]

    def evaluate(self, model: Fitted, workdir: Path | None) -> DetectionResults:
        splits = self.unseen_splits(model)
        photos: list[Photo] = []
        remarks: list[str] = []
        for split, fitted in self.models(model, splits, workdir, remarks):
            tested = split.probe + (split.enroll if split.train else [])
            state = replicas(self.recipe.acquisition_state(fitted))
            found, failures, _ = process(partial(self._test, state), tested, "Testing")
            photos += [
                Photo(s, *found[s]) if s in found else _failed(s, failures[s]) for s in tested
            ]
        if not any(len(photo.true) for photo in photos):
            raise InputError(
                f"{self.source} has no readable box to test on: mark rows as test, or use folds"
            )
        if self.samples[0].mask is None:
            remarks.append("The data has no masks, so each whole image counts as its own box.")
        return DetectionResults(
            splits[0].description, remarks, model.log, photos, self.config.least_score
        )

    def judge_windows(
        self, state: State, sample: Sample, pixels: np.ndarray, true: np.ndarray
    ) -> Sequence[bool]:
        """For a detector that classifies windows: whether it is right on some of them."""
        return ()

    def _test(
        self, state: Callable[[], State], sample: Sample
    ) -> tuple[np.ndarray, np.ndarray, Sequence[bool]]:
        pixels, true = read_marked(sample)
        detector = self.recipe.acquisition
        found = detector.extract(detector.settings, state(), pixels, (0, 0))
        return true, found, self.judge_windows(state(), sample, pixels, true)


def _failed(sample: Sample, reason: str) -> Photo:
    """Its boxes count as missed, if its mask can be read."""
    missed = (
        None if sample.mask is None else attempt(lambda s: mask_boxes(s.read_mask()), sample).value
    )
    return Photo(
        sample, np.zeros((0, 4)) if missed is None else missed, np.zeros((0, 5)), (), reason
    )
