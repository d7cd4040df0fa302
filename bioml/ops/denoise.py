"""BM3D (Dabov, Foi, Katkovnik and Egiazarian), for images of shape (rows, columns)."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.inputs import (
    Scalar,
    as_image,
    as_real,
    check_count,
    check_not_negative,
    require,
)
from bioml.ops.noise import estimate_noise

_PATCH = 8
_REFERENCES = 4  # along a tile's side; a tile's references share their candidates
_HARD_GROUP = 16  # the most patches in a stack, in the first stage
_WIENER_GROUP = 32  # and in the second
_THRESHOLD = 2.9  # in standard deviations of the noise
_HARD_LIMIT = 5.0  # the mean squared difference of similar patches, in noise variances
_WIENER_LIMIT = 0.7
_KAISER_BETA = 2.0  # of the window that blends the patches
_RELATIVE_FLOOR = 1e-6  # the least noise, as a share of the largest pixel: about float32's rounding
_ABSOLUTE_FLOOR = 1e-18  # the same for a black image; its square must not underflow
_WIENER_NOISE = 0.7  # The pilot estimate is smoother than the truth, so 1 would blur.
_einsum = partial(jnp.einsum, precision="highest")


def bm3d(
    image: Shaped[ArrayLike, "h w"],
    sigma: Scalar | None = None,
    *,
    step: int = 4,
    search: int = 12,
) -> Float[Array, "h w"]:
    """Remove white noise from an image while keeping its edges and texture.

    Each 8 x 8 reference patch is stacked with similar ones from around it. The first stage zeroes
    the stack's small wavelet coefficients. The second matches again on that result, and uses it for
    a Wiener filter. Unlike the original, the limits on similarity scale with `sigma`, and the
    threshold is 2.9 sigma.

    Args:
        image: One grey image, in any range. Use `jax.vmap` for a batch.
        sigma: The noise's standard deviation, in the image's units; by default `estimate_noise`'s.
            May be traced.
        step: Pixels between reference patches, from 1 to 8. Fewer is slower and a little better.
        search: Similar patches are sought at least this many pixels away.

    Example:
        >>> noise = jax.random.normal(jax.random.key(0), (16, 16))
        >>> bool(jax.jit(bm3d)(noise).std() < 0.5)
        True
    """
    noisy = as_image(image)
    check_count(1, step=step, search=search)
    require(step <= _PATCH, f"step must be at most {_PATCH}, or patches leave gaps, not {step}")
    if sigma is None:
        sigma = estimate_noise(noisy)
    else:
        check_not_negative(sigma=sigma)
    floor = _RELATIVE_FLOOR * jnp.abs(noisy).max() + _ABSOLUTE_FLOOR
    level = jnp.maximum(as_real(sigma, "sigma"), floor)
    mean = noisy.mean()
    noisy = (noisy - mean) / level
    basic = _stage(noisy, None, step, search)
    return mean + level * _stage(noisy, basic, step, search)


def _stage(noisy: Array, basic: Array | None, step: int, search: int) -> Array:
    """The first stage, or the second given the first's `basic` estimate. The noise is 1."""
    stride = _REFERENCES * step
    side = (_REFERENCES - 1) * step + 2 * search + _PATCH
    margin = search + _PATCH - step
    starts = [np.arange(0, size + _PATCH - step, stride) for size in noisy.shape]
    widths = [
        (margin, s[-1] + side - size - margin) for s, size in zip(starts, noisy.shape, strict=True)
    ]
    images = [jnp.pad(x, widths, mode="symmetric") for x in (noisy, basic) if x is not None]
    corners = np.stack(np.meshgrid(*starts, indexing="ij"), axis=-1).reshape(-1, 2)

    def tile(corner: Array) -> Array:
        regions = [jax.lax.dynamic_slice(x, corner, (side, side)) for x in images]
        return _filter_tile(regions[0], regions[-1], basic is not None, step, search)

    sums = jax.lax.map(tile, corners, batch_size=4)
    total, weight = (_add_squares(images[0].shape, corners, sums[:, n]) for n in range(2))
    inside = tuple(slice(margin, margin + size) for size in noisy.shape)
    return total[inside] / weight[inside]


