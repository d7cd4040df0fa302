"""The older method: a Frangi filter and a threshold.

To be fair to it, the rows that it searches and its threshold are fitted to the training masks.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import jax
import numpy as np

from bioml import ops
from bioml.jobs.fitted import State
from bioml.modalities.oct.segment import by_slabs

_frangi = jax.jit(partial(ops.frangi, sigmas=(3.0, 4.5), contrast=0.1))


def fit_frangi(scans: Sequence[tuple[np.ndarray, np.ndarray]]) -> State:
    """The range of rows and the threshold with the best Dice, on pairs of bands and masks."""
    thresholds = np.geomspace(1e-3, 1, 60)
    bins = len(thresholds) + 1
    depth = scans[0][0].shape[1]
    rows = np.arange(depth)[:, None]
    counts = np.zeros((2, depth, bins))  # of background and gland, by row and response
    for bands, masks in scans:
        for response, mask in zip(by_slabs(_frangi, bands, len(bands)), masks, strict=True):
            cells = (mask * depth + rows) * bins + np.searchsorted(thresholds, response)
            counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
    from_bin_up = counts[..., ::-1].cumsum(axis=2)[..., ::-1]
    above_threshold = from_bin_up[..., 1:]
    before_row = np.pad(above_threshold.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    # By first row, last row and threshold.
    false_positives, true_positives = np.maximum(before_row[:, None] - before_row[:, :, None], 0)
    dice = 2 * true_positives / (true_positives + false_positives + counts[1].sum() + 1)
    first, last, best = np.unravel_index(dice.argmax(), dice.shape)
    return {
        "rows": np.array([first, last], np.int32),
        "threshold": np.array([thresholds[best]], np.float32),
    }


def frangi_probabilities(
    state: State, bands: Iterable[np.ndarray], count: int
) -> Iterator[np.ndarray]:
    """1 where the response is above the threshold, within the rows; otherwise 0."""
    first, last = state["rows"]
    for response in by_slabs(_frangi, bands, count):
        plane = np.zeros_like(response)
        plane[first:last] = response[first:last] > state["threshold"]
        yield plane
