"""The paper's small network, and its rival perceptron, as identifiers of people."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from bioml.data.samples import Sample
from bioml.jobs.fitted import State
from bioml.jobs.recipe import Acquisition, TrainingSet
from bioml.modalities.ear.config import EarConfig
from bioml.modalities.ear.roi import Framing, cropped_ear, search
from bioml.modalities.ear.views import varied, whole
from bioml.models.ear_cnn import WINDOW, Identifier
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

_POOL = 30_000  # varied windows that training draws from
_VIEWS_A_CROP = 40
_LEAST_TO_SPARE = 3  # images of a person
_PEOPLE_A_VALIDATION_IMAGE = 4
_FRONT_END_GAIN = 3  # Its kernels amplify a window about this much.


def class_shares(_: Settings, state: State, window: Array) -> Array:
    """Roots of the people's probabilities: two ears are alike if they are taken for the same."""
    return jnp.exp(jax.nn.log_softmax(_identify(state, window[None])[0]) / 2)


def train_identifier(config: EarConfig, acquisition: Acquisition, data: TrainingSet) -> State:
    """Its windows are too small to turn, so they are cut anew from the crops, on the host."""
    # Optax is slow to import.
    from bioml.training.loop import Task, class_metrics, fit, validation_by_accuracy

    finder = data.states.get(acquisition.name, {})

    def grey_crop(sample: Sample) -> Image.Image:
        if isinstance(acquisition.settings, Framing) and not sample.is_roi:
            pixels = sample.read_colour()
            crop = cropped_ear(config.least_score, pixels, search(pixels, finder))
        elif (found := acquisition(finder, sample)).failure:
            raise AcquisitionError(str(found.failure))
        else:
            crop = Image.fromarray(found.value)
        return crop.convert("L").reduce(max(1, min(crop.size) // (2 * WINDOW)))

    usable = data.each(grey_crop, data.samples, "Reading ears")
    labels = data.labels(list(usable))
    crops = list(usable.values())
    rng = np.random.default_rng(data.seed)
    count = max(len(crops), min(_POOL, _VIEWS_A_CROP * len(crops)))
    drawn = np.resize(np.arange(len(crops)), count)
    pool = np.stack(
        [varied(config.augment, crops[n], whole(crops[n]), (WINDOW, WINDOW), rng) for n in drawn]
    )

    validates = np.zeros(len(pool), bool)
    if config.training.patience:
        validates = np.isin(drawn, _held_out(labels, rng))
    trains = np.flatnonzero(~validates)

    def forward(variables: Any, batch: tuple[Array, Array], _: Array | None) -> Any:
        return class_metrics(_identify(variables["params"], batch[0]), batch[1]), {}

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        chosen = trains[rng.integers(len(trains), size=config.training.batch)]
        return pool[chosen], labels[drawn[chosen]]

    model = Identifier(config.dimensions, int(labels.max()) + 1, config.method == "paper")
    variables = dict(jax.jit(model.init)(jax.random.key(data.seed), pool[:1].astype(np.float32)))
    task = Task(variables, forward, draw, tuned=True)
    if validates.any():
        batch = pool[validates], labels[drawn[validates]]
        task = task._replace(validation=validation_by_accuracy(batch, forward))
    return fit(task, config.training, data.seed, data.folder)["params"]


def _held_out(labels: np.ndarray, rng: np.random.Generator) -> list[int]:
    """It has an output for each person, so it validates on one image each of some of them."""
    spare = np.flatnonzero(np.bincount(labels) >= _LEAST_TO_SPARE)
    people = rng.permutation(spare)[::_PEOPLE_A_VALIDATION_IMAGE]
    return [rng.choice(np.flatnonzero(labels == person)) for person in people]


def _identify(params: dict[str, Any], windows: Array) -> Array:
    inputs, dimensions = params["embedding"]["kernel"].shape
    model = Identifier(dimensions, len(params["output"]["bias"]), inputs != WINDOW**2)
    windows = windows - windows.mean(axis=(1, 2), keepdims=True)
    deviation = jnp.sqrt(jnp.mean(windows**2, axis=(1, 2), keepdims=True) + 1)
    gain = _FRONT_END_GAIN if model.convolutional else 1
    return jnp.asarray(model.apply({"params": params}, windows / deviation / gain))
