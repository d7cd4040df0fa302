"""Synthetic fingers in transmitted light, with their true masks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from bioml.data.images import resize, to_picture
from bioml.data.samples import Sample
from bioml.jobs.match.config import Synthetic

_SHAPE = 240, 320
_SKIN = 200, 400  # round the finger, from -100 to 100 degrees; and along it, past the frame


class Identity(NamedTuple):
    skin: np.ndarray  # the share of light that passes
    radius: np.ndarray  # at each column of the skin


class Sensor(NamedTuple):
    bright: bool = False
    upright: bool = False
    neighbour: bool = False


class Capture(NamedTuple):
    image: np.ndarray
    mask: np.ndarray


def synthesize(settings: Synthetic, seed: int) -> list[Sample]:
    """Each subject has a sensor of its own."""

    def captures(number: int, rng: np.random.Generator) -> Iterator[Capture]:
        identity = make_identity(rng)
        sensor = Sensor(bright=number % 3 == 1, upright=number % 4 == 2, neighbour=number % 5 == 3)
        while True:
            yield render_finger(identity, rng, sensor)

    return settings.samples(seed, captures)


def make_identity(rng: np.random.Generator) -> Identity:
    drawing = Image.new("F", _SKIN[::-1])
    pen = ImageDraw.Draw(drawing)
    growing = [(0.0, row, 0.0, rng.uniform(3, 6)) for row in rng.uniform(20, 180, 6)]
    while growing:
        x, y, heading, width = growing.pop()
        while x < _SKIN[1] and 0 < y < _SKIN[0] and width > 1.2:
            heading = 0.85 * heading + rng.normal(0, 0.25)
            end = x + 7 * np.cos(heading), y + 7 * np.sin(heading)
            pen.line([(x, y), end], fill=width / 6, width=round(width))
            x, y = end
            width *= 0.99
            if rng.random() < 0.05:
                growing.append((x, y, heading + rng.choice([-1.1, 1.1]), 0.55 * width))
    veins = ndimage.gaussian_filter(np.asarray(drawing), 1.8)
    along = np.arange(_SKIN[1])
    joints = sum(np.exp(-(((along - at) / 35) ** 2)) for at in rng.normal([110, 250], 12))
    skin = (1 - 0.3 * veins) * (0.6 + 0.4 * joints) * (1 + 0.015 * _noise(rng, _SKIN, 4))
    radius = rng.uniform(45, 62) * (1.1 - 0.25 * along / _SKIN[1] + 0.06 * joints)
    to_tip = np.clip((along - rng.uniform(290, 420)) / 45, 0, 1)
    return Identity(skin, radius * np.sqrt(1 - to_tip**2))


def render_finger(
    identity: Identity,
    rng: np.random.Generator,
    sensor: Sensor = Sensor(),  # noqa: B008
) -> Capture:
    y, x = np.indices(_SHAPE) - np.array(_SHAPE)[:, None, None] / 2
    place = (x + 1j * (y - rng.normal(0, 6))) * np.exp(1j * rng.normal(0, 0.04))
    along = place.real + _SKIN[1] / 2 + rng.normal(0, 6)
    radius = np.interp(along, np.arange(_SKIN[1]), identity.radius)
    across = place.imag / np.maximum(radius, 1e-3)
    mask = np.abs(across) < 1
    angle = np.degrees(np.arcsin(np.clip(across, -1, 1))) + rng.normal(0, 6)
    finger = ndimage.map_coordinates(identity.skin, [angle + 100, along], order=1, mode="nearest")
    finger *= rng.uniform(0.4, 0.55) * (1 + 0.35 * np.minimum(across**2, 1) ** 2)

    # The window of the housing gives edges that are often stronger than the finger's.
    window = (y > -rng.uniform(88, 112)) & (y < rng.uniform(88, 112))
    if sensor.bright:
        background = np.where(window, 0.8, rng.uniform(0.1, 0.5))
    else:
        background = np.where(window, rng.uniform(0.05, 0.18), rng.uniform(0.1, 0.7))
        background[window & (x > rng.uniform(125, 170))] += 0.08
    if sensor.neighbour:
        beside = rng.choice([-1, 1]) * place.imag - identity.radius.max() - rng.uniform(8, 20)
        background[beside > 0.06 * (x + 160)] = rng.uniform(0.3, 0.45)
    image = ndimage.gaussian_filter(np.where(mask, finger, background), 1.0)
    image *= np.exp(0.15 * _noise(rng, _SHAPE, 110) + rng.normal(0, 0.002) * x)
    image += rng.normal(0, 0.008, _SHAPE)
    turns = -1 if sensor.upright else 0
    return Capture(np.rot90(to_picture(image), turns).copy(), np.rot90(mask, turns).copy())


def _noise(rng: np.random.Generator, shape: tuple[int, int], grain: int) -> np.ndarray:
    return resize(rng.normal(size=np.array(shape) // grain + 1), *shape)
