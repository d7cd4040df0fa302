"""Knowing a plug-in by what it makes of test images, since a stored model holds no code."""

import inspect
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bioml.data.images import as_colour
from bioml.jobs.fitted import State
from bioml.jobs.outcome import as_outcome
from bioml.jobs.plugin import Plugin, blaming_plugin
from bioml.jobs.recipe import Acquisition
from bioml.runtime.errors import AcquisitionError, InputError

_DIRECTIONS = 24  # onto which features are projected. Stored labels depend on it.
# Root mean square changes of the projections of unit vectors that count as an edit. A function may
# be a code, in which another machine's rounding flips a cell or two.
_EDITED_MODULE = 0.002
_EDITED_FUNCTION = 0.05
_ROUNDING = 1e-3
_WHOLE_IMAGE = 256, 320


def label(plugin: Plugin, shape: tuple[int, ...]) -> str:
    """Its name; and for a function, which has no weights to tell it by, 24 bits of its features."""
    if plugin.features is None or plugin.network:
        return plugin.name
    rng = np.random.default_rng(0)
    one, other = _unit_rows(_features(plugin, {}, rng.random((2, *shape), "f")))
    # Signs of projections, unlike a hash, do not depend on a machine's rounding.
    signs = [rng.standard_normal(len(one)) @ (one - other) > 0 for _ in range(_DIRECTIONS)]
    return f"{plugin.name} {np.packbits(signs).tobytes().hex()}"


def signature(
    plugin: Plugin, shape: tuple[int, ...], variables: State, scores: Callable[[], np.ndarray]
) -> tuple[float, ...]:
    """Numbers that an edit moves. `variables` are its module's, and `scores` its comparison's."""
    numbers: list[float] = []
    if plugin.features is not None:
        numbers += _summary(_features(plugin, variables, patterns(shape)))
    if callable(plugin.compare):
        numbers += _summary(scores()[None])
    if plugin.find_roi:
        numbers += _finder_summary(plugin.find_roi, colour=len(shape) == 3)
    return tuple(round(number, 6) for number in numbers)


def is_edited(plugin: Plugin, stored: tuple[float, ...], now: tuple[float, ...]) -> bool:
    if len(stored) != len(now):
        return True
    limit = _EDITED_MODULE if plugin.network else _EDITED_FUNCTION
    groups = np.subtract(stored, now).reshape(-1, _DIRECTIONS + 1)
    return bool(np.sqrt(np.mean(groups**2, axis=1)).max(initial=0) > limit)


def as_template(features: Any) -> jax.Array:
    """A function's features as one array of 32 bits or fewer. Complex ones gain a first axis."""
    template = jnp.asarray(features)
    return jnp.stack([template.real, template.imag]) if jnp.iscomplexobj(template) else template


def compiles(function: Callable[..., Any], shape: tuple[int, ...]) -> bool:
    """Whether JAX can trace a function of one ROI, and gets from it what NumPy does."""
    image = patterns(shape)[1]
    try:
        with warnings.catch_warnings(action="error"):  # such as that float64 was cut short
            jax.eval_shape(partial(function), image)
        on_host = as_template(function(image.copy())).astype(jnp.float32)
        in_jax = as_template(function(jnp.asarray(image)))
    except Exception:  # It runs on the host then, where a fault of its own is reported.
        return False
    if on_host.shape != in_jax.shape:
        return False
    return bool(jnp.abs(on_host - in_jax).max() <= _ROUNDING * jnp.abs(on_host).max())


def patterns(shape: tuple[int, ...], *, colour: bool = False) -> np.ndarray:
    """The test images: noise, and smoother and smoother patterns. Grey ones lie in [0, 1]."""
    from scipy import ndimage

    noise = np.random.default_rng(1).random(shape, "f")
    smooth = [ndimage.gaussian_filter(noise, sigma) for sigma in (0, 1, 2, 4)]
    images = np.stack([(image - image.min()) / np.ptp(image) for image in smooth])
    return np.stack(list(map(as_colour, images))) if colour else images


