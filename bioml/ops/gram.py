"""Inner products and distances between rows of long vectors, in full float32 precision."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

_COLUMNS = 2048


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
    a: Float[ArrayLike, "m d"], b: Float[ArrayLike, "n d"]
) -> Float[Array, "m n"]:
    """The distance from every row of `a` to every row of `b`."""
    a, b = jnp.asarray(a), jnp.asarray(b)
    products = jnp.matmul(a, b.T, precision="highest")
    squared = jnp.sum(a * a, axis=1)[:, None] + jnp.sum(b * b, axis=1)[None] - 2 * products
    return jnp.sqrt(jnp.maximum(squared, 1e-30))
