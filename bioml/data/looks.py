"""What a model's images look like, whoever they show: a gallery's test for the wrong modality."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from bioml.data.images import resize
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

_SIDE, _CELLS = 64, 4
# How far each measure moves between sensors of one modality. No spread is taken to be smaller.
_TEXTURE_SPREAD = (0.5, 0.12, 0.12, 0.06, 0.07, 0.15, 0.4, 0.04, 0.12)
_LEAST_SPREAD = np.r_[_TEXTURE_SPREAD, [0.25] * 2 * _CELLS**2]
_HEADROOM, _LEAST_LIMIT = 1.25, 7.5
_FOLDS = 4


class Look(Settings):
    """An image is alike within a Mahalanobis distance, `limit`, of the `mean` description."""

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
    distances = [
        others.distance(description)
        for fold in set(folds)
        for others in [_fit(described[folds != fold], 0)]
        for description in described[folds == fold]
    ]
    headroom = _HEADROOM + 3 / len(described)  # A few images show less of what is usual.
    return _fit(described, max(headroom * float(np.quantile(distances, 0.995)), _LEAST_LIMIT))


def describe(roi: Float[np.ndarray, "h w *colours"]) -> Float[np.ndarray, " measures"]:
    """Contrast, spectrum, direction and sparseness of its texture; then where its edges run."""
    from scipy import ndimage

    grey = np.atleast_3d(roi).mean(axis=2, dtype=np.float32)
    grey = grey if min(grey.shape) >= _SIDE else resize(grey, _SIDE, _SIDE)
    # Black is where a mask has cut the background away.
    inside = ndimage.minimum_filter(grey > 0, 13, mode="constant")
    inside |= inside.sum() < 50
    blurs = [grey := ndimage.gaussian_filter(grey, 1, truncate=3)]
    for sigma in (1, 2, 4):
        blurs.append(ndimage.gaussian_filter(blurs[-1], sigma * 3**0.5, truncate=3))
    values = np.array([blur[inside][::2] for blur in blurs])
    bands = values[:-1] - values[1:]
    fine, middle, coarse = (
        abs(bands).mean(axis=1) + 1e-6
    )  # A median is 0 where a palm is overexposed.
    brightness, detail = np.median(values[2]) + 1e-3, abs(values[0] - values[2]) + 1e-7
    doubled = _doubled_gradients(grey - blurs[2])
    local = [ndimage.uniform_filter(part, 21)[inside] for part in (doubled, abs(doubled))]
    edges = _doubled_gradients(ndimage.gaussian_filter(resize(grey, 48, 48), 1))
    edges /= abs(edges) ** 0.75 + 1e-9
    layout = edges.reshape((_CELLS, 48 // _CELLS) * 2).mean(axis=(1, 3)) / (
        abs(edges).mean() + 1e-9
    )
    texture = (
        *np.log([fine / brightness, fine / middle, middle / coarse]),
        np.mean(abs(local[0]) / (abs(local[1]) + 1e-12)),
        np.mean((doubled.real / (abs(doubled) + 1e-12))[inside]),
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
    mirrored = layout.reshape(-1, 2, _CELLS, _CELLS)[..., ::-1] * [[[1]], [[-1]]]
    both = np.r_[described, np.c_[texture, mirrored.reshape(layout.shape)]]
    covariance = np.cov(both.T, bias=True) + np.diag(_LEAST_SPREAD**2)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).round(4)
    return Look(mean=both.mean(0).tolist(), whitening=whitening.tolist(), limit=limit)
