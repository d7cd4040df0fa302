"""Each operator against a plain reference, under jit and vmap."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from scipy import ndimage, signal
from skimage.feature import local_binary_pattern

from bioml import ops
from bioml.runtime.compiling import tuned_jit


def batched(operator, *arrays, **options):
    return np.array(tuned_jit(jax.vmap(partial(operator, **options)))(*arrays))


def test_pixel_features(rng):
    images = rng.random((2, 11, 15), np.float32)
    ring = np.arange(9).reshape(3, 3) != 4
    for image, found in zip(images, batched(ops.pixel_features, images), strict=True):
        y, x = (ndimage.correlate1d(image, [-0.5, 0, 0.5], n, mode="nearest") for n in (0, 1))
        local = [
            ndimage.generic_filter(image, f, footprint=ring, mode="nearest")
            for f in (np.mean, np.max, np.min, np.var)
        ]
        distance = np.hypot(*np.mgrid[-5:6, -7:8]) / np.hypot(5, 7)
        expected = [
            image,
            np.arctan2(y, x),
            np.hypot(y, x),
            *local,
            abs(image - local[0]),
            distance,
        ]
        np.testing.assert_allclose(found, np.dstack(expected), atol=1e-5)


@pytest.mark.parametrize("radius", [1, 2.5])
def test_lbp_histograms_count_scikit_images_patterns(radius, rng):
    images = rng.integers(0, 2**16, (2, 24, 36)).astype(np.uint16)
    rings = [np.roll(np.arange(8) < ones, turn) for ones in range(9) for turn in range(8)]
    uniform = sorted({int(ring @ 2 ** np.arange(8)) for ring in rings})
    found = batched(ops.lbp_histograms, np.float32(images), radius=radius, grid=(2, 3))
    for image, histograms in zip(images, found, strict=True):
        codes = local_binary_pattern(np.pad(image, 4, mode="edge"), 8, radius)[4:-4, 4:-4]
        cells = codes.reshape(2, 12, 3, 12)
        expected = np.dstack([(cells == code).mean(axis=(1, 3)) for code in uniform])
        # On the edge a repeated neighbour ties with its pixel, and rounding decides.
        assert np.abs(histograms[..., :58] - expected).sum(axis=2).max() < 0.03
        np.testing.assert_allclose(histograms.sum(axis=2), 1, rtol=1e-5)


def centre_lines(image, mask, sigma):
    f = {
        o: ndimage.gaussian_filter(image, sigma, o, mode="nearest")
        for o in product(range(3), repeat=2)
    }
    scores, directions = np.zeros(image.shape), [(0, 1), (1, 0), (1, 1), (1, -1)]
    for dy, dx in directions:
        c, s = np.array([dy, dx]) / np.hypot(dy, dx)
        second = c * c * f[2, 0] + 2 * c * s * f[1, 1] + s * s * f[0, 2]
        curvature = mask * second / (1 + (c * f[1, 0] + s * f[0, 1]) ** 2) ** 1.5
        line = np.zeros((3, 3))
        line[1, 1] = line[1 + dy, 1 + dx] = line[1 - dy, 1 - dx] = 1
        runs, count = ndimage.label(curvature > 0, line)
        for n, peak in enumerate(ndimage.maximum_position(curvature, runs, range(1, count + 1)), 1):
            scores[peak] += curvature[peak] * np.sum(runs == n)

    def side(dy, dx):
        return np.maximum(*(ndimage.shift(scores, (n * dy, n * dx), order=0) for n in (1, 2)))

    return np.max([np.minimum(side(y, x), side(-y, -x)) for y, x in directions], axis=0)


def test_maximum_curvature_follows_miuras_steps(rng):
    images = rng.normal(0, 3, (2, 40, 52)).astype(np.float32)
    masks = np.broadcast_to(np.abs(np.arange(40) - 20)[:, None] < 16, images.shape)
    for image, mask, found in zip(
        images, masks, batched(ops.maximum_curvature, images, masks, sigma=2.0), strict=True
    ):
        assert np.isclose(found, centre_lines(image, mask, 2.0), rtol=0.01, atol=1e-3).mean() > 0.99
        np.testing.assert_array_equal(ops.above_median(found), found > np.median(found[found > 0]))


def test_maximum_curvature_marks_the_middle_of_a_dark_line_whatever_the_brightness():
    image = np.repeat(1 - 0.2 * np.exp(-((np.arange(41)[:, None] - 17) ** 2) / 18), 30, axis=1)
    found = [ops.maximum_curvature(image + n, image > 0, sigma=2.0)[:, 15] for n in (0, 50)]
    assert found[0].argmax() == found[1].argmax() == 17
    assert not ops.above_median(np.zeros((4, 4))).any()


@pytest.mark.parametrize("width", [30, 31])
def test_miura_match_is_the_best_correlation(width, rng):
    probes, gallery = rng.random((2, 2, 3, 21, width)) < 0.2
    gallery[0, 0], gallery[0, 1] = np.roll(probes[0, 0], (2, -4), (0, 1)), False
    found = batched(ops.miura_match, probes, gallery, shift=(3, 5))
    for b, m, n in np.ndindex(found.shape):
        core = gallery[b, n, 3:-3, 5:-5]
        common = signal.correlate2d(probes[b, m].astype(int), core.astype(int), "valid")
        y, x = np.unravel_index(common.argmax(), common.shape)
        under = probes[b, m, y : y + len(core), x : x + core.shape[1]]
        assert found[b, m, n] == pytest.approx(common.max() / (core.sum() + under.sum()))
    assert found[0, 0, 0] == 0.5


@pytest.mark.parametrize("by_chance", [False, True])
def test_strip_match_finds_the_best_chain(by_chance, rng):
    probes, gallery = rng.normal(size=(2, 2, 1, 2, 16, 24)).astype(np.float32)
    options = {"shift": (1, 2), "stiffness": 2.0, "by_chance": by_chance}
    found = batched(ops.strip_match, probes, gallery, **options)
    moves = list(product(range(-1, 2), range(-2, 3)))

    def cells(move):
        overlap = (16 - abs(move[0])) * (24 - abs(move[1])) / 4
        return np.sqrt(overlap * 96) if by_chance else overlap

    def cost(a, b):
        steps = np.abs(np.subtract(a, b))
        return steps.sum() if steps.max() <= 1 else np.inf

    for probe, reference, score in zip(probes[:, 0], gallery[:, 0], found.ravel(), strict=True):
        padded = np.pad(probe, ((0, 0), (2, 2), (2, 2)))
        moved = {(y, x): padded[:, 2 + y : 18 + y, 2 + x : 26 + x] for y, x in moves}
        strips = {
            m: (a * reference)[:, ::2, ::2].reshape(-1, 3, 4).sum((0, 2)) for m, a in moved.items()
        }
        best = max(
            (strips[a][0] + strips[b][1] + strips[c][2] - 2 * (cost(a, b) + cost(b, c))) / cells(c)
            for a, b, c in product(moves, repeat=3)
        )
        assert score == pytest.approx(best, rel=1e-4)


def test_line_descriptors_ignore_gain_and_what_is_masked_or_flat(rng):
    image = 0.5 + ndimage.gaussian_filter(rng.normal(0, 0.3, (64, 96)), 1.5).astype(np.float32)
    image[:, 60:] = 0.9
    mask = np.broadcast_to(np.arange(64)[:, None] >= 10, image.shape)
    plain, dim = batched(ops.line_descriptors, np.stack([image, image / 4]), np.stack([mask] * 2))
    np.testing.assert_allclose(plain[..., :30], dim[..., :30], atol=0.01)
    assert not plain[:, :5].any()
    assert not plain[..., 40:].any()
    assert np.sum(plain[:, 8:, :25] ** 2, axis=0).mean() == pytest.approx(1, abs=0.15)


def test_sample_is_bilinear(rng):
    image, rows, columns = (
        rng.random((6, 7)),
        rng.uniform(-2, 8, (5, 1)),
        rng.uniform(-2, 8, (1, 4)),
    )
    expected = ndimage.map_coordinates(
        image, np.broadcast_arrays(rows, columns), order=1, mode="nearest"
    )
    np.testing.assert_allclose(jax.jit(ops.sample)(image, rows, columns), expected, atol=1e-5)
