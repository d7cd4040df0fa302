"""The keys of a fingerprint config. The defaults are the paper's."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator

from bioml.modalities.fingerprint.patterns import CLASSES
from bioml.runtime.config import RunConfig, Settings, because
from bioml.training.settings import Training

Side = Annotated[int, Field(ge=64, le=1024, multiple_of=8)]
Width = Annotated[int, Field(ge=8, le=512, multiple_of=8)]
Stride = Literal[1, 2, 4, 8]


class Scan(Settings):
    """For the networks that see pixels: a print is resized to `side`, and they see `crop` of it."""

    side: Side = 512
    crop: Side = 400
    five_crops: bool = False
    noisy_border: float = Field(default=0.0, ge=0, lt=0.5)  # of `side`, at each edge

    @model_validator(mode="after")
    def _crop_fits(self) -> "Scan":
        if self.crop > self.side:
            raise ValueError("crop must not exceed side")
        return self


class Network(Settings):
    """`attention` and `squash` are for `capsules`; `routing` for those and `matrix`."""

    kind: Literal["capsules", "matrix", "residual", "field"] = "capsules"
    widths: tuple[Width, ...] = Field(default=(32, 48, 64, 64, 64), min_length=4, max_length=5)
    kernel: Literal[3, 5, 7] = 3
    strides: tuple[Stride, Stride, Stride, Stride, Stride] = (8, 2, 2, 1, 2)
    attention: int = Field(default=64, ge=0, le=1024)
    squash: Literal["global", "relative", "usual"] = "global"
    routing: int = Field(default=2, ge=1, le=10)
    members: int = Field(default=1, ge=1, le=10)
    mirrored: bool = False  # whether predictions also see the print's mirror image


class Augment(Settings):
    """`rotation` is in degrees; `zoom` and `jitter` are shares. Each is the most, either way."""

    rotation: float = Field(default=0.0, ge=0, le=180)
    zoom: float = Field(default=0.0, ge=0, le=0.5)
    jitter: float = Field(default=0.2, ge=0, le=1)
    mirror: bool = False


class Loss(Settings):
    """`second_label` is the share of a print's target that goes to its second class."""

    triplet: float = Field(default=0.02, ge=0)
    smoothing: float = Field(default=0.0, ge=0, lt=1)
    second_label: float = Field(default=0.0, ge=0, le=0.5)
    label_noise: float = Field(default=0.0, ge=0, le=0.9)


class Prints(Settings):
    """How many synthetic fingers of each split. Each gives one print."""

    train: int = Field(default=1000, ge=5, le=200_000)
    val: int = Field(default=0, ge=0, le=200_000)
    test: int = Field(default=250, ge=5, le=200_000)


class Holdout(Settings):
    folds: int | None = Field(default=None, ge=2, le=100)
    by: Literal["finger", "image"] = "finger"
    against_capsnet: bool = False


class FingerprintConfig(RunConfig):
    JOB: ClassVar = "classify"
    EVALUATION_KEYS: ClassVar = RunConfig.EVALUATION_KEYS | {"synthetic", "protocol"}
    TRAINING_KEYS: ClassVar = frozenset({"training", "augment", "loss", "init_from"})
    PATH_KEYS: ClassVar = (*RunConfig.PATH_KEYS, "init_from")
    PLUGIN_KEYS: ClassVar = {
        "network.members": 1,
        "network.attention": 0,
        "loss.triplet": 0,
    }

    modality: Literal["fingerprint"] = "fingerprint"
    classes: Literal[4, 5] = 5
    synthetic: Prints = Prints()
    protocol: Holdout = Holdout()
    scan: Scan = Scan()
    network: Network = Network()
    augment: Augment = Augment()
    loss: Loss = Loss()
    training: Training = Training(batch=24)
    init_from: str | None = None

    @model_validator(mode="after")
    def _sections_agree(self) -> "FingerprintConfig":
        if self.uses_triplets and self.training.batch % 3:
            raise ValueError("training.batch must be a multiple of 3, or loss.triplet 0")
        if self.network.kind in ("capsules", "matrix") and len(self.network.widths) != 5:
            raise ValueError("network.widths must list five layers")
        return self

    def ignored_keys(self) -> dict[str, str]:
        kind = self.network.kind
        of_capsules = "network.attention", "network.squash", "loss.triplet"
        of_stem = "network.kernel", "network.strides"
        unused = {
            "capsules": (),
            "matrix": of_capsules,
            "residual": (*of_capsules, "network.routing"),
            "field": (*of_capsules, "network.routing", *of_stem, "scan"),
        }[kind]
        ignored = because(f"network.kind is {kind}", *unused, "training.bfloat16")
        if kind != "capsules" or not self.network.attention or self.network.routing == 1:
            ignored |= because("no attention capsules are routed", "protocol.against_capsnet")
        if self.plugged:
            own = "network.widths", "network.routing", "network.members", *of_stem
            ignored |= because("the plugin is the network", *of_capsules, *own)
        return ignored

    @property
    def uses_triplets(self) -> bool:
        return self.network.kind == "capsules" and self.loss.triplet > 0

    @property
    def names(self) -> tuple[str, ...]:
        """With four classes, tented arches count as arches."""
        return tuple(name for name in CLASSES if self.classes == 5 or name != "T")
