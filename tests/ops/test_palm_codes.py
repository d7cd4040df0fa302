"""The classical palmprint codes against their papers' formulas, and their matchers by search."""

import inspect
from functools import cache, partial

import jax
import numpy as np
import pytest
from scipy import ndimage

from bioml import ops
from bioml.ops.orientation import VALID
from bioml.runtime.compiling import tuned_jit

SHAPE = 40, 48
ANGLES = np.radians(30 * np.arange(6))
COMPETITIVE_BITS = np.array([0b000, 0b001, 0b011, 0b111, 0b110, 0b100])
CODES = ops.competitive_code, ops.ordinal_code, ops.robust_line_code


@cache
def batched(code):
    return tuned_jit(jax.vmap(code))


def encode(code, *images):
    """Always six images, so that each code compiles once."""
    stack = np.resize(np.array(images, np.float32), (6, *SHAPE))
    return np.asarray(batched(code)(stack))[: len(images)]


def skin(seed):
    return 0.5 + ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 1.5) / 2


def axes(angle, radius=24):
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def filtered(image, kernel):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 24, "symmetric"), kernel.shape)
    return np.einsum("yxij,ij->yx", windows[2::4, 2::4], kernel)


def test_competitive_code_is_the_winner_among_the_papers_gabor_filters():
    omega = 2 * np.pi / 14
    kappa = np.sqrt(2 * np.log(2)) * (2**1.5 + 1) / (2**1.5 - 1)
    responses = []
    for u, v in map(axes, ANGLES):
        envelope = np.exp(-(omega**2) / (8 * kappa**2) * (4 * u**2 + v**2))
        kernel = envelope * (np.cos(omega * u) - np.exp(-(kappa**2) / 2))
        responses.append(filtered(skin(0) - 0.5, kernel))
    expected = VALID + COMPETITIVE_BITS[np.argmin(responses, axis=0)]
    assert np.mean(encode(ops.competitive_code, skin(0))[0] == expected) > 0.97


def test_ordinal_code_compares_gaussians_at_right_angles():
    sums = [
        filtered(skin(1), np.exp(-((u / 1.7) ** 2 + (v / 6.5) ** 2) / 2))
        for u, v in map(axes, ANGLES)
    ]
    expected = VALID + sum((sums[n] < sums[n + 3]) << n for n in range(3))
    assert np.mean(encode(ops.ordinal_code, skin(1))[0] == expected) > 0.97


def test_robust_line_code_is_the_darkest_strip_of_a_radon_transform():
    """The strips are sampled finely between the pixels. Near ties may fall either way."""
    y, x = np.mgrid[2 : SHAPE[0] : 4, 2 : SHAPE[1] : 4][..., None, None]
    v, u = np.meshgrid(np.arange(-7.75, 8, 0.5), np.arange(-1.75, 2, 0.5))
    sums = []
    for cos, sin in zip(np.cos(ANGLES), np.sin(ANGLES), strict=True):
        places = [y + u * sin + v * cos, x + u * cos - v * sin]
        sums.append(ndimage.map_coordinates(skin(2), places, order=1, mode="reflect").sum((2, 3)))
    expected = VALID + np.argmin(sums, axis=0)
    assert np.mean(encode(ops.robust_line_code, skin(2))[0] == expected) > 0.95


def test_a_dark_line_gives_its_direction():
    y, x = np.indices(SHAPE) - 22
    lines = [1 - np.exp(-((x * np.cos(a) + y * np.sin(a)) ** 2) / 8) / 2 for a in ANGLES]
    assert list(encode(ops.robust_line_code, *lines)[:, 5, 5] - VALID) == list(range(6))
    assert list(encode(ops.competitive_code, *lines)[:, 5, 5] - VALID) == list(COMPETITIVE_BITS)


@pytest.mark.parametrize("code", CODES)
def test_a_code_ignores_gain_and_offset_and_a_blank_has_none(code):
    image = skin(3)
    plain, bright, grey, black = encode(code, image, 200 * image + 30, 0 * image + 0.3, 0 * image)
    assert plain.min() >= VALID
    np.testing.assert_array_equal(plain, bright)
    assert not grey.any()
    assert not black.any()


def overlapping(probe, reference, shift):
    """Both arrays' parts that overlap, for every move of the probe."""
    height, width = probe.shape[:2]
    for dy, dx in np.ndindex(2 * shift + 1, 2 * shift + 1):
        y, x = dy - shift, dx - shift
        yield (
            probe[max(y, 0) : height + min(y, 0), max(x, 0) : width + min(x, 0)],
            reference[max(-y, 0) : height + min(-y, 0), max(-x, 0) : width + min(-x, 0)],
        )


def directions(seed):
    """Wider than a word, with a tenth blank, which is -1."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random((3, 5, 37)) < 0.1, -1, rng.integers(0, 6, (3, 5, 37)))


def test_hamming_match_of_competitive_codes_is_the_least_angular_distance():
    def distance(a, b):
        steps = np.minimum((a - b) % 6, (b - a) % 6)
        return np.where((a < 0) | (b < 0), 0.5, steps / 3).mean()

    match = tuned_jit(partial(ops.hamming_match, shift=2))
    for seed in range(3):
        probes, gallery = directions(seed), directions(seed + 1)
        gallery[0] = np.roll(probes[0], (1, -2), (0, 1))
        expected = [
            [1 - min(distance(*parts) for parts in overlapping(a, b, 2)) for b in gallery]
            for a in probes
        ]
        codes = (np.where(d < 0, 0, VALID + COMPETITIVE_BITS[d]) for d in (probes, gallery))
        np.testing.assert_allclose(match(*codes), expected, atol=1e-6)


def test_pixel_to_area_match_looks_in_a_cross_both_ways_round():
    def share_found(a, b):
        areas = np.stack([ndimage.binary_dilation(b == n) for n in range(6)], axis=-1)
        pixels = a[..., None] == np.arange(6)
        return max((p & q).any(axis=-1).mean() for p, q in overlapping(pixels, areas, 2))

    match = tuned_jit(partial(ops.pixel_to_area_match, shift=2))
    for seed in range(3):
        probes, gallery = directions(seed), directions(seed + 1)
        expected = [[max(share_found(a, b), share_found(b, a)) for b in gallery] for a in probes]
        codes = (np.where(d < 0, 0, VALID + d) for d in (probes, gallery))
        np.testing.assert_allclose(match(*codes), expected, atol=1e-6)


@pytest.mark.parametrize("match", [ops.hamming_match, ops.pixel_to_area_match])
def test_a_matcher_refuses_floats_and_a_shift_that_leaves_a_sliver(match):
    codes = np.zeros((1, 8, 8), int)
    with pytest.raises(ValueError, match="whole-number codes"):
        inspect.unwrap(match)(codes / 2, codes)
    with pytest.raises(ValueError, match="make it smaller"):
        match(codes, codes, shift=5)
