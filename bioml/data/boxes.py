"""Boxes, as rows of x, y, width and height in pixels. A detection has its score after them."""

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw
from scipy import ndimage


def mask_boxes(mask: Bool[np.ndarray, "h w"]) -> Float[np.ndarray, "n 4"]:
    """A box round each connected part."""
    parts = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
    return np.array(
        [(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in parts], float
    ).reshape(-1, 4)


def overlaps(a: np.ndarray, b: np.ndarray) -> Float[np.ndarray, "a b"]:
    """Intersection over union."""
    a, b = a[:, None], b[None]
    sides = np.minimum(a[..., :2] + a[..., 2:4], b[..., :2] + b[..., 2:4]) - np.maximum(
        a[..., :2], b[..., :2]
    )
    common = np.maximum(sides, 0).prod(axis=2)
    return common / (a[..., 2:4].prod(axis=2) + b[..., 2:4].prod(axis=2) - common + 1e-9)


def suppress(
    found: Float[np.ndarray, "n 5"], overlap: float = 0.2, most: int = 20
) -> Float[np.ndarray, "m 5"]:
    """Non-maximum suppression: the best first, without those that overlap a better one."""
    rest = found[np.argsort(-found[:, 4], kind="stable")]
    kept: list[np.ndarray] = []
    while len(rest) and len(kept) < most:
        kept.append(rest[0])
        rest = rest[1:][overlaps(rest[:1], rest[1:])[0] <= overlap]
    return np.array(kept).reshape(-1, 5)


def draw_boxes(
    photo: np.ndarray, found: np.ndarray, true: np.ndarray | None = None, side: int = 1280
) -> np.ndarray:
    """Detections in red and the truth in green, on the photo shrunk to at most `side`."""
    picture = Image.fromarray(photo).convert("RGB")
    picture.thumbnail((side, side))
    pen, scale = ImageDraw.Draw(picture), picture.width / photo.shape[1]
    for boxes, colour in ((found[:0] if true is None else true, "lime"), (found, "red")):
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
