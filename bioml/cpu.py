"""Getting the most from a CPU. None of it does harm on other devices."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from joblib import cpu_count

# For `jax.jit`: XLA leaves half of an AVX-512 register idle unless it is told otherwise.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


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
