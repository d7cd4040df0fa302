"""Order statistics of values that are not negative, found without sorting, which is far slower."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

_MAGNITUDE_BITS = 31  # of a float32, below its sign


def nth_largest(values: Float[Array, "..."], n: Int[Array, ""]) -> Float[Array, ""]:
    """The value that `n` others precede in falling order, or 0 if it is not positive."""
    # Positive floats are ordered as their bits are, so the answer's bits can be found in turn.
    bits = jax.lax.bitcast_convert_type(values, jnp.int32)

    def try_bit(place: Array, found: Array) -> Array:
        trial = found | (1 << (_MAGNITUDE_BITS - 1 - place)).astype(jnp.int32)
        return jnp.where(jnp.sum(bits >= trial) > n, trial, found)

    found = jax.lax.fori_loop(0, _MAGNITUDE_BITS, try_bit, jnp.int32(0))
    return jax.lax.bitcast_convert_type(found, jnp.float32)
