"""Tell which axis of a scan is depth, and which way it runs."""

import numpy as np
from scipy import ndimage

from bioml.modalities.oct.intensity import find_levels
from bioml.modalities.oct.surface import ARTEFACT_ROWS, THICKEST_LINE

_SECTIONS = 6
_LINE_ROWS = THICKEST_LINE, 3 * THICKEST_LINE  # The voxels may be finer than ours.
_COLUMNS = 8  # lines that are averaged into one
_BACKGROUND_PERCENTILE = 30  # Noise that shows must not pass for tissue.
SMALLEST_SIDE = 9


def downwardness(block: np.ndarray, axis: int) -> float:
    """Along `axis`, the share of the tissue that lies after the brightest line, less that before.

    The line is the surface, so this is near 1 if the axis goes deeper, near -1 if it comes up, and
    near 0 if it runs along the skin.
    """
    stack = np.moveaxis(block, axis, 1)
    if stack.shape[0] > stack.shape[2]:
        stack = stack.T
    if min(stack.shape[1:]) < SMALLEST_SIDE:
        return 0.0
    levels = find_levels(stack[len(stack) // 2 :][:_SECTIONS])
    places = np.unique(np.linspace(0, len(stack), _SECTIONS + 2)[1:-1].astype(int))
    sections = [levels.apply(stack[n]) for n in places]
    image = np.hstack(sections)[ARTEFACT_ROWS:-ARTEFACT_ROWS].astype(np.float32)
    measured = ~np.isnan(image[:, ::_COLUMNS])
    if not measured.any():
        return 0.0
    signal = np.fmax(image - np.nanpercentile(image[:, ::_COLUMNS], 5), 0)
    smooth = ndimage.uniform_filter(signal, (3, _COLUMNS))[:, ::_COLUMNS]
    scores = [_after_the_line(smooth, measured, rows) for rows in _LINE_ROWS]
    return max(scores, key=abs)


def _after_the_line(image: np.ndarray, measured: np.ndarray, thickest: int) -> float:
    tissue = ndimage.grey_opening(image, (thickest, 1))
    line = (image - tissue).argmax(axis=0)
    side = np.sign(np.arange(len(image))[:, None] - line[None])
    weights = np.maximum(tissue - np.percentile(tissue[measured], _BACKGROUND_PERCENTILE), 0)
    return float(np.sum(side * weights) / weights.sum()) if weights.any() else 0.0
