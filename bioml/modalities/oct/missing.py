"""Find the parts of a B-scan that hold no measurement: padding, fill values and invalid marks."""

import numpy as np
from jaxtyping import Bool, Shaped

_INVALID = (
    1e30  # Exports mark invalid pixels with about the largest float; no intensity is near it.
)
_SOLID = 3  # pixels along the side of the smallest square that counts as a filled region
_SAMPLED = 4  # Every fourth column is enough to measure the speckle.


def mark_missing(bscan: Shaped[np.ndarray, "z x"]) -> Shaped[np.ndarray, "z x"]:
    """The B-scan itself if all of it was measured; otherwise as floats, with nan where it was not.

    A background that is clipped to black is constant too, but it is a measurement, and is kept.
    """
    missing = _blank_margins(bscan)[:, None] | _constant_columns(bscan)[None]
    if np.issubdtype(bscan.dtype, np.floating):
        missing |= ~(np.abs(bscan) < np.float32(_INVALID))
    if not missing.all():
        missing |= _filled(bscan, missing)
    if not missing.any():
        return bscan
    return np.where(missing, np.float32(np.nan), bscan).astype(np.float32)


def _blank_margins(bscan: np.ndarray) -> Bool[np.ndarray, " z"]:
    rows = np.arange(len(bscan))
    return (rows < _margin(bscan)) | (rows >= len(bscan) - _margin(bscan[::-1]))


def _margin(bscan: np.ndarray) -> int:
    """How many rows at the top repeat the first, if they end at once, as padding does."""
    if (bscan[0] != bscan[1]).any():
        return 0
    repeats = (bscan == bscan[0]).all(axis=1)
    if repeats.all():
        return len(bscan)
    count = int(repeats.argmin())
    fades_in = np.mean(bscan[count] == bscan[0]) > 0.5
    return 0 if fades_in else count


def _constant_columns(bscan: np.ndarray) -> Bool[np.ndarray, " x"]:
    return (bscan == bscan[0]).all(axis=0)


def _filled(bscan: np.ndarray, missing: np.ndarray) -> Bool[np.ndarray, "z x"]:
    """Regions of the lowest or highest value, if the speckle of the rest never comes near it."""
    filled = np.zeros_like(missing)
    values = bscan[~missing] if missing.any() else bscan
    for extreme in (values.min(), values.max()):
        at_extreme = bscan == extreme
        if not _has_solid_square(at_extreme):
            continue
        rest = np.where(missing | at_extreme, np.nan, bscan)[:, ::_SAMPLED]
        steps = np.abs(np.diff(rest, axis=0))
        steps = steps[steps > 0]
        if steps.size and np.nanmin(np.abs(rest - float(extreme))) > np.median(steps):
            filled |= at_extreme
    return filled


def _has_solid_square(mask: np.ndarray) -> bool:
    for _ in range(_SOLID - 1):
        mask = mask[1:] & mask[:-1]
        mask = mask[:, 1:] & mask[:, :-1]
    return bool(mask.any())
