"""Train the U-Net on blocks that follow the skin's surface."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from bioml.data.samples import Sample, scratch_array
from bioml.jobs.outcome import attempt, left_out_of_training, sort_out
from bioml.modalities.oct.config import Blocks, OctConfig
from bioml.modalities.oct.scans import open_scan
from bioml.modalities.oct.segment import PluginUNet
from bioml.models.unet3d import UNet3D, dice_loss
from bioml.runtime.devices import on_devices
from bioml.runtime.errors import AcquisitionError
from bioml.runtime.progress import progress
from bioml.training.loop import Metrics, Task, Variables, fit, require_same_network, validation_on

Batch = tuple[np.ndarray, np.ndarray]
_VALIDATION_BATCHES = 4
_HARD = 1e6  # a gain that turns a sigmoid into a threshold
_NEAR_GLAND_SHARE = 0.5  # of the blocks
_LEAST_GAIN = 0.8
_GAIN_RANGE = 0.45
_THINNEST_SLAB = 4  # planes
# Speckle is not alike along y and x, and a scanner keeps its axes: so few blocks swap them.
_SWAP_SHARE = 0.25


class Bands(NamedTuple):
    """A flattened scan and its mask, mapped from scratch files; and the (y, x) of its glands."""

    values: np.ndarray
    mask: np.ndarray
    gland_columns: np.ndarray


def load_bands(samples: Sequence[Sample], config: OctConfig, remarks: list[str]) -> list[Bands]:
    """Flatten the scans that can be read. Those that cannot are noted in `remarks`."""
    # Every host reads every scan, since bands are too large to send.
    load = partial(_load, config=config)
    loaded = on_devices(partial(attempt, load), samples)
    outcomes = (next(loaded) for _ in progress(samples, "Flattening scans"))
    bands, failures, _ = sort_out(samples, outcomes)
    remarks += left_out_of_training(failures)
    return list(bands.values())


def train_unet(
    config: OctConfig,
    training: list[Bands],
    validation: list[Bands],
    start: Variables | None,
    workdir: Path | None,
) -> Variables:
    dtype = jnp.bfloat16 if config.training.bfloat16 else jnp.float32
    unet = UNet3D(config.network.width, config.network.kind == "light", dtype)
    model: Any = PluginUNet(config.plugged.network) if config.plugged else unet
    example = jnp.zeros((1, 16, config.band.depth, 16) if config.plugged else (1, 4, 4, 4))
    variables = dict(jax.jit(model.init)(jax.random.key(config.seed), example))
    if start:
        variables = require_same_network(start, variables, "network.kind and .width")
    draw = partial(_draw_batch, config.blocks.side, config.training.batch)
    rng = np.random.default_rng(config.seed)
    batches = [draw(validation, rng) for _ in range(_VALIDATION_BATCHES)] if validation else []
    task = Task(
        variables,
        partial(forward, model, config.blocks),
        partial(draw, training),
        partial(augment, config.blocks),
        validation_on(batches, partial(forward, model, config.blocks)),
        tuned=not config.plugged,
    )
    return fit(task, config.training, config.seed, workdir)


def forward(
    model: Any,
    settings: Blocks,
    variables: Variables,
    batch: tuple[Array, Array],
    key: Array | None,
) -> tuple[Metrics, Variables]:
    values, mask = (array.astype(jnp.float32) for array in batch)
    if isinstance(model, PluginUNet):
        logits, changed = model.apply(variables, values, key)
    else:
        training = key is not None and not settings.freeze_norm
        logits, changed = model.apply(variables, values, training=training, mutable=["batch_stats"])
    loss = dice_loss(logits, mask)
    loss += settings.cross_entropy * optax.sigmoid_binary_cross_entropy(logits, mask).mean()
    return {"loss": loss, "dice": 1 - dice_loss(_HARD * logits, mask)}, dict(changed)


def augment(settings: Blocks, key: Array, batch: tuple[Array, Array]) -> tuple[Array, Array]:
    """Quarter turns about the depth axis, flips, gain, and slabs like those of a thin scan."""

    def one(key: Array, values: Array, mask: Array) -> tuple[Array, Array]:
        swap, flip_y, flip_x, thin, start, thickness, gain = jax.random.uniform(key, (7,))
        scaled = values.astype(jnp.float32) * (_LEAST_GAIN + _GAIN_RANGE * gain)
        both = jnp.stack([scaled, mask.astype(jnp.float32)])
        side = len(values)
        planes = jnp.arange(side) - start * side * 3 / 4  # counted from the slab's first
        slab_planes = _THINNEST_SLAB + thickness**2 * side * 3 / 4
        in_slab = (planes >= 0) & (planes < slab_planes)
        kept = (thin >= settings.thin) | in_slab
        both = both * kept[None, :, None, None]
        both = jnp.where(swap < _SWAP_SHARE, both.swapaxes(1, 3), both)
        both = jnp.where(flip_y < 0.5, both[:, ::-1], both)
        both = jnp.where(flip_x < 0.5, both[..., ::-1], both)
        return both[0], both[1]

    return jax.vmap(one)(jax.random.split(key, len(batch[0])), *batch)


def _load(sample: Sample, config: OctConfig) -> Bands:
    with open_scan(sample, config) as scan:
        shape = scan.shape[0], config.band.depth, scan.shape[2]
        stored = scratch_array(shape, [("value", np.float16), ("gland", bool)], like=sample)
        for plane, piece in zip(stored, scan.slices, strict=True):
            if piece.truth is None:
                raise AcquisitionError("training needs a mask, and its 'mask' cell is empty")
            plane["value"] = piece.band
            plane["gland"] = piece.into_band(piece.truth)
    gland_columns = np.argwhere(stored["gland"].any(axis=1))
    return Bands(stored["value"], stored["gland"], gland_columns)


def _draw_batch(side: int, count: int, bands: list[Bands], rng: np.random.Generator) -> Batch:
    """Half of the blocks are drawn near a gland. Past a scan's edge they are empty."""
    shape = count, side, bands[0].values.shape[1], side
    values = np.zeros(shape, np.float16)
    masks = np.zeros(shape, bool)
    for n in range(count):
        scan = bands[rng.integers(len(bands))]
        extent = np.array(scan.values.shape[::2])
        centre = rng.integers(extent)
        if len(scan.gland_columns) and rng.random() < _NEAR_GLAND_SHARE:
            centre = rng.choice(scan.gland_columns) + rng.integers(-side // 2, side // 2, 2)
        y, x = np.clip(centre - side // 2, 0, np.maximum(extent - side, 0))
        for blocks, source in ((values, scan.values), (masks, scan.mask)):
            block = source[y : y + side, :, x : x + side]
            blocks[n, : len(block), :, : block.shape[2]] = block
    return values, masks
