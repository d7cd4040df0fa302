"""What an exported U-Net needs: its graph, words on its input, and blocks to calibrate on."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float
from onnx import ModelProto

from bioml.data.samples import Sample
from bioml.jobs.fitted import Fitted
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.form import VOXEL
from bioml.modalities.oct.scans import open_scan
from bioml.modalities.oct.segment import MARGIN
from bioml.modalities.oct.surface import ABOVE
from bioml.models.unet3d_onnx import unet_graph
from bioml.models.unet3d_stream import REACH, fold_batch_norm
from bioml.runtime.errors import InputError

_CALIBRATION_SCANS = 8
_CALIBRATION_BLOCK = 32, 128  # B-scans and columns, from the middle of each scan


def graph(config: OctConfig, model: Fitted, opset: int) -> ModelProto:
    if config.plugin or "unet" not in model.states:
        raise InputError("of OCT models, only the light and the dense U-Net can be exported")
    return unet_graph(jax.device_get(jax.jit(fold_batch_norm)(model.states["unet"])), opset)


def describe(config: OctConfig, model: Fitted) -> dict[str, str]:
    denoising = ", and denoise it with BM3D" if config.band.bm3d else ""
    return {
        "preprocessing": (
            f"Take logarithmic levels, in voxels of {list(VOXEL)} micrometres along the B-scans, "
            "depth and columns. In each B-scan subtract the background, and from each column cut "
            f"{config.band.depth} rows that start {ABOVE} above the skin's surface. Scale this "
            f"band to a mean square of 1 on the skin{denoising}. Stack the bands as (batch, 1, "
            f"B-scan, depth, column), with {MARGIN} B-scans and columns of zeros round the scan. "
            f"Sides must be multiples of 4. Neighbouring blocks must overlap by {2 * REACH}."
        ),
        "postprocessing": (
            f"Threshold the probabilities ({config.glands.threshold}), and drop small components: "
            f"a typical gland has {model.states['glands']['voxels'][0]} voxels. "
            "Each centroid is a pore."
        ),
    }


def calibration_blocks(
    config: OctConfig, samples: Sequence[Sample]
) -> Iterator[Float[np.ndarray, "1 1 y z x"]]:
    """From training scans, if any are marked so."""
    training = [sample for sample in samples if sample.split == "train"] or samples
    for sample in training[:_CALIBRATION_SCANS]:
        with open_scan(sample, config) as scan:
            count, width = _CALIBRATION_BLOCK
            y = max(0, scan.shape[0] - count) // 2
            x = max(0, scan.shape[2] - width) // 2
            slices = itertools.islice(scan.slices, y, y + count)
            block = np.stack([piece.band[:, x : x + width] for piece in slices])
        yield np.pad(block, [(0, -side % 4) for side in block.shape])[None, None]
