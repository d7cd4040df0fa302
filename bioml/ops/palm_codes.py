"""The classical palmprint codes, for images of shape (rows, columns).

Each gives a byte a cell: three bits of code, and `VALID` where the image has any texture.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped, UInt8

from bioml.ops.filters import correlate_bank, turned_axes
from bioml.ops.inputs import (
    as_image,
    check_at_least,
    check_count,
    require,
)
from bioml.ops.orientation import VALID

DIRECTIONS = 6
BITS = 3

_REACH = 3.0  # standard deviations of a filter that are kept
_ROUND_RADIUS = 8  # so that the FFT of a ROI has no large prime factor, which is slow
_NARROWEST = 0.5  # pixels; a narrower filter has too few taps to have a direction
_FAINTEST = 1e-4  # of the mean grey: far below one level in 255, and above the FFT's rounding
# Kong and Zhang's bits: those of two directions differ in one place for each step between them.
_COMPETITIVE_BITS = 0b000, 0b001, 0b011, 0b111, 0b110, 0b100


def competitive_code(
    image: Shaped[ArrayLike, "h w"],
    *,
    wavelength: float = 14.0,
    bandwidth: float = 1.5,
    cell: int = 4,
) -> UInt8[Array, "y x"]:
    """Code the direction of the darkest line, by Kong and Zhang (ICPR 2004), for `hamming_match`.

    Six real Gabor filters of zero mean, twice as long as wide, compete at the centre of each cell.
    The winner is written in three bits whose Hamming distance is the angular one, in sixths of a
    half turn. 16 is added where there is any texture. Edges are mirrored.

    Args:
        image: One grey image with any gain, in which 0 is black. Use `jax.vmap` for a batch.
        wavelength: Of the filters' wave, in pixels: about twice the width of a line.
        bandwidth: Of the filters at half their height, in octaves.
        cell: Side of a cell, in pixels.

    Example:
        >>> import jax
        >>> level = jnp.ones((16, 16)).at[10].set(0)
        >>> bin(jax.jit(competitive_code)(level)[2, 2] - VALID)
        '0b111'
    """
    check_at_least(_NARROWEST, wavelength=wavelength, bandwidth=bandwidth)
    check_count(1, cell=cell)
    frequency = 2 * np.pi / wavelength
    sigma = np.sqrt(2 * np.log(2)) * (2**bandwidth + 1) / (2**bandwidth - 1) / frequency
    across, along = _axes(_REACH * 2 * sigma)
    envelope = np.exp(-(4 * across**2 + along**2) / (8 * sigma**2))
    wave = np.cos(frequency * across)
    wave -= np.average(wave, axis=(1, 2), weights=envelope, keepdims=True)
    responses, textured = _respond(image, envelope * wave, cell)
    bits = jnp.array(_COMPETITIVE_BITS)[responses.argmin(axis=0)]
    return _code(bits, textured)


def ordinal_code(
    image: Shaped[ArrayLike, "h w"], *, across: float = 1.7, along: float = 6.5, cell: int = 4
) -> UInt8[Array, "y x"]:
    """Code which of two crossed lines is darker, by Sun et al. (CVPR 2005), for `hamming_match`.

    Bit n is set if an elongated Gaussian, turned n times 30 degrees from upright, covers darker
    skin than the one at a right angle to it. 16 is added where there is any texture. Edges are
    mirrored.

    Args:
        image: One grey image with any gain, in which 0 is black. Use `jax.vmap` for a batch.
        across: Sigma across a line, in pixels.
        along: Sigma along a line, in pixels. It must be the greater.
        cell: Side of a cell, in pixels.

    Example:
        >>> import jax
        >>> upright = jnp.ones((16, 16)).at[:, 10].set(0)
        >>> bin(jax.jit(ordinal_code)(upright)[2, 2] - VALID)
        '0b11'
    """
    check_at_least(_NARROWEST, across=across, along=along)
    check_count(1, cell=cell)
    require(along > across, f"along must be greater than across, not {along} against {across}")
    u, v = _axes(_REACH * along)
    lobes = np.exp(-((u / across) ** 2 + (v / along) ** 2) / 2)
    responses, textured = _respond(image, lobes[:BITS] - lobes[BITS:], cell)
    bits = jnp.sum((responses < 0) << jnp.arange(BITS)[:, None, None], axis=0)
    return _code(bits, textured)


def robust_line_code(
    image: Shaped[ArrayLike, "h w"], *, length: float = 16.0, width: float = 4.0, cell: int = 4
) -> UInt8[Array, "y x"]:
    """Code the direction of the darkest strip: RLOC, by Jia et al. (Pattern Recognition 41, 2008).

    It is for `pixel_to_area_match`. The modified finite Radon transform sums the image over six
    straight strips through the centre of each cell. The code is the darkest one's number, from 0
    for upright to 5, and 16 is added where there is any texture. Edges are mirrored. The paper
    draws its strips in whole pixels; here a pixel on a strip's edge counts in part.

    Args:
        image: One grey image with any gain, in which 0 is black. Use `jax.vmap` for a batch.
        length: Of a strip, in pixels. It must be the greater.
        width: Of a strip, in pixels.
        cell: Side of a cell, in pixels.

    Example:
        >>> import jax
        >>> level = jnp.ones((16, 16)).at[10].set(0)
        >>> int(jax.jit(robust_line_code)(level)[2, 2] - VALID)
        3
    """
    check_at_least(_NARROWEST, length=length, width=width)
    check_count(1, cell=cell)
    require(length > width, f"length must be greater than width, not {length} against {width}")
    across, along = _axes(np.hypot(length + 1, width + 1) / 2)
    strips = _covered(across, width) * _covered(along, length)
    strips /= strips.sum(axis=(1, 2), keepdims=True)
    responses, textured = _respond(image, strips - strips.mean(axis=0), cell)
    return _code(responses.argmin(axis=0), textured)


def _axes(reach: float) -> tuple[np.ndarray, np.ndarray]:
    return turned_axes(int(np.ceil(reach)), DIRECTIONS)


def _covered(distance: np.ndarray, size: float) -> np.ndarray:
    """The share of a pixel at that distance from the middle that lies within a band of `size`."""
    return np.clip(size / 2 + 0.5 - np.abs(distance), 0, 1)


def _respond(
    image: ArrayLike, kernels: np.ndarray, cell: int
) -> tuple[Float[Array, "n y x"], Array]:
    """Responses at the cells' centres to kernels of zero mean, and where they are not all 0."""
    pixels = as_image(image, smallest=cell // 2 + 1)
    centres = slice(cell // 2, None, cell)
    kernels = kernels / np.linalg.norm(kernels, axis=(1, 2)).mean()
    margin = -(kernels.shape[1] // 2) % _ROUND_RADIUS
    kernels = np.pad(kernels, ((0, 0), (margin, margin), (margin, margin)))
    responses = correlate_bank(pixels, kernels)[:, centres, centres]
    return responses, jnp.abs(responses).max(axis=0) > _FAINTEST * jnp.abs(pixels).mean()


def _code(bits: Array, textured: Array) -> Array:
    return jnp.where(textured, bits + VALID, 0).astype(jnp.uint8)
