"""How good a finger's ROI is, and whether an image shows a finger at all.

The limits lie beyond the real fingers of docs/vein.md. None that refuses a raw image depends on its
contrast.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy import ndimage

from bioml.data.images import resize
from bioml.jobs.quality import Factors, ramp
from bioml.modalities.vein.flaws import find_flaws
from bioml.modalities.vein.frame import Frame
from bioml.modalities.vein.outline import COLUMNS, ROWS
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import AcquisitionError

Sides = Float[np.ndarray, "2 columns"]

_CLEAR_VEINS = 0.012  # the contrast of a usual SDUMLA finger
_HALVING_BEND = 0.16  # finger widths, from the middle of its axis to the ends
_SHAFT_SHARE = 0.6  # of the widths' upper quartile
_NARROWEST_SHAFT = 4  # rows of the canvas
_SHORTEST_SHAFT = COLUMNS // 4
_STUBBY = 1.6  # A finger in view is 2 to 4 times as long as it is wide, and a palm 1 to 1.5.
_SHORTEST_ISLAND = 0.6  # of the frame, for a shaft that reaches neither end
_STEP_REACH = 2  # rows each way from a side
_FAINT_STEP = 0.25  # of the median one
_INNER_MARGIN = 0.12  # of the finger's width
_NARROW = ROWS / 3
_MOST_DETAIL = 0.038  # over the step at its sides, both within a narrow finger and around it
_MOST_TEXTURE = 0.55  # the median step within the finger, over that at its sides
_INNER_EDGE = 1.5  # the same for its steepest steps
_MOST_TEXTURE_WITH_EDGES = 0.42
_INNER_EDGE_COST = 0.3  # A dim side is forgiven if the inside is smooth.
_LEAST_OUTLINE = 0.2  # the share of a side that is plain, less that cost
_TILT_SIDE = 64  # pixels
_MOST_TILT = 15  # degrees
_LEAST_PARALLEL = 0.45  # how far the edges run one way, from 0 to 1
# In a stubby ROI. Skin in reflected light has more grain, and its creases are taken for dirt.
_MEASURED_AT = 96, 160
_MOST_SQUARE_GRAIN = 1e-3
_MOST_SQUARE_DIRT = 0.15
# In an upright ROI: the mean oblique curvature at that sigma. Fingers reach 0.0013.
_TALLEST_EAR = 2.9
_FOLD = 2.5
_MOST_FOLDS = 0.0018


class Measures(NamedTuple):
    """`exposed` is the share of the finger that is not clipped. `Flaws` explains the others."""

    exposed: float
    dirt: float
    contrast: float
    grain: float
    mottle: float


def roi_factors(roi: Float[np.ndarray, "2 96 160"]) -> Factors:
    m = measure(roi)
    return {
        "over- or underexposed: adjust the lamp": ramp(m.exposed, fatal=0.35, perfect=1),
        "spots or scratches: clean the glass": ramp(m.dirt, fatal=0.32, perfect=0.1),
        "noisy: use more light and less gain": ramp(m.grain, fatal=0.38, perfect=0.08) ** 0.5,
        "mottled, as no finger is: clean the glass": ramp(m.mottle, fatal=0.58, perfect=0.3) ** 0.5,
        "blurred: focus, or compress less": ramp(m.grain / m.mottle, fatal=0.1, perfect=0.26),
        "faint veins: adjust the lamp": min(m.contrast / _CLEAR_VEINS, 1) ** 0.3,
    }


def pose_factors(frame: Frame) -> Factors:
    """A finger that is rolled shows how it bends at its joints."""
    columns = np.flatnonzero(find_shaft(frame.outline))
    top, bottom = frame.outline[:, columns]
    axis = np.polyfit(np.linspace(-1, 1, len(columns)), (top + bottom) / 2, 2)
    bend = abs(axis[0]) / np.median(bottom - top)
    return {"bent or rolled: lay the finger flat": 1 / (1 + (bend / _HALVING_BEND) ** 2)}


def measure(roi: Float[np.ndarray, "2 h w"]) -> Measures:
    return Measures(*map(float, jax.device_get(_measure(roi))))


@tuned_jit
def _measure(roi: Array) -> tuple[Array, ...]:
    flaws = find_flaws(roi[0], roi[1] > 0)
    exposed = flaws.exposed.sum() / (roi[1].sum() + 1)
    return exposed, flaws.dirt, flaws.contrast, flaws.grain, flaws.mottle


def find_shaft(sides: Sides) -> Bool[np.ndarray, " columns"]:
    """The columns in which the finger has most of its full width: not the tip."""
    widths = sides[1] - sides[0]
    shaft = widths > max(_SHAFT_SHARE * np.percentile(widths, 75), _NARROWEST_SHAFT)
    if shaft.sum() < _SHORTEST_SHAFT:
        raise AcquisitionError("too little of a finger is in view")
    return shaft


def require_finger(frame: Frame) -> None:
    """A finger is long, its sides are unbroken, and nothing between them is as sharp."""
    shaft = find_shaft(frame.outline)
    top, bottom = frame.outline
    width = np.median((bottom - top)[shaft])
    rows, columns = frame.image.shape
    if shaft.mean() * columns < _STUBBY * width / ROWS * rows:
        raise AcquisitionError("no finger: it is too wide for its length, as a hand or an ear is")
    if not (shaft[0] or shaft[-1]) and shaft.mean() < _SHORTEST_ISLAND:
        raise AcquisitionError("no finger: it is a small part of something else, such as a hand")

    smooth = ndimage.gaussian_filter(np.sqrt(frame.canvas + 0.02), 1)
    places = frame.outline[:, None, shaft] + np.array([[-_STEP_REACH], [_STEP_REACH]])
    places = np.broadcast_arrays(places, np.flatnonzero(shaft))
    greys = ndimage.map_coordinates(smooth, places, order=1, mode="nearest")
    steps = frame.edges.polarity * np.array([greys[0, 1] - greys[0, 0], greys[1, 0] - greys[1, 1]])
    step = max(np.median(steps), 1e-6)
    unbroken = np.mean(steps > _FAINT_STEP * step, axis=1).min()

    row = np.arange(ROWS)[:, None]
    depth = np.minimum(row - top, bottom - row)
    inner = shaft & (depth > _INNER_MARGIN * width)
    if width < _NARROW:
        detail = abs(smooth - ndimage.gaussian_filter(smooth, 2)) / step
        if min(np.median(detail[inner]), np.median(detail[depth < 0])) > _MOST_DETAIL:
            raise AcquisitionError("no finger: it is a strip of an even texture, such as a palm")
    inner_steps = 2 * _STEP_REACH * np.hypot(*np.gradient(smooth))[inner] / step
    texture, inner_edges = np.quantile(inner_steps, [0.5, 0.98])
    most_texture = _MOST_TEXTURE_WITH_EDGES if inner_edges > _INNER_EDGE else _MOST_TEXTURE
    if texture > most_texture or unbroken - _INNER_EDGE_COST * inner_edges < _LEAST_OUTLINE:
        raise AcquisitionError(
            "no finger: its two edges are broken, or no plainer than what lies between them, "
            "as in a hand, a palm or an ear"
        )


def require_straight(image: Float[np.ndarray, "h w"]) -> None:
    """For an image in which no finger was found: its edges may all run at a slant."""
    shape = np.ceil(np.multiply(image.shape, _TILT_SIDE / max(image.shape)))
    small = np.sqrt(np.maximum(resize(image, *np.maximum(shape, 2)), 0))
    down, right = np.gradient(ndimage.gaussian_filter(small, 1))
    # Squared, a direction is the same from either side of its edge.
    edges = np.outer(*map(np.hanning, small.shape)) * (right + 1j * down) ** 2
    tilt = abs(np.degrees(np.angle(edges.sum() ** 2)) / 4)  # from the nearer axis
    if tilt > _MOST_TILT and abs(edges.sum()) > _LEAST_PARALLEL * abs(edges).sum():
        raise AcquisitionError(
            f"no finger lies level or upright: what is in view is tilted by {tilt:.0f} degrees, "
            "so lay the finger along the image's side"
        )


def require_finger_roi(image: Float[np.ndarray, "h w"]) -> None:
    """A finger's ROI is long. One of another shape passes only if it is as soft as a finger."""
    rows, columns = image.shape
    may_be_palm = max(rows, columns) < _STUBBY * min(rows, columns)
    may_be_ear = columns < rows < _TALLEST_EAR * columns
    if not (may_be_palm or may_be_ear):
        return
    grey = resize(np.rot90(image) if rows > columns else image, *_MEASURED_AT)
    m = measure(np.stack([grey, np.ones_like(grey)]))
    if may_be_palm and (m.grain * m.contrast > _MOST_SQUARE_GRAIN or m.dirt > _MOST_SQUARE_DIRT):
        raise AcquisitionError("no finger's ROI: it looks like a hand, a palm, an ear or a print")
    folds = ndimage.gaussian_filter(np.log(grey + 0.02 * grey.mean()), _FOLD, order=1)
    if may_be_ear and abs(folds).mean() > _MOST_FOLDS:
        raise AcquisitionError("no finger's ROI: it has deep folds, as an ear has")
