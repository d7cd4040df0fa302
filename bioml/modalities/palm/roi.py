"""The palm's region of interest: a square of skin with the fingers above it."""

from typing import Literal

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw
from pydantic import Field
from scipy import ndimage

from bioml.data.images import resize, to_picture
from bioml.jobs.fitted import State
from bioml.jobs.outcome import Outcome
from bioml.jobs.recipe import Size
from bioml.modalities.palm.keypoints import quarter_turn
from bioml.modalities.palm.outline import CONVINCING_SUPPORT, Hand, find_hand
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

SIZE = 128
_SMALLEST_SIDE = 32
_OVERLAY_SIDE = 640
_LANDMARKS = "left_gap", "right_gap", "top_left", "top_right", "bottom_right", "bottom_left"

# What tells a ready-made ROI from a whole hand.
_MOST_ROI_ASPECT = 1.15  # the longer side over the shorter
_ROI_RIM = 12  # pixels, of `SIZE`, that may show the background
_DARK_BACKGROUND = 0.35  # the darkest pixels over the bright ones, below which fingers may show

# What tells skin from other textures. Detail is the median deviation in a band of frequencies.
_LEAST_FINE_DETAIL = 5e-4  # over the brightness
_LEAST_FINE_TO_COARSE = 0.38  # Shading has less.
_MOST_FINE_TO_COARSE = 1.5  # Sensor noise has more.
_MOST_EDGE_TO_FINE = 8
_MOST_EDGE_TO_BRIGHTNESS = 0.11
_LEAST_EVENNESS = 0.2  # the detail of the smooth patches over that of the textured ones


class Roi(Settings):
    """`side` and `offset` place the key-point square, in distances between the key points."""

    method: Literal["keypoints", "circle"] = "keypoints"
    side: float = Field(default=0.85, ge=0.3, le=2)
    offset: float = Field(default=0.22, ge=0, le=1)


def acquire(settings: Roi, _: State, image: Float[np.ndarray, "h w"], size: Size) -> Outcome:
    """Cut the ROI from a whole hand, or resize a ready-made one."""
    roi, hand = _extract(settings, image)
    if hand is None:
        return Outcome(roi if size == roi.shape else resize(image, *size))
    square = _square(settings, hand)
    if size != roi.shape:
        roi = _cut(image, *square, size)
    points = np.r_[hand.key_points, _corners(*square)].tolist()
    landmarks = {name: (x, y) for name, (y, x) in zip(_LANDMARKS, points, strict=True)}
    return Outcome(roi, landmarks=landmarks)


def draw_roi(
    settings: Roi, _: State, image: Float[np.ndarray, "h w"]
) -> dict[str, UInt8[np.ndarray, "..."]]:
    """The ROI, and the image with the outline, landmarks and square that were found in it."""
    roi, hand = _extract(settings, image)
    zoom = min(1.0, _OVERLAY_SIDE / max(image.shape))
    small = resize(image, *np.multiply(image.shape, zoom))
    overlay = Image.fromarray(to_picture(small)).convert("RGB")
    pen = ImageDraw.Draw(overlay)

    def on_screen(points: np.ndarray) -> list[float]:
        return list((zoom * points[..., ::-1]).ravel())

    if hand is None:
        pen.rectangle((0, 0, overlay.width - 1, overlay.height - 1), outline="cyan", width=2)
    else:
        pen.line(on_screen(hand.outline), fill="yellow", width=2)
        if settings.method == "circle":
            pen.circle(on_screen(hand.centre), zoom * hand.radius, outline="lime", width=2)
        for point in hand.key_points:
            pen.circle(on_screen(point), 4, fill="red")
        pen.polygon(on_screen(_corners(*_square(settings, hand))), outline="cyan", width=2)
    return {"overlay": np.asarray(overlay), "roi": to_picture(roi)}


