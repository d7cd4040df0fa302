"""What misleads the finders: stripes and checks, which look like fingers, and specks.

A regular pattern makes peaks in a photo's spectrum. Those of a hand's own fingers are weaker, and
come from a small part of the photo.
"""

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import fft, ndimage

from bioml.data.images import resize

_SAMPLES = 60  # a side
_MEASURED_SIDE = 160  # pixels
_PERCENTILE = 67
FAINT_STRIPES = 0.11  # amplitude, over the image's deviation; no real hand tried reaches it
_FEWEST_CYCLES = 5  # along the shorter side; the hand's own shape has fewer
_PEAK_SIGMA = 1.0  # bins
_PEAK = 8  # times the usual power at that frequency

_SPECKED_SIDE = 320  # pixels, of the copy in which specks are sought
_SPECK = 7  # pixels across
_LINES = np.ones((1, _SPECK)), np.ones((_SPECK, 1)), np.eye(_SPECK), np.eye(_SPECK)[::-1]
_SPECK_DEPTH = 0.15  # of the brightest grey
_LEAST_SPECKED = 0.006  # share of the pixels
_TINY = 1e-12


def has_stripes(image: Float[np.ndarray, "h w"], amplitude: float = FAINT_STRIPES) -> bool:
    """Whether a third or more of the image shows a regular pattern of that amplitude or more."""
    rows, columns = np.array(image.shape) // _SAMPLES + 1
    samples = image[::rows, ::columns]
    least = amplitude * samples.std()
    steps = [np.percentile(abs(np.diff(samples, axis=axis)), _PERCENTILE) for axis in (0, 1)]
    if max(steps) <= least:  # A plain background is told sooner this way.
        return False
    small = Image.fromarray(image).resize((_MEASURED_SIDE, _MEASURED_SIDE), Image.Resampling.BOX)
    pattern = _pattern(np.asarray(small)[..., None])
    return bool(np.percentile(abs(pattern), _PERCENTILE) > least)


def without_stripes(picture: Image.Image) -> Image.Image:
    """It leaves a ghost of the pattern on the hand, so it serves only to find the hand."""
    pixels = np.atleast_3d(np.asarray(picture, np.float32))
    calm = np.maximum(pixels - _pattern(pixels), 0)
    if picture.mode == "F":
        return Image.fromarray(calm[..., 0])
    return Image.fromarray(np.minimum(calm, 255).astype(np.uint8))


def has_specks(image: Float[np.ndarray, "h w"]) -> bool:
    """Whether many points are darker than all that lies round them, as dust and noise make them."""
    zoom = min(1, _SPECKED_SIDE / max(image.shape))
    small = resize(image, *np.ceil(np.multiply(image.shape, zoom)))
    along_lines = [ndimage.grey_closing(small, footprint=line) for line in _LINES]
    depth = np.min(along_lines, axis=0) - small
    return bool(np.mean(depth > _SPECK_DEPTH * small.max()) > _LEAST_SPECKED)


def _pattern(pixels: Float[np.ndarray, "h w c"]) -> Float[np.ndarray, "h w c"]:
    """What Wiener's filter removes, if the signal is the power that all directions have."""
    shape = pixels.shape[:2]
    spectra = fft.rfft2(pixels - pixels.mean(axis=(0, 1)), axes=(0, 1))
    power = np.sum(abs(spectra) ** 2, axis=2)
    power = ndimage.gaussian_filter(power, _PEAK_SIGMA, mode=("wrap", "mirror")) + _TINY
    cycles = min(shape) * np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    rings = cycles.astype(int)
    usual = np.exp(ndimage.mean(np.log(power), rings, np.arange(rings.max() + 1)))
    # A photo's power falls with frequency, so a ring that rises holds a pattern that bends.
    usual[_FEWEST_CYCLES:] = np.fmin.accumulate(usual[_FEWEST_CYCLES:])
    removed = np.maximum(1 - _PEAK * usual[rings] / power, 0) * (rings >= _FEWEST_CYCLES)
    return np.asarray(
        fft.irfft2(spectra * removed[..., None].astype(np.float32), shape, axes=(0, 1))
    )
