"""What the commands need from a modality, whatever its kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cachetools import LRUCache

from bioml.config import RunConfig
from bioml.data.protocols import Split
from bioml.data.samples import Sample
from bioml.errors import InputError

State = dict[str, Any]  # arrays by name
Cache = MutableMapping[tuple[str, str], Any]

_CACHE_BYTES = 2**31


def make_cache() -> Cache:
    """Holds stages' outputs between the splits of a protocol and the cells of a sweep."""
    return LRUCache(_CACHE_BYTES, getsizeof=lambda value: getattr(value, "nbytes", 1))


@dataclass(frozen=True)
class Fitted:
    """What a recipe has learned, by stage, and the content hashes of what it learned from."""

    states: dict[str, State] = field(default_factory=dict)
    trained_on: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def has_seen(self, split: Split) -> bool:
        """Whether it learned from what the split holds out, and a fit on the split would not."""
        seen = set(self.trained_on)
        if not seen or seen == {sample.digest for sample in split.training}:
            return False
        return any(sample.digest in seen for sample in split.held_out)


class Results(Protocol):
    """The outcome of an evaluation."""

    def metrics(self, config: RunConfig) -> dict[str, Any]:
        """For `metrics.json`: figures, `intervals`, `failures`, `remarks` and `synthetic`."""

    def curves(self) -> dict[str, list[float]]:
        """What a sweep may plot in place of a single figure."""

    def write(self, folder: Path, metrics: dict[str, Any], config: RunConfig) -> None:
        """Write `report.html` and the job's own files."""


@dataclass(frozen=True)
class Experiment(ABC):
    """A config and its data. `workdir` is where training may keep checkpoints."""

    config: Any
    samples: Sequence[Sample]
    cache: Cache | None

    @property
    def source(self) -> str:
        return self.config.data or "synthetic data"

    @abstractmethod
    def train(self, workdir: Path) -> Fitted:
        """Fit on the first split."""

    @abstractmethod
    def evaluate(self, model: Fitted, workdir: Path) -> Results:
        """Test every split: by the model, or by a fresh fit where it has seen what is held out."""


class Modality(NamedTuple):
    """`experiment` takes the config, the samples, a cache, and a loader of other runs' models.

    `predict(config, model, input, folder)` may raise `AcquisitionError`. It may return the
    input's row of `predictions.csv`.
    """

    config: type[RunConfig]
    load_samples: Callable[[Any], list[Sample]]
    experiment: Callable[[Any, Sequence[Sample], Cache | None, Callable[[str], Fitted]], Experiment]
    learned_stages: Callable[[Any], set[str]]
    find_inputs: Callable[[Path], Iterable[Path]]
    predict: Callable[[Any, Fitted, Path, Path], dict[str, Any] | None]
    headline: tuple[str, ...]  # the figures of a sweep's table


def refit_remark(refits: int, splits: int) -> list[str]:
    remark = (
        f"The recipe was fitted afresh for {refits} of {splits} splits, each on its own training "
        "data, because the stored model had seen data that they hold out."
    )
    return [remark] if refits else []


def require_run(workdir: Path) -> None:
    """Before fitting a network afresh: a model on its own does not say how it was trained."""
    if (workdir / "model.json").exists():
        raise InputError(
            f"{workdir} has seen this test data, and a model alone cannot be trained again: "
            "give its run, or other data"
        )
