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
from bioml.modalities.oct.config import Blocks, OctConfig
from bioml.modalities.oct.scans import open_scan
from bioml.modalities.oct.segment import plugin_network
from bioml.models.unet3d import UNet3D, dice_loss
from bioml.runtime.devices import on_devices
from bioml.runtime.errors import AcquisitionError, InputError
from bioml.runtime.progress import progress
from bioml.training.loop import Figures, Task, Variables, fit

Batch = tuple[np.ndarray, np.ndarray]
_VALIDATION_BATCHES = 4


class Bands(NamedTuple):
    """A flattened scan and its mask, mapped from scratch files; and the (y, x) of its glands."""

    values: np.ndarray
    mask: np.ndarray
    gland_columns: np.ndarray


def load_bands(samples: Sequence[Sample], config: OctConfig, remarks: list[str]) -> list[Bands]:
    """Of the scans that can be read. The others join `remarks`."""

    def load(sample: Sample) -> Bands | str:
        try:
            return _load(sample, config)
        except AcquisitionError as failure:
            return f"Left out of training: {sample.name}: {failure}"

    loaded = on_devices(load, samples)
    outcomes = [next(loaded) for _ in progress(samples, "Flattening scans")]
    remarks += [outcome for outcome in outcomes if isinstance(outcome, str)]
    return [outcome for outcome in outcomes if isinstance(outcome, Bands)]


def train_unet(
    config: OctConfig,
    training: list[Bands],
    validation: list[Bands],
    start: Variables | None,
    workdir: Path | None,
) -> Variables:
    dtype = jnp.bfloat16 if config.training.bfloat16 else jnp.float32
    unet = UNet3D(config.network.width, config.network.kind == "light", dtype)
    model: Any = plugin_network(config) if config.plugin else unet
    side = 16 if config.plugin else 4
    fresh = jax.jit(model.init)(jax.random.key(config.seed), jnp.zeros((1, side, side, side)))
    if start and jax.tree.map(np.shape, start) != jax.tree.map(np.shape, fresh):
        raise InputError(
            f"init_from: {config.init_from} has another network: "
            "set network.kind and .width as in it"
        )
    draw = partial(_draw_batch, config.blocks.side, config.training.batch)
    rng = np.random.default_rng(config.seed)
    task = Task(
        start or fresh,
        partial(forward, model, config.blocks),
        partial(draw, training),
        partial(augment, config.blocks),
        [draw(validation, rng) for _ in range(_VALIDATION_BATCHES if validation else 0)],
    )
    return fit(task, config.training, config.seed, workdir)


def forward(
    model: Any,
    settings: Blocks,
    variables: Variables,
    batch: tuple[Array, Array],
    training: bool,
) -> tuple[Figures, Variables]:
    values, mask = (array.astype(jnp.float32) for array in batch)
    logits, changed = model.apply(variables, values, training=training, mutable=["batch_stats"])
    logits = jnp.asarray(logits)
    loss = dice_loss(logits, mask)
    loss += settings.cross_entropy * optax.sigmoid_binary_cross_entropy(logits, mask).mean()
    return {"loss": loss, "dice": 1 - dice_loss(1e6 * logits, mask)}, dict(changed)


def augment(settings: Blocks, key: Array, batch: tuple[Array, Array]) -> tuple[Array, Array]:
    """Quarter turns about the depth axis, flips, gain, and slabs like those of a thin scan."""

    def one(key: Array, values: Array, mask: Array) -> tuple[Array, Array]:
        swap, flip_y, flip_x, thin, start, thickness, gain = jax.random.uniform(key, (7,))
        both = jnp.stack(
            [values.astype(jnp.float32) * (0.8 + 0.45 * gain), mask.astype(jnp.float32)]
        )
        side = len(values)
        planes = jnp.arange(side) - start * side * 3 / 4
        kept = (thin >= settings.thin) | (
            (planes >= 0) & (planes < 4 + thickness**2 * side * 3 / 4)
        )
        both = both * kept[None, :, None, None]
        # Speckle is not alike along y and x, and a scanner keeps its axes: so turn less often.
        both = jnp.where(swap < 0.25, both.swapaxes(1, 3), both)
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
            plane["value"], plane["gland"] = piece.band, piece.into_band(piece.truth)
    return Bands(stored["value"], stored["gland"], np.argwhere(stored["gland"].any(axis=1)))


def _draw_batch(side: int, count: int, bands: list[Bands], rng: np.random.Generator) -> Batch:
    """Half of the blocks are drawn near a gland. Past a scan's edge they are empty."""
    shape = count, side, bands[0].values.shape[1], side
    values, masks = np.zeros(shape, np.float16), np.zeros(shape, bool)
    for n in range(count):
        scan = bands[rng.integers(len(bands))]
        extent = np.array(scan.values.shape[::2])
        centre = rng.integers(extent)
        if len(scan.gland_columns) and rng.random() < 0.5:
            centre = rng.choice(scan.gland_columns) + rng.integers(-side // 2, side // 2, 2)
        y, x = np.clip(centre - side // 2, 0, np.maximum(extent - side, 0))
        for blocks, source in ((values, scan.values), (masks, scan.mask)):
            block = source[y : y + side, :, x : x + side]
            blocks[n, : len(block), :, : block.shape[2]] = block
    return values, masks
