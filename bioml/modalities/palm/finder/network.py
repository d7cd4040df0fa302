"""One small convolutional network, of which three are trained. It runs in NumPy, so that images of
any shape need no compiling and worker processes need no JAX.

- The `spotter` marks palms of any rotation in a small copy of a photo.
- The `aligner` places the key points in a view in which a hand is roughly upright.
- The `judge` tells a ready-made ROI from any other square image.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file
from scipy import ndimage

from bioml.data.images import to_picture

Name = Literal["spotter", "aligner", "judge"]
Weights = Mapping[str, Any]

FOLDER = Path(__file__).parent / "weights"
CELL = 8  # pixels of the input, for each output
INPUTS = 5
# Channels, stride and dilation of each 3 x 3 convolution. Those that keep the shape are residual.
LAYERS = (
    (16, 2, 1),
    (32, 2, 1),
    (32, 1, 1),
    (64, 2, 1),
    (64, 1, 1),
    (64, 1, 2),
    (64, 1, 3),
    (64, 1, 1),
)
MASK_CELLS = 4  # a side, in each of the aligner's cells
OUTPUTS = {"spotter": 6, "aligner": 9 + MASK_CELLS**2, "judge": 1}

SPOTTED_SPANS = 6.5, 13.0  # pixels between the key points, at which the spotter sees a hand
PALM_CENTRE = 0.5 + 0.9j  # where the key points are 0 and 1
VIEW_SIDE = 80
VIEW_POINTS = np.array([28 + 27j, 52 + 27j])  # where the aligner expects the key points
JUDGED_SIDE = 64


class Spots(NamedTuple):
    """The spotter's answer for each cell. Points are x + iy, from the image's corner."""

    logit: Any
    centre: Any
    direction: Any  # from the left key point to the right one
    log_span: Any


class Alignment(NamedTuple):
    """The aligner's answer for each view."""

    hand_logit: Any
    back_logit: Any  # that it is the back of a hand
    log_error: Any  # of the key points, as it expects it, in pixels
    key_points: Any
    votes: Any  # each cell's own key points
    skin_logits: Any


def as_input(picture: Image.Image) -> Image.Image:
    """In RGBA. A picture of floats is brightened first, so that a dim one keeps its detail."""
    if picture.mode == "F":
        grey = np.asarray(picture)
        picture = Image.fromarray(to_picture(grey / max(grey.max(), 1e-6)))
    return picture.convert("RGBA")


def describe(pictures: UInt8[np.ndarray, "n h w 4"]) -> Float[np.ndarray, "n h w 5"]:
    """Brightness, fine detail, two hues, and alpha: where the picture is. Gain has no effect."""
    red, green, blue, alpha = np.ascontiguousarray(np.moveaxis(pictures, 3, 0), np.float32)
    inside = (alpha > 250).astype(np.float32)
    area = inside.sum(axis=(1, 2), keepdims=True) + 1

    def mean(values: np.ndarray) -> np.ndarray:
        return (values * inside).sum(axis=(1, 2), keepdims=True) / area

    grey = (0.3 * red + 0.59 * green + 0.11 * blue) * inside
    level = mean(grey) + 1
    brightness = (grey - level) / (mean(abs(grey - level)) + 0.02 * level)
    nearby, weight = ndimage.uniform_filter(np.stack([grey, inside]), 5, axes=(2, 3))
    nearby /= weight + 1e-4
    dark = 0.15 * level  # keeps noise in the shadows from counting as detail or hue
    detail = (grey - nearby) / (nearby + dark)
    detail /= abs(detail) + mean(abs(detail)) + 1e-3
    hues = [2 * (a - b) / (grey + dark) for a, b in ((red, green), (green, blue))]
    channels = [0.6 * brightness, 2 * detail, *hues, 1]
    return np.stack([inside * channel for channel in channels], axis=3).clip(-3, 3)


def convolve(x: Any, kernel: Any, stride: int, dilation: int) -> Any:
    """A 3 x 3 convolution with zero padding. The kernel's rows run over (row, column, channel)."""
    count, height, width, channels = x.shape
    padded = np.zeros((count, height + 2 * dilation, width + 2 * dilation, channels), x.dtype)
    padded[:, dilation:-dilation, dilation:-dilation] = x
    windows = sliding_window_view(padded, (2 * dilation + 1,) * 2, axis=(1, 2))
    taps = np.moveaxis(windows[:, ::stride, ::stride, :, ::dilation, ::dilation], 3, 5)
    return (taps.reshape(-1, len(kernel)) @ kernel).reshape(*taps.shape[:3], -1)


def forward(weights: Weights, x: Any, convolve: Callable[..., Any] = convolve) -> Any:
    """From what `describe` gives to the outputs of each cell. Training passes JAX's `convolve`."""
    for n, (_, stride, dilation) in enumerate(LAYERS):
        y = convolve(x, weights[f"kernel{n}"], stride, dilation)
        y += weights[f"bias{n}"][None, None, None]
        y *= y > 0
        x = x + y if x.shape == y.shape else y
    return x @ weights["head"] + weights["head_bias"][None, None, None]


def run(name: Name, pictures: UInt8[np.ndarray, "n h w 4"]) -> Float[np.ndarray, "n y x outputs"]:
    return forward(_weights(name), describe(pictures))


def cell_centres(rows: int, columns: int) -> np.ndarray:
    """With a first axis for the batch."""
    return CELL * (np.arange(columns) + 1j * np.arange(rows)[None, :, None]) + (0.5 + 0.5j)


def as_spots(outputs: Any) -> Spots:
    logit, x, y, cosine, sine, log_span = (outputs[..., n] for n in range(6))
    centre = cell_centres(*outputs.shape[1:3]) + CELL * (x + 1j * y)
    return Spots(logit, centre, cosine + 1j * sine, log_span + float(np.log(SPOTTED_SPANS).mean()))


def as_alignment(outputs: Any) -> Alignment:
    """Each key point is the mean of the cells' votes, by the weights that they give themselves."""
    xp = outputs.__array_namespace__()
    count, side = outputs.shape[:2]
    hand, back, log_error = outputs[:, 2:-2, 2:-2, :3].mean(axis=(1, 2)).T
    offsets = outputs[..., 5:7] + 1j * outputs[..., 7:9]
    votes = cell_centres(side, side)[..., None] + CELL * offsets
    # Cells near a vote see its place best.
    trust = outputs[..., 3:5] - abs(offsets) / 2
    trust = xp.exp(trust - trust.max(axis=(1, 2), keepdims=True))
    key_points = (trust * votes).sum(axis=(1, 2)) / trust.sum(axis=(1, 2))
    blocks = outputs[..., 9:].reshape(count, side, side, MASK_CELLS, MASK_CELLS)
    skin = blocks.swapaxes(2, 3).reshape(count, side * MASK_CELLS, -1)
    return Alignment(hand, back, log_error, key_points, votes, skin)


def as_verdict(outputs: Any) -> Any:
    """The judge's logit that each image is a palm's ROI."""
    return outputs.mean(axis=(1, 2, 3))


@cache
def _weights(name: Name) -> Weights:
    stored = load_file(FOLDER / f"{name}.safetensors")
    return {key: value.astype(np.float32) for key, value in stored.items()}
