"""Inputs at which an operator could give a wrong result without a word."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from bioml import ops

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
seeds = st.integers(0, 999)


@seeded
@given(seeds, st.sampled_from([0, 30, 1e3, 1e6]), st.sampled_from([1e-6, 1, 1e6]), st.booleans())
def test_distances_keep_their_digits_far_from_the_origin(seed, offset, scale, two_clusters):
    rng = np.random.default_rng(seed)
    sides = rng.choice([-1, 1], (12, 1)) if two_clusters else 1
    points = np.float32(scale * (rng.normal(size=(12, 50)) + sides * offset))
    found = np.asarray(ops.euclidean_distances(points, points))
    np.testing.assert_allclose(found, cdist(points, points), rtol=1e-3, atol=0)
    among_others = np.r_[points[:1], 1e4 * points[1:]]
    np.testing.assert_array_equal(ops.euclidean_distances(among_others, points)[0], found[0])


def test_the_gradient_of_a_distance_is_its_direction_or_zero():
    points = jnp.array([[0.0, 0], [3, 4]])
    gradient = jax.jit(jax.grad(lambda a: ops.euclidean_distances(a, points).sum()))(points)
    np.testing.assert_allclose(gradient, [[-0.6, -0.8], [0.6, 0.8]], rtol=1e-6)


@seeded
@given(seeds, st.sampled_from([0, 255, np.nan, np.inf]), st.sampled_from(["side", "disc", "edge"]))
def test_the_noise_is_that_of_the_part_with_data(seed, fill, region):
    image = np.random.default_rng(seed).normal(100, 4, (160, 160)).round()
    y, x = np.indices(image.shape)
    if region == "edge":
        image[50:] = image[49]
    else:
        image[x > 50 if region == "side" else np.hypot(y - 80, x - 80) > 50] = fill
    assert ops.estimate_noise(image) == pytest.approx(4, rel=0.12)


@pytest.mark.parametrize("noise", [0.4, 1.0, 300.0])
def test_without_blank_regions_the_noise_is_the_plain_median(noise, rng):
    image = rng.normal(0, noise, (160, 160)).round()
    detail = ndimage.correlate(image, np.outer([1, -2, 1], [1, -2, 1]))[1:-1:2, 1:-1:2]
    assert ops.estimate_noise(image) == pytest.approx(np.median(abs(detail)) / 6 / 0.6745)


def test_a_clean_drawing_has_no_noise():
    y, x = np.indices((160, 160))
    assert ops.estimate_noise(np.hypot(y - 80, x - 80) < 40) == 0
    assert ops.estimate_noise(np.full((160, 160), 7)) == 0


def test_a_start_mask_may_be_of_any_type(rng):
    image, mask = rng.random((8, 8)), rng.random((8, 8)) > 0.5

    @jax.jit
    def levels(starts):
        solve = partial(ops.chan_vese, image, iterations=1)
        return solve(mask).level, jax.vmap(solve)(starts).level

    expected, found = levels(np.int16([mask, 255 * mask, 2 * mask - 1]))
    np.testing.assert_allclose(found[:2], [expected] * 2, atol=1e-5)
    assert not np.allclose(found[2], expected, atol=0.01)  # With negative values, it is a level.


def test_masks_and_maps_may_hold_255(rng):
    maps = rng.random((2, 8, 8)) > 0.5
    match = jax.jit(partial(ops.miura_match, shift=(1, 1)))
    scores = match(np.uint8(255 * maps), np.uint8(255 * maps))
    np.testing.assert_array_equal(np.diag(scores), 0.5)


def test_a_blur_of_zero_changes_nothing(rng):
    image = rng.random((4, 5), np.float32)
    np.testing.assert_array_equal(ops.gaussian_blur(image, sigma=0), image)


def test_half_precision_capsules_keep_their_type_and_a_finite_gradient():
    capsules = jnp.array([[0, 0], [300, 400]], jnp.float16)
    squashed = jax.jit(ops.squash)(capsules)
    assert squashed.dtype == jnp.float16
    np.testing.assert_allclose(squashed, [[0, 0], [0.6, 0.8]], atol=1e-3)
    assert np.isfinite(jax.jit(jax.grad(lambda c: ops.squash(c).sum()))(capsules)).all()


def test_an_integer_image_is_sampled_between_its_levels():
    assert jax.jit(ops.sample)(np.uint8([[0, 1]]), 0.0, 0.25) == 0.25


def test_constant_points_have_no_principal_axis():
    assert not jax.jit(ops.fit_pca)(np.full((7, 3), 0.3)).basis.any()


def test_the_svm_takes_signed_labels_and_offset_points(rng):
    points = rng.normal(size=(60, 3))
    signs = np.where(points[:, 0] > points[:, 1], 1, -1)
    points = np.float32(points + 1e4)
    svm = jax.jit(ops.fit_svm)(points, signs)
    assert svm.converged
    assert np.mean(np.sign(points @ np.float64(svm.weights) + svm.bias) == signs) > 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.fit_lda(np.eye(4), np.array([1, 1, 2, 2]), classes=2), "from 0 to 1"),
        (lambda: ops.fit_pca(np.eye(4), variance=95), "at most 1"),
        (lambda: ops.fit_pca(np.ones((1, 4))), "2 or more rows"),
        (lambda: ops.bm3d(np.eye(16), step=9), "leave gaps"),
        (lambda: ops.estimate_noise(np.eye(2)), "at least 3 long"),
        (lambda: ops.rotate(np.zeros((0, 4)), degrees=1), "at least 1 long"),
        (lambda: ops.lbp_histograms(np.eye(4), grid=(5, 1)), "coarser"),
        (lambda: ops.chan_vese_with_bias(np.eye(4), np.eye(4), step=0.5), "lower step"),
        (lambda: ops.strip_match(np.ones((1, 1, 4, 8)), np.ones((1, 1, 4, 8))), "leaves nothing"),
    ],
)
def test_what_has_no_right_result_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
