"""The classical extractors, from a ROI to a binary map of veins for Miura's matching."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from bioml import ops
from bioml.jobs.fitted import State
from bioml.modalities.vein.config import PrincipalCurvature, RepeatedLines, VeinMap, WideLines
from bioml.modalities.vein.roi import log_grey
from bioml.ops.median import nth_largest

_TRACK_BLUR = 1.0  # pixels: tracks along one vein seldom take the very same pixels


def _repeated_lines(settings: RepeatedLines, _: State, roi: Array) -> Array:
    grey = ops.gaussian_blur(_unshaded(settings, roi), sigma=settings.blur)
    key = jax.random.key(0)  # always the same, so that an image has one template
    visits = ops.repeated_line_tracking(
        key, grey, roi[1], reach=settings.reach, tracks=settings.tracks
    )
    scores = ops.gaussian_blur(visits, sigma=_TRACK_BLUR)
    return _highest(scores[:: settings.stride, :: settings.stride], settings.share)


def _wide_lines(settings: WideLines, _: State, roi: Array) -> Array:
    grey = ops.gaussian_blur(_unshaded(settings, roi), sigma=settings.blur)
    veins = ops.wide_lines(
        grey, roi[1], radius=settings.radius, contrast=settings.contrast, share=settings.share
    )
    return veins[:: settings.stride, :: settings.stride]


def _principal_curvature(settings: PrincipalCurvature, _: State, roi: Array) -> Array:
    scores = ops.principal_curvature(
        _unshaded(settings, roi), roi[1], sigma=settings.sigma, faintest=settings.faintest
    )
    return _highest(scores[:: settings.stride, :: settings.stride], settings.share)


def _unshaded(settings: VeinMap, roi: Array) -> Array:
    """Joints and rims are broad valleys that strangers share, and would pass for veins."""
    grey = log_grey(roi)
    grey -= grey[0, 0]  # A blank is then exactly 0, so rounding cannot pass for veins either.
    return grey - ops.gaussian_blur(grey, sigma=settings.shading)


def _highest(scores: Array, share: float) -> Array:
    """That share of the pixels, or fewer. Equally dense maps have one level of chance."""
    positive = jnp.maximum(scores, 0)
    return positive > nth_largest(positive, jnp.asarray(int(share * scores.size)))


# By `features`, which also names the section of its settings.
EXTRACTORS: dict[str, Callable[..., Array]] = {
    "repeated_lines": _repeated_lines,
    "wide_lines": _wide_lines,
    "principal_curvature": _principal_curvature,
}
