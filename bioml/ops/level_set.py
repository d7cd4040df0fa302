"""Two-region level sets, for images of shape (rows, columns) in [0, 1].

The region is where the level is positive. A solver stops once its change falls to `tolerance`;
`changes` holds each iteration's, and nan for those that did not run.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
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
    whole = pixels.sum()

    def region_means(level: Array) -> Array:
        area = _sum(lambda level: jnp.where(level > 0, 1.0, 0), level)
        inside = _sum(lambda level, pixels: jnp.where(level > 0, pixels, 0), level, pixels)
        areas = jnp.stack([area, pixels.size - area])
        return jnp.stack([inside, whole - inside]) / jnp.maximum(areas, 1)

    def advance(level: Array) -> tuple[Array, Array]:
        inside, outside = materialize(region_means(level))
        at = _shifts(level, 1)
        # Read from the frame, the old level leaves its own memory free for the new.
        level, (up, down, left, right) = at(0, 0), _neighbours(at)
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
        return moved, jnp.sqrt(_sum(lambda a, b: (a - b) ** 2, moved, level) / level.size)

    # The scheme cannot move a flat level, so a mask's gets ripples.
    y, x = np.indices(pixels.shape)
    ripples = 0.5 + 0.4 * np.sin(0.63 * y + 0.3) * np.sin(0.63 * x + 0.3)
    level, converged, changes = _solve(advance, _as_level(start, ripples), iterations, tolerance)
    means = region_means(level)
    misfit = jnp.sum((pixels - jnp.where(level > 0, means[0], means[1])) ** 2)
    energy = misfit + length * jnp.sum(_slope(_heaviside(level, 1)))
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
    local, framed = _window(window, sigma), partial(_framed, margin=round(2 * sigma))
    framed_pixels = framed(pixels)
    all_ones, all_pixels = (
        local(lambda a: a, framed(jnp.ones_like(pixels))),
        local(lambda a: a, framed_pixels),
    )

    def fit_means(inside: Array, field: Array) -> tuple[Array, Array, Array]:
        """The means, and the image times K * field, and K * field^2."""
        field = framed(field)
        linear, square = materialize((pixels * local(lambda a: a, field), local(jnp.square, field)))
        top, bottom = (
            jnp.stack(
                [_sum(jnp.multiply, part, inside), _sum(lambda a, m: a - a * m, part, inside)]
            )
            for part in (linear, square)
        )
        return materialize(top / (bottom + 1e-12)), linear, square

    def fit_field(inside: Array, means: Array) -> Array:
        (inner, outer), inside = means, framed(inside)
        top = outer * all_pixels + (inner - outer) * local(jnp.multiply, framed_pixels, inside)
        bottom = outer**2 * all_ones + (inner**2 - outer**2) * local(lambda a: a, inside)
        return materialize(top / (bottom + 1e-12))

    def advance(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        level, inside, field = state
        means, linear, square = fit_means(inside, field)
        preference = (means[0] - means[1]) * (2 * linear - means.sum() * square)
        at = _shifts(level, 2)
        level, curvature = at(0, 0), _curvature(at)
        dirac = epsilon / np.pi / (epsilon**2 + level**2)
        force = dirac * (_GREYS**2 * preference + length * curvature)
        force += regularity * (sum(_neighbours(at)) - 4 * level - curvature)
        level = materialize(level + step * force)
        moved = materialize(_heaviside(level, epsilon))
        change = _sum(lambda a, b: jnp.abs(a - b), moved, inside) / level.size
        return (level, moved, fit_field(moved, means)), change

    level = _as_level(start, 2)
    inside = _heaviside(level, epsilon)
    field = fit_field(inside, fit_means((level > 0) * 1.0, jnp.ones_like(pixels))[0])
    (level, inside, field), converged, changes = _solve(
        advance, (level, inside, field), iterations, tolerance
    )
    field /= field.mean() + 1e-12
    means, linear, square = fit_means(inside, field)
    constant = pixels**2 * all_ones
    misfit = sum(
        jnp.sum(share * (constant - 2 * mean * linear + mean**2 * square))
        for mean, share in zip(means, (inside, 1 - inside), strict=True)
    )
    energy = _GREYS**2 * misfit + length * jnp.sum(_slope(inside))
    energy += regularity * jnp.sum((_slope(level) - 1) ** 2) / 2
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


def _window(kind: str, sigma: float) -> Callable[..., Array]:
    """Convolves a function of framed images with the window, as a sum of separable parts."""
    radius = round(2 * sigma)
    offsets = np.arange(-radius, radius + 1)
    if kind == "gaussian":
        parts = [(np.exp(-0.5 * (offsets / sigma) ** 2),) * 2]
    else:
        halves = np.sqrt(radius**2 - offsets**2).astype(int)
        parts = [(halves == half, np.abs(offsets) <= half) for half in np.unique(halves)]
    total = sum(rows.sum() * columns.sum() for rows, columns in parts)

    def along(function: Callable[..., Array], arrays: Any, taps: np.ndarray, axis: int) -> Array:
        size = arrays[0].shape[axis] - 2 * radius
        terms = (
            tap * function(*(jax.lax.slice_in_dim(a, n, n + size, axis=axis) for a in arrays))
            for n, tap in enumerate(taps.tolist())
            if tap
        )
        return reduce(jnp.add, terms)

    def convolve(function: Callable[..., Array], *arrays: Array) -> Array:
        columns = (materialize(along(function, arrays, y / total, 0)) for y, _ in parts)
        rows = (along(lambda a: a, [c], x, 1) for c, (_, x) in zip(columns, parts, strict=True))
        return reduce(jnp.add, rows)

    return convolve


def _framed(image: Array, margin: int) -> Array:
    return materialize(jnp.pad(image, margin))


def _as_level(start: ArrayLike, height: ArrayLike) -> Array:
    start = jnp.asarray(start)
    return ((2 * start - 1) * height if start.dtype == bool else start).astype(jnp.float32)


def _heaviside(level: Array, epsilon: float) -> Array:
    """1/2 + arctan(level / epsilon) / pi. JAX 0.10's own arctan is wrong in 512-bit vectors."""
    size = jnp.abs(level)
    ratio = jnp.minimum(size, epsilon) / jnp.maximum(size, epsilon)
    angle = ratio * jnp.polyval(jnp.array(_ARCTAN[::-1]), ratio**2, unroll=len(_ARCTAN))
    return 0.5 + jnp.sign(level) * jnp.where(size > epsilon, np.pi / 2 - angle, angle) / np.pi


