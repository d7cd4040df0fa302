"""The vein recipes, assembled from operators."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bioml import ops
from bioml.data.images import resize, to_picture
from bioml.data.pictures import stretched
from bioml.jobs.fitted import State
from bioml.jobs.recipe import Acquisition, Comparison, Recipe, Stage
from bioml.modalities.vein.baselines import EXTRACTORS
from bioml.modalities.vein.config import Alignment, Curvature, Lines, Patterns, VeinConfig
from bioml.modalities.vein.descriptors import distinct_descriptors
from bioml.modalities.vein.quality import roi_factors
from bioml.modalities.vein.roi import (
    HEIGHT,
    SHAPE,
    WIDTH,
    acquire,
    draw_finger,
    finger_mask,
    log_grey,
    ready_made,
    show_roi,
)
from bioml.modalities.vein.sparse import fit_segmenter


def make_acquisition(config: VeinConfig) -> Acquisition:
    return Acquisition(
        config.finger,
        acquire,
        draw_finger,
        SHAPE,
        image=_finger_alone,
        show=show_roi,
        ready_made=ready_made,
        assess=roi_factors,
        segment=finger_mask,
        fit=partial(fit_segmenter, config.finger) if config.finger.method == "sr-ls" else None,
    )


def make_recipe(config: VeinConfig, acquisition: Acquisition) -> Recipe:
    if config.features == "curvature":
        stage = Stage("centre lines", config.curvature, _centre_lines, stretched, tuned=True)
        comparison = Comparison(config.alignment, _match_maps, (32, 32), tuned=True)
    elif config.features in EXTRACTORS:
        settings = getattr(config, config.features)
        stage = Stage("vein map", settings, EXTRACTORS[config.features], stretched, tuned=True)
        comparison = Comparison(config.alignment, _match_maps, (32, 64), tuned=True)
    elif config.features == "lbp":
        stage = Stage("patterns", config.lbp, _patterns, _draw_patterns, tuned=True)
        comparison = Comparison(config.alignment, _match_patterns, (128, 256), tuned=True)
    else:
        stage = Stage("descriptors", config.lines, _descriptors, _draw_descriptors, tuned=True)
        match = _match_distinct if config.lines.distinct else _match_descriptors
        comparison = Comparison(config.alignment, match, (8, 256), tuned=True)
    return Recipe(acquisition, (stage,), comparison)


def _finger_alone(roi: Array | np.ndarray) -> Array | np.ndarray:
    return roi[0] * roi[1]


def _centre_lines(settings: Curvature, _: State, roi: Array) -> Array:
    veins = ops.above_median(ops.maximum_curvature(log_grey(roi), roi[1] > 0, sigma=settings.sigma))
    return jax.lax.reduce_window(
        veins, False, jax.lax.bitwise_or, (settings.thickness,) * 2, (1, 1), "SAME"
    )


def _patterns(settings: Patterns, _: State, roi: Array) -> Array:
    """Square roots of the histograms: their product is the Bhattacharyya coefficient."""
    grid = HEIGHT // settings.cell, WIDTH // settings.cell
    smooth = ops.gaussian_blur(roi[0], sigma=settings.radius / 3)
    histograms = partial(ops.lbp_histograms, radius=settings.radius, grid=grid)
    return jnp.sqrt(jax.vmap(histograms)(_both_ways(smooth))).reshape(2, grid[0] * grid[1], -1)


def _descriptors(settings: Lines, _: State, roi: Array) -> Array:
    describe = distinct_descriptors if settings.distinct else ops.line_descriptors
    maps = describe(roi[0], roi[1] > 0, across=settings.across, along=settings.along)
    return maps.astype(jnp.float16)


def _match_maps(settings: Alignment, probes: Array, references: Array) -> Array:
    match = partial(ops.miura_match, gallery=references, shift=_shift(settings, references))
    return _best_view(settings, match, _both_ways(probes))


def _match_patterns(settings: Alignment, probes: Array, references: Array) -> Array:
    def match(views: Array) -> Array:
        return jnp.einsum("mcb,ncb->mn", views, references[:, 0], precision="highest")

    return _best_view(settings, match, probes.swapaxes(0, 1)) / probes.shape[2]


def _match_descriptors(
    settings: Alignment, probes: Array, references: Array, *, by_chance: bool = False
) -> Array:
    match = partial(
        ops.strip_match,
        gallery=references,
        shift=_shift(settings, references),
        stiffness=settings.stiffness,
        by_chance=by_chance,
    )
    return _best_view(settings, match, _both_ways(probes))


_match_distinct = partial(_match_descriptors, by_chance=True)


def _shift(settings: Alignment, templates: Array) -> tuple[int, int]:
    """In the templates' cells."""
    rows, columns = templates.shape[-2:]
    return settings.across * rows // HEIGHT, settings.along * columns // WIDTH


def _both_ways(images: Array) -> Array:
    return jnp.stack([images, images[..., ::-1, ::-1]])


def _best_view(settings: Alignment, match: Callable[[Array], Array], views: Array) -> Array:
    """Taper tells the tip from the root on most fingers, but not on all: so try both ends."""
    if not settings.both_ways:
        views = views[:1]
    return match(jnp.concatenate(views)).reshape(*views.shape[:2], -1).max(axis=0)


def _draw_patterns(views: np.ndarray) -> np.ndarray:
    return stretched(views[0].T)


def _draw_descriptors(descriptors: np.ndarray) -> np.ndarray:
    return to_picture(0.5 + 0.5 * np.dstack([resize(plane, *SHAPE) for plane in descriptors[:3]]))
