"""What tells a square of a palm's skin from any other image."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import fft, ndimage

from bioml.data.images import resize
from bioml.modalities.palm.finder import network
from bioml.modalities.palm.quality import Measures, measure

_LEAST_VERDICT = -2.0  # logits; real ROIs lie near 5, and photos of whole hands near -12
_CLOSE_CALL = 3.5  # logits, within which turned and mirrored views are judged too
_SURE_VERDICT = 2.2  # logits, which the middle of an ear or a finger seldom passes
_RIMS_PER_SIDE = 6
_BLACK = 0.05  # of the mean brightness
_PADDING_EDGE = 2  # pixels
_MOST_PADDING = 0.25  # share of the image

# Ears and fingers, which the judge can mistake for palms, have stronger edges and less even detail.
_USUAL_EDGES = 4.8  # the strong slopes over the median detail
_USUAL_EVENNESS = 0.48  # the detail of the smooth patches over that of the textured ones
_SHADED_TO_FLAT = 0.65, 0.85  # the dark parts over the bright: an ear or a finger is never flat
_MOST_ODDNESS = 0.62  # Deep creases are strong edges too, so a sure judge prevails.
_PENALTY = 8  # logits, for a measure that is e times worse than usual
_PATCH = 8  # pixels of the judge's image. A rim of one patch may be background.

# Where the judge is unsure, two sums of measures tell ears and fingers from palms. Their limits
# lie just past the real ROIs of docs/palm.md.
_UNSURE_VERDICT = 3.3  # logits
_DOUBT_PER_LOGIT = 0.08
_MOST_LIKE_EAR = -0.15
_MOST_LIKE_FINGER = 1.84
_MEASURED_SIDE = 128

# A fingerprint's ridges, too fine for the judge to see, make a peak in the spectrum.
_USUAL_PEAK = 1.5  # its height over the trough before it
_SPECTRUM_SIDE = 256
_FEWEST_CYCLES = 8  # across the image
_BANDS_PER_OCTAVE = 3

# Detail is the median deviation in a band of frequencies.
_LEAST_FINE_DETAIL = 5e-4  # over the brightness
_MOST_FINE_TO_COARSE = 1.5  # Sensor noise has more.

# Creases are dark lines across the hand. The tendons of its back make as many bright ones.
_CREASE_SIGMAS = 1.5, 4.5  # pixels, across a line and along it


def is_roi(image: Float[np.ndarray, "h w"]) -> bool:
    """Whether the whole image is a ready-made ROI."""
    verdict, needed = _judged(image)
    return verdict > needed and not _is_ear_or_finger(image, verdict)


def is_skin(roi: Float[np.ndarray, "h w"]) -> bool:
    """Whether a square that was cut from a hand's shape shows a palm's skin."""
    verdict, needed = _judged(roi)
    return verdict > needed


def _judged(image: np.ndarray) -> tuple[float, float]:
    """The judge's verdict, and the one that an image as odd as this needs."""
    small = _shrunk(image)
    inner = np.asarray(small)[_PATCH:-_PATCH, _PATCH:-_PATCH]
    oddness = min(_oddness(inner), _MOST_ODDNESS)
    oddness += np.log(max(_spectral_peak(image) / _USUAL_PEAK, 1))
    needed = _LEAST_VERDICT + _PENALTY * oddness
    verdict = _verdict([np.asarray(network.as_input(small))])
    if abs(verdict - needed) < _CLOSE_CALL:
        verdict = _turned_verdict(small)
    return verdict, float(needed)


