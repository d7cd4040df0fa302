"""A model of the training images' appearance, with which a gallery refuses another modality."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from bioml.data.images import resize
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

_SIDE = 64  # A smaller image is enlarged to this many pixels a side.
_CELLS = 4  # a side, in the grid of edge orientations
_LAYOUT_SIDE = 48  # pixels of the image that the grid is laid on
_MASK_EROSION = 13  # pixels: the window that keeps a mask's own edge out of the measures
_FEWEST_PIXELS = 50  # A mask that leaves fewer is ignored.
_COHERENCE_WINDOW = 21  # pixels
# How far each measure moves between sensors of one modality. No spread is taken to be smaller.
_TEXTURE_SPREAD = (0.5, 0.12, 0.12, 0.06, 0.07, 0.15, 0.4, 0.04, 0.12)
_LEAST_SPREAD = np.r_[_TEXTURE_SPREAD, [0.25] * 2 * _CELLS**2]
# The limit is a quantile of the cross-validated distances, times a headroom.
_QUANTILE = 0.995
_HEADROOM = 1.25
_SMALL_SET_HEADROOM = 3  # over the number of images, since a few show less of what is usual
_LEAST_LIMIT = 7.5
_FOLDS = 4


class Look(Settings):
    """A Gaussian over `describe`'s measures. Inliers lie within the Mahalanobis `limit`."""

    mean: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    limit: float

    def distance(self, description: np.ndarray) -> float:
        return float(np.linalg.norm(np.array(self.whitening) @ (description - self.mean)))

    def check(self, roi: np.ndarray) -> None:
        if self.distance(describe(roi)) > self.limit:
            raise AcquisitionError(
                "unlike the images that the model was trained on: if it is of the right "
                "modality, train on images like it, or set any_sensor=true"
            )


def fit_look(rois: Sequence[np.ndarray]) -> Look:
    """The limit lies beyond nearly every image's distance from the others."""
    described = np.array([describe(roi) for roi in rois])
    folds = np.arange(len(described)) % _FOLDS
    distances = []
    for fold in set(folds):
        others = _fit(described[folds != fold], 0)
        distances += [others.distance(description) for description in described[folds == fold]]
    headroom = _HEADROOM + _SMALL_SET_HEADROOM / len(described)
    limit = headroom * float(np.quantile(distances, _QUANTILE))
    return _fit(described, max(limit, _LEAST_LIMIT))


def describe(roi: Float[np.ndarray, "h w *colours"]) -> Float[np.ndarray, " measures"]:
    """Contrast, spectrum, direction and sparseness of its texture; then where its edges run."""
    from scipy import ndimage

    grey = np.atleast_3d(roi).mean(axis=2, dtype=np.float32)
    grey = grey if min(grey.shape) >= _SIDE else resize(grey, _SIDE, _SIDE)
    # Black is where a mask has cut the background away.
    inside = ndimage.minimum_filter(grey > 0, _MASK_EROSION, mode="constant")
    if inside.sum() < _FEWEST_PIXELS:
        inside[:] = True
    grey = ndimage.gaussian_filter(grey, 1, truncate=3)
    blurs = [grey]  # Each has twice the sigma of the one before.
    for sigma in (1, 2, 4):
        blurs.append(ndimage.gaussian_filter(blurs[-1], sigma * 3**0.5, truncate=3))
    values = np.array([blur[inside][::2] for blur in blurs])
    bands = values[:-1] - values[1:]
    # The mean, since a median is 0 where a palm is overexposed.
    fine, middle, coarse = abs(bands).mean(axis=1) + 1e-6
    brightness = np.median(values[2]) + 1e-3
    detail = abs(values[0] - values[2]) + 1e-7

    doubled = _doubled_gradients(grey - blurs[2])
    local_direction = ndimage.uniform_filter(doubled, _COHERENCE_WINDOW)[inside]
    local_energy = ndimage.uniform_filter(abs(doubled), _COHERENCE_WINDOW)[inside]
    coherence = abs(local_direction) / (abs(local_energy) + 1e-12)
    uprightness = doubled.real / (abs(doubled) + 1e-12)  # 1 on an upright edge, -1 on a level one

    small = ndimage.gaussian_filter(resize(grey, _LAYOUT_SIDE, _LAYOUT_SIDE), 1)
    edges = _doubled_gradients(small)
    edges /= abs(edges) ** 0.75 + 1e-9
    cell = _LAYOUT_SIDE // _CELLS
    cell_means = edges.reshape(_CELLS, cell, _CELLS, cell).mean(axis=(1, 3))
    layout = cell_means / (abs(edges).mean() + 1e-9)
    texture = (
        *np.log([fine / brightness, fine / middle, middle / coarse]),
        np.mean(coherence),
        np.mean(uprightness[inside]),
        np.log(np.percentile(detail, 97) / detail.mean()),
        np.log(values[3].std() / brightness + 1e-4),
        inside.mean(),
        np.log(abs(layout).mean() + 1e-3),
    )
    return np.r_[texture, layout.real.ravel(), layout.imag.ravel()]


def _doubled_gradients(image: np.ndarray) -> np.ndarray:
    """As complex numbers squared, so that an edge is the same from either side."""
    down, right = np.gradient(image)
    return (right + 1j * down) ** 2


def _fit(described: np.ndarray, limit: float) -> Look:
    """With mirror images, as a left ear or palm is as good as a right one."""
    texture, layout = np.split(described, [len(_TEXTURE_SPREAD)], axis=1)
    # A mirror reverses the grid's columns, and negates the imaginary parts.
    grids = layout.reshape(-1, 2, _CELLS, _CELLS)
    mirrored = grids[..., ::-1] * [[[1]], [[-1]]]
    both = np.r_[described, np.c_[texture, mirrored.reshape(layout.shape)]]
    covariance = np.cov(both.T, bias=True) + np.diag(_LEAST_SPREAD**2)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).round(4)
    return Look(mean=both.mean(0).tolist(), whitening=whitening.tolist(), limit=limit)
