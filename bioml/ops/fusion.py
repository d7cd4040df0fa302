"""Control over what the compiler fuses."""

from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def materialize(tree: Any) -> Any:
    """The same arrays, computed once and stored, however many fused loops then read them.

    On the CPU, JAX 0.10 drops `optimization_barrier` before it fuses, but keeps a marked call.
    """

    def through_call(array: jax.Array) -> jax.Array:
        return set_xla_metadata(jax.jit(lambda a: a + 0)(array), inlineable="false")

    def one(array: jax.Array) -> jax.Array:
        return jax.lax.platform_dependent(
            array, cpu=through_call, default=jax.lax.optimization_barrier
        )

    return jax.tree.map(one, tree)
