"""Pictures by which to judge what was found in a scan."""

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml.data.images import to_picture
from bioml.modalities.oct.scans import Slice
from bioml.modalities.oct.surface import ABOVE

Picture = UInt8[np.ndarray, "height width 3"]

_MAGNIFICATION = 2
# Where one voxel along y, z and x moves a point: down the picture, to its right, and towards us.
_CAMERA = np.array([[0.5, 0.85, 0.13], [-0.26, 0.0, 0.97], [0.82, -0.52, 0.22]])
_LIGHT = np.array([0.55, -0.7, -0.45])  # along y, z and x
_GLAND_COLOUR = np.array([[0.95, 0.25, 0.2]])
_FRAME_COLOUR = 0.75, 0.6, 0.0


def pores_on_print(
    fingerprint: Float[np.ndarray, "y x"], pores: np.ndarray, truth: np.ndarray | None
) -> Picture:
    """Circles at the pores (x, y), and crosses at the true ones."""
    picture = Image.fromarray(to_picture(fingerprint)).convert("RGB")
    pen = ImageDraw.Draw(picture)
    if truth is not None:
        for x, y in truth:
            pen.line([x - 3, y, x + 3, y, x, y, x, y - 3, x, y + 3], fill="lime")
    for x, y in pores:
        pen.circle((x, y), 7, outline="red", width=2)
    return np.asarray(picture)


def outlines_on_bscan(piece: Slice, mask: Bool[np.ndarray, "depth x"]) -> Picture:
    bscan = piece.bscan.astype(np.float32)
    low, high = np.percentile(bscan[np.isfinite(bscan)].tolist() or [0], [5, 99.7])
    grey = to_picture(np.fmax((bscan - low) / (high - low + 1e-12), 0) ** 0.7)
    overlay = np.stack([grey] * 3, axis=-1)
    surface = np.zeros_like(mask)
    surface[ABOVE] = True
    overlay[piece.out_of_band(surface)] = 255, 220, 0
    outline = mask ^ ndimage.binary_erosion(mask)
    overlay[piece.out_of_band(outline)] = 255, 0, 0
    return overlay


def glands_in_space(glands: Bool[np.ndarray, "y z x"], floor: Float[np.ndarray, "y x"]) -> Picture:
    """The glands of a flattened band, seen from above and aside, over the image `floor`.

    A frame marks the skin's surface.
    """
    solid = np.pad(glands, 2)
    shell = np.argwhere(solid & ~ndimage.binary_erosion(solid, mask=solid))
    offsets = np.argwhere(np.ones((5, 5, 5))) - 2
    normals = np.zeros(shell.shape)
    places = np.ravel_multi_index(tuple(shell.T), solid.shape)
    for offset in offsets:
        normals -= np.outer(solid.ravel()[places + offset @ solid.strides], offset)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    shades = 0.4 + 0.6 * np.maximum(normals @ _LIGHT, 0)

    bottom = np.percentile(shell[:, 1], 98) if len(shell) else glands.shape[1]
    columns = np.argwhere(np.ones(floor.shape))
    rim = columns[np.any((columns == 0) | (columns == [np.subtract(floor.shape, 1)]), axis=1)]
    points = [shell - 2, np.insert(columns, 1, bottom, axis=1), np.insert(rim, 1, ABOVE, axis=1)]
    colours = [
        shades[:, None] * _GLAND_COLOUR,
        np.outer(0.45 + 0.5 * floor.ravel(), np.ones(3)),
        np.tile(_FRAME_COLOUR, (len(rim), 1)),
    ]
    return _painted(np.concatenate(points), np.concatenate(colours))


def _painted(points: Float[np.ndarray, "n 3"] | np.ndarray, colours: np.ndarray) -> Picture:
    """Each voxel as a small square. In each pixel the nearest shows."""
    seen = points @ _CAMERA.T
    far_first = np.argsort(seen[:, 2])
    rows, columns = (_MAGNIFICATION * (seen - seen.min(axis=0)[None]))[far_first, :2].astype(int).T
    side = _MAGNIFICATION + 1
    nearest = np.zeros((rows.max() + 2 * side, columns.max() + 2 * side), int)
    np.maximum.at(nearest, (rows + side, columns + side), 1 + np.arange(len(rows)))
    palette = to_picture(np.concatenate([np.ones((1, 3)), colours[far_first]]))
    return palette[ndimage.maximum_filter(nearest, side)]
