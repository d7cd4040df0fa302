"""Three classical extractors against bob.bio.vein's, on one synthetic finger of 240 x 320.

Each has Bob's default settings, but the image is not rescaled. Bob makes its maps binary in a way
of its own, so where ours gives scores, the strongest of them must lie on Bob's veins.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import BOB, Benchmark
from benchmarks.veins import fingers

INSIDE = np.s_[0, 12:-12, 12:-12]  # Bob leaves a border empty.
STRONGEST = 0.1  # of the pixels that have a score


def ours(name: str, images: np.ndarray, masks: np.ndarray) -> Callable[[], Any]:
    import jax

    from bioml import ops

    extractors: dict[str, Callable[..., Any]] = {
        "RepeatedLineTracking": partial(ops.repeated_line_tracking, jax.random.key(0), reach=10),
        "WideLineDetector": ops.wide_lines,
        # Bob's sigma of 3 is that of each derivative, and ours that of both.
        "PrincipalCurvature": partial(ops.principal_curvature, sigma=3 * 2**0.5),
    }
    extract = jax.jit(extractors[name])
    return lambda: [np.asarray(extract(*pair)) for pair in zip(images, masks, strict=True)]


def bobs(name: str, images: np.ndarray, masks: np.ndarray) -> Callable[[], Any]:
    from bob.bio.vein import extractor

    options = {} if name == "PrincipalCurvature" else {"rescale": False}
    extract = getattr(extractor, name)(**options)
    return lambda: [extract(pair) for pair in zip(images, masks, strict=True)]


def same_map(our_map: np.ndarray, bobs_map: np.ndarray) -> None:
    np.testing.assert_array_equal(our_map[INSIDE], bobs_map[INSIDE] > 0)


def strongest_on_veins(our_scores: np.ndarray, bobs_map: np.ndarray) -> None:
    scores = our_scores[INSIDE]
    strongest = scores > np.quantile(scores[scores > 0], 1 - STRONGEST)
    share = np.mean(bobs_map[INSIDE][strongest] > 0)
    print(f"vein-lines: {share:.1%} of our strongest pixels lie on Bob's veins")
    np.testing.assert_array_less(0.9, share)


def benchmark(name: str, check: Callable[[np.ndarray, np.ndarray], None]) -> Benchmark:
    peers = {f"{BOB} {name}": partial(bobs, name)}
    return Benchmark(partial(ours, name), peers, {}, np.array, check, partial(fingers, 1))


BENCHMARKS = (
    benchmark("RepeatedLineTracking", strongest_on_veins),
    benchmark("WideLineDetector", same_map),
    benchmark("PrincipalCurvature", strongest_on_veins),
)
