"""BM3D, both stages, on a 500 x 600 photograph with noise of 0.1. Ours may lose at most 0.2 dB."""

from collections.abc import Callable
from typing import Any

import numpy as np
from skimage import data

from benchmarks.harness import Benchmark

SIGMA = 0.1


def clean() -> np.ndarray:
    return np.pad(data.coffee().mean(axis=2) / 255, ((0, 100), (0, 0)), mode="reflect")


def noisy() -> np.ndarray:
    return np.random.default_rng(0).normal(clean(), SIGMA).astype(np.float32)


def ours() -> Callable[[], Any]:
    import jax

    from bioml import ops

    run, image = jax.jit(ops.bm3d), jax.device_put(noisy())
    return lambda: run(image, SIGMA).block_until_ready()


def package() -> Callable[[], Any]:
    import bm3d

    image = noisy()
    return lambda: bm3d.bm3d(image, SIGMA)


def psnr(denoised: Any) -> np.ndarray:
    return -10 * np.log10(np.mean((np.asarray(denoised) - clean()) ** 2))


def check(our_psnr: np.ndarray, their_psnr: np.ndarray) -> None:
    print(f"bm3d: {our_psnr:.2f} dB against {their_psnr:.2f} dB")
    np.testing.assert_array_less(their_psnr - 0.2, our_psnr)


BENCHMARK = Benchmark(ours, {"bm3d": package}, {}, psnr, check)
