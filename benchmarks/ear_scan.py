"""The window classifier at every second pixel of a 480 x 360 photo's pyramid, of factor 1.2.

Both sides are given the eight-bit levels. PyTorch has the fixed kernels and the pooling merged,
and takes the levels one by one, or packed into one image as ours does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark, to_host


def inputs() -> tuple[dict[str, Any], list[np.ndarray]]:
    import jax
    from PIL import Image
    from skimage import data

    from bioml.modalities.ear.windows import pyramid
    from bioml.models.ear_cnn import WindowClassifier

    params = WindowClassifier().init(jax.random.key(0), np.zeros((1, 20, 20)))["params"]
    return jax.device_get(params), pyramid(Image.fromarray(data.astronaut()).resize((480, 360)), 1)


def ours(params: dict[str, Any], levels: list[np.ndarray]) -> Callable[[], Any]:
    import jax

    from bioml.modalities.ear.windows import scan_levels

    return partial(scan_levels, jax.device_put(params), levels)


def pytorch(
    params: dict[str, Any], levels: list[np.ndarray], *, how: str, device: str
) -> Callable[[], Any]:
    import torch
    from torch.nn import functional

    from bioml.modalities.ear.pyramid import pack
    from bioml.models.ear_cnn import KERNELS

    tensor = partial(torch.tensor, dtype=torch.float32, device=device)
    merged = sum(np.pad(KERNELS, ((0, 0), (y, 1 - y), (x, 1 - x))) for y, x in np.ndindex(2, 2))
    fixed, weights = tensor(merged / (4 * 255))[:, None], tensor(params["weights"])[:, None]
    biases, odds = tensor(params["biases"]), tensor(np.diff(params["output"]["kernel"]))
    start = np.diff(params["output"]["bias"]).item()

    def scan(pixels: Any) -> Any:
        maps = functional.conv2d(pixels[None, None].float(), fixed, stride=2)
        units = functional.conv2d(maps, weights, biases, groups=4).sigmoid()
        return (units[0] * odds[..., None]).sum(0) + start

    run = torch.compile(scan) if how == "compiled" else scan

    def work() -> Any:
        if how == "levels":
            return [run(torch.tensor(level, device=device)).cpu() for level in levels]
        atlas = pack(levels, gap=2)
        return list(atlas.levels(to_host(run(torch.from_numpy(atlas.pixels).to(device))), 2, 20))

    return torch.inference_mode()(work)


def digest(maps: Any) -> np.ndarray:
    return np.concatenate([to_host(scores).ravel() for scores in maps])


def _peers(device: str) -> dict[str, Any]:
    names = {"PyTorch": "levels", "PyTorch, packed": "packed", "torch.compile": "compiled"}
    return {name: partial(pytorch, how=how, device=device) for name, how in names.items()}


BENCHMARK = Benchmark(
    ours,
    _peers("cpu"),
    _peers("cuda"),
    digest,
    partial(np.testing.assert_allclose, atol=5e-3),
    inputs,
)
