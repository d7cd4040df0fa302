"""Getting the most from a CPU. None of it does harm on other devices."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
from joblib import cpu_count


def tuned_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` that uses all of an AVX-512 register, not half. It cannot be nested in a jit."""
    return jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512}, **options)


@contextmanager
def threads() -> Iterator[ThreadPoolExecutor]:
    """A thread a core: small compiled calls run better side by side than when XLA splits each.

    Work that has not started is dropped on an error or Ctrl-C.
    """
    pool = ThreadPoolExecutor(cpu_count())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
