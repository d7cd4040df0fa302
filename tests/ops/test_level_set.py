from functools import partial

import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage import segmentation

from bioml import ops
from bioml.runtime.compiling import tuned_jit

Y, X = np.mgrid[:70, :96]
SHAPE = (np.abs(Y - 35 - 6 * np.sin(X / 12)) < 9) & (X > 5)
FIELD = 0.2 + 0.8 * X / 96
ROUGH = np.abs(Y - 35) < 10


def lit(rng, field=FIELD):
    return (field * np.where(SHAPE, 0.9, 0.55) + rng.normal(0, 0.01, X.shape)).astype(np.float32)


def heaviside(level):
    return 0.5 + np.arctan(np.float64(level)) / np.pi


def gradient(image):
    return [ndimage.correlate1d(image, [-0.5, 0, 0.5], axis, mode="nearest") for axis in (0, 1)]


def window(kind):
    y, x = np.mgrid[-6:7, -6:7]
    weights = np.exp(-(y**2 + x**2) / 18) if kind == "gaussian" else y**2 + x**2 <= 36
    return partial(ndimage.convolve, weights=weights / weights.sum(), mode="constant")


def test_chan_vese_follows_scikit_image(rng):
    images = np.array([(i - i.min()) / np.ptp(i) for i in (lit(rng), lit(rng, 1))])
    start = (np.sin(np.pi / 5 * Y + 0.3) * np.sin(np.pi / 5 * X + 0.3)).astype(np.float32)
    solve = partial(ops.chan_vese, start=start, iterations=30, tolerance=0)
    for image, level, energy in zip(
        images, *tuned_jit(jax.vmap(solve))(images)[1:4:2], strict=True
    ):
        _, expected, _ = segmentation.chan_vese(
            image, tol=0, max_num_iter=30, init_level_set=start, extended_output=True
        )
        np.testing.assert_allclose(level, expected, atol=5e-3)
        misfit = sum(image[part].var() * part.sum() for part in (expected > 0, expected <= 0))
        length = np.hypot(*gradient(heaviside(expected))).sum()
        assert energy == pytest.approx(misfit + 0.25 * length, rel=2e-3)


@pytest.mark.parametrize("kind", ["gaussian", "disc"])
def test_the_bias_field_model_follows_lis_equations(kind, rng):
    image, local = 255 * np.float64(lit(rng)), window(kind)
    level = np.where(ROUGH, 2.0, -2.0) + rng.normal(0, 0.2, X.shape)
    solve = partial(ops.chan_vese_with_bias, window=kind, sigma=3.0, iterations=3)
    found = jax.tree.map(lambda a: a[0], tuned_jit(jax.vmap(solve))(image[None] / 255, level[None]))

    def fit_means(shares, field):
        return [np.sum(local(field) * image * m) / np.sum(local(field**2) * m) for m in shares]

    def fit_field(shares, means):
        return local(image * np.tensordot(means, shares, 1)) / local(
            np.tensordot(np.square(means), shares, 1)
        )

    def misfits(means, field):
        ones = local(np.ones_like(image))
        return [
            image**2 * ones - 2 * c * image * local(field) + c**2 * local(field**2) for c in means
        ]

    shares = [heaviside(level), heaviside(-level)]
    field = fit_field(shares, fit_means([level > 0, level <= 0], np.ones_like(image)))
    for _ in range(3):
        means = fit_means(shares, field)
        y, x = gradient(level)
        curvature = gradient(y / np.hypot(y, x))[0] + gradient(x / np.hypot(y, x))[1]
        force = (65.025 * curvature - np.subtract(*misfits(means, field))) / (
            np.pi * (1 + level**2)
        )
        level = level + 0.1 * (force + ndimage.laplace(level, mode="nearest") - curvature)
        shares = [heaviside(level), heaviside(-level)]
        field = fit_field(shares, means)
    np.testing.assert_allclose(found.level, level, atol=0.02)
    np.testing.assert_allclose(found.field, field / field.mean(), atol=1e-3)
    energy = np.sum(np.multiply(shares, misfits(fit_means(shares, field), field)))
    energy += 65.025 * np.hypot(*gradient(shares[0])).sum()
    energy += np.sum((np.hypot(*gradient(level)) - 1) ** 2) / 2
    assert found.energy == pytest.approx(energy, rel=1e-3)
    assert not found.converged


@pytest.mark.parametrize("kind", ["gaussian", "disc"])
def test_uneven_light_defeats_chan_vese_but_not_the_bias_field(kind, rng):
    image = lit(rng)
    plain = jax.jit(partial(ops.chan_vese, start=ROUGH, length=0.05))
    assert np.mean(plain(lit(rng, 1)).mask != SHAPE) < 0.005
    assert np.mean(plain(image).mask != SHAPE) > 0.15
    found = jax.jit(partial(ops.chan_vese_with_bias, window=kind, iterations=500))(image, ROUGH)
    assert np.mean(found.mask != SHAPE) < 0.005
    # The light varies fivefold. The smooth Heaviside mixes a little of each region into the other.
    assert np.abs(found.field / (FIELD / FIELD.mean()) - 1).mean() < 0.05
    assert found.corrected[SHAPE].std() < 0.25 * image[SHAPE].std()
    assert found.converged
    ran = np.isfinite(found.changes).sum()
    assert found.changes[ran - 1] <= 1e-4 < found.changes[ran - 2]


@pytest.mark.parametrize("solve", [ops.chan_vese, ops.chan_vese_with_bias])
def test_a_blank_image_and_an_empty_start_stay_finite(solve):
    found = jax.jit(partial(solve, iterations=3))(np.zeros((9, 20)), np.zeros((9, 20), bool))
    assert np.isfinite(found.level).all()
    assert np.isfinite(found.energy)
