"""Twenty Gabor magnitudes of 128 x 128 images, at every pixel.

Each side filters the same 16 images, with wrapped edges and with its spectra prepared beforehand.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark, to_host

IMAGES, SIZE = 16, 128


def images() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((IMAGES, SIZE, SIZE), np.float32)


def axis_kernels() -> list[tuple[np.ndarray, np.ndarray]]:
    """Each wavelet's factors along y and x, cut off at five standard deviations."""
    kernels = []
    for k in np.pi / 2 / np.sqrt(2) ** np.arange(5):
        width = 1.8 * np.pi / k
        z = np.arange(-round(5 * width), round(5 * width) + 1)
        envelope = np.exp(-0.5 * (z / width) ** 2) / width
        for angle in np.pi * np.arange(4) / 4:
            y, x = (envelope * np.exp(1j * k * part * z) for part in (np.sin(angle), np.cos(angle)))
            kernels.append((y, x))
    return kernels


def spectra() -> np.ndarray:
    def spectrum(taps: np.ndarray) -> np.ndarray:
        z = np.arange(len(taps)) - len(taps) // 2
        return np.asarray(np.exp(-2j * np.pi * np.outer(np.arange(SIZE), z) / SIZE) @ taps).real

    return np.array([np.outer(spectrum(y), spectrum(x)) for y, x in axis_kernels()], np.float32)


def ours() -> Callable[[], Any]:
    import jax

    from bioml import ops
    from bioml.runtime.compiling import tuned_jit

    if jax.default_backend() != "cpu":
        batch, on_all = jax.device_put(images()), jax.jit(jax.vmap(ops.gabor_magnitudes))
        return lambda: on_all(batch).block_until_ready()
    cores = os.cpu_count() or 1
    pool, shares = ThreadPoolExecutor(cores), jax.device_put(np.array_split(images(), cores))
    on_each = tuned_jit(partial(jax.lax.map, ops.gabor_magnitudes))
    return lambda: list(pool.map(lambda share: on_each(share).block_until_ready(), shares))


def each_image(
    one: Callable[..., Any], place: Callable[..., Any] = np.asarray
) -> Callable[[], Any]:
    """A thread a core, each with an image of its own: the peers are fastest so."""
    pool, inputs = ThreadPoolExecutor(os.cpu_count()), [place(image) for image in images()]
    return lambda: list(pool.map(one, inputs))


def scipy_fft() -> Callable[[], Any]:
    from scipy import fft

    bank = spectra()
    return each_image(lambda image: np.abs(fft.ifft2(fft.fft2(image) * bank, overwrite_x=True)))


def torch_fft(device: str) -> Callable[[], Any]:
    import torch

    bank, batch = (torch.from_numpy(array).to(device) for array in (spectra(), images()))

    def magnitudes(image: torch.Tensor) -> Any:
        responses = torch.fft.ifft2(torch.fft.fft2(image)[..., None, :, :] * bank)
        # On the CPU this is several times faster than a complex abs().
        return responses.abs() if image.is_cuda else (responses.real**2 + responses.imag**2).sqrt_()

    if device == "cpu":
        torch.set_num_threads(1)
        return each_image(magnitudes, torch.from_numpy)
    return lambda: (magnitudes(batch), torch.cuda.synchronize())[0]


def opencv() -> Callable[[], Any]:
    import cv2

    bank = np.repeat(spectra()[..., None], 2, axis=-1) / SIZE**2

    def magnitudes(image: np.ndarray) -> np.ndarray:
        spectrum = cv2.dft(image, flags=cv2.DFT_COMPLEX_OUTPUT)
        result = np.empty((len(bank), SIZE, SIZE), np.float32)
        for wavelet, out in zip(bank, result, strict=True):
            np.abs(cv2.idft(spectrum * wavelet).view(np.complex64)[..., 0], out=out)
        return result

    return each_image(magnitudes)


def digest(result: Any) -> np.ndarray:
    return np.concatenate([to_host(part).ravel() for part in result]).reshape(
        IMAGES, 20, SIZE, SIZE
    )


BENCHMARK = Benchmark(
    ours,
    {"scipy.fft": scipy_fft, "torch.fft": partial(torch_fft, "cpu"), "OpenCV": opencv},
    {"torch.fft": partial(torch_fft, "cuda")},
    digest,
    partial(np.testing.assert_allclose, atol=2e-4, rtol=0),
)
