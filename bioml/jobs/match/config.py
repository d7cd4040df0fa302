"""The keys that every matcher's config has."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import ClassVar

import numpy as np
from pydantic import Field

from bioml.data.protocols import Protocol
from bioml.data.samples import Sample
from bioml.runtime.config import RunConfig, Settings
from bioml.runtime.progress import progress

Capture = tuple[np.ndarray, np.ndarray | None]


class Synthetic(Settings):
    subjects: int = Field(default=30, ge=2, le=2000)
    images: int = Field(default=6, ge=2, le=50)

    def samples(
        self, seed: int, captures: Callable[[int, np.random.Generator], Iterator[Capture]]
    ) -> list[Sample]:
        """`captures(number, rng)` draws one subject, and then its images and masks without end."""
        samples = []
        for number in progress(range(self.subjects), "Drawing"):
            subject, rng = f"synthetic-{number:03}", np.random.default_rng([seed, number])
            for n, (image, mask) in enumerate(islice(captures(number, rng), self.images), 1):
                samples.append(Sample(f"{subject}/{n}", image, subject, mask=mask))
        return samples


class Threshold(Settings):
    """Choose a threshold on a score file, or else on the `val` rows: at an FMR, or else the EER."""

    scores: str | None = Field(default=None, min_length=1)
    fmr: float | None = Field(default=None, gt=0, lt=1)


class MatchConfig(RunConfig):
    EVALUATION_KEYS: ClassVar = RunConfig.EVALUATION_KEYS | {"synthetic", "protocol", "threshold"}
    ADJUSTABLE_KEYS: ClassVar = frozenset({"any_sensor"})
    PATH_KEYS: ClassVar[tuple[str, ...]] = (*RunConfig.PATH_KEYS, "threshold.scores")

    synthetic: Synthetic = Synthetic()
    protocol: Protocol = Protocol()
    threshold: Threshold = Threshold()
    any_sensor: bool = False  # whether a gallery takes images unlike the training images
