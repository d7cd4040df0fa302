"""The exported U-Net in float32 and in int8: size, Dice, and time on one core.

python -m benchmarks.oct_int8
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import bioml
from bioml.cli import main as run_command
from bioml.data.samples import Sample
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.scans import open_scan
from bioml.modalities.oct.segment import MARGIN

_SEEDS = range(100, 106)
_SHAPE = 48, 160, 192


def _bands_and_truth(seed: int, config: OctConfig) -> tuple[np.ndarray, np.ndarray]:
    with open_scan(Sample("phantom", Phantom(seed=seed, shape=_SHAPE)), config) as scan:
        slices = list(scan.slices)
    truth = [piece.into_band(piece.truth) for piece in slices if piece.truth is not None]
    return np.stack([piece.band for piece in slices]), np.stack(truth)


def main() -> None:
    config = bioml.load("builtin:oct").config
    assert isinstance(config, OctConfig)
    bands, truth = map(np.stack, zip(*(_bands_and_truth(s, config) for s in _SEEDS), strict=True))
    blocks = np.pad(bands, ((0, 0), (MARGIN, MARGIN), (0, 0), (MARGIN, MARGIN)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, flags in (("float32", []), ("int8", ["--int8"])):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "unet.onnx")
            run_command(["export", "--workdir=builtin:oct", f"--out={file}", *flags])
            size = file.stat().st_size
            session = onnxruntime.InferenceSession(file, options)
        start = time.process_time()
        outputs = [session.run(None, {"block": block[None, None]})[0][0, 0] for block in blocks]
        seconds = (time.process_time() - start) / blocks.size * 80**3
        inner = np.stack(outputs)[:, MARGIN:-MARGIN, :, MARGIN:-MARGIN]
        found = inner > config.glands.threshold
        dice = 2 * np.sum(found & truth) / (found.sum() + truth.sum())
        print(f"{name}: {size / 1000:.0f} kB, Dice {dice:.1%}, {seconds:.2f} s for 80^3 voxels")


if __name__ == "__main__":
    main()
