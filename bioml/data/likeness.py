"""Whether two images that look alike are one capture, or two captures of a still scene.

The size of their difference cannot tell, since JPEG changes an image more than a sensor's noise
does. Its kind can. JPEG rounds each coefficient of a block's cosine transform, and rounding never
swaps the order of two values; nor does another bit depth. Fresh noise swaps many.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from bioml.data.images import as_grey, resize
from bioml.data.samples import Sample

Grey = Float[np.ndarray, "_ _"]  # in levels from 0 to 255

_WHITE = 255
_BLOCK = 8  # the side of JPEG's blocks
FEWEST_BLOCKS = 4
_MOST_BLOCKS = 1024
_JPEG = frozenset({".jfif", ".jpe", ".jpeg", ".jpg"})
_OTHER_LOSSY = frozenset({".avif", ".gif", ".heic", ".heif", ".j2k", ".jp2", ".webp", ".wsq"})

# Rounding to whole levels moves the difference of two coefficients by 0.41 of a level (one sigma).
_ROUNDING = 1.6
_ZERO = 0.8  # A coefficient below this may be rounding alone.
_HALF_STEP = 1.5  # of JPEG's rounding, in units of its RMS error: a little under the root of 3
# These were set on real ears, palms, veins and prints. Most copies swap under 0.1% of their
# coefficients, and fresh noise of one grey level over 1%.
_MOST_SWAPPED = 0.003
_KERNEL_SLACK = 1.5  # Other resampling kernels differ by this many times what two of ours do.
_COMPRESSION_ERROR = 2.5  # levels (RMS) that JPEG of quality 50 leaves, seen at half the size
_ERROR_BY_DETAIL = 0.08  # and this share of the difference between neighbouring pixels
_COMPARED_SIDE = 512


class Picture(NamedTuple):
    grey: Grey
    clipped: Bool[np.ndarray, "_ _"]  # in any colour
    step: float  # between two neighbouring levels
    is_colour: bool
    suffix: str


def read_picture(sample: Sample) -> Picture:
    pixels = sample.pixels("RGB")
    is_colour = pixels.ndim == 3 and not np.array_equal(pixels[..., 0], pixels[..., :3][..., -1])
    if pixels.ndim == 3 and not is_colour:
        pixels = np.ascontiguousarray(pixels[..., 0])
    grey = _WHITE * as_grey(pixels)
    clipped = (grey <= 0) | (grey >= _WHITE)
    step = 1.0
    if pixels.dtype != np.uint8:
        step = np.clip(np.diff(np.unique(grey)).min(initial=1), 1 / 256, 1)
    elif is_colour:
        for colour in np.moveaxis(pixels[..., :3], -1, 0):
            clipped |= (colour == 0) | (colour == _WHITE)
    return Picture(grey, clipped, float(step), is_colour, suffix_of(sample))


def suffix_of(sample: Sample) -> str:
    return sample.source.suffix.lower() if isinstance(sample.source, Path) else ""


def blocks_of(image: np.ndarray) -> np.ndarray:
    """A view of JPEG's blocks, of shape (rows, columns, 8, 8)."""
    rows, columns = np.array(image.shape) // _BLOCK
    whole = image[: rows * _BLOCK, : columns * _BLOCK]
    return whole.reshape(rows, _BLOCK, columns, _BLOCK).swapaxes(1, 2)


def is_one_capture(first: Picture, second: Picture) -> bool:
    """Whether resampling, rounding and JPEG explain all that differs between the two."""
    smaller, larger = sorted((first, second), key=lambda picture: picture.grey.size)
    if smaller.grey.shape != larger.grey.shape:
        return _is_rescaled(smaller, larger) or _is_rescaled(larger, smaller)
    step = max(first.step, second.step)
    if np.abs(first.grey - second.grey).max() < step * 3 / 4:  # Only rounding differs.
        return True
    swapped = _share_swapped(first.grey, second.grey, first.clipped | second.clipped, step)
    if swapped is None:  # Clipping hides the noise, as in many live-scanned fingerprints.
        explained = first.suffix in _JPEG or second.suffix in _JPEG
    else:
        explained = swapped <= _MOST_SWAPPED
    return explained and distance(first.grey, second.grey) <= 1


def may_be_converted(copy: Picture, source: Picture) -> bool:
    """Whether the copy is in a form whose losses we cannot retrace, and the source is not.

    Frames of one burst are stored alike, so there the distance alone may decide.
    """
    made_grey = source.is_colour and not copy.is_colour
    return made_grey or (copy.suffix in _OTHER_LOSSY and copy.suffix != source.suffix)


