"""Orientation codes of dark lines, for images of shape (rows, columns)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Shaped, UInt8

from bioml.ops.filters import correlate_bank, gaussian_blur, turned_axes
from bioml.ops.inputs import (
    Scalar,
    as_image,
    as_mask,
    check_count,
    check_finite,
    check_static,
    require,
)
from bioml.ops.marks import unmarked

CODE_BITS = 4
VALID = 1 << CODE_BITS
_ORIENTATIONS = 6
_FAINTEST = 2e-4  # Far below one grey level in 255: only clipped or painted areas are this flat.
_REACH = 3.2  # standard deviations of a line filter that are kept
_NARROWEST = 0.3  # pixels; a narrower line filter is 0 beside its centre, and so cannot be normed
_BLACK_OFFSET = 0.02  # share of the mean added before the log, so that noise in black stays small
_TINY = 1e-12
_CODE_SHARPNESS = 1.5  # of the softmax over orientations
_DESCRIPTOR_SHARPNESS = 2.0
_POOLING = 0.42  # cells: a Gaussian of this sigma is one cell wide at half its height

PHASE_LEVELS = 16
PHASE_PLANES = 5
_FINE_POOLING, _FINE_SURROUND = 1.7, 8.0  # sigmas, in pixels
_COARSE_POOLING, _COARSE_SURROUND = 3.2, 12.0


def line_responses(
    image: Shaped[ArrayLike, "h w"],
    *,
    across: float,
    along: float,
    orientations: int = _ORIENTATIONS,
) -> Float[Array, "orientations h w"]:
    """Measure how much each pixel looks like a dark line, at each of several orientations.

    The filters are second derivatives across elongated Gaussians, of zero mean and unit norm.
    Responses are positive on dark lines. The first is to vertical ones. Edges are mirrored.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        across: Sigma across the line, in pixels: about half of its width.
        along: Sigma along the line, in pixels.
        orientations: Number of directions, spread over half a turn.

    Example:
        >>> upright = jnp.ones((16, 16)).at[:, 8].set(0)
        >>> respond = jax.jit(lambda image: line_responses(image, across=1.0, along=3.0))
        >>> int(respond(upright)[:, 8, 8].argmax())
        0
    """
    pixels = as_image(image)
    _check_widths(across, along)
    check_count(1, orientations=orientations)
    radius = int(np.ceil(_REACH * max(across, along)))
    u, v = turned_axes(radius, orientations)
    u, v = u / across, v / along
    envelope = np.exp(-(u**2 + v**2) / 2)
    balance = np.sum(envelope * u**2, (1, 2), keepdims=True) / envelope.sum((1, 2), keepdims=True)
    kernels = envelope * (u**2 - balance)
    kernels /= np.linalg.norm(kernels, axis=(1, 2), keepdims=True)
    return correlate_bank(pixels, kernels)


def orientation_code(
    image: Shaped[ArrayLike, "h w"], *, across: float = 1.7, along: float = 5.0, cell: int = 4
) -> UInt8[Array, "y x"]:
    """Make a compact template of how an image's lines run, for `elastic_match`.

    Each cell gets four bits, and a fifth, of value 16, if it has any texture. Orientations compete
    through a softmax at each pixel, which makes faint and deep lines count alike. The bits are the
    signs of cos 2t, sin 2t, cos 4t and sin 4t under that distribution, pooled over the cell, less
    half of the surroundings'.

    Args:
        image: One grey image with any gain, in which 0 is black. Use `jax.vmap` for a batch.
        across: As in `line_responses`, in pixels.
        along: As in `line_responses`, in pixels.
        cell: Side of a cell, in pixels.

    Example:
        >>> jax.jit(orientation_code)(jnp.eye(16)).shape
        (4, 4)
    """
    check_count(1, cell=cell)
    pixels = as_image(image, smallest=cell // 2 + 1)
    _check_widths(across, along)
    moments, textured = _line_moments(pixels, across, along, _CODE_SHARPNESS)
    centres = slice(cell // 2, None, cell)
    pooled = jax.vmap(lambda m: gaussian_blur(m, sigma=_POOLING * cell)[centres, centres])(moments)
    signs = pooled > 0.5 * jax.vmap(lambda m: gaussian_blur(m, sigma=2.0))(pooled)
    bits = jnp.sum(signs * (1 << jnp.arange(CODE_BITS))[:, None, None], axis=0)
    return jnp.where(textured[centres, centres], bits | VALID, 0).astype(jnp.uint8)


def phase_code(
    image: Shaped[ArrayLike, "h w"], *, across: float = 1.7, along: float = 3.5
) -> UInt8[Array, "5 y x"]:
    """Make a template of how an image's lines run that can still be turned, for `pose_match`.

    It starts from the four values whose signs `orientation_code` keeps, less all of their
    surroundings'. A byte holds the angle of (cos 2t, sin 2t) in its low half, and that of
    (cos 4t, sin 4t) in its high half, in sixteenths of a turn. 0 stands for a place without
    texture, or under dirt, lettering or another mark that stands out from the rest.

    Each plane has a byte for every 4 x 4 pixels. Plane 2y + x holds the fine code from row 2y + 1
    and column 2x + 1 on, so that four give every second pixel. The fifth holds a smoother code, at
    the places of the first.

    Args:
        image: One grey image with any gain, in which 0 is black. Use `jax.vmap` for a batch.
        across: As in `line_responses`, in pixels.
        along: As in `line_responses`, in pixels.

    Example:
        >>> jax.jit(phase_code)(jnp.eye(16)).shape
        (5, 4, 4)
    """
    pixels = as_image(image, smallest=4)
    _check_widths(across, along)
    logarithm = _logarithm(pixels)
    responses = line_responses(logarithm, across=across, along=along)
    moments, textured = _moments(responses, _CODE_SHARPNESS)
    height, width = (side // 4 * 4 for side in pixels.shape)
    places = np.s_[..., 1:height:2, 1:width:2]
    clean = unmarked(logarithm, responses[places])
    valid = textured[places] & clean

    def blurred(maps: Array, sigma: float) -> Array:
        return jax.vmap(lambda one: gaussian_blur(one, sigma=sigma))(maps)

    def code(pooled: Array, surround: float) -> Array:
        cos2, sin2, cos4, sin4 = pooled - blurred(pooled, surround / 2)
        byte = _phase_level(cos2, sin2) + PHASE_LEVELS * _phase_level(cos4, sin4)
        return jnp.where(valid, jnp.maximum(byte, 1), 0).astype(jnp.uint8)

    pooled = blurred(moments, _FINE_POOLING)[places] * clean[None]
    smoother = blurred(pooled, np.sqrt(_COARSE_POOLING**2 - _FINE_POOLING**2) / 2)
    fine = code(pooled, _FINE_SURROUND)
    coarse = code(smoother, _COARSE_SURROUND)
    return jnp.stack([*(fine[y::2, x::2] for y, x in np.ndindex(2, 2)), coarse[::2, ::2]])


def line_descriptors(
    image: Shaped[ArrayLike, "h w"],
    mask: Shaped[ArrayLike, "h w"],
    *,
    across: float = 1.2,
    along: float = 4.5,
) -> Float[Array, "4 y x"]:
    """Make a soft template of how an image's lines run, for `strip_match`.

    At every second pixel, it holds the four values whose signs `orientation_code` would keep.
    Their local mean is 0 and their local norm about 1, so that products of two compare faint and
    deep lines alike. They are 0 outside the mask and where the image is flat.

    Args:
        image: One grey image with any gain, in which 0 is black. Use `jax.vmap` for a batch.
        mask: Where the object is.
        across: As in `line_responses`, in pixels.
        along: As in `line_responses`, in pixels.

    Example:
        >>> jax.jit(line_descriptors)(jnp.eye(16), jnp.ones((16, 16), bool)).shape
        (4, 8, 8)
    """
    pixels = as_image(image)
    inside = as_mask(mask, pixels)
    _check_widths(across, along)
    moments, textured = _line_moments(pixels, across, along, _DESCRIPTOR_SHARPNESS)
    valid = textured & inside
    pooled = jax.vmap(lambda m: gaussian_blur(m * valid, sigma=1.4)[::2, ::2])(moments)
    pooled -= jax.vmap(lambda m: gaussian_blur(m, sigma=4.0))(pooled)
    pooled *= valid[None, ::2, ::2]
    energy = gaussian_blur(jnp.sum(pooled**2, axis=0), sigma=3.0)
    return pooled * jax.lax.rsqrt(energy + 0.1 * energy.mean() + _TINY)[None]


def _check_widths(across: Scalar, along: Scalar) -> None:
    check_static(across=across, along=along)
    check_finite(across=across, along=along)
    require(
        np.all(np.minimum(across, along) >= _NARROWEST),
        f"across and along must be at least {_NARROWEST} pixels, not {across} and {along}",
    )


def _phase_level(cos: Array, sin: Array) -> Array:
    """The angle in whole levels, by comparisons: under `tuned_jit`, `arctan` is wrong."""
    half = PHASE_LEVELS // 2
    below = sin < 0
    borders = np.pi * np.arange(1, half) / half
    passed = ((sin * float(np.cos(b)) > cos * float(np.sin(b))) != below for b in borders)
    return sum((border.astype(jnp.int32) for border in passed), start=half * below)


def _logarithm(pixels: Array) -> Array:
    return jnp.log(jnp.maximum(pixels + _BLACK_OFFSET * pixels.mean(), 0) + _TINY)


def _line_moments(
    pixels: Array, across: float, along: float, sharpness: float
) -> tuple[Float[Array, "4 h w"], Bool[Array, "h w"]]:
    return _moments(line_responses(_logarithm(pixels), across=across, along=along), sharpness)


def _moments(
    responses: Float[Array, "6 h w"], sharpness: float
) -> tuple[Float[Array, "4 h w"], Bool[Array, "h w"]]:
    """The means of cos 2t, sin 2t, cos 4t and sin 4t, and where there is texture to judge by."""
    spread = jnp.sqrt(jnp.maximum(responses.var(axis=0), _TINY**2))
    shares = jax.nn.softmax(sharpness * responses / (spread[None] + _TINY), axis=0)
    angles = np.pi * np.arange(_ORIENTATIONS) / _ORIENTATIONS
    harmonics = np.array([wave(n * angles) for n in (2, 4) for wave in (np.cos, np.sin)])
    return jnp.einsum("co,oyx->cyx", harmonics, shares, precision="highest"), spread > _FAINTEST
