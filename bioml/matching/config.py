"""The keys that every matcher's config has."""

from typing import ClassVar

from pydantic import Field

from bioml.config import RunConfig, Settings
from bioml.data.protocols import Protocol


class Synthetic(Settings):
    subjects: int = Field(default=30, ge=2, le=2000)
    images: int = Field(default=6, ge=2, le=50)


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
