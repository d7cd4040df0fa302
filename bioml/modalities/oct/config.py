"""The keys of an OCT config. The defaults are the paper's."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from bioml.data.raw import FileLayout
from bioml.data.volumes import Axes
from bioml.modalities.oct.form import COARSEST, FINEST
from bioml.modalities.oct.phantom import Shape
from bioml.runtime.config import RunConfig, Settings, because
from bioml.training.settings import Training

Side = Annotated[int, Field(ge=16, le=256, multiple_of=4)]
Micrometres = Annotated[float, Field(ge=FINEST, le=COARSEST)]
_LARGER_UNITS = {"millimetres": 1e3, "metres": 1e6}  # in micrometres


def _in_micrometres(sizes: Any) -> Any:
    """Name the unit of sizes that would be right in another."""
    if not isinstance(sizes, list | tuple) or not all(isinstance(s, float) for s in sizes):
        return sizes
    for name, unit in _LARGER_UNITS.items():
        if sizes and all(FINEST <= size * unit <= COARSEST for size in sizes):
            meant = ",".join(f"{size * unit:g}" for size in sizes)
            raise ValueError(f"it seems to be in {name}: give micrometres, as spacing=[{meant}]")
    return sizes


Spacing = Annotated[tuple[Micrometres, Micrometres, Micrometres], BeforeValidator(_in_micrometres)]


class Network(Settings):
    kind: Literal["light", "dense", "frangi"] = "light"
    width: int = Field(default=32, ge=1, le=128)


class Band(Settings):
    """The rows below the surface that are searched, and whether BM3D cleans them."""

    depth: Side = 80
    bm3d: bool = True


class Blocks(Settings):
    """Training blocks are `side` x depth x `side`. A share, `thin`, is blanked but for a slab.

    `freeze_norm` keeps batch norm's statistics, for fine-tuning in batches too small to give them.
    """

    side: Side = 80
    thin: float = Field(default=0.0, ge=0, le=1)
    cross_entropy: float = Field(default=0.0, ge=0)
    freeze_norm: bool = False


class Glands(Settings):
    """`smallest` is in voxels; `auto` is this `share` of the training masks' median gland.

    It is less in a scan of fewer than `thin` B-scans, which holds only a part of most glands.
    """

    threshold: Literal["otsu"] | Annotated[float, Field(gt=0, lt=1)] = "otsu"
    smallest: Literal["auto"] | Annotated[int, Field(ge=1)] = 120
    share: float = Field(default=1 / 3, gt=0, le=1)
    thin: int = Field(default=48, ge=1)


class Outputs(Settings):
    """What `predict` also gives, and its fingerprints' resolution. `block` is the U-Net's input."""

    probabilities: bool = False
    block: bool = False
    dpi: int = Field(default=500, ge=100, le=5000)


class Phantoms(Settings):
    """How many of each split, and their shape. Test phantoms are all faint.

    `varied` is the share that are drawn from far wider ranges of fingers and scanners.
    """

    train: int = Field(default=24, ge=1, le=5000)
    val: int = Field(default=3, ge=0, le=5000)
    test: int = Field(default=8, ge=1, le=5000)
    shape: Shape = (96, 160, 256)
    varied: float = Field(default=0.0, ge=0, le=1)


class Folds(Settings):
    folds: int | None = Field(default=None, ge=2)


class OctConfig(RunConfig):
    JOB: ClassVar = "locate"
    EVALUATION_KEYS: ClassVar = RunConfig.EVALUATION_KEYS | {
        "file",
        "spacing",
        "outputs",
        "synthetic",
        "protocol",
    }
    TRAINING_KEYS: ClassVar = frozenset({"training", "blocks", "init_from"})
    ADJUSTABLE_KEYS: ClassVar = frozenset({"adapt", "axes", "glands"})
    PATH_KEYS: ClassVar = (*RunConfig.PATH_KEYS, "init_from")
    PLUGIN_KEYS: ClassVar = {"network.kind": "light"}

    modality: Literal["oct"] = "oct"
    file: FileLayout = FileLayout()
    adapt: bool = True
    axes: Literal["auto"] | Axes = "auto"
    spacing: Spacing | None = None
    synthetic: Phantoms = Phantoms()
    protocol: Folds = Folds()
    band: Band = Band()
    network: Network = Network()
    glands: Glands = Glands()
    outputs: Outputs = Outputs()
    blocks: Blocks = Blocks()
    training: Training = Training()
    init_from: str | None = None

    def ignored_keys(self) -> dict[str, str]:
        if self.plugged:
            return because("the plugin is the network", "network", "training.bfloat16")
        if self.network.kind == "frangi":
            return because("network.kind is frangi", "network.width", *self.TRAINING_KEYS)
        return {}