def _filter_tile(noisy: Array, guide: Array, wiener: bool, step: int, search: int) -> Array:
    """The weighted sum of the tile's estimates, and the sum of their weights."""
    group = _WIENER_GROUP if wiener else _HARD_GROUP
    count = len(noisy) - _PATCH + 1
    places = search + step * np.arange(_REFERENCES)
    references = (count * places[:, None] + places).ravel()
    candidates = jnp.stack([guide[y : y + count] for y in range(_PATCH)], axis=-1)
    candidates = jnp.concatenate([candidates[:, x : x + count] for x in range(_PATCH)], axis=-1)
    candidates = candidates.reshape(-1, _PATCH**2)
    lengths = jnp.sum(candidates**2, axis=1)
    closeness = 2 * _einsum("rp,cp->rc", candidates[references], candidates) - lengths[None]
    # Among equals, as in a flat area, the reference itself must still come first.
    itself = jnp.arange(count**2)[None] == references[:, None]
    closeness, chosen = jax.lax.top_k(jnp.where(itself, jnp.inf, closeness), group)
    distances = (lengths[references, None] - closeness) / _PATCH**2
    similar = jnp.sum(distances < (_WIENER_LIMIT if wiener else _HARD_LIMIT), axis=1)
    haar = jnp.asarray(_haar_by_size(group))[similar]
    corners = jnp.stack(jnp.divmod(chosen, count), axis=-1).reshape(-1, 2)

    basis = _dct() if wiener else _wavelet()

    def spectra(region: Array) -> Array:
        patches = jax.vmap(lambda at: jax.lax.dynamic_slice(region, at, (_PATCH, _PATCH)))(corners)
        flat = _einsum("np,fp->nf", patches.reshape(-1, _PATCH**2), basis)
        return _einsum("rhg,rgf->rhf", haar, flat.reshape(-1, group, _PATCH**2))

    spectrum = spectra(noisy)
    if wiener:
        power = spectra(guide) ** 2
        gain = power / (power + _WIENER_NOISE)
    else:
        gain = (jnp.abs(spectrum) > _THRESHOLD).astype(jnp.float32)
    gain = gain.at[:, 0, 0].set(1)
    estimates = _einsum(
        "rgf,fp->rgp", _einsum("rhg,rhf->rgf", haar, gain * spectrum), np.linalg.inv(basis).T
    )
    weights = (haar[:, 0] > 0) / jnp.sum(gain**2, axis=(1, 2))[:, None]
    kaiser = np.kaiser(_PATCH, _KAISER_BETA)
    window = np.outer(kaiser, kaiser).astype(np.float32)
    weights = weights.reshape(-1, 1, 1) * window[None]
    parts = weights * estimates.reshape(weights.shape), weights
    return jnp.stack([_add_squares(noisy.shape, corners, part) for part in parts])


def _add_squares(shape: tuple[int, ...], corners: ArrayLike, squares: Array) -> Array:
    axes = jax.lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    return jax.lax.scatter_add(
        jnp.zeros(shape, squares.dtype), corners, squares, axes, mode="promise_in_bounds"
    )


def _dct() -> np.ndarray:
    """The orthonormal 2D DCT of a flattened patch."""
    n = np.arange(_PATCH)
    waves = np.cos(np.pi * np.outer(n, n + 0.5) / _PATCH)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves).astype(np.float32)


def _wavelet() -> np.ndarray:
    """The 2D biorthogonal spline wavelet 1.5 of a flattened patch, with rows of unit length."""
    taps = np.array([3, -3, -22, 22, 128, 128, 22, -22, -3, 3])
    low = np.eye(_PATCH)
    details = []
    while len(low) > 1:
        details.append(low[::2] - low[1::2])
        low = np.tensordot(taps, [np.roll(low, 4 - n, axis=0)[::2] for n in range(len(taps))], 1)
    waves = np.vstack([low, *details[::-1]])
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves).astype(np.float32)


def _haar_by_size(group: int) -> np.ndarray:
    """For each count of similar patches, the Haar transform of the largest power of two in it."""
    transforms = np.zeros((group + 1, group, group), np.float32)
    haar = np.ones((1, 1))
    while len(haar) <= group:
        transforms[len(haar) :, : len(haar), : len(haar)] = haar
        haar = np.vstack([np.kron(haar, [1, 1]), np.kron(np.eye(len(haar)), [1, -1])]) / 2**0.5
    return transforms
