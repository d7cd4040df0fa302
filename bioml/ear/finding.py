"""The detection job: train a detector, test it, and apply it to a photo."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from bioml.cpu import threads
from bioml.data.boxes import mask_boxes
from bioml.data.protocols import Split, holdout_splits
from bioml.data.samples import Sample
from bioml.ear import detector, windows
from bioml.ear.config import EarConfig
from bioml.ear.views import shrunk, whole
from bioml.ear.windows import Marked
from bioml.errors import AcquisitionError, InputError
from bioml.evaluation.detecting import DetectionResults, Photo
from bioml.files import write_csv
from bioml.job import Experiment, Fitted, State, refit_remark, require_run
from bioml.progress import progress
from bioml.training.log import read_log

_KEPT_SIDE = 640  # of a training photo in memory


def find_ears(state: State, pixels: np.ndarray) -> np.ndarray:
    """Rows of x, y, width, height and score, the best first, by either kind of detector."""
    return (windows if "aspect" in state else detector).find_ears(state, Image.fromarray(pixels))


def write_boxes(path: Path, found: np.ndarray) -> None:
    rows = [(*np.round(box[:4], 1).tolist(), round(float(box[4]), 4)) for box in found]
    write_csv(path, [("x", "y", "width", "height", "score"), *rows])


@dataclass(frozen=True)
class DetectionExperiment(Experiment):
    config: EarConfig

    @property
    def splits(self) -> list[Split]:
        return holdout_splits(self.samples, self.config.protocol.folds, self.config.seed)

    @cached_property
    def _has_masks(self) -> bool:
        return any(sample.mask is not None for sample in self.samples)

    def train(self, workdir: Path) -> Fitted:
        return self._fit(self.splits[0], workdir)

    def evaluate(self, model: Fitted, workdir: Path) -> DetectionResults:
        splits, photos, refits = self.splits, [], 0
        everything = Split([], [], list(self.samples), [], "every image is tested")
        if not (
            any(s.split for s in self.samples)
            or model.has_seen(everything)
            or self.config.protocol.folds
        ):
            splits = [everything]
        for split in splits:
            fitted = model
            if model.has_seen(split):
                require_run(workdir)
                with tempfile.TemporaryDirectory() as scratch:
                    fitted, refits = self._fit(split, Path(scratch)), refits + 1
            state = jax.device_put(fitted.states["detector"])
            with threads() as pool:
                jobs = [
                    pool.submit(self._test, state, s)
                    for s in split.probe + (split.enroll if split.train else [])
                ]
                photos += [job.result() for job in progress(jobs, "Testing")]
        if not any(len(photo.true) for photo in photos):
            raise InputError(
                f"{self.source} has no readable ear to test on: mark rows as test, or use folds"
            )
        remarks = [*model.remarks, *refit_remark(refits, len(splits))]
        if not self._has_masks:
            remarks.append("The data has no masks, so each whole image counts as its ear's box.")
        return DetectionResults(
            splits[0].description, remarks, read_log(workdir), photos, self.config.least_score
        )

    def _fit(self, split: Split, workdir: Path) -> Fitted:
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

    def _test(self, state: State, sample: Sample) -> Photo:
        try:
            pixels, true = self._read(sample)
        except AcquisitionError as failure:
            missed = np.zeros((0, 4)) if sample.mask is None else mask_boxes(sample.read_mask())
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
