"""Two-region level sets, for images of shape (rows, columns) in [0, 1].

The region is where the level is positive. A solver stops once its change falls to `tolerance`;
`changes` holds each iteration's, and nan for those that did not run. Only forward-mode
differentiation works.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float, Shaped

from bioml.ops.fusion import materialize
from bioml.ops.inputs import (
    Scalar,
    as_array,
    as_image,
    check_count,
    check_not_negative,
    check_positive,
    check_shape,
    check_static,
    is_traced,
    require,
)
from bioml.ops.stencils import (
    curvature_of,
    heaviside,
    neighbours,
    shifted_views,
    slope,
    total,
    window_filter,
    zero_padded,
)

_GREYS = 255.0  # Li's weights are for eight-bit values.
_START_HEIGHT = 2.0  # of the level that a mask becomes in Li's model
_TINY = 1e-12


class LevelSet(NamedTuple):
    """What `chan_vese` found.

    Args:
        mask: The region: where the level is positive.
        level: The level set function. As `start`, it resumes the solver.
        means: The mean grey level inside the region, and outside it.
        energy: The model's energy at the end.
        converged: Whether the change fell to the tolerance.
        changes: Each iteration's change, and nan for those that did not run.

    Example:
        >>> jax.eval_shape(chan_vese, jnp.eye(8), jnp.eye(8)).changes.shape
        (500,)
    """

    mask: Bool[Array, "h w"]
    level: Float[Array, "h w"]
    means: Float[Array, " 2"]
    energy: Float[Array, ""]
    converged: Bool[Array, ""]
    changes: Float[Array, " iterations"]


class BiasedLevelSet(NamedTuple):
    """What `chan_vese_with_bias` found: all that a `LevelSet` holds, and two images more.

    Args:
        field: The bias field, with a mean of 1. The image is about this times its region's mean.
        corrected: The image divided by the field.

    Example:
        >>> jax.eval_shape(chan_vese_with_bias, jnp.eye(8), jnp.eye(8)).field.shape
        (8, 8)
    """

    mask: Bool[Array, "h w"]
    level: Float[Array, "h w"]
    means: Float[Array, " 2"]
    field: Float[Array, "h w"]
    corrected: Float[Array, "h w"]
    energy: Float[Array, ""]
    converged: Bool[Array, ""]
    changes: Float[Array, " iterations"]


def chan_vese(
    image: Shaped[ArrayLike, "h w"],
    start: Shaped[ArrayLike, "h w"],
    *,
    length: Scalar = 0.25,
    step: Scalar = 0.5,
    iterations: int = 500,
    tolerance: Scalar = 1e-3,
) -> LevelSet:
    """Divide an evenly lit image into two regions with a smooth outline: Chan and Vese's model.

    The energy is the squared distance of each pixel from its region's mean, plus `length` times
    sum |grad H(level)|. It is minimised by Getreuer's semi-implicit scheme.

    Args:
        image: One grey image in [0, 1]. Use `jax.vmap` for a batch.
        start: A rough mask of any type, 0 outside; or a level, negative outside.
        length: The cost of each pixel of outline. May be traced.
        step: The time step. May be traced.
        iterations: The most that are run.
        tolerance: The root mean square change of the level at which to stop. May be traced.

    Example:
        >>> image = jnp.zeros((8, 8)).at[:, 4:].set(1)
        >>> int(jax.jit(chan_vese)(image, image.at[:, 3].set(1)).mask.sum())
        32
    """
    pixels = as_image(image)
    check_not_negative(length=length, tolerance=tolerance)
    check_positive(step=step)
    check_count(1, iterations=iterations)
    whole = pixels.sum()

    def region_means(level: Array) -> Array:
        area = total(lambda level: jnp.where(level > 0, 1.0, 0), level)
        inside = total(lambda level, pixels: jnp.where(level > 0, pixels, 0), level, pixels)
        areas = jnp.stack([area, pixels.size - area])
        return jnp.stack([inside, whole - inside]) / jnp.maximum(areas, 1)

    def advance(level: Array) -> tuple[Array, Array]:
        inside, outside = materialize(region_means(level))
        at = shifted_views(level, 1)
        level = at(0, 0)  # Read from the padded copy, it leaves its memory free for the new one.
        up, down, left, right = around = neighbours(at)
        crosswise = (right - left, right - left, down - up, down - up)
        weights = [
            jax.lax.rsqrt(1e-16 + (near - level) ** 2 + (across / 2) ** 2)
            for near, across in zip(around, crosswise, strict=True)
        ]
        pull = sum(weight * near for weight, near in zip(weights, around, strict=True))
        force = length * pull + (pixels - outside) ** 2 - (pixels - inside) ** 2
        inertia = (1 + level**2) / step
        moved = materialize((inertia * level + force) / (inertia + length * sum(weights)))
        return moved, jnp.sqrt(total(lambda a, b: (a - b) ** 2, moved, level) / level.size)

    # The scheme cannot move a flat level, so a mask's gets ripples.
    y, x = np.indices(pixels.shape)
    ripples = 0.5 + 0.4 * np.sin(0.63 * y + 0.3) * np.sin(0.63 * x + 0.3)
    level = _as_level(start, pixels, ripples)
    level, converged, changes = _solve(advance, level, iterations, tolerance)
    means = region_means(level)
    misfit = jnp.sum((pixels - jnp.where(level > 0, means[0], means[1])) ** 2)
    energy = misfit + length * jnp.sum(slope(heaviside(level, 1)))
    return LevelSet(level > 0, level, means, energy, converged, changes)


def chan_vese_with_bias(
    image: Shaped[ArrayLike, "h w"],
    start: Shaped[ArrayLike, "h w"],
    *,
    window: Literal["gaussian", "disc"] = "gaussian",
    sigma: float = 4.0,
    length: Scalar = 0.001 * _GREYS**2,
    regularity: Scalar = 1.0,
    step: Scalar = 0.1,
    epsilon: Scalar = 1.0,
    iterations: int = 200,
    tolerance: Scalar = 1e-4,
) -> BiasedLevelSet:
    """Divide an unevenly lit image into two regions, and find the lighting too.

    This is the model of Li et al. (IEEE TIP 20(7), 2011), image = field x mean + noise. The energy
    is sum_i sum_y K(y - x) (255 (I(x) - field(y) mean_i))^2 M_i(x), plus `length` times
    sum |grad H(level)|, plus `regularity` times sum (|grad level| - 1)^2 / 2.

    Unlike Li, we first fit the field to `start`: from a flat field, the first step is a global
    threshold, which forgets the start.

    Args:
        image: One grey image in [0, 1]. Use `jax.vmap` for a batch.
        start: A rough mask of any type, 0 outside; or a level, negative outside.
        window: The shape of K, within which the field is about constant.
        sigma: Half of K's radius, in pixels.
        length: The cost of each pixel of outline, in squared eight-bit greys. May be traced.
        regularity: The weight that keeps the level's slope near 1. May be traced.
        step: The time step. Times `regularity`, it must not exceed 0.25. May be traced.
        epsilon: The width of the smooth step H, in units of the level. May be traced.
        iterations: The most that are run.
        tolerance: The mean change of H(level) at which to stop. May be traced.

    Example:
        >>> image = jnp.full((8, 8), 0.2).at[:, 4:].set(0.8)
        >>> int(jax.jit(partial(chan_vese_with_bias, sigma=1.0))(image, image > 0.5).mask.sum())
        32
    """
    pixels = as_image(image, smallest=2)
    require(window in ("gaussian", "disc"), f"window must be 'gaussian' or 'disc', not {window!r}")
    check_static(sigma=sigma)
    check_positive(sigma=sigma, step=step, epsilon=epsilon)
    check_not_negative(length=length, regularity=regularity, tolerance=tolerance)
    check_count(1, iterations=iterations)
    if not is_traced(step) and not is_traced(regularity):
        # The regularity term is an explicit step of diffusion, which diverges past this.
        require(
            np.all(np.multiply(step, regularity) <= 0.25),
            "step x regularity must not exceed 0.25: lower step",
        )
    local = window_filter(window, sigma)
    padded = partial(zero_padded, margin=round(2 * sigma))
    padded_pixels = padded(pixels)
    all_ones = local(lambda a: a, padded(jnp.ones_like(pixels)))
    all_pixels = local(lambda a: a, padded_pixels)

    def fit_means(inside: Array, field: Array) -> tuple[Array, Array, Array]:
        """The means, and the image times K * field, and K * field^2."""
        field = padded(field)
        linear, square = materialize((pixels * local(lambda a: a, field), local(jnp.square, field)))
        top, bottom = (
            jnp.stack(
                [total(jnp.multiply, part, inside), total(lambda a, m: a - a * m, part, inside)]
            )
            for part in (linear, square)
        )
        return materialize(top / (bottom + _TINY)), linear, square

    def fit_field(inside: Array, means: Array) -> Array:
        inner, outer = means
        inside = padded(inside)
        top = outer * all_pixels + (inner - outer) * local(jnp.multiply, padded_pixels, inside)
        bottom = outer**2 * all_ones + (inner**2 - outer**2) * local(lambda a: a, inside)
        return materialize(top / (bottom + _TINY))

    def advance(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        level, inside, field = state
        means, linear, square = fit_means(inside, field)
        preference = (means[0] - means[1]) * (2 * linear - means.sum() * square)
        at = shifted_views(level, 2)
        level = at(0, 0)
        curvature = curvature_of(at)
        dirac = epsilon / np.pi / (epsilon**2 + level**2)
        force = dirac * (_GREYS**2 * preference + length * curvature)
        force += regularity * (sum(neighbours(at)) - 4 * level - curvature)
        level = materialize(level + step * force)
        moved = materialize(heaviside(level, epsilon))
        change = total(lambda a, b: jnp.abs(a - b), moved, inside) / level.size
        return (level, moved, fit_field(moved, means)), change

    level = _as_level(start, pixels, _START_HEIGHT)
    inside = heaviside(level, epsilon)
    field = fit_field(inside, fit_means((level > 0) * 1.0, jnp.ones_like(pixels))[0])
    (level, inside, field), converged, changes = _solve(
        advance, (level, inside, field), iterations, tolerance
    )
    field /= field.mean() + _TINY
    means, linear, square = fit_means(inside, field)
    constant = pixels**2 * all_ones
    misfit = sum(
        jnp.sum(share * (constant - 2 * mean * linear + mean**2 * square))
        for mean, share in zip(means, (inside, 1 - inside), strict=True)
    )
    energy = _GREYS**2 * misfit + length * jnp.sum(slope(inside))
    energy += regularity * jnp.sum((slope(level) - 1) ** 2) / 2
    corrected = pixels / jnp.maximum(field, 1e-6)
    return BiasedLevelSet(level > 0, level, means, field, corrected, energy, converged, changes)


def _solve(
    advance: Callable[[Any], tuple[Any, Array]], start: Any, iterations: int, tolerance: Scalar
) -> tuple[Any, Array, Array]:
    def iterate(loop: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, _, changes, iteration = loop
        state, change = advance(state)
        # With jax_enable_x64, a step may come out in double precision.
        state = jax.tree.map(lambda new, first: new.astype(first.dtype), state, start)
        return state, change <= tolerance, changes.at[iteration].set(change), iteration + 1

    state, converged, changes, _ = jax.lax.while_loop(
        lambda loop: ~loop[1] & (loop[3] < iterations),
        iterate,
        (start, jnp.array(False), jnp.full(iterations, jnp.nan), jnp.array(0)),
    )
    return state, converged, changes


def _as_level(start: ArrayLike, pixels: Array, height: float | np.ndarray) -> Array:
    """A level as it is, and a mask as plus or minus `height`. A mask's least value is 0."""
    values = as_array(start, "start", "rows, columns", None)
    check_shape(values, "start", pixels.shape)
    from_mask = jnp.where(values > 0, height, -height).astype(jnp.float32)
    if values.dtype == bool:
        return from_mask
    is_full_mask = (values.min() > 0) & (values.min() == values.max())
    return jnp.where((values.min() == 0) | is_full_mask, from_mask, values.astype(jnp.float32))
