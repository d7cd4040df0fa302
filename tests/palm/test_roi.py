import numpy as np
import pytest
from scipy import ndimage

from bioml.data.images import as_grey, resize
from bioml.modalities.palm.outline import find_hand
from bioml.modalities.palm.roi import Roi, acquire
from bioml.modalities.palm.synthetic import make_identity, render_hand
from bioml.runtime.errors import AcquisitionError

VIEWS = {
    "whole": {},
    "square": {"shape": (320, 320)},
    "fingers cut off": {"shape": (290, 320), "span": 150.0},
    "large": {"shape": (900, 700), "span": 170.0},
}


def extract_roi(settings, image):
    return acquire(settings, {}, image, (128, 128)).value


def texture(roi):
    band = ndimage.gaussian_filter(roi, 2.5) - ndimage.gaussian_filter(roi, 8)
    return band.ravel()


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("seed", range(8))
def test_key_points_on_either_hand_at_any_rotation(view, seed):
    rng = np.random.default_rng(seed)
    identity = make_identity(rng)._replace(mirrored=seed % 2 == 0)
    image, truth = render_hand(identity, rng, angle=45.0 * seed + 10, **VIEWS[view])
    errors = np.linalg.norm(find_hand(as_grey(image)).key_points - truth, axis=1)
    assert errors.max() < 0.08 * np.linalg.norm(truth[1] - truth[0])


def test_a_dark_hand_on_a_bright_background(rng):
    image, truth = render_hand(make_identity(rng), rng)
    np.testing.assert_allclose(find_hand(as_grey(255 - image)).key_points, truth, atol=6)


@pytest.mark.parametrize("method", ["keypoints", "circle"])
def test_the_roi_shows_the_same_skin_in_any_pose(method, rng):
    one, other = make_identity(rng), make_identity(rng)
    rois = [
        texture(extract_roi(Roi(method=method), as_grey(render_hand(identity, rng).image)))
        for identity in (one, one, other)
    ]
    same, different = np.corrcoef(rois)[0, 1:]
    assert same > 0.5 > different


def test_a_mirrored_hand_gives_the_mirrored_roi(hands):
    image = hands[0].read()
    mirrored = extract_roi(Roi(), image[:, ::-1])[:, ::-1]
    assert np.corrcoef(texture(extract_roi(Roi(), image)), texture(mirrored))[0, 1] > 0.98


def test_a_ready_made_roi_is_taken_as_it_is(hands):
    for sample in hands:
        roi = extract_roi(Roi(), sample.read())
        np.testing.assert_array_equal(extract_roi(Roi(), roi), roi)
        np.testing.assert_allclose(extract_roi(Roi(), resize(roi, 192, 192)), roi, atol=0.03)


def test_a_ready_made_roi_may_have_a_dark_margin(hands):
    roi = ndimage.shift(extract_roi(Roi(), hands[0].read()), (8, 10), order=0)
    np.testing.assert_array_equal(extract_roi(Roi(), roi), roi)


@pytest.mark.parametrize("shape", [(128, 128), (284, 384), (400, 400), (10, 500)])
@pytest.mark.parametrize("kind", ["black", "grey", "noise", "ramp", "vignette", "disc", "dot"])
def test_an_image_without_a_hand_fails_with_a_reason(shape, kind, rng):
    y, x = np.indices(shape) / np.array(shape)[:, None, None] - 0.5
    grain = rng.normal(0, 0.01, shape)
    image = {
        "black": 0 * x,
        "grey": 0 * x + 0.5,
        "noise": rng.random(shape),
        "ramp": x + 0.5,
        "vignette": 0.8 - x**2 - y**2 + grain,
        "disc": 0.1 + 0.6 * (np.hypot(x, y) < 0.35) + grain,
        "dot": (x == 0) & (y == 0),
    }[kind]
    with pytest.raises(AcquisitionError, match=r"no hand|too small"):
        extract_roi(Roi(), image.astype(np.float32))
