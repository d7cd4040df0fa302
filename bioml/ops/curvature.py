"""Miura's maximum curvature and template matching, for images of shape (rows, columns)."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Bool, Float

from bioml.ops.fusion import materialize

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def maximum_curvature(
    image: Float[ArrayLike, "h w"], mask: Bool[ArrayLike, "h w"], *, sigma: float = 5.0
) -> Float[Array, "h w"]:
    """The centre lines of dark veins within a mask, by Miura et al. (IEICE E90-D(8), 2007).

    Along four directions, each run of positive curvature f'' / (1 + f'^2)^1.5 scores its width
    times its greatest curvature, at that point. The scores are summed, and kept where they have a
    neighbour within two pixels on both sides. Derivatives are Gaussian, and edges are repeated.
    """
    pixels, inside = jnp.asarray(image, jnp.float32), jnp.asarray(mask)
    height, width = pixels.shape
    y, x = _derivatives(height, sigma), _derivatives(width, sigma)
    down = jnp.einsum("oyi,ix->oyx", y, pixels - pixels.mean(), precision="highest")
    f = {
        (a, b): jnp.matmul(down[a], x[b].T, precision="highest")
        for a, b in ((0, 1), (1, 0), (0, 2), (1, 1), (2, 0))
    }
    centres = jnp.zeros(pixels.shape)
    for step in _DIRECTIONS:
        dy, dx = (np.array(step) / np.hypot(*step)).tolist()
        first = dy * f[1, 0] + dx * f[0, 1]
        second = dy * dy * f[2, 0] + 2 * dy * dx * f[1, 1] + dx * dx * f[0, 2]
        curvature = inside * second * jax.lax.rsqrt(1 + first**2) ** 3
        centres += _run_scores(curvature, step[1]) if step[0] else _run_scores(curvature.T, 0).T
    padded = materialize(jnp.pad(centres, 2))

    def nearby(dy: int, dx: int) -> Array:
        corners = ((2 + n * dy, 2 + n * dx) for n in (1, 2))
        return reduce(jnp.maximum, (padded[y : y + height, x : x + width] for y, x in corners))

    return reduce(jnp.maximum, (jnp.minimum(nearby(y, x), nearby(-y, -x)) for y, x in _DIRECTIONS))


def above_median(scores: Float[ArrayLike, "h w"]) -> Bool[Array, "h w"]:
    """Where scores exceed the median of the positive ones."""
    # Positive floats are ordered as their bits are; finding those in turn is faster than sorting.
    bits = jax.lax.bitcast_convert_type(jnp.asarray(scores, jnp.float32), jnp.int32)
    half = jnp.sum(bits > 0) // 2

    def refine(n: Array, median: Array) -> Array:
        trial = median | 1 << 30 - n
        return jnp.where(jnp.sum(bits >= trial) > half, trial, median)

    return bits > jax.lax.fori_loop(0, 31, refine, jnp.int32(0))


def miura_match(
    probes: Bool[ArrayLike, "m h w"],
    gallery: Bool[ArrayLike, "n h w"],
    *,
    shift: tuple[int, int] = (30, 30),
) -> Float[Array, "m n"]:
    """Miura's score, from 0 to 0.5: common vein pixels over the sum of both sides' own.

    The gallery's image, less a margin of `shift` rows and columns, slides over the probe to the
    first place with the most pixels in common. Counts are exact, so all devices agree.
    """
    probes, gallery = jnp.asarray(probes, jnp.float32), jnp.asarray(gallery, jnp.float32)
    _, height, width = probes.shape
    tall, wide = height - 2 * shift[0], width - 2 * shift[1]
    if min(tall, wide) < 1:
        raise ValueError(f"shifts of {shift} leave nothing of an image of {height} x {width}")
    cores = gallery[:, shift[0] : shift[0] + tall, shift[1] : shift[1] + wide]
    spectra = jnp.fft.rfft2(cores, (height, width)).conj().transpose(1, 0, 2)
    real, imaginary, own = materialize((spectra.real, spectra.imag, cores.sum(axis=(1, 2))))
    # Of the inverse transform, only the few rows and columns of the shifts are needed.
    rows, columns = (np.arange(2 * n + 1)[:, None] for n in shift)
    down = np.exp(2j * np.pi * rows * np.arange(height) / height) / height
    down = np.block([[down.real, -down.imag], [down.imag, down.real]])
    frequencies = np.arange(width // 2 + 1)
    across = np.exp(2j * np.pi * columns * frequencies / width) / width
    across *= np.where(2 * frequencies % width, 2, 1)
    y, x = np.arange(height) - rows, np.arange(width) - columns
    boxes = (y >= 0) & (y < tall), (x >= 0) & (x < wide)

    def product(spec: str, *operands: ArrayLike) -> Array:
        return jnp.einsum(
            spec, *(jnp.asarray(a, jnp.float32) for a in operands), precision="highest"
        )

    def match(probe: Array) -> Array:
        spectrum = jnp.fft.rfft2(probe)[:, None]
        a, b = materialize((spectrum.real, spectrum.imag))
        both = jnp.concatenate([a * real - b * imaginary, a * imaginary + b * real])
        mixed = product("yi,inf->ynf", down, both).reshape(2, len(rows), len(cores), -1)
        common = jnp.round(
            product("ynf,xf->ynx", mixed[0], across.real)
            - product("ynf,xf->ynx", mixed[1], across.imag)
        )
        most = common.max(axis=(0, 2))
        places = (rows * len(columns) + columns.T)[:, None].astype(np.float32)
        first = jnp.where(common == most[None, :, None], places, np.inf).min(axis=(0, 2))
        under = product("yi,ij,xj->yx", boxes[0], probe, boxes[1]).ravel()[first.astype(int)]
        return most / jnp.maximum(own + under, 1)

    return jnp.asarray(jax.lax.map(match, probes))


def _derivatives(size: int, sigma: float) -> np.ndarray:
    """Matrices that take the Gaussian's 0th, 1st and 2nd derivative of a line of pixels."""
    radius = int(4 * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2)
    bell /= bell.sum()
    taps = bell, bell * offsets / sigma**2, bell * (offsets**2 - bell @ offsets**2) / sigma**4
    matrices = np.zeros((3, size, size), np.float32)
    rows = np.arange(size)[:, None]
    for matrix, tap in zip(matrices, taps, strict=True):
        np.add.at(matrix, (rows, np.clip(rows + offsets, 0, size - 1)), tap)
    return matrices


def _run_scores(curvature: Array, slant: int) -> Array:
    """Score the positive runs that go down a row, and `slant` columns across, at each step."""
    width = curvature.shape[1]

    def sweep(slant: int, reverse: bool) -> Array:
        def extend(padded: Array, row: Array) -> tuple[Array, Array]:
            length, peak = padded[:, 1 - slant : 1 - slant + width]
            run = jnp.where(row[None] > 0, jnp.stack([length + 1, jnp.maximum(peak, row)]), 0)
            return jnp.pad(run, ((0, 0), (1, 1))), run

        return jax.lax.scan(extend, jnp.zeros((2, width + 2)), curvature, reverse=reverse)[1]

    curvature = materialize(curvature)
    before, after = sweep(slant, False), sweep(-slant, True)
    is_peak = (curvature > 0) & (curvature >= jnp.maximum(before[:, 1], after[:, 1]))
    return jnp.where(is_peak, curvature * (before[:, 0] + after[:, 0] - 1), 0)
