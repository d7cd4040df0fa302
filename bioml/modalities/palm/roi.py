"""The palm's region of interest: a square of skin with the fingers above it."""

from typing import Literal

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw
from pydantic import Field
from scipy import ndimage

from bioml.data.images import resize, to_picture
from bioml.jobs.bands import without_bands
from bioml.jobs.fitted import State
from bioml.jobs.outcome import Outcome
from bioml.jobs.quality import Factors, ramp, rated
from bioml.jobs.recipe import Size
from bioml.modalities.palm import skin
from bioml.modalities.palm.finder import clutter
from bioml.modalities.palm.frames import picture_window
from bioml.modalities.palm.keypoints import quarter_turn
from bioml.modalities.palm.locating import Colours, Palm, find_palm
from bioml.modalities.palm.outline import Hand
from bioml.modalities.palm.quality import OVEREXPOSED, is_overexposed
from bioml.runtime.config import Settings
from bioml.runtime.errors import AcquisitionError

SIZE = 128
_SMALLEST_SIDE = 32
_OVERLAY_SIDE = 640
_LANDMARKS = "left_gap", "right_gap", "top_left", "top_right", "bottom_right", "bottom_left"
_NO_HAND = "no hand found: show a palm and its fingers' roots; for ROIs, train with roi.images=rois"
_NO_CREASES = "no palm found: the shape is like a hand's, but it has no creases: focus on the palm"
_BACK = "the back of a hand, or a palm whose creases do not show: turn the palm to the camera"
_MOST_ROI_ASPECT = 1.15  # the longer side over the shorter
_LARGEST_SURE_ROI = 320  # pixels a side; a larger square may show a small hand on a large surface
_SKIN_GRID = 16  # points a side at which a square is checked for skin
_LEAST_SKIN = 0.75  # share of the usual square
_ENOUGH_SKIN = 0.97
# Of `skin.dark_to_bright`. Backs have 1.14 at the median; a badly blurred palm had 1.24.
_BACK_LINES = 1.21
_PALM_LINES = 1.5
_SURELY_BACKGROUND = 0.1  # probability of skin
_SURELY_SKIN = 0.6, 0.93  # probabilities, between which the image fades in
_SLIGHT_BACKGROUND = 0.1  # share of the square
_PLAIN_BACKGROUND = 0.04  # its deviation over the skin's brightness


class Roi(Settings):
    """`side` and `offset` place the key-point square, in distances between the key points.

    `images` says whether the images show whole hands or are ROIs already.
    """

    images: Literal["auto", "hands", "rois"] = "auto"
    method: Literal["keypoints", "circle"] = "keypoints"
    side: float = Field(default=0.85, ge=0.3, le=2)
    offset: float = Field(default=0.22, ge=0, le=1)


def acquire(
    settings: Roi,
    _: State,
    image: Float[np.ndarray, "h w"],
    size: Size,
    colours: Colours | None = None,
) -> Outcome:
    """Cut the ROI from a whole hand, or resize a ready-made one."""
    image, colours, corner = _without_frames(image, colours)
    palm = _find(settings, image, colours)
    if palm is None:
        return Outcome(resize(image, *size))
    roi = _palm_roi(settings, image, palm)
    factors = {**palm.factors, **_exposure(palm), **_facing(palm, roi)}
    if size != roi.shape:
        roi = _cut_skin(settings, image, palm, size)
    points = corner + np.r_[palm.hand.key_points, _corners(*_square(settings, palm.hand))]
    landmarks = {name: (x, y) for name, (y, x) in zip(_LANDMARKS, points.tolist(), strict=True)}
    return Outcome(roi, factors, landmarks)


def draw_roi(
    settings: Roi, _: State, image: Float[np.ndarray, "h w"], colours: Colours | None = None
) -> dict[str, UInt8[np.ndarray, "..."]]:
    """The ROI, and the image with the outline, landmarks and square that were found in it."""
    image, colours, _corner = _without_frames(image, colours)
    palm = _find(settings, image, colours)
    zoom = min(1.0, _OVERLAY_SIDE / max(image.shape))
    small = resize(image, *np.multiply(image.shape, zoom))
    overlay = Image.fromarray(to_picture(small)).convert("RGB")
    pen = ImageDraw.Draw(overlay)

    def on_screen(points: np.ndarray) -> list[float]:
        return list((zoom * points[..., ::-1]).ravel())

    if palm is None:
        roi = resize(image, SIZE, SIZE)
        pen.rectangle((0, 0, overlay.width - 1, overlay.height - 1), outline="cyan", width=2)
    else:
        roi = _palm_roi(settings, image, palm)
        hand = palm.hand
        pen.line(on_screen(hand.outline), fill="yellow", width=2)
        if settings.method == "circle":
            pen.circle(on_screen(hand.centre), zoom * hand.radius, outline="lime", width=2)
        for point in hand.key_points:
            pen.circle(on_screen(point), 4, fill="red")
        pen.polygon(on_screen(_corners(*_square(settings, hand))), outline="cyan", width=2)
    return {"overlay": np.asarray(overlay), "roi": to_picture(roi)}


