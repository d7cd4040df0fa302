"""The palm recipes, assembled from operators."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from bioml import ops
from bioml.data.images import resize, to_picture
from bioml.jobs.bands import without_bands
from bioml.jobs.fitted import State
from bioml.jobs.match.comparisons import EUCLIDEAN
from bioml.jobs.match.projections import projection_stage
from bioml.jobs.outcome import Outcome
from bioml.jobs.recipe import Acquisition, Comparison, Recipe, Size, Stage
from bioml.modalities.palm.config import (
    Alignment,
    Code,
    CompetitiveCode,
    Gabor,
    Lighting,
    OrdinalCode,
    PalmConfig,
    RobustLineCode,
)
from bioml.modalities.palm.locating import Colours
from bioml.modalities.palm.quality import assess, assess_capture
from bioml.modalities.palm.roi import SIZE, Roi, acquire, draw_roi
from bioml.ops.orientation import PHASE_LEVELS, VALID


class _Search(Alignment):
    rotations: tuple[float, ...]
    zooms: tuple[float, ...]


def make_acquisition(config: PalmConfig) -> Acquisition:
    return Acquisition(
        config.roi,
        _acquire,
        draw_roi,
        (SIZE, SIZE),
        ready_made=_ready_made,
        assess=assess_capture if config.embeds or config.plugged_features else assess,
        asks_for_colour=True,
        in_workers=True,
    )


def make_recipe(config: PalmConfig, acquisition: Acquisition) -> Recipe:
    if config.features == "code" and config.code.kind == "phases":
        code = Stage("orientation code", config.code, _phases, _draw_phases, tuned=True)
        search = _Search(
            rotations=config.code.rotations,
            zooms=config.code.zooms,
            **config.alignment.model_dump(),
        )
        return Recipe(
            acquisition, (code,), Comparison(search, _match_phases, (16, 256), tuned=True)
        )
    if config.features == "code":
        code = Stage("orientation code", config.code, _codes, _draw_code, tuned=True)
        comparison = Comparison(config.alignment, _match_codes, (16, 256), tuned=True)
        return Recipe(acquisition, (code,), comparison)
    if config.features in _CLASSICAL_CODES:
        name, encode, match = _CLASSICAL_CODES[config.features]
        code = Stage(name, getattr(config, config.features), encode, _draw_classical, tuned=True)
        return Recipe(
            acquisition, (code,), Comparison(config.alignment, match, (16, 256), tuned=True)
        )
    stages = []
    if config.lighting.enabled:
        stages.append(Stage("lighting", config.lighting, _lighting, _draw_stretched, tuned=True))
    if config.features == "gabor":
        stages.append(Stage("gabor", config.gabor, _gabor, _draw_bank, tuned=True))
    return Recipe(acquisition, (*stages, projection_stage(config.projection)), EUCLIDEAN)


def _acquire(
    settings: Roi, state: State, image: np.ndarray, size: Size, colours: Colours | None = None
) -> Outcome:
    outcome = acquire(settings, state, image, size, colours)
    return replace(outcome, value=without_bands(outcome.value))


def _ready_made(_: Roi, image: np.ndarray, size: Size) -> np.ndarray:
    return without_bands(resize(image, *size))


def _lighting(settings: Lighting, _: State, roi: Array) -> Array:
    return ops.tan_triggs(roi, **settings.model_dump(exclude={"enabled"}))


def _gabor(settings: Gabor, _: State, roi: Array) -> Array:
    return ops.gabor_magnitudes(roi, **settings.model_dump())


def _phases(settings: Code, _: State, roi: Array) -> Array:
    return ops.phase_code(roi, across=settings.across, along=settings.along)


def _match_phases(settings: _Search, probes: Array, references: Array) -> Array:
    return ops.pose_match(probes, references, **settings.model_dump())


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


def _competitive_code(settings: CompetitiveCode, _: State, roi: Array) -> Array:
    return ops.competitive_code(roi, **settings.model_dump())


def _ordinal_code(settings: OrdinalCode, _: State, roi: Array) -> Array:
    return ops.ordinal_code(roi, **settings.model_dump())


def _robust_line_code(settings: RobustLineCode, _: State, roi: Array) -> Array:
    return ops.robust_line_code(roi, **settings.model_dump())


def _match_bits(settings: Alignment, probes: Array, references: Array) -> Array:
    return ops.hamming_match(probes, references, shift=settings.shift)


def _match_areas(settings: Alignment, probes: Array, references: Array) -> Array:
    return ops.pixel_to_area_match(probes, references, shift=settings.shift)


# By `features`, which also names the section of its settings.
_CLASSICAL_CODES: dict[str, tuple[str, Callable[..., Array], Callable[..., Array]]] = {
    "compcode": ("competitive code", _competitive_code, _match_bits),
    "ordinal": ("ordinal code", _ordinal_code, _match_bits),
    "rloc": ("robust line code", _robust_line_code, _match_areas),
}


def _draw_stretched(image: np.ndarray) -> np.ndarray:
    low, high = np.percentile(image, [0.5, 99.5])
    return to_picture((image - low) / (high - low + 1e-12))


def _draw_bank(magnitudes: np.ndarray) -> np.ndarray:
    """A column for each scale and a row for each orientation."""
    tiles = [[np.pad(_draw_stretched(m), (0, 1)) for m in row] for row in magnitudes.swapaxes(0, 1)]
    return np.block(tiles)


def _draw_phases(planes: np.ndarray) -> np.ndarray:
    """The fine code, with a hue for each direction; black where it is not valid."""
    code = planes[:4].reshape(2, 2, *planes.shape[1:]).transpose(2, 0, 3, 1)
    code = code.reshape(2 * planes.shape[1], -1)
    return _coloured(code % PHASE_LEVELS * (256 // PHASE_LEVELS), code > 0)


def _draw_code(codes: np.ndarray) -> np.ndarray:
    """A hue for each pattern of bits; black where a cell is not valid."""
    code = codes[0]
    return _coloured(code % 4 * 60 + code % VALID // 4 * 8, code >= VALID)


def _draw_classical(code: np.ndarray) -> np.ndarray:
    """A hue for each of the eight values; black where a cell is not valid."""
    return _coloured(code % VALID * 32, code >= VALID)


def _coloured(hues: np.ndarray, valid: np.ndarray) -> np.ndarray:
    hsv = np.stack([hues, np.full_like(hues, 170), 240 * valid], -1).astype(np.uint8)
    return np.asarray(Image.frombytes("HSV", hues.shape, hsv.tobytes()).convert("RGB"))
