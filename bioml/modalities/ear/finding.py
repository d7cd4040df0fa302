"""The detection job: train a detector and test it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from bioml.data.boxes import mask_boxes
from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample
from bioml.evaluation.detecting import DetectionResults, Photo
from bioml.jobs.job import Experiment, Fitted, State
from bioml.modalities.ear import detector, windows
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.recipes import find_ears
from bioml.modalities.ear.views import shrunk, whole
from bioml.modalities.ear.windows import Marked
from bioml.runtime.devices import replicas, spread
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.progress import progress
from bioml.training.log import read_log

_KEPT_SIDE = 640  # of a training photo in memory


@dataclass(frozen=True)
class DetectionExperiment(Experiment):
    config: EarConfig

    def divide(self) -> list[Split]:
        return holdout_splits(self.samples, self.config.protocol.folds, self.config.seed)

    @cached_property
    def _has_masks(self) -> bool:
        return any(sample.mask is not None for sample in self.samples)

    def evaluate(self, model: Fitted, workdir: Path | None) -> DetectionResults:
        splits, photos, remarks = self.unseen_splits(model), [], list[str]()
        for split, fitted in self.models(model, splits, workdir, remarks):
            tested = split.probe + (split.enroll if split.train else [])
            results = spread(partial(self._test, replicas(fitted.states)), tested, "Testing")
            photos += [p._replace(sample=s) for s, p in zip(tested, results, strict=True)]
        if not any(len(photo.true) for photo in photos):
            raise InputError(
                f"{self.source} has no readable ear to test on: mark rows as test, or use folds"
            )
        if not self._has_masks:
            remarks.append("The data has no masks, so each whole image counts as its ear's box.")
        return DetectionResults(
            splits[0].description, remarks, read_log(workdir), photos, self.config.least_score
        )

    def fit(self, split: Split, workdir: Path | None) -> Fitted:
        if self.config.method == "detector" and all(s.mask is None for s in split.training):
            raise InputError(
                f"{self.source} marks no ears to train on: give a manifest with a 'mask' column"
            )
        marked, remarks = [], []
        for sample in progress(split.training, "Reading photos"):
            try:
                marked.append(_marked(*self._read(sample)))
            except AcquisitionError as failure:
                remarks.append(f"Left out of training: {sample.name}: {failure}")
        if not any(len(boxes) for _, boxes in marked):
            raise InputError(f"{self.source} has no ear to train on. {''.join(remarks[:1])}")
        train = (
            windows.train_windows if self.config.method == "windows" else detector.train_detector
        )
        state = train(self.config, marked, workdir)
        return Fitted({"detector": state}, tuple(s.digest for s in split.training), tuple(remarks))

    def _test(self, states: Callable[[], dict[str, State]], sample: Sample) -> Photo:
        state = states()["detector"]
        try:
            pixels, true = self._read(sample)
        except AcquisitionError as failure:
            missed = np.zeros((0, 4))
            with suppress(AcquisitionError):
                missed = missed if sample.mask is None else mask_boxes(sample.read_mask())
            return Photo(sample, missed, np.zeros((0, 5)), failure=str(failure))
        judged: Sequence[bool] = ()
        if self.config.method == "windows":
            judged = windows.judge_windows(
                state, _marked(pixels, true), [self.config.seed, *sample.digest.encode()]
            )
        return Photo(sample, true, find_ears(state, pixels), judged)

    def _read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """A photo and its true boxes. In data without masks, each image is a crop of one ear."""
        pixels = sample.read_colour()
        if sample.mask is not None:
            return pixels, mask_boxes(sample.read_mask(pixels.shape[:2]))
        if self._has_masks:
            raise InputError(
                f"{self.source}: {sample.name} has no mask: give one, all black for no ear"
            )
        return pixels, whole(Image.fromarray(pixels))[None]


def _marked(pixels: np.ndarray, boxes: np.ndarray) -> Marked:
    """Shrunk as far as its ears allow."""
    needed = max(pixels.shape) * 128 / boxes[:, 3].min(initial=max(pixels.shape))
    photo = shrunk(pixels, int(min(needed, _KEPT_SIDE) if len(boxes) else _KEPT_SIDE))
    return Marked(photo, boxes * np.tile(np.divide(photo.size, pixels.shape[1::-1]), 2))