def _without_frames(
    image: np.ndarray, colours: Colours | None
) -> tuple[np.ndarray, Colours | None, Float[np.ndarray, "2"]]:
    """The picture inside any frames, its colours, and where its corner lies in the image."""
    rows, columns = picture_window(image)
    inner_colours = (lambda: colours()[rows, columns]) if colours else None
    return image[rows, columns], inner_colours, np.array([rows.start, columns.start], float)


def _find(settings: Roi, image: np.ndarray, colours: Colours | None) -> Palm | None:
    """The palm in the image, or None if the image is a ready-made ROI."""
    if min(image.shape) < _SMALLEST_SIDE:
        raise AcquisitionError(f"too small: a side is under {_SMALLEST_SIDE} pixels")
    if image.min() == image.max():
        raise AcquisitionError("no hand found: the image is blank")
    is_square = max(image.shape) <= _MOST_ROI_ASPECT * min(image.shape)
    may_be_roi = settings.images == "rois" or (settings.images == "auto" and is_square)
    is_like_roi = may_be_roi and skin.is_roi(image)
    if is_like_roi and max(image.shape) <= _LARGEST_SURE_ROI:
        return None
    palm = find_palm(image, colours)
    if settings.images == "rois" and palm:
        raise AcquisitionError("not a ROI: it shows a whole hand, so set roi.images=auto")
    if palm or settings.images == "rois" or is_like_roi:
        return palm
    if may_be_roi and skin.is_spoilt_roi(image):
        return None
    raise AcquisitionError(_why_no_hand(image))


def _why_no_hand(image: np.ndarray) -> str:
    if clutter.has_stripes(image):
        return "no hand found among the stripes: show a palm, on a plain background"
    if clutter.has_specks(image):
        return "no hand found among the specks or noise: show a palm, and clean the glass"
    if is_overexposed(image):
        return "no hand found, and much of the image is white: show a palm, and do not overexpose"
    return _NO_HAND


def _palm_roi(settings: Roi, image: np.ndarray, palm: Palm) -> np.ndarray:
    roi = _cut_skin(settings, image, palm, (SIZE, SIZE))
    if not skin.has_creases(roi):
        rated(_exposure(palm))  # A hidden palm has no creases either, and that is the reason.
        raise AcquisitionError(OVEREXPOSED if is_overexposed(roi) else _NO_CREASES)
    # The stripes may be a lamp's bands, which lie on the palm too.
    if palm.is_on_stripes and not skin.is_skin(without_bands(roi)):
        raise AcquisitionError(_why_no_hand(image))
    if palm.is_doubtful and not skin.is_skin(roi):
        raise AcquisitionError(_why_no_hand(image))
    return roi


def _exposure(palm: Palm) -> Factors:
    """By the usual square, as a larger one may reach past any hand."""
    share = np.mean(_skin_in(palm, *_square(Roi(), palm.hand)) > 0.5)
    defect = "the palm is partly hidden or outside the image: show all of it"
    return {defect: ramp(float(share), fatal=_LEAST_SKIN, perfect=_ENOUGH_SKIN)}


def _facing(palm: Palm, roi: np.ndarray) -> Factors:
    """The aligner also takes some palms for backs, so their creases decide."""
    if not palm.may_be_back:
        return {}
    lines = skin.dark_to_bright(without_bands(roi))
    return {_BACK: ramp(lines, fatal=_BACK_LINES, perfect=_PALM_LINES)}


def _skin_in(palm: Palm, centre: np.ndarray, across: np.ndarray) -> Float[np.ndarray, "y x"]:
    """The probability of skin, on a grid over a square."""
    places = (np.indices((_SKIN_GRID, _SKIN_GRID)).transpose(1, 2, 0) + 0.5) / _SKIN_GRID - 0.5
    return palm.skin_at(centre + places @ [-quarter_turn(across), across])


def _cut_skin(settings: Roi, image: np.ndarray, palm: Palm, size: Size) -> np.ndarray:
    """The square, with any patterned background painted flat: two strangers could share that."""
    square = _square(settings, palm.hand)
    roi = _cut(image, *square, size)
    is_skin = _skin_in(palm, *square)
    if is_skin.min() > _SURELY_BACKGROUND:
        return roi
    is_skin = resize(is_skin, *size)
    background = roi[is_skin <= max(_SURELY_BACKGROUND, is_skin.min())]
    brightness = np.average(roi, weights=is_skin + 1e-6)
    is_slight = background.size < _SLIGHT_BACKGROUND * roi.size
    if palm.is_traced and (is_slight or background.std() < _PLAIN_BACKGROUND * brightness):
        return roi
    # The mask's edge is soft, so err towards the skin's side.
    kept = np.interp(is_skin, _SURELY_SKIN, [0, 1])
    return (brightness + kept * (roi - brightness)).astype(roi.dtype)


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