def _shifts(image: Array, reach: int) -> Callable[[int, int], Array]:
    """A function that gives the image seen from so many rows and columns on. Edges are mirrored."""
    padded, (height, width) = _framed(image, reach), image.shape
    for n in range(reach):  # Writing the edges in place is far cheaper than selecting them.
        for edge, place in ((n, reach - 1 - n), (-1 - n, reach + n)):
            row, column = image[edge][None], jnp.pad(image[:, edge], reach, "symmetric")[:, None]
            top, left = (place + size * (edge < 0) for size in image.shape)
            padded = jax.lax.dynamic_update_slice(padded, materialize(row), (top, reach))
            padded = jax.lax.dynamic_update_slice(padded, materialize(column), (0, left))
    padded = materialize(padded)
    return lambda y, x: padded[reach + y : reach + y + height, reach + x : reach + x + width]


def _neighbours(at: Callable[[int, int], Array], y: int = 0, x: int = 0) -> list[Array]:
    """Up, down, left and right."""
    return [at(y - 1, x), at(y + 1, x), at(y, x - 1), at(y, x + 1)]


def _curvature(at: Callable[[int, int], Array]) -> Array:
    """The divergence of the unit normal, which is repeated past the edges."""
    terms = []
    for axis, side in product((0, 1), (-1, 1)):
        up, down, left, right = _neighbours(at, *((side, 0), (0, side))[axis])
        slopes = down - up, right - left
        normal = slopes[axis] * jax.lax.rsqrt(slopes[0] ** 2 + slopes[1] ** 2 + 1e-10)
        signs = np.full(normal.shape[axis], side / 2, np.float32)
        signs[0 if side < 0 else -1] *= -1  # The mirror has turned it round there.
        terms.append(normal * np.expand_dims(signs, 1 - axis))
    return reduce(jnp.add, terms)


def _slope(image: Array) -> Array:
    up, down, left, right = _neighbours(_shifts(image, 1))
    return jnp.hypot(down - up, right - left) / 2


def _sum(function: Callable[..., Array], *images: Array) -> Array:
    """Of a function of the images. Folding the rows first lets the compiler do it in one loop."""
    rows = len(images[0]) // 16
    *bands, rest = (
        function(*(image[n * rows : (n + 1) * rows if n < 16 else None] for image in images))
        for n in range(17)
    )
    return materialize(reduce(jnp.add, bands)).sum() + rest.sum()
