"""Time one benchmark: each side in a fresh process, so that none warms or crowds another."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# A side prepares its inputs, and returns the work to time. The work waits for its result.
Side = Callable[[], Callable[[], Any]]

_LEAST_RUNS, _LEAST_SECONDS = 3, 2.0


@dataclass(frozen=True)
class Benchmark:
    """`digest` reduces a result to an array on the host; `check` raises if two of those differ."""

    ours: Side
    peers: Mapping[str, Side]
    gpu_peers: Mapping[str, Side]
    digest: Callable[[Any], np.ndarray]
    check: Callable[[np.ndarray, np.ndarray], None]


class Timing(NamedTuple):
    seconds: float
    first_seconds: float
    peak_mb: float
    digest: np.ndarray


def compare(name: str, benchmark: Benchmark) -> Iterator[dict[str, Any]]:
    """One entry a peer. On a GPU, the peers are those that use it too."""
    device = _in_fresh_process(_device)
    ours = _in_fresh_process(_time, benchmark.ours, benchmark.digest)
    for peer, side in (benchmark.peers if device == "cpu" else benchmark.gpu_peers).items():
        theirs = _in_fresh_process(_time, side, benchmark.digest)
        benchmark.check(ours.digest, theirs.digest)
        yield {
            "name": name,
            "ours_s": ours.seconds,
            "peer": peer,
            "peer_s": theirs.seconds,
            "ratio": theirs.seconds / ours.seconds,
            "compile_s": max(ours.first_seconds - ours.seconds, 0),
            "ours_peak_mb": ours.peak_mb,
            "peer_peak_mb": theirs.peak_mb,
            "device": device,
        }


def _in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _device() -> str:
    import jax

    return str(jax.devices()[0].device_kind)


def _time(side: Side, digest: Callable[[Any], np.ndarray]) -> Timing:
    work = side()

    def once() -> tuple[float, Any]:
        start = time.perf_counter()
        result = work()
        return time.perf_counter() - start, result

    first, result = once()
    summary = np.array(digest(result))
    del result
    times: list[float] = []
    # A run of over half a minute averages the noise by itself.
    while sum(times) < 30 and (len(times) < _LEAST_RUNS or sum(times) < _LEAST_SECONDS):
        times.append(once()[0])
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Timing(statistics.median(times), first, peak_mb, summary)


def to_host(array: Any) -> np.ndarray:
    """From NumPy, JAX or PyTorch."""
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array)
