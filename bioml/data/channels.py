"""Arrays of pixels as they are stored: their channels, and the value that stands for white."""

import numpy as np
from jaxtyping import Shaped
from PIL import Image

BIT_DEPTHS = (1, 8, 10, 12, 14, 16)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow
_OVERSHOOT = 1.25  # Lanczos resampling overshoots a sharp edge by less.
_DARKEST_EIGHT_BIT = 16  # Fractions that all lie below this are no eight-bit image.


def white_level(pixels: np.ndarray) -> float:
    """The top of the least bit depth that holds the values, so that 12 bits in 16 are not dim.

    Fractions may overshoot it a little, as resampling leaves them.
    """
    brightest = float(pixels.max())
    whites = [2**bits - 1 for bits in BIT_DEPTHS]
    white = next((white for white in whites if brightest <= white), brightest)
    passed = max((white for white in whites if white < brightest), default=0)
    overshoots = brightest <= passed * _OVERSHOOT or 1 < brightest < _DARKEST_EIGHT_BIT
    if overshoots and pixels.dtype.kind == "f" and (pixels != np.round(pixels)).any():
        # A few pixels may be clipped, but no whole region.
        return max(passed, float(np.percentile(pixels, 99)))
    return white


def is_grey(pixels: Shaped[np.ndarray, "h w channels"]) -> bool:
    """Whether all channels are the same."""
    first = pixels[..., 0]
    others = range(1, pixels.shape[2])
    return all(np.array_equal(first, pixels[..., n], equal_nan=True) for n in others)


def luma(pixels: Shaped[np.ndarray, "h w *channels"]) -> Shaped[np.ndarray, "h w"]:
    """Grey or RGB as grey, in the same range."""
    if pixels.ndim == 2:
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:  # rounded as a file's would be
        return np.asarray(Image.fromarray(pixels).convert("L"))
    if is_grey(pixels):
        return pixels[..., 0]
    return _like(pixels, pixels @ _LUMA)


def on_black(pixels: Shaped[np.ndarray, "h w channels"]) -> Shaped[np.ndarray, "h w colours"]:
    """Grey or RGB without its last channel, alpha: transparent parts become black."""
    colours = pixels[..., :-1]
    alpha = pixels[..., -1:]
    opaque = white_level(alpha)
    if alpha.min() >= opaque:
        return colours
    if alpha.any() and not colours.any():  # A mask painted in black would vanish.
        return np.repeat(alpha, colours.shape[2], axis=2)
    return _like(pixels, colours * (alpha / np.float32(opaque)))


def _like(pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whole numbers stay whole."""
    return values if pixels.dtype.kind in "fb" else np.round(values).astype(pixels.dtype)
