"""Compiling bioml's own code for the CPU's widest vectors, and users' code safely."""

from collections.abc import Callable
from typing import Any

import jax


def tuned_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` that uses all of an AVX-512 register, not half. It cannot be nested in a jit.

    With this flag JAX 0.10 computes `arctan` wrongly. So it is only for our own code, which the
    tests run under it, and never for a plug-in.
    """
    return jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512}, **options)


def jit(function: Callable[..., Any], *, tuned: bool, **options: Any) -> Callable[..., Any]:
    """`tuned_jit` or `jax.jit`, for code that may or may not call a plug-in."""
    return tuned_jit(function, **options) if tuned else jax.jit(function, **options)