def _extract(settings: Roi, image: np.ndarray) -> tuple[np.ndarray, Hand | None]:
    """The ROI, and the hand that it was cut from: None if the image is a ready-made ROI."""
    if min(image.shape) < _SMALLEST_SIDE:
        raise AcquisitionError(f"too small: a side is under {_SMALLEST_SIDE} pixels")
    if image.min() == image.max():
        raise AcquisitionError("no hand found: the image is blank")
    if max(image.shape) <= _MOST_ROI_ASPECT * min(image.shape):
        whole = resize(image, SIZE, SIZE)
        # A ROI may reach a little past the hand. In a larger image that would be a whole palm.
        squares = [whole]
        if max(image.shape) <= 2 * SIZE:
            inner = whole[_ROI_RIM:-_ROI_RIM, _ROI_RIM:-_ROI_RIM]
            squares.append(resize(inner, SIZE, SIZE))
        is_skin = any(_is_skin(square, edge_to_edge=True) for square in squares)
        if is_skin and not _shows_a_hand(whole, image):
            return whole, None
    hand = find_hand(image)
    roi = _cut(image, *_square(settings, hand), (SIZE, SIZE))
    if not _is_skin(roi, edge_to_edge=False):
        raise AcquisitionError("no palm found: the shape is like a hand's, but it has no creases")
    return roi, hand


def _shows_a_hand(small: np.ndarray, image: np.ndarray) -> bool:
    """A tightly framed hand can pass for skin, but has a dark background between its fingers."""
    dark, bright = np.percentile(small, [3, 90])
    has_dark_background = bool(dark < _DARK_BACKGROUND * bright)
    try:
        return has_dark_background and find_hand(image).support > CONVINCING_SUPPORT
    except AcquisitionError:
        return False


def _square(settings: Roi, hand: Hand) -> tuple[np.ndarray, np.ndarray]:
    """The square's centre, and the vector from its left side to its right."""
    left, right = hand.key_points
    if settings.method == "circle":
        # A circle has no direction, so the key points give it one.
        direction = (right - left) / np.hypot(*(right - left))
        return hand.centre, direction * np.sqrt(2) * hand.radius
    down = -quarter_turn(right - left)
    centre = (left + right) / 2 + (settings.offset + settings.side / 2) * down
    return centre, settings.side * (right - left)


def _corners(centre: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Clockwise from the top left, when the fingers point up."""
    signs = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)])
    return centre + signs @ [across, quarter_turn(across)] / 2


def _cut(image: np.ndarray, centre: np.ndarray, across: np.ndarray, size: Size) -> np.ndarray:
    # Sampling at no less than the image's own resolution, then shrinking, avoids aliasing.
    side = max(size) * int(np.ceil(np.hypot(*across) / max(size)))
    steps = np.stack([-quarter_turn(across), across], axis=1) / side
    first = centre - steps @ np.full(2, (side - 1) / 2)
    square = ndimage.affine_transform(image, steps, first, (side, side), order=1, mode="nearest")
    return resize(square, *size)


def _is_skin(square: Float[np.ndarray, "128 128"], *, edge_to_edge: bool) -> bool:
    """Whether there is texture with the spectrum of creases; on request, that and nothing else."""
    sharp, soft, softer = (
        ndimage.gaussian_filter(square, s, truncate=3)[8:-8, 8:-8] for s in (1, 2, 4)
    )
    brightness = np.percentile(softer, 90)
    fine = _median_deviation(sharp - soft)
    coarse = _median_deviation(soft - softer)
    has_detail = fine > _LEAST_FINE_DETAIL * brightness
    is_like_creases = _LEAST_FINE_TO_COARSE * coarse < fine < _MOST_FINE_TO_COARSE * coarse
    if not (has_detail and is_like_creases):
        return False
    if not edge_to_edge:
        return True
    strong_edges = np.percentile(np.hypot(*np.gradient(soft)), 95)
    edge_limit = min(_MOST_EDGE_TO_FINE * fine, _MOST_EDGE_TO_BRIGHTNESS * brightness)
    patches = (sharp - soft).reshape(7, 16, 7, 16)
    patch_detail = np.sqrt(np.mean(patches**2, axis=(1, 3)))
    smooth, textured = np.percentile(patch_detail, [20, 90])
    return bool(strong_edges < edge_limit and smooth > _LEAST_EVENNESS * textured)


def _median_deviation(values: np.ndarray) -> np.floating:
    return np.median(abs(values - np.median(values)))
