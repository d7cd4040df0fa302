"""A whole phantom finger of 1400 x 500 x 1800, from a file to its pores.

The peer is MONAI's sliding window with the same weights, on the same band, then SciPy. It uses our
surface finder, and windows of 160 that overlap by 10%: too little to hide every seam.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark
from benchmarks.unet import BUILTIN, torch_network

FINGER = Path("runs/bench-finger.npy")


def finger() -> Path:
    """Drawn once, in a process of its own."""
    if not FINGER.exists():
        subprocess.run([sys.executable, "-m", "bioml", "phantom", "--out", FINGER], check=True)
    return FINGER


def ours() -> Callable[[], Any]:
    from bioml.api.fitting import load
    from bioml.api.predict import predict

    path = finger()

    def run() -> np.ndarray:
        with tempfile.TemporaryDirectory() as out:
            predict(load("builtin:oct"), [path], out)
            return np.loadtxt(Path(out, path.stem, "pores.csv"), delimiter=",", skiprows=1)[:, :2]

    return run


def monai(device: str) -> Callable[[], Any]:
    import jax
    import torch
    from monai.inferers import sliding_window_inference
    from scipy import ndimage

    from bioml.api.runs import load_run
    from bioml.modalities.oct.surface import flatten

    path, (settings, model) = finger(), load_run(BUILTIN)
    config, smallest = settings.model_dump(), model.states["glands"]["voxels"][0] // 3
    depth, glands = config["band"]["depth"], config["glands"]
    network, _ = torch_network(device, folded=True, compiled=device == "cpu")
    band_of = jax.jit(partial(flatten, depth=depth))

    def run() -> np.ndarray:
        band = np.stack([band_of(bscan)[1] for bscan in np.load(path, mmap_mode="r")])
        with torch.no_grad():
            volume = torch.from_numpy(band)[None, None].to(device)
            logits = sliding_window_inference(
                volume, (160, depth, 160), 1, network, 0.1, "gaussian"
            )
        mask = (logits.sigmoid() > glands["threshold"])[0, 0].cpu().numpy()
        labels = ndimage.label(mask, np.ones((3, 3, 3)))[0][mask]
        (y, _, x), sizes = np.nonzero(mask), np.bincount(labels)
        large = sizes >= smallest
        return np.stack(
            [np.bincount(labels, axis)[large] / sizes[large] for axis in (x, y)], axis=1
        )

    return run


def check(our_pores: np.ndarray, their_pores: np.ndarray) -> None:
    from bioml.evaluation.locating import count_matches

    matched = count_matches(our_pores, their_pores, 5.0)
    print(f"oct-volume: {len(our_pores)} and {len(their_pores)} pores, {matched} in common")
    np.testing.assert_array_less(0.93 * max(len(our_pores), len(their_pores)), matched)


BENCHMARK = Benchmark(
    ours, {"MONAI": partial(monai, "cpu")}, {"MONAI": partial(monai, "cuda")}, np.asarray, check
)
