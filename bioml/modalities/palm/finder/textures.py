"""Random textures and clutter: what lies behind a hand, and what is no palm."""

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from scipy import fft

from bioml.data.images import resize, to_picture

Rng = np.random.Generator
Grey = Float[np.ndarray, "h w"]
Colours = Float[np.ndarray, "h w 3"]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def blotches(rng: Rng, shape: tuple[int, ...], size: float) -> Grey:
    """Smooth noise with a deviation of about 1, whose features are `size` pixels wide."""
    rows, columns = (int(side / size) + 2 for side in shape)
    coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
    return np.asarray(coarse.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def skin_colour(rng: Rng) -> Float[np.ndarray, "3"]:
    """From pale to dark, and from pink to sallow. Red is 1."""
    depth = rng.uniform(0.08, 0.62)
    return np.exp(-depth * np.array([0, 1, rng.uniform(0.75, 2.0)], np.float32))


def any_colour(rng: Rng) -> Float[np.ndarray, "3"]:
    """Mostly dull, as rooms are, and often that of skin."""
    if rng.random() < 0.2:
        return skin_colour(rng) * np.float32(rng.uniform(0.2, 1))
    tint = np.exp(rng.normal(0, log_uniform(rng, 0.02, 0.8), 3))
    return (rng.uniform(0.03, 1) * tint / tint.max()).astype(np.float32)


def texture(rng: Rng, side: int) -> Grey:
    """Cloud, grain, stripes, weave, ridges, tiles or cells, with a mean of 0 and deviation 1."""
    kinds = _cloud, _cloud, _grain, _waves, ridges, _tiles, _cells, _specks
    pattern = kinds[rng.integers(len(kinds))](rng, side).astype(np.float32)
    return (pattern - pattern.mean()) / (pattern.std() + np.float32(1e-6))


def clutter(rng: Rng, side: int) -> Colours:
    """A floor, under things that hide each other: the dead-leaves model of natural images."""
    mix = np.clip(0.5 + log_uniform(rng, 0.05, 8) * blotches(rng, (side, side), side / 4), 0, 1)
    floor = any_colour(rng) * mix[..., None] + any_colour(rng) * (1 - mix[..., None])
    picture = Image.fromarray(to_picture(floor))
    pen = ImageDraw.Draw(picture)
    for _ in range(int(log_uniform(rng, 0.4, 80))):
        fill = tuple(to_picture(any_colour(rng)).tolist())
        size = side * log_uniform(rng, 0.02, 0.5)
        centre = rng.uniform(0, side, 2)
        corners = centre + rng.normal(0, size, (4, 2))
        kind = rng.integers(3)
        if kind == 0:
            reach = size * rng.uniform(0.3, 1, 2)
            pen.ellipse([*(centre - reach), *(centre + reach)], fill)
        elif kind == 1:
            pen.polygon(corners.ravel().tolist(), fill)
        else:
            width = int(log_uniform(rng, 1, side / 6))
            pen.line((2 * corners[:2] - centre).ravel().tolist(), fill, width)
    image = np.asarray(picture, np.float32) / 255
    extent = np.clip(0.7 + blotches(rng, (side, side), side / 2), 0, 1)
    relief = log_uniform(rng, 0.02, 0.6) * extent * texture(rng, side)
    light = rng.uniform(0, 0.3) * blotches(rng, (side, side), side / 3)
    return np.clip(image * np.exp(relief + light)[..., None], 0, 1)


def _turned_axes(rng: Rng, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    turn = rng.uniform(0, np.pi) if rng.random() < 0.6 else np.pi / 2 * rng.integers(2)
    cosine, sine = float(np.cos(turn)), float(np.sin(turn))
    return cosine * x + sine * y, cosine * y - sine * x


def _coloured_noise(rng: Rng, side: int, stretch: float) -> Grey:
    along, across = _turned_axes(rng, fft.rfftfreq(side)[None], fft.fftfreq(side)[:, None])
    frequency = np.hypot(stretch * along, across)
    corner = log_uniform(rng, 0.005, 0.15)
    if rng.random() < 0.5:
        gain = (frequency + corner / 4) ** -rng.uniform(0.3, 2.2)
    else:
        gain = np.exp(-0.5 * (frequency / corner) ** 2) + log_uniform(rng, 1e-3, 0.05)
    return fft.irfft2(fft.rfft2(rng.standard_normal((side, side), np.float32)) * gain)


def _cloud(rng: Rng, side: int) -> Grey:
    noise = _coloured_noise(rng, side, stretch=1)
    if rng.random() < 0.25:
        return np.tanh(log_uniform(rng, 1, 10) * (noise - noise.mean()) / noise.std())
    return noise


def _grain(rng: Rng, side: int) -> Grey:
    return _coloured_noise(rng, side, stretch=log_uniform(rng, 3, 30))


def _wavy_axes(rng: Rng, side: int) -> tuple[np.ndarray, np.ndarray]:
    y, x = np.indices((side, side), np.float32)
    bend = log_uniform(rng, 0.1, 6) * blotches(rng, x.shape, side / 4)
    return _turned_axes(rng, x + bend, y - bend.T)


def _waves(rng: Rng, side: int) -> Grey:
    x, y = _wavy_axes(rng, side)
    rate = 2 * np.pi / log_uniform(rng, 3, 40)
    stripes, threads = np.sin(rate * x), np.sin(rate * y)
    waves = (stripes, stripes + threads, stripes * threads)[rng.integers(3)]
    return np.tanh(log_uniform(rng, 0.5, 5) * (waves + rng.uniform(-0.8, 0.8)))


def ridges(rng: Rng, side: int) -> Grey:
    """Curved and evenly spaced, as on a fingertip or a sawn log."""
    x, y = _wavy_axes(rng, side)
    centre = [float(axis.mean() + rng.normal(0, side / 4)) for axis in (x, y)]
    radius = np.hypot(x - centre[0], (y - centre[1]) * rng.uniform(0.5, 1))
    ridges = np.sin(2 * np.pi * radius / log_uniform(rng, 2.2, 14))
    return ridges + rng.uniform(0.1, 0.8) * blotches(rng, x.shape, log_uniform(rng, 2, 30))


def _tiles(rng: Rng, side: int) -> Grey:
    x, y = _wavy_axes(rng, side)
    height = log_uniform(rng, 8, 60)
    width = height * rng.uniform(1, 4)
    staggered = x + rng.integers(2) * (y // height) * width / 2
    joints = np.minimum(y % height, staggered % width) < rng.uniform(1, 3)
    return rng.choice([-1, 1]) * joints + rng.uniform(0, 0.3) * blotches(rng, x.shape, 3)


def _cells(rng: Rng, side: int) -> Grey:
    """Marble, foam or pebbles: the zero crossings of noise."""
    noise = blotches(rng, (side, side), log_uniform(rng, 3, 20))
    return rng.choice([-1, 1]) * np.minimum(abs(noise), log_uniform(rng, 0.3, 3))


def _specks(rng: Rng, side: int) -> Grey:
    """Gravel, grass or print: short strokes of every shade."""
    canvas = Image.new("F", (2 * side, 2 * side))
    pen = ImageDraw.Draw(canvas)
    length = log_uniform(rng, 2, 30)
    width = int(log_uniform(rng, 1.5, 16))
    for start in rng.uniform(0, 2 * side, (int(log_uniform(rng, 60, 600)), 2)):
        pen.line([*start, *(start + rng.normal(0, length, 2))], rng.normal(), width)
    return resize(np.asarray(canvas), side, side)
