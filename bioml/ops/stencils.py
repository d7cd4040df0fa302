"""Differences, windows and sums for level sets, written so that XLA fuses them well."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
)

# arctan(x) / x on [0, 1] as a series in x^2, to 2e-8 (Abramowitz and Stegun, 4.4.49)
_ARCTAN = (
    1,
    -0.3333314528,
    0.1999355085,
    -0.1420889944,
    0.1065626393,
    -0.07528964,
    0.0429096138,
    -0.0161657367,
    0.0028662257,
)
_BANDS = 16  # of rows, which `total` adds together before it sums


def window_filter(kind: str, sigma: float) -> Callable[..., Array]:
    """Convolves a function of zero-padded images with the window, as a sum of separable parts."""
    radius = round(2 * sigma)
    offsets = np.arange(-radius, radius + 1)
    if kind == "gaussian":
        bell = np.exp(-0.5 * (offsets / sigma) ** 2)
        parts = [(bell, bell)]
    else:
        halves = np.sqrt(radius**2 - offsets**2).astype(int)
        parts = [(halves == half, np.abs(offsets) <= half) for half in np.unique(halves)]
    weight = sum(rows.sum() * columns.sum() for rows, columns in parts)

    def along(function: Callable[..., Array], arrays: Any, taps: np.ndarray, axis: int) -> Array:
        size = arrays[0].shape[axis] - 2 * radius
        terms = (
            tap * function(*(jax.lax.slice_in_dim(a, n, n + size, axis=axis) for a in arrays))
            for n, tap in enumerate(taps.tolist())
            if tap
        )
        return reduce(jnp.add, terms)

    def convolve(function: Callable[..., Array], *arrays: Array) -> Array:
        columns = (materialize(along(function, arrays, y / weight, 0)) for y, _ in parts)
        rows = (along(lambda a: a, [c], x, 1) for c, (_, x) in zip(columns, parts, strict=True))
        return reduce(jnp.add, rows)

    return convolve


def zero_padded(image: Array, margin: int) -> Array:
    return materialize(jnp.pad(image, margin))


def heaviside(level: Array, epsilon: Scalar) -> Array:
    """1/2 + arctan(level / epsilon) / pi. JAX 0.10's own arctan is wrong in 512-bit vectors."""
    size = jnp.abs(level)
    ratio = jnp.minimum(size, epsilon) / jnp.maximum(size, epsilon)
    angle = ratio * jnp.polyval(jnp.array(_ARCTAN[::-1]), ratio**2, unroll=len(_ARCTAN))
    return 0.5 + jnp.sign(level) * jnp.where(size > epsilon, np.pi / 2 - angle, angle) / np.pi


def shifted_views(image: Array, reach: int) -> Callable[[int, int], Array]:
    """A function that gives the image seen from so many rows and columns on. Edges are mirrored."""
    padded = zero_padded(image, reach)
    height, width = image.shape
    for n in range(reach):  # Writing the edges in place is far cheaper than selecting them.
        for edge, place in ((n, reach - 1 - n), (-1 - n, reach + n)):
            row = image[edge][None]
            column = jnp.pad(image[:, edge], reach, "symmetric")[:, None]
            top = place if edge >= 0 else place + height
            left = place if edge >= 0 else place + width
            padded = jax.lax.dynamic_update_slice(padded, materialize(row), (top, reach))
            padded = jax.lax.dynamic_update_slice(padded, materialize(column), (0, left))
    padded = materialize(padded)
    return lambda y, x: padded[reach + y : reach + y + height, reach + x : reach + x + width]


def neighbours(at: Callable[[int, int], Array], y: int = 0, x: int = 0) -> list[Array]:
    """Up, down, left and right."""
    return [at(y - 1, x), at(y + 1, x), at(y, x - 1), at(y, x + 1)]


def curvature_of(at: Callable[[int, int], Array]) -> Array:
    """The divergence of the unit normal, which is repeated past the edges."""
    terms = []
    for axis, side in product((0, 1), (-1, 1)):
        y, x = (side, 0) if axis == 0 else (0, side)
        up, down, left, right = neighbours(at, y, x)
        slopes = down - up, right - left
        normal = slopes[axis] * jax.lax.rsqrt(slopes[0] ** 2 + slopes[1] ** 2 + 1e-10)
        signs = np.full(normal.shape[axis], side / 2, np.float32)
        signs[0 if side < 0 else -1] *= -1  # The mirror has turned it round there.
        terms.append(normal * np.expand_dims(signs, 1 - axis))
    return reduce(jnp.add, terms)


def slope(image: Array) -> Array:
    up, down, left, right = neighbours(shifted_views(image, 1))
    return jnp.hypot(down - up, right - left) / 2


def total(function: Callable[..., Array], *images: Array) -> Array:
    """The sum of a function of the images. Adding bands of rows first makes it one fused loop."""
    rows = len(images[0]) // _BANDS
    bands = [
        function(*(image[n * rows : (n + 1) * rows] for image in images)) for n in range(_BANDS)
    ]
    rest = function(*(image[_BANDS * rows :] for image in images))
    return materialize(reduce(jnp.add, bands)).sum() + rest.sum()