def distance(first: Grey, second: Grey) -> float:
    """Their difference, whatever the contrast, where 1 is the most that compression leaves."""
    height, width = np.clip(np.minimum(first.shape, second.shape) // 2, 2, _COMPARED_SIDE)
    pair = np.stack([resize(image, height, width) for image in (first, second)])
    pair -= pair.mean(axis=(1, 2), keepdims=True)
    contrasts = pair.std(axis=(1, 2), keepdims=True)
    if not contrasts.all():
        return np.inf
    pair *= contrasts.min() / contrasts
    detail = np.hypot(_rms(np.diff(pair, axis=1)), _rms(np.diff(pair, axis=2)))
    return _rms(pair[0] - pair[1]) / (_COMPRESSION_ERROR + _ERROR_BY_DETAIL * detail)


def spectra(blocks: np.ndarray, side: int = _BLOCK) -> Float[np.ndarray, "frequencies blocks"]:
    """JPEG's coefficients of each block, for the lowest `side` frequencies in each direction."""
    from scipy.fft import dctn

    coefficients = dctn(blocks.reshape(-1, _BLOCK, _BLOCK), axes=(1, 2), norm="ortho")
    return coefficients[:, :side, :side].reshape(-1, side**2).T.copy()


def swaps(first: np.ndarray, second: np.ndarray) -> float:
    """Sort the blocks by each coefficient: how often do two `spectra` disagree on the order?"""
    contrasts = [np.sqrt(spectrum.var(axis=1).sum()) + _ZERO for spectrum in (first, second)]
    first = first * min(contrasts) / contrasts[0]
    second = second * min(contrasts) / contrasts[1]
    fine, coarse = sorted((first, second), key=lambda spectrum: np.sum(np.abs(spectrum) < _ZERO))
    # A frequency that one image has lost says nothing.
    kept = np.minimum(fine.std(axis=1), coarse.std(axis=1)) > _ZERO
    kept[0] = True
    fine = fine[kept]
    coarse = coarse[kept]
    tolerance = np.maximum(_ROUNDING, _HALF_STEP * np.std(fine - coarse, axis=1, keepdims=True))
    # Where rounding leaves the fine image's order open, the coarse one's decides.
    order = np.argsort(fine + coarse * _ROUNDING / (2 * tolerance), axis=1)
    rises = np.diff(np.take_along_axis(coarse, order, axis=1), axis=1)
    return float(np.mean(rises < -tolerance))


def _is_rescaled(copy: Picture, source: Picture) -> bool:
    versions = _resampled(source.grey, copy.grey.shape)
    sharp = next(versions)
    soft = resize(source.grey, *copy.grey.shape)
    step = 1 + _KERNEL_SLACK * _rms(sharp - soft) / _ROUNDING
    for version in chain((sharp, soft), versions):
        if distance(copy.grey, version) <= 1:
            clipped = copy.clipped | (version <= 0) | (version >= _WHITE)
            swapped = _share_swapped(copy.grey, version, clipped, step)
            if swapped is None or swapped <= _MOST_SWAPPED:
                return True
    return False


def _resampled(image: Grey, shape: tuple[int, ...]) -> Iterator[Grey]:
    """As the usual programs would scale it."""
    picture = Image.fromarray(image)
    height, width = shape
    kernels = Image.Resampling
    for kernel in (kernels.BICUBIC, kernels.LANCZOS, kernels.BOX, kernels.NEAREST):
        yield np.asarray(picture.resize((width, height), kernel))
    affine = partial(picture.transform, (width, height), Image.Transform.AFFINE)
    # OpenCV does not smooth before it shrinks.
    by_edges = (picture.width / width, 0, 0, 0, picture.height / height, 0)
    yield np.asarray(affine(by_edges, kernels.BILINEAR))
    yield np.asarray(affine(by_edges, kernels.BICUBIC))
    # SciPy maps the corner pixels' centres onto each other.
    across = (picture.width - 1) / max(width - 1, 1)
    down = (picture.height - 1) / max(height - 1, 1)
    by_centres = (across, 0, (1 - across) / 2, 0, down, (1 - down) / 2)
    yield np.asarray(affine(by_centres, kernels.BILINEAR))


def _share_swapped(first: Grey, second: Grey, clipped: np.ndarray, step: float) -> float | None:
    """None if too few blocks are free of clipping."""
    # Reducing one axis at a time is several times as fast.
    differs = blocks_of(first != second).max(axis=2).max(axis=2)
    is_clipped = blocks_of(clipped).max(axis=2).max(axis=2)
    rows, columns = np.nonzero(differs & ~is_clipped)
    if len(rows) < FEWEST_BLOCKS:
        return None
    stride = len(rows) // _MOST_BLOCKS + 1
    chosen = (rows[::stride], columns[::stride])
    return swaps(*(spectra(blocks_of(image)[chosen] / step) for image in (first, second)))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
