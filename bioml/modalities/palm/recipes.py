"""The palm recipes, assembled from operators."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from bioml import ops
from bioml.data.images import to_picture
from bioml.jobs.fitted import State
from bioml.jobs.match.comparisons import EUCLIDEAN
from bioml.jobs.match.projections import projection_stage
from bioml.jobs.recipe import Acquisition, Comparison, Recipe, Stage
from bioml.modalities.palm.config import Alignment, Code, Gabor, Lighting, PalmConfig
from bioml.modalities.palm.roi import SIZE, acquire, draw_roi
from bioml.ops.orientation import VALID


def make_acquisition(config: PalmConfig) -> Acquisition:
    return Acquisition(config.roi, acquire, draw_roi, (SIZE, SIZE), in_workers=True)


def make_recipe(config: PalmConfig, acquisition: Acquisition) -> Recipe:
    if config.features == "code":
        code = Stage("orientation code", config.code, _codes, _draw_code, tuned=True)
        comparison = Comparison(config.alignment, _match_codes, (16, 256), tuned=True)
        return Recipe(acquisition, (code,), comparison)
    stages = []
    if config.lighting.enabled:
        stages.append(Stage("lighting", config.lighting, _lighting, _draw_stretched, tuned=True))
    if config.features == "gabor":
        stages.append(Stage("gabor", config.gabor, _gabor, _draw_bank, tuned=True))
    return Recipe(acquisition, (*stages, projection_stage(config.projection)), EUCLIDEAN)


def _lighting(settings: Lighting, _: State, roi: Array) -> Array:
    return ops.tan_triggs(roi, **settings.model_dump(exclude={"enabled"}))


def _gabor(settings: Gabor, _: State, roi: Array) -> Array:
    return ops.gabor_magnitudes(roi, **settings.model_dump())


def _codes(settings: Code, _: State, roi: Array) -> Array:
    """The code of the ROI as it is, then turned each way by each of the rotations."""
    turned = [
        ops.rotate(roi, degrees=sign * turn) for turn in settings.rotations for sign in (-1, 1)
    ]
    return jnp.asarray(
        jax.lax.map(
            lambda view: ops.orientation_code(view, across=settings.across, along=settings.along),
            jnp.stack([roi, *turned]),
        )
    )


def _match_codes(settings: Alignment, probes: Array, references: Array) -> Array:
    views = probes.reshape(-1, *probes.shape[2:])
    scores = ops.elastic_match(views, references[:, 0], **settings.model_dump())
    return scores.reshape(len(probes), -1, len(references)).max(axis=1)


def _draw_stretched(image: np.ndarray) -> np.ndarray:
    low, high = np.percentile(image, [0.5, 99.5])
    return to_picture((image - low) / (high - low + 1e-12))


def _draw_bank(magnitudes: np.ndarray) -> np.ndarray:
    """A column for each scale and a row for each orientation."""
    tiles = [[np.pad(_draw_stretched(m), (0, 1)) for m in row] for row in magnitudes.swapaxes(0, 1)]
    return np.block(tiles)


def _draw_code(codes: np.ndarray) -> np.ndarray:
    """A hue for each pattern of bits; black where a cell is not valid."""
    code = codes[0]
    hsv = np.stack(
        [code % 4 * 60 + code % VALID // 4 * 8, np.full_like(code, 170), code // VALID * 240], -1
    )
    return np.asarray(Image.frombytes("HSV", code.shape, hsv.tobytes()).convert("RGB"))
