"""Up to 2 KB of each image, by which its possible copies are looked up in near linear time."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from PIL import Image

from bioml.data.images import as_grey, to_picture
from bioml.data.likeness import FEWEST_BLOCKS, blocks_of, spectra, swaps

_SIDE = 16  # of a thumbnail
_INDEXED = 5  # frequencies a side by which thumbnails are looked up
_NEIGHBOURS = 12
_MOST_JUDGED = 4  # look-alikes of one image, so that a long burst takes linear time
# How far thumbnails of copies lie apart (RMS), measured on real ears, palms, veins and prints.
_FARTHEST = 0.5  # as a share of their contrast
_JPEG_LEVELS = 0.8  # grey levels in a large image
_JPEG_LEVELS_BY_SIDE = 50  # and this many more, divided by the image's shorter side
_RESCALING_BY_SIDE = 8  # a share of the contrast, divided likewise
_SURELY_FRESH = 0.015  # the share of swaps among the few coefficients kept here
_FLAT = 0.1  # grey levels of contrast, below which a thumbnail shows only rounding


@dataclass(frozen=True, eq=False, slots=True)
class Signature:
    """What is kept of an image to find its copies. A volume's is `Signature(sample.digest)`."""

    digest: str
    shape: tuple[int, ...] = ()
    contrast: float = 0.0  # in grey levels; the thumbnail has mean 0 and deviation 1
    thumbnail: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    coefficients: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)


def signature(pixels: np.ndarray) -> Signature | None:
    """None for a blank image: those fail anyway, and are not copies of each other."""
    grey = pixels if pixels.dtype == np.uint8 and pixels.ndim == 2 else to_picture(as_grey(pixels))
    if grey.min() == grey.max():
        return None
    digest = hashlib.sha256(grey.tobytes()).hexdigest()
    thumbnail = _thumbnail(grey)
    contrast = float(thumbnail.std())
    if contrast < _FLAT:
        return Signature(digest)
    thumbnail = ((thumbnail - thumbnail.mean()) / contrast).astype(np.float16)
    return Signature(
        digest, grey.shape, contrast, thumbnail, _coefficients(grey).astype(np.float16)
    )


def look_alikes(signatures: Sequence[Signature], formats: Sequence[str]) -> dict[int, list[int]]:
    """The pairs of indices that are as near as copies are, listed under the first of each."""
    known = [index for index, found in enumerate(signatures) if found.contrast]
    if len(known) < 2:
        return {}
    from scipy.spatial import KDTree

    keys = np.array([_low_frequencies(signatures[index].thumbnail) for index in known])
    # The search may pass over a neighbour that is not 1 + eps times as near as those it gives.
    gaps, places = KDTree(keys).query(keys, _NEIGHBOURS, eps=2, distance_upper_bound=_FARTHEST)
    alike = defaultdict(set)
    for own, own_gaps, own_places in zip(known, gaps, places, strict=True):
        first = signatures[own]
        near = []
        for gap, place in zip(own_gaps.tolist(), own_places.tolist(), strict=True):
            if gap > _FARTHEST or (other := known[place]) == own:
                continue
            second = signatures[other]
            limit = _limit(first, second)
            if gap > limit or (apart := _apart(first.thumbnail, second.thumbnail)) > limit:
                continue
            stored_alike = first.shape == second.shape and formats[own] == formats[other]
            if not (stored_alike and _has_fresh_noise(first, second)):
                near.append((apart, other))
        for _, other in sorted(near)[:_MOST_JUDGED]:
            alike[min(own, other)].add(max(own, other))
    return {index: sorted(others) for index, others in alike.items()}


def _limit(first: Signature, second: Signature) -> float:
    """How far apart the thumbnails would be at most, were the images copies."""
    side = min(*first.shape, *second.shape)
    limit = (_JPEG_LEVELS + _JPEG_LEVELS_BY_SIDE / side) / min(first.contrast, second.contrast)
    if first.shape != second.shape:
        limit += _RESCALING_BY_SIDE / side
    return min(limit, _FARTHEST)


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first.astype(np.float32) - second)) / _SIDE


def _has_fresh_noise(first: Signature, second: Signature) -> bool:
    """A coarse form of the test of `likeness`, which spares reading a burst's frames again."""
    pair = np.stack([first.coefficients, second.coefficients], dtype=np.float32)
    pair = pair[..., ~np.isnan(pair).any(axis=(0, 1))]
    return pair.shape[-1] >= FEWEST_BLOCKS and swaps(*pair) > _SURELY_FRESH


def _coefficients(grey: np.ndarray) -> Float[np.ndarray, "4 blocks"]:
    """The lowest frequencies of blocks all over the image; NaN for a clipped block."""
    blocks = blocks_of(grey)
    down, across = (count // _SIDE + 1 for count in blocks.shape[:2])
    pixels = blocks[::down, ::across].reshape(-1, blocks.shape[-1] ** 2)
    coefficients = spectra(pixels.astype(np.float32), side=2)
    coefficients[:, ((pixels == 0) | (pixels == 255)).any(axis=1)] = np.nan
    return coefficients


def _thumbnail(grey: np.ndarray) -> Float[np.ndarray, "side side"]:
    picture = Image.fromarray(grey)
    # Averaging whole boxes first is several times as fast.
    down, across = (max(1, side // (3 * _SIDE)) for side in grey.shape)
    reduced = picture.reduce((across, down)).convert("F")
    whole = (0, 0, picture.width / across, picture.height / down)
    return np.asarray(reduced.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, whole))


def _low_frequencies(thumbnail: Float[np.ndarray, "side side"]) -> Float[np.ndarray, " key"]:
    """Scaled so that two keys are never farther apart than their thumbnails (RMS)."""
    from scipy.fft import dctn

    spectrum = dctn(thumbnail.astype(np.float32), norm="ortho")
    return spectrum[:_INDEXED, :_INDEXED].ravel() / _SIDE
