"""Two-region level sets, for images of shape (rows, columns) in [0, 1].

The region is where the level is positive. A solver stops once its change falls to `tolerance`;
`changes` holds each iteration's, and nan for those that did not run.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Shaped

from bioml.ops.fusion import materialize

_GREYS = 255.0  # Li's weights are for eight-bit values.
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


class LevelSet(NamedTuple):
    mask: Bool[Array, "h w"]
    level: Float[Array, "h w"]
    means: Float[Array, " 2"]  # inside, outside
    energy: Float[Array, ""]
    converged: Bool[Array, ""]
    changes: Float[Array, " iterations"]


class BiasedLevelSet(NamedTuple):
    """The image is about `field` times `means`; `corrected` is the image over the field."""

    mask: Bool[Array, "h w"]
    level: Float[Array, "h w"]
    means: Float[Array, " 2"]
    field: Float[Array, "h w"]
    corrected: Float[Array, "h w"]
    energy: Float[Array, ""]
    converged: Bool[Array, ""]
    changes: Float[Array, " iterations"]


def chan_vese(
    image: Float[ArrayLike, "h w"],
    start: Shaped[ArrayLike, "h w"],
    *,
    length: float = 0.25,
    step: float = 0.5,
    iterations: int = 500,
    tolerance: float = 1e-3,
) -> LevelSet:
    """Chan and Vese's model, by Getreuer's semi-implicit scheme, from a level or a mask.

    The energy is the squared distance of each pixel from its region's mean, plus `length` times
    sum |grad H(level)|. The change is the level's, as a root mean square.
    """
    pixels = jnp.asarray(image, jnp.float32)
    whole = _sum(pixels)

    def region_means(level: Array) -> Array:
        area, inside = _sum(jnp.where(level > 0, 1.0, 0)), _sum(jnp.where(level > 0, pixels, 0))
        areas = jnp.stack([area, pixels.size - area])
        return jnp.stack([inside, whole - inside]) / jnp.maximum(areas, 1)

    def advance(level: Array) -> tuple[Array, Array]:
        inside, outside = materialize(region_means(level))
        up, down, left, right = _neighbours(level)
        weights = [
            jax.lax.rsqrt(1e-16 + (near - level) ** 2 + (across / 2) ** 2)
            for near, across in zip(
                (up, down, left, right), (right - left,) * 2 + (down - up,) * 2, strict=True
            )
        ]
        pull = sum(w * near for w, near in zip(weights, (up, down, left, right), strict=True))
        force = length * pull + (pixels - outside) ** 2 - (pixels - inside) ** 2
        inertia = (1 + level**2) / step
        moved = materialize((inertia * level + force) / (inertia + length * sum(weights)))
        return moved, jnp.sqrt(_sum((moved - level) ** 2) / level.size)

    # The scheme cannot move a flat level, so a mask's gets ripples.
    y, x = np.indices(pixels.shape)
    ripples = 0.5 + 0.4 * np.sin(0.63 * y + 0.3) * np.sin(0.63 * x + 0.3)
    level, converged, changes = _solve(advance, _as_level(start, ripples), iterations, tolerance)
    means = region_means(level)
    misfit = _sum((pixels - jnp.where(level > 0, means[0], means[1])) ** 2)
    energy = misfit + length * _sum(_slope(_heaviside(level, 1)))
    return LevelSet(level > 0, level, means, energy, converged, changes)


def chan_vese_with_bias(
    image: Float[ArrayLike, "h w"],
    start: Shaped[ArrayLike, "h w"],
    *,
    window: Literal["gaussian", "disc"] = "gaussian",
    sigma: float = 4.0,
    length: float = 0.001 * _GREYS**2,
    regularity: float = 1.0,
    step: float = 0.1,
    epsilon: float = 1.0,
    iterations: int = 200,
    tolerance: float = 1e-4,
) -> BiasedLevelSet:
    """The model of Li et al. (IEEE TIP 20(7), 2011), image = field x mean + noise.

    The energy is sum_i sum_y K(y - x) (255 (I(x) - field(y) mean_i))^2 M_i(x), plus `length` times
    sum |grad H(level)|, plus `regularity` times sum (|grad level| - 1)^2 / 2. The window K has a
    radius of 2 `sigma`. The change is the mean of |H(level) - H(last level)|.

    Unlike Li, we first fit the field to `start`: from a flat field, the first step is a global
    threshold, which forgets the start. The field is scaled to a mean of 1.
    """
    pixels = jnp.asarray(image, jnp.float32)
    local = _window(window, sigma)

    def fit_means(inside: Array, field: Array) -> tuple[Array, Array, Array]:
        linear, square = local(field), local(field**2)
        means = [
            _sum(linear * pixels * m) / (_sum(square * m) + 1e-12) for m in (inside, 1 - inside)
        ]
        return materialize(jnp.stack(means)), linear, square

    def fit_field(inside: Array, means: Array) -> Array:
        linear, square = (m[1] + (m[0] - m[1]) * inside for m in (means, means**2))
        return materialize(local(pixels * linear) / (local(square) + 1e-12))

    def advance(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        level, inside, field = state
        means, linear, square = fit_means(inside, field)
        preference = (means[0] - means[1]) * (2 * pixels * linear - means.sum() * square)
        up, down, left, right = _neighbours(level)
        norm = jax.lax.rsqrt((down - up) ** 2 + (right - left) ** 2 + 1e-10)
        normal_y, normal_x = _neighbours((down - up) * norm), _neighbours((right - left) * norm)
        curvature = (normal_y[1] - normal_y[0] + normal_x[3] - normal_x[2]) / 2
        dirac = epsilon / np.pi / (epsilon**2 + level**2)
        force = dirac * (_GREYS**2 * preference + length * curvature)
        force += regularity * (up + down + left + right - 4 * level - curvature)
        level = materialize(level + step * force)
        moved = materialize(_heaviside(level, epsilon))
        return (level, moved, fit_field(moved, means)), _sum(jnp.abs(moved - inside)) / level.size

    level = _as_level(start, 2)
    inside = _heaviside(level, epsilon)
    field = fit_field(inside, fit_means((level > 0) * 1.0, jnp.ones_like(pixels))[0])
    (level, inside, field), converged, changes = _solve(
        advance, (level, inside, field), iterations, tolerance
    )
    field /= field.mean() + 1e-12
    means, linear, square = fit_means(inside, field)
    constant = pixels**2 * local(jnp.ones_like(pixels))
    misfit = sum(
        _sum(share * (constant - 2 * mean * pixels * linear + mean**2 * square))
        for mean, share in zip(means, (inside, 1 - inside), strict=True)
    )
    energy = _GREYS**2 * misfit + length * _sum(_slope(inside))
    energy += regularity * _sum((_slope(level) - 1) ** 2) / 2
    corrected = pixels / jnp.maximum(field, 1e-6)
    return BiasedLevelSet(level > 0, level, means, field, corrected, energy, converged, changes)


def _solve(
    advance: Callable[[Any], tuple[Any, Array]], start: Any, iterations: int, tolerance: float
) -> tuple[Any, Array, Array]:
    def iterate(loop: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, change = advance(loop[0])
        return state, change <= tolerance, loop[2].at[loop[3]].set(change), loop[3] + 1

    state, converged, changes, _ = jax.lax.while_loop(
        lambda loop: ~loop[1] & (loop[3] < iterations),
        iterate,
        (start, jnp.array(False), jnp.full(iterations, jnp.nan), jnp.array(0)),
    )
    return state, converged, changes


def _window(kind: str, sigma: float) -> Callable[[Array], Array]:
    """Convolution with the window, as a sum of separable parts. Outside the image is 0."""
    radius = round(2 * sigma)
    offsets = np.arange(-radius, radius + 1)
    if kind == "gaussian":
        parts = [(np.exp(-0.5 * (offsets / sigma) ** 2),) * 2]
    else:
        halves = np.sqrt(radius**2 - offsets**2).astype(int)
        parts = [(halves == half, np.abs(offsets) <= half) for half in np.unique(halves)]
    total = sum(rows.sum() * columns.sum() for rows, columns in parts)

    def along(padded: Array, taps: np.ndarray, axis: int) -> Array:
        size = padded.shape[axis] - 2 * radius
        terms = (
            tap * jax.lax.slice_in_dim(padded, n, n + size, axis=axis)
            for n, tap in enumerate(taps.tolist())
            if tap
        )
        return materialize(reduce(jnp.add, terms))

    def convolve(image: Array) -> Array:
        padded = materialize(jnp.pad(materialize(image), radius))
        return reduce(jnp.add, (along(along(padded, y / total, 0), x, 1) for y, x in parts))

    return convolve


def _as_level(start: ArrayLike, height: ArrayLike) -> Array:
    start = jnp.asarray(start)
    return ((2 * start - 1) * height if start.dtype == bool else start).astype(jnp.float32)


def _heaviside(level: Array, epsilon: float) -> Array:
    """1/2 + arctan(level / epsilon) / pi. JAX 0.10's own arctan is wrong in 512-bit vectors."""
    size = jnp.abs(level)
    ratio = jnp.minimum(size, epsilon) / jnp.maximum(size, epsilon)
    angle = ratio * jnp.polyval(jnp.array(_ARCTAN[::-1]), ratio**2, unroll=len(_ARCTAN))
    return 0.5 + jnp.sign(level) * jnp.where(size > epsilon, np.pi / 2 - angle, angle) / np.pi


def _neighbours(image: Array) -> tuple[Array, Array, Array, Array]:
    """Up, down, left and right. Edges are repeated."""
    padded = materialize(jnp.pad(image, 1))
    y, x = jnp.indices(image.shape)
    return (
        jnp.where(y > 0, padded[:-2, 1:-1], image),
        jnp.where(y < image.shape[0] - 1, padded[2:, 1:-1], image),
        jnp.where(x > 0, padded[1:-1, :-2], image),
        jnp.where(x < image.shape[1] - 1, padded[1:-1, 2:], image),
    )


def _slope(image: Array) -> Array:
    up, down, left, right = _neighbours(image)
    return jnp.hypot(down - up, right - left) / 2


def _sum(image: Array) -> Array:
    """Folding the rows first lets the compiler fuse the sum with what it sums."""
    rows = len(image) // 16
    folded = reduce(jnp.add, (image[n * rows : (n + 1) * rows] for n in range(16)))
    return materialize(folded).sum() + image[16 * rows :].sum()
