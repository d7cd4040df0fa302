"""A user's function or Flax module in place of a recipe's stages. Templates match by cosine."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bioml.data.acquisition import Acquisition
from bioml.jobs.job import State
from bioml.jobs.match.stages import COSINE, draw_vector, unit
from bioml.jobs.pipeline import Recipe, Stage
from bioml.runtime.config import Plugin, RunConfig, Settings
from bioml.runtime.errors import InputError

_MARGIN, _SCALE = 0.2, 20.0


class Plugged(Settings):
    """Equal for equal parts, so that a stage compiles once."""

    part: Any
    training: Any
    image: Any
    seed: int


def with_plugin(recipe: Recipe, config: RunConfig) -> Recipe:
    if not config.plugin:
        return recipe
    stage = _stage(config.plugged, recipe.acquisition, config.seed)
    return Recipe(recipe.acquisition, (stage,), COSINE)


def _stage(plugin: Plugin, acquisition: Acquisition, seed: int) -> Stage:
    import flax.linen as nn

    settings = Plugged(**plugin._asdict(), image=acquisition.image, seed=seed)
    if isinstance(plugin.part, nn.Module):
        return Stage("plugin", settings, _embed, draw_vector, _fit_module)
    return Stage("plugin", settings, _extract, draw_vector, compiled=False)


def behaviour(part: Any, acquisition: Acquisition) -> str:
    """Tells one function from another, or from itself after an edit, by what it makes of noise."""
    rng = np.random.default_rng(0)
    one, other = (_features(part, image) for image in rng.random((2, *acquisition.shape), "f"))
    if one.shape != other.shape:
        raise InputError("the plugin must give as many features for one image as for another")
    # Signs of projections, unlike a hash, do not depend on a machine's rounding.
    signs = [rng.standard_normal(len(one)) @ (one - other) > 0 for _ in range(24)]
    return np.packbits(signs).tobytes().hex()


def _extract(settings: Plugged, _: State, roi: Any) -> Any:
    return _features(settings.part, settings.image(roi))


def _features(part: Any, image: np.ndarray) -> np.ndarray:
    values = np.asarray(part(image))
    parts = [values.real, values.imag] if np.iscomplexobj(values) else values
    vector = np.asarray(parts, np.float32).ravel()
    if not (vector.size and np.isfinite(vector).all()):
        raise InputError("the plugin gave no features, or some that are not finite: mend it")
    return vector / max(np.linalg.norm(vector), np.float32(1e-30))


def _network(settings: Plugged) -> Any:
    from bioml.models.adapter import Adapter

    def before(rois: Array) -> Array:
        return jax.vmap(lambda roi: jnp.atleast_3d(settings.image(roi)))(rois)

    return Adapter(settings.part, before, lambda features: features.reshape(len(features), -1))


def _embed(settings: Plugged, state: State, roi: Array) -> Array:
    from flax.traverse_util import unflatten_dict

    return unit(_network(settings).apply(unflatten_dict(state, sep="."), roi[None])[0])


def _fit_module(settings: Plugged, rois: np.ndarray, labels: np.ndarray) -> tuple[State, None]:
    """With a margin loss against a centre for each subject."""
    from flax.traverse_util import flatten_dict

    from bioml.models.margin import cosine_margin_loss
    from bioml.training.loop import Task, fit

    network, key = _network(settings), jax.random.key(settings.seed)
    fresh = jax.jit(network.init)(key, rois[:1])
    size = jax.eval_shape(network.apply, fresh, rois[:1]).shape[1]
    centres = unit(jax.random.normal(key, (labels.max() + 1, size)))

    def own(variables: Any) -> Any:
        return {**variables, "params": variables["params"]["module"]}

    def forward(variables: Any, batch: tuple[Array, Array], training: bool) -> Any:
        features, changed = network.apply(
            own(variables), batch[0], training=training, mutable=["batch_stats"]
        )
        cosines = unit(features) @ unit(variables["params"]["centres"]).T
        loss = cosine_margin_loss(cosines, batch[1], margin=_MARGIN, scale=_SCALE)
        return {"loss": loss, "accuracy": (cosines.argmax(1) == batch[1]).mean()}, dict(changed)

    def draw(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        chosen = rng.integers(len(rois), size=size)
        return rois[chosen], labels[chosen]

    variables = {**fresh, "params": {"module": fresh.get("params", {}), "centres": centres}}
    task = Task(variables, forward, partial(draw, settings.training.batch))
    return flatten_dict(own(fit(task, settings.training, settings.seed, None)), sep="."), None
