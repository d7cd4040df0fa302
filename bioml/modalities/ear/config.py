"""The keys of an ear config. The defaults are the paper's."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator

from bioml.jobs.match.config import MatchConfig
from bioml.runtime.config import Settings
from bioml.training.settings import Training

Side = Annotated[int, Field(ge=28, le=518, multiple_of=14)]


class Embedding(Settings):
    """A crop is resized to `size`, rows by columns. The backbone's last `tuned` blocks learn."""

    backbone: str = Field(default="facebook/dinov2-small", min_length=1)
    size: tuple[Side, Side] = (168, 98)
    tuned: int = Field(default=6, ge=0)
    margin: float = Field(default=0.2, ge=0, lt=1)
    scale: float = Field(default=20.0, gt=0)


class Augment(Settings):
    """`rotation` is in degrees; `zoom` and `colour` are shares. Each is the most, either way."""

    rotation: float = Field(default=35.0, ge=0, le=180)
    zoom: float = Field(default=0.1, ge=0, le=1)
    colour: float = Field(default=0.1, ge=0, le=1)
    mirror: bool = False


class Detection(Settings):
    backbone: str = Field(default="timm/resnet18.a1_in1k", min_length=1)


class EarConfig(MatchConfig):
    """`paper`, `perceptron` and `embedding` identify ears; `windows` and `detector` find them."""

    EVALUATION_KEYS: ClassVar = MatchConfig.EVALUATION_KEYS | {"probe_rotation"}
    TRAINING_KEYS: ClassVar = frozenset({"training", "augment"})
    ADJUSTABLE_KEYS: ClassVar = MatchConfig.ADJUSTABLE_KEYS | {"least_score"}
    PATH_KEYS: ClassVar = (*MatchConfig.PATH_KEYS, "detector")

    modality: Literal["ear"] = "ear"
    method: Literal["paper", "perceptron", "embedding", "windows", "detector"] = "paper"
    dimensions: int = Field(default=100, ge=1, le=4096)
    embedding: Embedding = Embedding()
    detection: Detection = Detection()
    detector: str | None = Field(default=None, min_length=1)
    least_score: float = Field(default=0.5, ge=0, le=1)
    probe_rotation: float = Field(default=0.0, ge=0, le=180)
    augment: Augment = Augment()
    training: Training = Training()

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> "EarConfig":
        if self.detects and (self.probe_rotation or self.detector):
            raise ValueError("probe_rotation and detector are for identifying, not for a detector")
        return self

    @property
    def detects(self) -> bool:
        return self.method in ("windows", "detector")
