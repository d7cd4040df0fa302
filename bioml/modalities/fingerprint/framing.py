"""Framing a print: between its image's blank margins, or cut out along its outline."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml.data.images import resize
from bioml.modalities.fingerprint.finder import Region, grown, within

_WORKING_SIDE = 768  # pixels, for finding margins
_PAPER_PERCENTILE = 85

# What tells a print from a blank margin. Activity is the mean step along a row or a column.
_ACTIVE_SHARE = 0.12  # of the 90th percentile of the activity
_LEAST_ACTIVITY = 1e-4
_WIDE_BLANK = 0.1  # of the active lines
_SPECK = 0.04  # of the print's lines

# An image is framed by its margins if the print fills it, and little else is there.
_LEAST_FILL = 0.64  # of the frame's longer side
_LEAST_KEPT = 0.8  # of the print's height and of its width
_MOST_DARK = 0.04  # of the frame's cells
_MOST_BUSY = 0.12  # of the frame's cells
_DARK = 0.75  # of the grey of the print's darkest cells

# A print that is cut out. Lengths are in ridges.
_MARGIN = 1.5
_FEATHER = 1.0
_MOST_PERIOD = 16  # pixels; a larger print is first reduced


class Frame(NamedTuple):
    """The pixels round a print, and its outline in them. Points are x + iy.

    A point `p` of the frame is `origin + p * step` in the image.
    """

    pixels: Float[np.ndarray, "h w"]
    outline: Complex[np.ndarray, " corners"]
    origin: complex
    step: complex = 1

    def quarter_turned(self, times: int) -> "Frame":
        """Anticlockwise, with no resampling."""
        frame = self
        for _ in range(times % 4):
            pixels, outline, origin, step = frame
            width = pixels.shape[1]
            frame = Frame(
                np.rot90(pixels), (outline - width) / 1j, origin + width * step, 1j * step
            )
        return frame

    @property
    def corners(self) -> Complex[np.ndarray, " 4"]:
        """In the image, clockwise from the frame's top left."""
        height, width = self.pixels.shape
        return self.origin + self.step * np.array([0, width, width + 1j * height, 1j * height])


