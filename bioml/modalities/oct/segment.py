"""From a stream of bands to a stream of gland probabilities, and on to masks."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from more_itertools import chunked, peekable
from skimage.filters import threshold_otsu

from bioml.models.adapter import Adapter, Variables
from bioml.models.unet3d_stream import LAG, REACH, Stream, Weights, advance, start_stream
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.devices import on_devices
from bioml.runtime.errors import InputError

Plane = Float[np.ndarray, "depth x"]

MARGIN = 8  # empty planes and columns round a scan, as round the slabs that training saw
OTSU_BLOCK = 80  # planes and columns that share a threshold
_PLANES_AT_ONCE = 32
_WIDEST_TILE = 512
_STEP = 64  # Widths are multiples of this, so that few shapes are ever compiled.
_HALO = 20  # planes of context on either side of a slab
_SLAB = 56  # planes of output from one call
_PLUGIN_STEP = 16  # A plug-in's widths are multiples of this, so that it can pool four times.


def unet_probabilities(weights: Weights, bands: Iterable[Plane], count: int) -> Iterator[Plane]:
    """The network's output on the whole band of `count` planes, inside an empty margin.

    Columns go in tiles that overlap by the network's reach, so they too leave no seams.
    """
    planes = peekable(bands)
    depth, width = planes.peek().shape
    length, padded_width = with_margin(count, width)
    starts, tile = _tiles(padded_width)
    streams = [_start_stream(weights, depth, tile) for _ in starts]
    empty = np.zeros((depth, padded_width), np.float32)
    padded = itertools.chain(unet_input(planes, count), itertools.repeat(empty))

    def run(slab: np.ndarray, n: int) -> np.ndarray:
        columns = slab[..., starts[n] : starts[n] + tile]
        streams[n], result = _advance(weights, streams[n], columns, length)
        return np.asarray(result)

    def outputs() -> Iterator[Plane]:
        for group in chunked(padded, _PLANES_AT_ONCE):
            slab = np.stack(group)
            joined = np.empty_like(slab)
            results = on_devices(partial(run, slab), range(len(starts)))
            for start, result in zip(starts, results, strict=True):
                skip = REACH if start else 0
                joined[..., start + skip : start + tile] = result[..., skip:]
            yield from joined[..., MARGIN : MARGIN + width]

    return itertools.islice(outputs(), MARGIN + LAG, MARGIN + LAG + count)


def unet_input(bands: Iterable[Plane], count: int) -> Iterator[Plane]:
    """`count` bands in their empty margin, which is wider at the far ends."""
    planes = peekable(bands)
    depth, width = planes.peek().shape
    length, padded_width = with_margin(count, width)
    empty = np.zeros((depth, padded_width), np.float32)
    yield from itertools.repeat(empty, MARGIN)
    for plane in planes:
        yield np.pad(plane, ((0, 0), (MARGIN, padded_width - width - MARGIN)))
    yield from itertools.repeat(empty, length - count - MARGIN)


def with_margin(count: int, width: int) -> tuple[int, int]:
    """The B-scans and the columns of `unet_input`."""
    return 4 * math.ceil(count / 4) + 2 * MARGIN, _STEP * math.ceil((width + 2 * MARGIN) / _STEP)


def by_slabs(
    function: Callable[[np.ndarray], Array], bands: Iterable[np.ndarray], count: int
) -> Iterator[np.ndarray]:
    """Apply a function of a volume slab by slab. It must reach no further than `_HALO` planes.

    The first and last planes are repeated past the ends.
    """
    planes = peekable(bands)
    size = _SLAB + 2 * _HALO
    window = [planes.peek()] * _HALO
    for start in range(0, count, _SLAB):
        window += itertools.islice(planes, size - len(window))
        window += window[-1:] * (size - len(window))
        result = np.asarray(function(np.array(window, np.float32)))
        slab = result[_HALO:-_HALO]
        yield from slab[: count - start]
        window = window[_SLAB:]


@dataclass(frozen=True)
class PluginUNet:
    """A user's module, on blocks without a channel axis."""

    adapter: Adapter

    def init(self, key: Array, blocks: Array) -> Variables:
        return {"params": {}, **self.adapter.init(key, blocks[..., None])}

    def apply(
        self, variables: Variables, blocks: Array, key: Array | None = None
    ) -> tuple[Array, Variables]:
        logits, changed = self.adapter.apply(variables, blocks[..., None], key)
        if logits.size != blocks.size:
            raise InputError("the plugin must give one logit for each voxel: mend it")
        return logits.reshape(blocks.shape), changed


@partial(jax.jit, static_argnums=0)
def plugin_probabilities(network: PluginUNet, variables: Variables, slab: Array) -> Array:
    width = slab.shape[2]
    padded = jnp.pad(slab, ((0, 0), (0, 0), (0, -width % _PLUGIN_STEP)))
    logits, _ = network.apply(variables, padded[None])
    return jax.nn.sigmoid(logits[0, ..., :width])


def binarize(
    probabilities: Iterable[Plane], threshold: float | str
) -> Iterator[Bool[np.ndarray, "depth x"]]:
    """By a fixed threshold, or by Otsu's in each block."""
    if not isinstance(threshold, str):
        yield from (plane > threshold for plane in probabilities)
        return
    for group in chunked(probabilities, OTSU_BLOCK):
        count = math.ceil(group[0].shape[1] / OTSU_BLOCK)
        blocks = np.array_split(np.stack(group), count, axis=2)
        yield from np.concatenate([_otsu(block) for block in blocks], axis=2)


def _otsu(block: np.ndarray) -> np.ndarray:
    """Otsu splits even pure background, so the upper class must be more likely gland than not."""
    above = block > threshold_otsu(block.ravel())
    is_gland = above.any() and block[above].mean() > 0.5
    return above if is_gland else np.zeros_like(above)


def _tiles(width: int) -> tuple[list[int], int]:
    """The starts, and the common width, of tiles on the pooling grid that cover `width`."""
    if width <= _WIDEST_TILE:
        return [0], width
    overlap = 2 * REACH
    fewest = (width - overlap) / (_WIDEST_TILE - overlap)
    count = 2 * math.ceil(fewest / 2)  # an even number
    tile = _STEP * math.ceil(((width - overlap) / count + overlap) / _STEP)
    return [min(n * (tile - overlap), width - tile) for n in range(count)], tile


_start_stream = jax.jit(start_stream, static_argnums=(1, 2))


@partial(tuned_jit, donate_argnums=1)
def _advance(
    weights: Weights, stream: Stream, planes: Array, length: Array
) -> tuple[Stream, Array]:
    stream, logits = advance(weights, stream, planes, length)
    return stream, jax.nn.sigmoid(logits)
