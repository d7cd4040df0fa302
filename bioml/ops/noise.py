"""The level of white noise in an image of shape (rows, columns)."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Shaped

from bioml.ops.inputs import as_image
from bioml.ops.median import nth_largest

_DETAIL_NORM = 6.0  # of the kernel [1, -2, 1] x [1, -2, 1]
_MEDIAN_OF_UNIT_NOISE = 0.6745  # the median of |x| for a standard normal x
# The smallest blank regions, in windows: a square and two strips. Real OCT scans, whose noise is
# about one grey level in places, have flat squares of up to 3 x 3 windows by chance.
_BLANK_SHAPES = ((4, 4), (1, 16), (16, 1))
_BORDER = 2  # windows round a blank region that are left out with it: they may cross its edge


def estimate_noise(image: Shaped[ArrayLike, "h w"]) -> Float[Array, ""]:
    """The standard deviation of an image's white noise, for a denoiser or a threshold.

    It comes from the median size of the finest diagonal detail, in 3 x 3 windows at every second
    pixel. Regions that hold no data are left out: constant ones, repeated rows or columns, and
    pixels that are not finite. If nothing else is left, the noise is 0.

    Args:
        image: One grey image of at least 3 x 3, in any range. The result is in the same units.

    Example:
        >>> noise = 5 * jax.random.normal(jax.random.key(0), (128, 128))
        >>> round(float(estimate_noise(jnp.pad(noise, 100))))
        5
    """
    return _estimate(as_image(image, smallest=3))


@jax.jit
def _estimate(pixels: Array) -> Array:
    sizes = jnp.abs(jnp.diff(jnp.diff(pixels, 2, axis=0), 2, axis=1)[::2, ::2])
    measured = jnp.isfinite(sizes) & ~_near_blank(pixels)
    sizes = jnp.where(measured, sizes, 0)
    count = measured.sum()
    lower = nth_largest(sizes, count // 2)
    # Read back from the array, the two middle values have a gradient.
    is_larger = sizes > lower
    next_larger = jnp.min(sizes, where=is_larger, initial=jnp.inf)
    lower = jnp.max(sizes, where=~is_larger, initial=0)
    upper = jnp.where(is_larger.sum() > jnp.maximum(count - 1, 0) // 2, next_larger, lower)
    return (lower + upper) / 2 / (_DETAIL_NORM * _MEDIAN_OF_UNIT_NOISE)


def _near_blank(pixels: Array) -> Bool[Array, "y x"]:
    """The windows in or beside a region whose rows, or columns, are all the same."""
    same_rows = _all_in(pixels[1:] == pixels[:-1], (2, 3), stride=2)
    same_columns = _all_in(pixels[:, 1:] == pixels[:, :-1], (3, 2), stride=2)
    flat = same_rows | same_columns
    clear = jnp.ones_like(flat)
    for height, width in _BLANK_SHAPES:
        margins = (height - 1 + _BORDER,) * 2, (width - 1 + _BORDER,) * 2
        blank = _all_in(jnp.pad(flat, margins), (height, width))
        clear &= _all_in(~blank, (height + 2 * _BORDER, width + 2 * _BORDER))
    return ~clear


def _all_in(flags: Array, window: tuple[int, int], stride: int = 1) -> Array:
    """Whether all are true in each window, down the columns and then along the rows."""
    for shape, strides in (((window[0], 1), (stride, 1)), ((1, window[1]), (1, stride))):
        flags = jax.lax.reduce_window(flags, True, jnp.logical_and, shape, strides, "VALID")
    return flags