def is_spoilt_roi(image: Float[np.ndarray, "h w"]) -> bool:
    """Whether it is surely skin in the middle, and could be as a whole.

    A ROI's rim may hold the thumb's folds, or the black with which an extractor pads a photo.
    """
    black = _padding(image)
    if black.mean() > _MOST_PADDING or _spectral_peak(image) > _USUAL_PEAK:
        return False
    filled = np.where(black, np.median(image), image)
    rows, columns = (slice(rim, -rim) for rim in np.array(image.shape) // _RIMS_PER_SIDE)
    middle, whole = (_turned_verdict(_shrunk(part)) for part in (image[rows, columns], filled))
    return middle > _SURE_VERDICT and whole > _LEAST_VERDICT and not _is_ear_or_finger(image, whole)


def has_creases(roi: Float[np.ndarray, "128 128"]) -> bool:
    """Whether there is any texture but noise, as there is not on a silhouette."""
    sharp, soft, softer = (
        ndimage.gaussian_filter(roi, sigma, truncate=3)[8:-8:2, 8:-8:2] for sigma in (1, 2, 4)
    )
    fine = _median_deviation(sharp - soft)
    coarse = _median_deviation(soft - softer)
    return bool(_LEAST_FINE_DETAIL * softer.mean() < fine < _MOST_FINE_TO_COARSE * coarse)


def dark_to_bright(roi: Float[np.ndarray, "128 128"]) -> float:
    """How much stronger its darkest level lines are than its brightest."""
    logarithm = np.log(roi + 0.02 * roi.mean())
    lines = ndimage.gaussian_filter(logarithm, _CREASE_SIGMAS, order=(2, 0), mode="nearest")
    bright, dark = np.percentile(lines[8:-8, 8:-8], [2, 98])
    return float(dark / max(-bright, 1e-9))


def _is_ear_or_finger(image: np.ndarray, verdict: float) -> bool:
    if verdict > _UNSURE_VERDICT:
        return False
    padding = _padding(image)
    filled = np.where(padding, np.median(image), image) if padding.any() else image
    excess = _excess(measure(resize(filled, _MEASURED_SIDE, _MEASURED_SIDE)))
    needed = excess / _DOUBT_PER_LOGIT
    # The verdict at hand may be of one view alone, so a refusal also takes that of all four.
    return verdict < needed and _turned_verdict(_shrunk(image)) < needed


def _excess(m: Measures) -> float:
    """An ear has deep shadows and smooth folds. A finger is faint, and its lines run along it."""
    like_ear = m.shadow + 0.2 * (m.contrast + m.shading) - 30 * m.spots - 0.1 * m.noise
    like_finger = m.square - 0.3 * m.contrast
    return float(max(like_ear - _MOST_LIKE_EAR, like_finger - _MOST_LIKE_FINGER))


def _padding(image: np.ndarray) -> np.ndarray:
    black = image < _BLACK * image.mean()
    return ndimage.binary_dilation(black, iterations=_PADDING_EDGE) if black.any() else black


def _shrunk(image: np.ndarray) -> Image.Image:
    whole = Image.fromarray(image.astype(np.float32, copy=False))
    return whole.resize((network.JUDGED_SIDE, network.JUDGED_SIDE), reducing_gap=3)


def _turned_verdict(small: Image.Image) -> float:
    view = np.asarray(network.as_input(small))
    turned = np.rot90(view)
    return _verdict([view, view[::-1], turned, turned[:, ::-1]])


def _verdict(views: list[np.ndarray]) -> float:
    """The judge's mean logit."""
    return float(network.as_verdict(network.run("judge", np.stack(views))).mean())


def _oddness(square: Float[np.ndarray, "side side"]) -> float:
    soft, softer = (ndimage.gaussian_filter(square, sigma) for sigma in (1, 2))
    tiny = 1e-6 * square.max() + 1e-12
    slopes = np.hypot(*np.gradient(soft))
    edges = (np.percentile(slopes, 95) + tiny) / (np.median(abs(soft - softer)) + tiny)
    count = len(square) // _PATCH
    patches = (square - soft).reshape(count, _PATCH, count, _PATCH)
    smooth, textured = np.percentile(np.sqrt(np.mean(patches**2, axis=(1, 3))), [20, 90]) + tiny
    excesses = edges / _USUAL_EDGES, _USUAL_EVENNESS * textured / smooth
    dark, bright = np.percentile(softer, [3, 97]) + tiny
    shading = np.interp(dark / bright, _SHADED_TO_FLAT, [1, 0])
    return float(shading * np.log(np.maximum(excesses, 1)).sum())


def _spectral_peak(image: Float[np.ndarray, "h w"]) -> float:
    """Of amplitude times frequency, which for skin is level or falls."""
    side = min(*image.shape, _SPECTRUM_SIDE)
    square = resize(image, side, side)
    window, frequencies, bands = _spectrum_layout(side)
    amplitudes = frequencies * abs(fft.rfft2((square - square.mean()) * window))
    means = ndimage.mean(amplitudes, bands, np.arange(bands[0, -1])) + 1e-9
    return float(means.max() / means[: means.argmax() + 1].min())


@lru_cache(maxsize=4)
def _spectrum_layout(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A window, each bin's cycles across the image, and the number of its band."""
    window = np.outer(np.hanning(side), np.hanning(side)).astype(np.float32)
    cycles = side * np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side))
    octaves = np.log2(np.maximum(cycles, 1) / _FEWEST_CYCLES)
    return window, cycles, np.floor(_BANDS_PER_OCTAVE * octaves).astype(int)


def _median_deviation(values: np.ndarray) -> float:
    return float(np.median(abs(values - np.median(values))))