def between_margins(image: Float[np.ndarray, "h w"], region: Region) -> Frame | None:
    """The image without its blank margins, if that holds the print and little else."""
    shrink = min(1, _WORKING_SIDE / max(image.shape))
    small = resize(image, *np.ceil(np.array(image.shape) * shrink))
    bounds = []
    for axis in (1, 0):
        activity = np.abs(np.diff(small, axis=axis)).mean(axis=axis)
        threshold = max(_ACTIVE_SHARE * np.percentile(activity, 90), _LEAST_ACTIVITY)
        active = np.flatnonzero(activity > threshold)
        if not len(active):
            return None
        active = _without_specks(active)
        in_small = np.array([active[0], active[-1] + 1])
        bounds.append(in_small * image.shape[1 - axis] // len(activity))
    (top, bottom), (left, right) = bounds
    origin = complex(left, top)
    frame = Frame(image[top:bottom, left:right], region.outline - origin, origin)
    is_plain = _fills(frame) and not _is_cluttered(region, frame)
    return frame if is_plain else None


def cut_out(image: Float[np.ndarray, "h w"], region: Region, turn: float) -> Frame:
    """The print alone on paper, turned back by `turn`, which is clockwise and in radians."""
    pixels, outline, origin, scale = _surroundings(image, region)
    period = min(region.period, _MOST_PERIOD)
    inside = _filled(outline, pixels.shape)
    ink, paper, lightest = np.percentile(pixels[inside > 0][::3], [0.5, _PAPER_PERCENTILE, 99.5])
    # The outline fades, and greys stay the print's own, so that no edge outweighs its ridges.
    weight = _filled(grown(outline, _MARGIN * period), pixels.shape)
    weight = ndimage.uniform_filter(weight, round(2 * _FEATHER * period), mode="constant")
    alone = weight * (np.clip(pixels, ink, lightest) - paper)
    step = np.exp(1j * turn)
    corner, size = _box(outline / step, _MARGIN * period)
    turned = resampled(alone, corner * step, step, size) + np.float32(paper)
    return Frame(turned, outline / step - corner, origin + scale * corner * step, scale * step)


def resampled(
    image: Float[np.ndarray, "h w"], origin: complex, step: complex, size: tuple[int, int]
) -> Float[np.ndarray, "y x"]:
    """The pixels of a frame of that width and height. They are 0 past the image."""
    matrix = step.real, -step.imag, origin.real, step.imag, step.real, origin.imag
    picture = Image.fromarray(image.astype(np.float32, copy=False))
    return np.asarray(
        picture.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    )


def square(image: Float[np.ndarray, "h w"], side: int) -> Float[np.ndarray, "side side"]:
    """Resized to fit, and padded with the grey of its paper."""
    shape = np.maximum(np.round(np.array(image.shape) * side / max(image.shape)).astype(int), 1)
    margins = [(spare // 2, spare - spare // 2) for spare in side - shape]
    fitted = resize(image, *shape)
    paper = np.percentile(fitted[::4, ::4], _PAPER_PERCENTILE)
    return np.pad(fitted, margins, "linear_ramp", end_values=paper)


def _without_specks(lines: np.ndarray) -> np.ndarray:
    """Rows or columns, without the few that a wide blank parts from the rest."""
    groups = np.split(lines, np.flatnonzero(np.diff(lines) > _WIDE_BLANK * len(lines)) + 1)
    largest = max(map(len, groups))
    return np.concatenate([group for group in groups if len(group) > _SPECK * largest])


def _fills(frame: Frame) -> bool:
    """Whether the print spans most of the frame, and the frame cuts little of it off."""
    shape = np.array(frame.pixels.shape)
    rim = np.stack([frame.outline.imag, frame.outline.real], axis=1)
    spans = np.ptp(rim, axis=0)
    kept = np.ptp(np.clip(rim, 0, shape), axis=0)
    return bool(spans.max() > _LEAST_FILL * shape.max() and all(kept > _LEAST_KEPT * spans))


def _is_cluttered(region: Region, frame: Frame) -> bool:
    """Whether much of the frame is darker than all of the print, or busier than its ridges."""
    waves = region.survey.waves
    framed = within(frame.corners, region.survey.places)
    beside = ~ndimage.binary_dilation(region.inside)
    dark = waves.grey < _DARK * np.percentile(waves.grey[region.inside], 5)
    busy = waves.activity > np.median(waves.activity[region.ridged])
    return bool(
        (beside & dark)[framed].mean() > _MOST_DARK or (beside & busy)[framed].mean() > _MOST_BUSY
    )


def _surroundings(image: np.ndarray, region: Region) -> Frame:
    corner, (width, height) = _box(region.outline, (_MARGIN + _FEATHER) * region.period)
    left, top = int(corner.real), int(corner.imag)
    pixels = image[max(top, 0) : top + height, max(left, 0) : left + width]
    origin = complex(max(left, 0), max(top, 0))
    scale = max(1, region.period / _MOST_PERIOD)
    reduced = resize(pixels, *np.round(np.array(pixels.shape) / scale))
    return Frame(reduced, (region.outline - origin) / scale, origin, scale)


def _box(points: np.ndarray, margin: float) -> tuple[complex, tuple[int, int]]:
    """Its top left corner, which is on a whole pixel; and its width and height."""
    corner = complex(round(points.real.min() - margin), round(points.imag.min() - margin))
    size = round(np.ptp(points.real) + 2 * margin), round(np.ptp(points.imag) + 2 * margin)
    return corner, size


def _filled(outline: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    sheet = Image.new("F", (shape[1], shape[0]))
    ImageDraw.Draw(sheet).polygon([(point.real, point.imag) for point in outline], 1)
    return np.asarray(sheet)
