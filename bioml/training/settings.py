"""The `training` and `augment` sections of a config."""

from typing import Literal

from pydantic import Field

from bioml.runtime.config import Settings


class Training(Settings):
    """`batch` is over all devices. `patience` counts validations, one for each checkpoint."""

    steps: int = Field(default=2000, ge=1)
    batch: int = Field(default=4, ge=1)
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=3e-3, gt=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: int = Field(default=50, ge=0)
    weight_decay: float = Field(default=0.0, ge=0)
    checkpoint_every: int = Field(default=100, ge=1)
    patience: int | None = Field(default=None, ge=1)
    bfloat16: bool = False


class Augment(Settings):
    """`rotation` is in degrees, and the others are shares. Each is the most, either way."""

    rotation: float = Field(default=0.0, ge=0, le=180)
    zoom: float = Field(default=0.0, ge=0, le=1)
    shift: float = Field(default=0.0, ge=0, le=0.5)
    colour: float = Field(default=0.0, ge=0, le=1)
    mirror: bool = False
