"""Getting the most from a CPU. It does no harm on other devices."""

from collections.abc import Callable
from typing import Any

import jax


def tuned_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` that uses all of an AVX-512 register, not half. It cannot be nested in a jit."""
    return jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512}, **options)
