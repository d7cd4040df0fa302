"""The classical vein extractors against their papers' steps in NumPy and SciPy."""

from functools import partial

import jax
import numpy as np
from scipy import ndimage

from bioml import ops
from bioml.runtime.compiling import tuned_jit

SHAPE = 16, 22
MASK = np.pad(np.ones((13, 20), bool), ((1, 2), (2, 0)))


def tissue(seed):
    return ndimage.gaussian_filter(np.random.default_rng(seed).random(SHAPE, np.float32), 1.2)


def batched(operator, images, masks, **options):
    run = tuned_jit(jax.vmap(partial(operator, **options)))
    return np.asarray(run(np.array(images, np.float32), np.array(masks)))


def test_wide_lines_are_where_at_most_41_of_81_pixels_are_as_dark():
    images = [np.round(255 * tissue(seed)) for seed in range(3)] + [np.full(SHAPE, 7)]
    disc = np.hypot(*np.mgrid[-5:6, -5:6]) <= 5
    for image, found in zip(images, batched(ops.wide_lines, images, [MASK] * 4), strict=True):
        as_dark = ndimage.generic_filter(
            image, lambda values: np.sum(values - values[40] <= 1), footprint=disc, mode="nearest"
        )
        np.testing.assert_array_equal(found, MASK & (as_dark <= 41))


def test_principal_curvature_is_the_top_eigenvalue_of_the_unit_gradients_jacobian():
    def gradient(plane):
        return np.array([ndimage.gaussian_filter(plane, 1.0, order) for order in ((1, 0), (0, 1))])

    images = [tissue(0), 200 * tissue(1) + 9, np.full(SHAPE, 0.3)]
    scores = batched(ops.principal_curvature, images, [MASK] * 3, sigma=2**0.5, faintest=0.1)
    for image, found in zip(images[:2], scores, strict=False):
        slopes = gradient(image.astype(float))
        steepness = np.hypot(*slopes)
        unit = slopes / steepness * (steepness > 0.1 * steepness.max())
        jacobian = np.array([gradient(part) for part in unit]).transpose(2, 3, 0, 1)
        expected = np.linalg.eigvalsh((jacobian + jacobian.swapaxes(2, 3)) / 2)[..., 1]
        np.testing.assert_allclose(found, MASK * expected, atol=1e-4)
    assert scores[2].max() < 1e-12


def tracked_one_by_one(image, reach, tracks, rng):
    """Miura's steps 1 to 6, with each pixel's position as a complex number."""
    grey = {complex(x - 9, y - 9): v for (y, x), v in np.ndenumerate(np.pad(image, 9, "edge"))}
    finger = [complex(x, y) for y, x in np.argwhere(MASK)]
    steps = [complex(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]
    sides = {step: complex(np.round(reach * 1j * step / abs(step))) for step in steps}
    visits = np.zeros(SHAPE)
    for _ in range(tracks):
        here = finger[rng.integers(len(finger))]
        right, down = 2 * rng.integers(2, size=2) - 1
        free = set(finger)
        while True:
            free.remove(here)
            visits[int(here.imag), int(here.real)] += 1
            draw = rng.random()
            depths = {
                here + s: grey[here + s + side] + grey[here + s - side] - 2 * grey[here + s]
                for s, side in sides.items()
                if here + s in free
                and (s.real == right if draw < 0.5 else s.imag == down if draw < 0.75 else True)
            }
            if max(depths.values(), default=0) <= 0:
                break
            here = max(depths, key=depths.get)
    return visits


def test_repeated_line_tracking_visits_as_tracks_run_one_by_one_do(rng):
    images = [tissue(0), np.ones(SHAPE), tissue(0)]
    track = partial(ops.repeated_line_tracking, jax.random.key(0))
    visits, flat, unmasked = batched(
        track, images, [MASK, MASK, ~MASK & MASK], reach=3, tracks=2001
    )
    expected = tracked_one_by_one(images[0], 3, 2001, rng)
    assert np.corrcoef(visits[MASK], expected[MASK])[0, 1] > 0.95  # as two seeds agree
    np.testing.assert_allclose(visits.sum(), expected.sum(), rtol=0.05)
    assert flat.sum() == 2001  # Each track ends where it starts.
    assert not unmasked.any()
