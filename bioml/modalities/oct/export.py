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
from bioml.modalities.oct.surface import ABOVE, ARTEFACT_ROWS, QUIET_PERCENTILE, SURFACE_SMOOTHING
from bioml.modalities.oct.survey import EPIDERMIS, USUAL_EPIDERMIS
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
    denoising = " Denoise it with BM3D (bioml.ops.bm3d)." if config.band.bm3d else ""
    voxels = model.states["glands"]["voxels"][0]
    return {
        "preprocessing": (
            "`bioml predict ... outputs.block=true` writes a scan's input as block.npy: give it "
            "two leading axes, for (batch, 1, B-scan, depth, column). It is made as follows. "
            "1. Take logarithmic levels, of any gain, with depth running away from the scanner. "
            f"2. Resample linearly to voxels of {list(VOXEL)} micrometres along the B-scans, depth "
            f"and columns; but scale an epidermis outside {USUAL_EPIDERMIS.start} to "
            f"{USUAL_EPIDERMIS[-1]} rows to {EPIDERMIS}. "
            f"3. From each B-scan subtract its background: percentile {QUIET_PERCENTILE} of the "
            f"rows' means. Set its first {ARTEFACT_ROWS} rows, and pixels without data, to 0. "
            "4. In each column find the skin's surface: the steepest rise into the bright line on "
            f"the tissue, smoothed over about {SURFACE_SMOOTHING} columns, to the nearest row. "
            f"5. From each column cut {config.band.depth} rows that start {ABOVE} above the "
            "surface, with 0 outside the B-scan. "
            "6. Divide this band by its root mean square over the columns that show skin."
            f"{denoising} "
            f"7. Stack the bands as float32, with {MARGIN} B-scans and columns of zeros before "
            "them, and at least as many after them, so that the sides are multiples of 4. "
            f"A large block may be cut at multiples of 4, into parts that overlap by {2 * REACH}."
        ),
        "postprocessing": (
            f"Threshold the probabilities ({config.glands.threshold}), and drop components, "
            f"connected at corners, of too few voxels ({config.glands.smallest}). "
            f"'auto' is {config.glands.share:.2f} of a typical gland's {voxels}, "
            "and less in proportion in a scan of "
            f"under {config.glands.thin} B-scans. Each centroid is a pore. "
            "Its B-scan or column i in the block "
            f"is (i - {MARGIN} + 0.5) / zoom - 0.5 in the scan, with the zoom that scan.csv gives "
            f"for that axis. The surface is row {ABOVE}."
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
