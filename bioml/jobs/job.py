"""A job: one thing that a modality does, such as matching palms or detecting ears."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bioml.data.folders import image_files
from bioml.data.samples import Sample
from bioml.data.sources import Source
from bioml.jobs.fitted import Fitted
from bioml.jobs.quality import Quality
from bioml.jobs.recipe import Recipe
from bioml.runtime.config import RunConfig

if TYPE_CHECKING:
    from bioml.jobs.experiment import Experiment


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


# By name: a picture, a table, the planes of a volume, the input's row of `predictions.csv`, or
# its quality.
Product = tuple[str, np.ndarray | Table | Iterator[np.ndarray] | dict[str, Any] | Quality]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A config, its data, a recipe and an evaluator. The functions take a config first.

    Attributes:
        recipe: None for a job on volumes, which are streamed.
        evaluator: The name of its `Experiment`, which galleries and `predict` need not import.
        predict: (config, fitted, sample) to products; it may raise `AcquisitionError`. A volume
            that it gives is read to its end before the next product is asked for.
        state_names: Of the states that a fit gives, where there is no recipe to say.
        plugin_shape: Of one input of a plug-in; None if the job takes none.
        plugin_state: The name of the state that holds a plug-in's weights.
        headline: The metrics of a sweep's table.
    """

    config: type[RunConfig]
    source: Source
    synthesize: Callable[[Any], Iterable[Sample]]
    recipe: Callable[[Any], Recipe] | None = None
    evaluator: str
    predict: Callable[[Any, Fitted, Sample], Iterator[Product]]
    state_names: Callable[[Any], set[str]] = lambda _: set()
    plugin_shape: Callable[[Any], tuple[int, ...]] | None = None
    plugin_state: str = "plugin"
    headline: tuple[str, ...]
    find_inputs: Callable[[Path], Iterable[Path]] = image_files

    def states_of(self, config: RunConfig) -> set[str]:
        return self.recipe(config).state_names if self.recipe else self.state_names(config)

    def experiment(self, config: RunConfig, samples: Sequence[Sample], **rest: Any) -> "Experiment":
        return resolve_name(self.evaluator)(config, samples, self, **rest)
