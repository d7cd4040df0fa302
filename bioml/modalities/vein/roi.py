"""From a raw image to the finger's mask, and to a region of interest (ROI) in a normal pose."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy import ndimage

from bioml import ops
from bioml.data.acquisition import Pictures, stretched
from bioml.data.images import resize, to_picture
from bioml.jobs.job import State
from bioml.modalities.vein import sparse
from bioml.modalities.vein.config import Finger
from bioml.modalities.vein.frame import Frame, check_picture, level_frame
from bioml.modalities.vein.outline import COLUMNS, ROWS, trace
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import AcquisitionError

SHAPE = HEIGHT, WIDTH = 96, 160
_KEPT = 0.96  # of the finger's width: its very edges show the background

Sides = Float[np.ndarray, "2 columns"]
_trace = tuned_jit(trace)


def extract_roi(
    settings: Finger, image: Float[np.ndarray, "h w"], state: State | None = None
) -> Float[np.ndarray, "2 96 160"]:
    """The ROI's grey levels, and 1 where they show the finger."""
    if settings.method == "none":
        check_picture(image)
        level = np.rot90(image, int(image.shape[0] > image.shape[1]))
        return np.stack([resize(level, *SHAPE), np.ones(SHAPE, np.float32)])
    frame = level_frame(image)
    return _straighten(frame, _find_sides(settings, frame, state)[0], settings.unroll)


def finger_mask(
    settings: Finger, image: Float[np.ndarray, "h w"], state: State | None = None
) -> Bool[np.ndarray, "h w"]:
    if settings.method == "none":
        return np.ones(image.shape, bool)
    frame = level_frame(image)
    return frame.mask(_find_sides(settings, frame, state)[0])


def draw_finger(
    settings: Finger, image: Float[np.ndarray, "h w"], state: State | None = None
) -> Pictures:
    if settings.method == "none":
        mask, roi, pictures = finger_mask(settings, image), extract_roi(settings, image), {}
    else:
        frame = level_frame(image)
        sides, steps = _find_sides(settings, frame, state)
        mask, roi = frame.mask(sides), _straighten(frame, sides, settings.unroll)
        pictures = _draw_steps(frame, steps) if steps else {}
    return pictures | {
        "overlay": _outlined(image, mask),
        "mask": mask * np.uint8(255),
        "roi": show_roi(roi),
        "veins": to_picture(np.asarray(_soft_veins(roi))),
    }


def show_roi(roi: Float[np.ndarray, "2 96 160"]) -> np.ndarray:
    """Shading is divided out, or it would hide the veins."""
    grey, valid = roi
    ratio = (grey + 0.01) / (ndimage.gaussian_filter(grey, 8) + 0.01) - 1
    return to_picture(valid * (0.5 + ratio / (8 * np.median(np.abs(ratio)) + 1e-3)))


def _find_sides(
    settings: Finger, frame: Frame, state: State | None
) -> tuple[Sides, sparse.Steps | None]:
    if settings.method == "sr-ls":
        steps = jax.device_get(sparse.segment(settings, state, frame.canvas, frame.edges))
        return steps.sides, steps
    if settings.method == "edges":
        return np.asarray(_trace(frame.canvas, frame.edges)), None
    # The paper's baseline: in each column, the strongest edges above and below the middle.
    edges = np.abs(ndimage.sobel(frame.canvas, axis=0)).reshape(2, ROWS // 2, COLUMNS)
    rows = edges.argmax(axis=1) + np.array([[0.0], [ROWS // 2]])
    return ndimage.median_filter(rows, (1, 9)), None


def _straighten(frame: Frame, sides: Sides, unroll: float) -> Float[np.ndarray, "2 96 160"]:
    """Columns span the frame's length along the finger's axis; rows span the finger's width.

    Straight lines stand in for the sides, so that a flaw in the mask does not bend the veins.
    """
    image = frame.image
    widths = sides[1] - sides[0]
    shaft = widths > max(0.6 * np.percentile(widths, 75), 4)
    if shaft.sum() < COLUMNS // 4:
        raise AcquisitionError("too little of a finger is in view")
    # Shrinking first keeps a large image from aliasing.
    shrink = min(
        1, max(2 * WIDTH / image.shape[1], 1.4 * HEIGHT / len(image) * ROWS / widths[shaft].mean())
    )
    image = resize(image, *np.round(shrink * np.array(image.shape)))
    height, width = image.shape
    x = (np.arange(COLUMNS) + 0.5) / COLUMNS * width - width / 2
    y = (sides + 0.5) / ROWS * height
    slope, middle = np.polyfit(x[shaft], y.mean(axis=0)[shaft], 1)
    axis = np.exp(1j * np.arctan(slope))
    along = ((np.arange(WIDTH) + 0.5) / WIDTH - 0.5) * width
    upper, lower = (
        np.polyval(np.polyfit(side.real, side.imag, 1), along)
        for side in (x + 1j * (y - middle))[:, shaft] / axis
    )
    across = (np.arange(HEIGHT)[:, None] + 0.5) / HEIGHT * 2 - 1
    if unroll:
        across = np.sin(across * np.radians(unroll)) / np.sin(np.radians(unroll))
    places = (along + 0.5j * (upper + lower + _KEPT * across * (lower - upper))) * axis
    rows, columns = places.imag + middle, places.real + width / 2
    smooth = ndimage.gaussian_filter(image, 0.4 * width / WIDTH * min(1, 2 * WIDTH / width))
    grey = ndimage.map_coordinates(smooth, [rows - 0.5, columns - 0.5], order=1, mode="nearest")
    top, bottom = (np.interp(places.real, x, side) for side in y)
    valid = (rows > np.maximum(top, 0)) & (rows < np.minimum(bottom, height))
    return np.stack([grey, valid & (columns > 0) & (columns < width)]).astype(np.float32)


def _draw_steps(frame: Frame, steps: sparse.Steps) -> Pictures:
    shape = np.round(np.array(frame.image.shape) * 320 / max(frame.image.shape))
    image, coarse, refined, field = (
        np.rot90(resize(np.asarray(plane, np.float32), *shape), -frame.turns)
        for plane in (frame.canvas, steps.coarse, steps.refined, steps.field)
    )
    return {
        "coarse-mask": to_picture(coarse),
        "contour": _outlined(image, refined > 0.5),
        "bias-field": stretched(field),
    }


@tuned_jit
def _soft_veins(roi: Array) -> Array:
    """For the eye alone: the strongest dark line at each pixel, against those around it."""
    grey = jnp.log(roi[0] + 0.02 * roi[0].mean() + 1e-12)
    lines = jnp.maximum(ops.line_responses(grey, across=2.2, along=5.0).max(axis=0), 0) * roi[1]
    around = jnp.sqrt(ops.gaussian_blur(lines**2, sigma=8.0)) + 0.3 * lines.mean() + 1e-9
    return (lines / around / 1.6) ** 2


def _outlined(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    picture = np.repeat(stretched(np.sqrt(image))[..., None], 3, axis=2)
    picture[mask & ~ndimage.minimum_filter(mask, 3 + max(mask.shape) // 400 * 2)] = 255, 40, 40
    return picture
