"""Inner products and distances between rows of long vectors, in full float32 precision."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped

from bioml.ops.inputs import (
    as_points,
    check_shape,
)

_COLUMNS = 2048  # in a strip
# Products err by up to 1e-6 of |a|^2 + |b|^2. A squared distance above this share keeps 3 digits.
_TRUSTED_SHARE = 1e-3


def mean_row(rows: Float[Array, "n d"]) -> Float[Array, " d"]:
    """As a product: on the CPU, XLA sums down long columns forty times more slowly."""
    return jnp.matmul(jnp.ones(len(rows)), rows, precision="highest") / len(rows)


def centred_products(
    a: Float[Array, "m d"], b: Float[Array, "n d"], mean: Float[Array, " d"]
) -> tuple[Float[Array, "m n"], Float[Array, " m"]]:
    """(a - mean)(b - mean)^T, and the squared lengths of a - mean.

    Centring first avoids cancellation. It goes by strips, so that neither array is copied whole.
    """

    def strip(start: int | Array, width: int) -> tuple[Array, Array]:
        centre = jax.lax.dynamic_slice_in_dim(mean, start, width)[None]
        left, right = (jax.lax.dynamic_slice_in_dim(x, start, width, 1) - centre for x in (a, b))
        return jnp.matmul(left, right.T, precision="highest"), jnp.sum(left * left, axis=1)

    def add_strip(n: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        products, lengths = strip(first + n * _COLUMNS, _COLUMNS)
        return totals[0] + products, totals[1] + lengths

    first = (len(mean) - 1) % _COLUMNS + 1
    totals = strip(0, first)
    if first < len(mean):
        totals = jax.lax.fori_loop(0, (len(mean) - first) // _COLUMNS, add_strip, totals)
    return totals


def euclidean_distances(
    a: Shaped[ArrayLike, "m d"], b: Shaped[ArrayLike, "n d"]
) -> Float[Array, "m n"]:
    """The distance from every row of `a` to every row of `b`, to compare templates.

    Distances come from one matrix product. That loses the digits of a pair which is close for its
    distance from the origin, so such pairs are subtracted instead: equal rows give exactly 0, and
    no pair depends on another row. If all the data is far from the origin, centring it is faster.

    Args:
        a: Vectors as rows, in any units.
        b: Other vectors of the same length.

    Example:
        >>> points = jnp.array([[1e6, 0], [1e6 + 3, 4]])
        >>> euclidean_distances(points, points).tolist()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    a = as_points(a, "a", fewest=0)
    b = as_points(b, "b", fewest=0)
    check_shape(b, "b", (len(b), a.shape[1]))
    if len(a) == 0 or len(b) == 0:
        return jnp.zeros((len(a), len(b)), a.dtype)
    return _distances(a, b)


def squared_distances(a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
    """|a|^2 + |b|^2 - 2 a.b, which is fast but cancels where the distance is small."""
    products = jnp.matmul(a, b.T, precision="highest")
    return _squared_lengths(a)[:, None] + _squared_lengths(b)[None] - 2 * products


@jax.custom_jvp
@jax.jit
def _distances(a: Array, b: Array) -> Array:
    distances = jnp.sqrt(jnp.maximum(squared_distances(a, b), 0))
    # Where a pair is close, its two lengths are about equal, so one limit serves a whole row.
    limits = jnp.sqrt(2 * _TRUSTED_SHARE * _squared_lengths(a))
    rows_to_mend = ~(distances.min(axis=1) >= limits)  # A nan in one pair must not hide another.

    def mend_row(state: tuple[Array, Array]) -> tuple[Array, Array]:
        distances, rows_left = state
        row = rows_left.argmax()
        doubtful = distances[row] < limits[row]
        # Most often it is one pair: a row and itself.
        squared = jax.lax.cond(
            doubtful.sum() > 1,
            lambda: _squared_lengths(b - a[row][None]),
            lambda: jnp.full(len(b), _squared_lengths(b[doubtful.argmax()] - a[row])),
        )
        mended = jnp.where(doubtful, jnp.sqrt(squared), distances[row])
        return distances.at[row].set(mended), rows_left.at[row].set(False)

    return jax.lax.while_loop(lambda state: state[1].any(), mend_row, (distances, rows_to_mend))[0]


@_distances.defjvp
def _slope_of_distances(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Between equal rows, where it is undefined, the slope is 0."""
    distances = _distances(*primals)
    _, change = jax.jvp(squared_distances, primals, tangents)
    return distances, change / jnp.where(distances > 0, 2 * distances, jnp.inf)


def _squared_lengths(rows: Array) -> Array:
    return jnp.sum(rows * rows, axis=-1)
