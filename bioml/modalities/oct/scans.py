"""A sample as a stream of flattened bands, with whatever truth it has."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bioml import ops
from bioml.data.samples import Encoded, Sample
from bioml.data.volumes import open_volume
from bioml.modalities.oct.config import Band, OctConfig
from bioml.modalities.oct.missing import mark_missing
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.surface import flatten
from bioml.runtime.errors import AcquisitionError

_SMALLEST_SIDE = 9
_LOSSY = ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".heic", ".heif", ".avif"
_STEP = 128  # B-scans are padded to multiples of this, so that few shapes are ever compiled.


class Slice(NamedTuple):
    """One B-scan: the row at which each column's band starts, the band, and the true mask."""

    bscan: np.ndarray
    top: Int[np.ndarray, " x"]
    band: Float[np.ndarray, "depth x"]
    truth: Bool[np.ndarray, "z x"] | None

    def into_band(self, image: np.ndarray) -> np.ndarray:
        rows = self.top + np.arange(len(self.band))[:, None]
        inside = (rows >= 0) & (rows < len(image))
        return np.take_along_axis(image, rows.clip(0, len(image) - 1), axis=0) * inside

    def out_of_band(self, mask: Bool[np.ndarray, "depth x"]) -> Bool[np.ndarray, "z x"]:
        image = np.zeros(self.bscan.shape, bool)
        rows, columns = np.nonzero(mask)
        rows = rows + self.top[columns]
        inside = (rows >= 0) & (rows < len(image))
        image[rows[inside], columns[inside]] = True
        return image


class Scan(NamedTuple):
    shape: tuple[int, ...]
    slices: Iterator[Slice]


@contextmanager
def open_scan(sample: Sample, config: OctConfig) -> Iterator[Scan]:
    with ExitStack() as files:
        pairs: Iterator[tuple[np.ndarray, np.ndarray | None]]
        if isinstance(sample.source, Phantom):
            shape: tuple[int, ...] = sample.source.shape
            pairs = sample.source.bscans()
        else:
            assert isinstance(sample.source, Path | np.ndarray | Encoded)
            shape, bscans = files.enter_context(open_volume(sample.source, config.axes))
            masks: Iterator[np.ndarray | None] = itertools.repeat(None)
            if sample.mask is not None:
                if isinstance(sample.mask, Path) and _is_jpeg(sample.mask):
                    raise AcquisitionError(
                        "its mask is JPEG, which smears outlines: save it as PNG"
                    )
                mask = files.enter_context(open_volume(sample.mask, config.axes))
                if mask.shape != shape:
                    raise AcquisitionError(f"its shape is {shape}, but its mask's is {mask.shape}")
                masks = map(_as_mask, mask.bscans)
            pairs = zip(bscans, masks, strict=False)
        if min(shape[1:]) < _SMALLEST_SIDE:
            raise AcquisitionError(
                f"B-scans of {shape[1]} x {shape[2]} are too small: check 'axes'"
            )
        yield Scan(shape, (_slice(config.band, *pair) for pair in pairs))


def _is_jpeg(file_or_folder: Path) -> bool:
    files = [file_or_folder, *file_or_folder.glob("*")]
    return any(file.suffix.lower() in _LOSSY for file in files)


def _as_mask(plane: np.ndarray) -> Bool[np.ndarray, "z x"]:
    if np.count_nonzero(plane) > plane.size / 2:
        raise AcquisitionError("its mask marks most of a B-scan: all but the glands must be 0")
    return plane != 0


def _slice(settings: Band, bscan: np.ndarray, truth: np.ndarray | None) -> Slice:
    padded = np.pad(mark_missing(bscan), [(0, -side % _STEP) for side in bscan.shape], "edge")
    top, band = jax.device_get(_prepare(settings, padded, np.array(bscan.shape, np.int32)))
    return Slice(bscan, top[: bscan.shape[1]], band[:, : bscan.shape[1]], truth)


@partial(jax.jit, static_argnums=0)
def _prepare(settings: Band, bscan: Array, size: Array) -> tuple[Array, Array]:
    top, band = flatten(bscan, size, depth=settings.depth)
    if settings.bm3d:
        # Mirrored, the padding has the noise of the scan itself.
        folded = jnp.arange(band.shape[1]) % (2 * size[1])
        band = band[:, jnp.minimum(folded, 2 * size[1] - 1 - folded)]
        # Neighbouring columns share their speckle, which would pass for signal.
        band = ops.bm3d(band, ops.estimate_noise(band[:, ::3]))
    return top, band
