"""Boxes, as rows of x, y, width and height in pixels. A detection has its score after them."""

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw
from scipy import ndimage

_INSIDE = 0.7  # A box lies in another if they share this much of its area.


def mask_boxes(mask: Bool[np.ndarray, "h w"]) -> Float[np.ndarray, "n 4"]:
    """A box round each connected part."""
    parts = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
    return np.array(
        [(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in parts], float
    ).reshape(-1, 4)


def overlaps(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "a b"]:
    """Intersection over union."""
    common = _common_areas(a, b)
    union = a[:, None, 2:4].prod(axis=2) + b[:, 2:4].prod(axis=1) - common
    return common / (union + 1e-9)


def _common_areas(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "a b"]:
    ends = np.minimum(a[:, None, :2] + a[:, None, 2:4], b[:, :2] + b[:, 2:4])
    return np.maximum(ends - np.maximum(a[:, None, :2], b[:, :2]), 0).prod(axis=2)


def suppress(
    found: Float[np.ndarray, "n 5"], overlap: float = 0.2, most: int = 20
) -> Float[np.ndarray, "m 5"]:
    """Non-maximum suppression: the best first, without those that overlap or lie in a better."""
    rest = found[np.argsort(-found[:, 4], kind="stable")]
    kept: list[np.ndarray] = []
    while len(rest) and len(kept) < most:
        kept.append(rest[0])
        best = rest[:1]
        rest = rest[1:]
        inside = _common_areas(best, rest)[0] > _INSIDE * rest[:, 2:4].prod(axis=1)
        rest = rest[(overlaps(best, rest)[0] <= overlap) & ~inside]
    return np.array(kept).reshape(-1, 5)


def draw_boxes(
    photo: np.ndarray, found: np.ndarray, true: np.ndarray | None = None, side: int = 1280
) -> np.ndarray:
    """Detections in red and the truth in green, on the photo shrunk to at most `side`."""
    picture = Image.fromarray(photo).convert("RGB")
    picture.thumbnail((side, side))
    pen = ImageDraw.Draw(picture)
    scale = picture.width / photo.shape[1]
    layers = [(found, "red")] if true is None else [(true, "lime"), (found, "red")]
    for boxes, colour in layers:
        for box in boxes:
            x, y, width, height = scale * box[:4]
            pen.rectangle((x, y, x + width, y + height), outline=colour, width=2)
            if len(box) > 4:
                pen.text(
                    (x, y + height + 2),
                    f"{box[4]:.2f}",
                    "yellow",
                    stroke_width=1,
                    stroke_fill="black",
                )
    return np.asarray(picture)
