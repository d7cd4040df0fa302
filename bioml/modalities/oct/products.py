"""What `predict` gives for a scan, in the scan's own geometry."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

import numpy as np

from bioml.data.samples import Sample
from bioml.data.volume_outputs import ArrayOutput, VolumeOutput
from bioml.jobs.fitted import Fitted
from bioml.jobs.job import Product, Table
from bioml.modalities.oct.config import OctConfig
from bioml.modalities.oct.findings import Findings
from bioml.modalities.oct.form import Form
from bioml.modalities.oct.scans import Slice, open_scan
from bioml.modalities.oct.segment import unet_input, with_margin
from bioml.modalities.oct.surface import ABOVE, restored
from bioml.runtime.progress import log

_PORE_COLUMNS = "x", "y", "z", "voxels", "x_mm", "y_mm", "depth_mm", "confidence"
_MILLIMETRE = 1000  # micrometres


def predict(config: OctConfig, model: Fitted, sample: Sample) -> Iterator[Product]:
    with ExitStack() as files:
        scan = files.enter_context(open_scan(sample, config))
        form = scan.form
        findings = Findings(config, model)

        def volume(planes: Iterator[np.ndarray]) -> VolumeOutput:
            return VolumeOutput(form.from_grid(planes), form.shape, form.axes, scan.header)

        if config.outputs.probabilities:
            spool = files.enter_context(tempfile.TemporaryFile())
            findings.on_probabilities = partial(_spool, spool)
        yield "mask", volume(mask for _, mask in findings.masks(scan))
        if config.outputs.probabilities:
            yield "probabilities", volume(_unspooled(spool, form))
    if config.outputs.block:
        yield from _block(config, sample)
    pores = _pores(findings, form)
    yield "pores", pores
    yield "scan", _assumptions(form, config.outputs.dpi)
    yield from findings.pictures().items()
    height, _, width = np.multiply(form.shape, form.spacing).tolist()
    for name, image in findings.fingerprints.items():
        yield name, findings.prints.at_resolution(image, (height, width), config.outputs.dpi)
    log.info(f"{sample.name}: {len(pores.rows)} pores; {form.describe()}")


def _block(config: OctConfig, sample: Sample) -> Iterator[Product]:
    """What an exported U-Net takes. The scan is read again, so that memory stays bounded."""
    with open_scan(sample, config) as scan:
        count, _, columns = scan.shape
        length, width = with_margin(count, columns)
        planes = unet_input((piece.band for piece in scan.slices), count)
        yield "block", ArrayOutput(planes, (length, config.band.depth, width))


def _spool(file: IO[bytes], piece: Slice, probabilities: np.ndarray) -> None:
    """Volumes are written one after the other, so the second waits on disk."""
    np.save(file, probabilities)
    np.save(file, piece.top)


def _unspooled(file: IO[bytes], form: Form) -> Iterator[np.ndarray]:
    file.seek(0)
    for _ in range(form.grid[0]):
        yield restored(np.load(file), np.load(file), form.grid[1])


def _pores(findings: Findings, form: Form) -> Table:
    voxel_share = np.prod(np.divide(form.shape, form.grid))
    rows = []
    for gland, top in findings.glands_and_tops():
        ((y, z, x),) = form.in_scan(np.array([[gland.y, gland.z + top, gland.x]])).tolist()
        depth = (gland.z - ABOVE) * form.grid_spacing[1].item()
        lengths = x * form.spacing[2], y * form.spacing[0], depth
        rows.append(
            (
                *(round(place, 2) for place in (x, y, z)),
                max(1, round(gland.voxels * voxel_share)),
                *(round(length / _MILLIMETRE, 4) for length in lengths),
                round(gland.level / 255, 3),
            )
        )
    return Table(_PORE_COLUMNS, rows)


def _assumptions(form: Form, dpi: int) -> Table:
    zooms = np.divide(form.grid, form.shape).tolist()
    facts = {
        **{f"{name}_axis": form.axes.index(name) for name in "yzx"},
        "depth_upwards": int(form.upwards),
        "linear": int(form.levels.knee is not None),
        **{f"{name}_um": round(size, 3) for name, size in zip("yzx", form.spacing, strict=True)},
        "spacing_estimated": int(form.is_estimated),
        "dpi": dpi,
        **{f"{name}_zoom": round(zoom, 6) for name, zoom in zip("yzx", zooms, strict=True)},
    }
    return Table(list(facts), [tuple(facts.values())])