def example_rois(acquisition: Acquisition) -> list[np.ndarray]:
    size = acquisition.shape[0], acquisition.shape[1]
    images = patterns(acquisition.shape, colour=acquisition.colour)
    rois = (acquisition.ready_made(acquisition.settings, image, size) for image in images)
    return [as_outcome(roi).value for roi in rois]


def try_out(plugin: Plugin, shape: tuple[int, ...]) -> None:
    """Refuse features that depend on chance, or on the other images of a batch."""
    if plugin.features is None:
        return
    images = patterns(shape)
    variables = {}
    if plugin.network:
        with blaming_plugin(f"on a batch of shape {_as_batch(images).shape}"):
            variables = jax.jit(plugin.network.init)(jax.random.key(0), _as_batch(images))
    others = np.concatenate([images[:1], 1 - images[1:] / 2])
    first, again = (_features(plugin, variables, batch)[0] for batch in (images, others))
    if np.abs(first - again).max() > _ROUNDING * np.abs(first).max():
        raise InputError(
            "the plugin's features of one image vary, by chance or with the other images of a "
            "batch: outside training they must not"
        )


def _as_batch(images: np.ndarray) -> np.ndarray:
    return images if images.ndim > 3 else images[..., None]


def _features(plugin: Plugin, variables: State, images: np.ndarray) -> np.ndarray:
    if network := plugin.network:
        batch = _as_batch(images)
        exactly = jax.default_matmul_precision("highest")
        with blaming_plugin(f"on a batch of shape {batch.shape}"), exactly:
            output, _ = jax.jit(network.apply)(variables, batch)
        if not isinstance(output, jax.Array):
            raise InputError(f"the plugin gives a {type(output).__name__}: let it give one array")
        features = np.asarray(output, np.float32)
        if features.shape[:1] != batch.shape[:1]:
            raise InputError(f"the plugin gives {features.shape} for {len(batch)} images: mend it")
    else:
        with blaming_plugin(f"on an image of shape {images.shape[1:]}"):
            outputs = [plugin.features(image) for image in images]
            rows = [as_template(np.nan if output is None else output) for output in outputs]
        if len({row.shape for row in rows}) > 1:
            raise InputError("the plugin must give as many features for one image as for another")
        features = np.array(rows, np.float32)
    if not (features.size and np.isfinite(features).all()):
        raise InputError("the plugin gave no features, or some that are not finite: mend it")
    return features


def _unit_rows(features: np.ndarray) -> np.ndarray:
    rows = features.reshape(len(features), -1)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-30))


def _summary(features: np.ndarray) -> list[float]:
    """For each row, its logarithmic length and the projections of its direction."""
    rows = _unit_rows(features)
    directions = np.random.default_rng(0).standard_normal((rows.shape[1], _DIRECTIONS))
    lengths = np.linalg.norm(features.reshape(len(rows), -1), axis=1)
    return np.c_[np.log(lengths + 1e-30), rows @ directions].ravel().tolist()


def _finder_summary(find_roi: Callable[..., Any], *, colour: bool) -> list[float]:
    """Of its ROI in a bright textured ellipse; or if it finds none there, of its source."""
    y, x = np.indices(_WHOLE_IMAGE) / np.array(_WHOLE_IMAGE)[:, None, None]
    inside = np.hypot(y - 0.5, x - 0.45) < 0.35
    image = (patterns(_WHOLE_IMAGE)[1] * np.where(inside, 1, 0.1)).astype(np.float32)
    with blaming_plugin("to find a ROI"), suppress(AcquisitionError):
        roi = find_roi(as_colour(image) if colour else image)
        if roi is not None and np.size(roi):
            return _summary(np.asarray(roi - np.mean(roi), np.float32)[None])
    source = ""
    with suppress(OSError, TypeError):  # Code typed at a prompt has none.
        source = "".join(inspect.getsource(find_roi).split())
    return np.random.default_rng(zlib.crc32(source.encode())).normal(size=_DIRECTIONS + 1).tolist()
