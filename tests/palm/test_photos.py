"""Palms in cluttered photos, and what is no palm."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

import bioml
from bioml.data.images import as_grey, resize, to_picture
from bioml.data.samples import Sample
from bioml.modalities.palm import skin
from bioml.modalities.palm.finder import hands as painting
from bioml.modalities.palm.finder import network, textures
from bioml.modalities.palm.outline import find_hand
from bioml.modalities.palm.quality import measure
from bioml.modalities.palm.recipes import make_acquisition
from bioml.modalities.palm.synthetic import make_identity, render_hand
from bioml.runtime.errors import AcquisitionError


def acquired(pixels, **keys):
    config = bioml.load_config("palm/best", {f"roi.{key}": value for key, value in keys.items()})
    return make_acquisition(config).acquire({}, Sample("", pixels))


def key_points(outcome):
    return np.array([outcome.landmarks[name][::-1] for name in ("left_gap", "right_gap")])


def error_in_spans(outcome, truth):
    errors = np.linalg.norm(key_points(outcome) - truth, axis=1)
    return errors.max() / np.linalg.norm(truth[1] - truth[0])


def likeness(one, other):
    bands = [ndimage.gaussian_filter(a, 2.5) - ndimage.gaussian_filter(a, 8) for a in (one, other)]
    return np.corrcoef(bands[0].ravel(), bands[1].ravel())[0, 1]


def plain_hand(seed, **view):
    rng = np.random.default_rng(seed)
    image, truth = render_hand(make_identity(rng), rng, **view)
    return as_grey(image), truth


def on_background(image, background):
    is_hand = ndimage.gaussian_filter(image, 1) > np.percentile(image, [10, 90]).mean()
    return np.where(ndimage.binary_fill_holes(is_hand), image, background)


def gravel(shape):
    return 0.7 * resize(as_grey(data.gravel()), *shape)


def colour_photo(seed, **hand):
    """A painted hand on clutter, at twice its size, and its key points."""
    rng = np.random.default_rng([seed, 77])
    cut_out = painting.paint_hand(rng, **hand)
    photo = Image.fromarray(to_picture(textures.clutter(rng, 320)))
    photo.paste(cut_out.picture, (40, 50), cut_out.picture)
    points = 2 * (cut_out.key_points + 40 + 50j)
    return np.asarray(photo.resize((640, 640))), np.c_[points.imag, points.real] - 0.5


@pytest.mark.parametrize("seed", range(6))
def test_a_colour_photo_at_any_rotation(seed):
    photo, truth = colour_photo(seed)
    angle = np.radians(60 * seed + 10)
    turned = np.asarray(Image.fromarray(photo).rotate(np.degrees(angle), Image.Resampling.BILINEAR))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    assert error_in_spans(acquired(turned), (truth - 319.5) @ rotation + 319.5) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_fingers_cut_off_by_the_frame(seed):
    photo, truth = colour_photo(seed)
    top = int(truth[:, 0].min()) - 35
    assert error_in_spans(acquired(photo[top:]), truth - [top, 0]) < 0.1


def test_a_hand_that_only_its_colour_shows():
    image, truth = plain_hand(0)
    is_hand = on_background(image, 0) > 0
    grey = np.where(is_hand, image, np.median(image[is_hand]) + gravel(image.shape) / 8 - 0.04)
    tint = np.where(is_hand[..., None], [1.25, 0.92, 0.75], [0.7, 1.1, 1.28])
    assert error_in_spans(acquired(to_picture(0.8 * grey[..., None] * tint)), truth) < 0.1


def test_a_plain_hand_keeps_its_outline_and_needs_no_colour(hands, monkeypatch):
    monkeypatch.setattr(Sample, "read_colour", lambda _: pytest.fail("read"))
    for sample in hands[::2]:
        outcome = acquired(sample.source)
        np.testing.assert_array_equal(key_points(outcome), find_hand(sample.read()).key_points)
        assert min(outcome.factors.values()) > 0


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("method", ["keypoints", "circle"])
def test_a_square_photo_on_gravel_gives_the_plain_photos_roi(seed, method):
    image, _ = plain_hand(seed, shape=(320, 320))
    photo = on_background(image, gravel(image.shape))
    plain, cluttered = (acquired(a, method=method).landmarks for a in (image, photo))
    side = np.linalg.norm(np.subtract(plain["top_left"], plain["top_right"]))
    shifts = [np.linalg.norm(np.subtract(plain[name], cluttered[name])) for name in plain]
    assert max(shifts) < 0.15 * side


@pytest.mark.parametrize("margins", [[(40, 40), (40, 40)], [(0, 0), (9, 70)], [(3, 3), (0, 0)]])
@pytest.mark.parametrize("shade", [0.0, 1.0])
def test_a_border_changes_nothing(margins, shade):
    image, _ = plain_hand(1)
    plain = acquired(image)
    framed = acquired(np.pad(image, margins, constant_values=shade))
    corner = np.array(margins)[:, 0]
    np.testing.assert_allclose(key_points(framed), key_points(plain) + corner, atol=1.5)
    framed_roi = acquired(np.pad(plain.value, margins, constant_values=shade))
    np.testing.assert_allclose(framed_roi.value, plain.value, atol=1e-6)


def test_a_frame_in_a_frame_and_a_strip_on_one_side():
    image, truth = plain_hand(1)
    framed = np.pad(np.pad(image, 6, constant_values=0.5), 20, constant_values=1)
    np.testing.assert_array_equal(acquired(framed).value, acquired(image).value)
    striped = np.pad(image, [(0, 60), (0, 0)], constant_values=1)
    assert error_in_spans(acquired(striped), truth) < 0.1


def test_a_small_hand_on_a_large_surface_is_no_roi():
    image, truth = plain_hand(2)
    wall = 0.6 * resize(acquired(plain_hand(3)[0]).value, 1000, 1000)
    photo = on_background(image, wall[300:600, 300:640])
    wall[300:600, 300:640] = photo
    assert error_in_spans(acquired(wall), truth + 300) < 0.1


def test_a_large_roi_holds_no_background():
    image, _ = plain_hand(4)
    photo = on_background(image, gravel(image.shape))
    roi = acquired(photo, side=2.0, offset=0.2).value
    assert roi[:, :5].std() < 0.1 * roi[32:80, 40:88].std()


def test_a_palm_outside_the_image_is_refused():
    image, truth = plain_hand(5, angle=0.0)
    row = int(truth[:, 0].mean())
    with pytest.raises(AcquisitionError, match="outside the image"):
        acquired(image[: row + 52])


def test_quality_falls_as_the_hand_gets_small():
    image, _ = plain_hand(6)
    near, far = (acquired(resize(image, 300 * zoom, 340 * zoom)) for zoom in (1, 0.6))
    reason = "the hand is too small: come closer"
    assert near.factors[reason] == 1 > far.factors[reason]


def test_two_hands_are_refused():
    photo = np.hstack([colour_photo(seed)[0] for seed in (0, 1)])
    with pytest.raises(AcquisitionError, match="more than one hand"):
        acquired(photo)


def test_the_back_of_a_hand_is_refused_or_named():
    assert acquired(colour_photo(2, is_back=False)[0]).quality.value > 50
    assert "the back of a hand" in acquired(colour_photo(1, is_back=True)[0]).quality.reason
    for seed in (0, 6, 7):
        with pytest.raises(AcquisitionError, match="the back of a hand"):
            acquired(colour_photo(seed, is_back=True)[0])


def test_a_palm_in_infrared_is_not_taken_for_a_back():
    veined = as_grey(colour_photo(2, is_back=True)[0])
    assert not any("back" in defect for defect in acquired(veined).factors)


def stripes(shape, period, turn):
    y, x = np.indices(shape)
    across = x * np.cos(turn) + y * np.sin(turn) + 6 * np.sin(y / 50)
    return np.sin(2 * np.pi * across / period)


@pytest.mark.parametrize(("seed", "period", "turn"), [(0, 14, 0.0), (2, 12, 1.0)])
def test_stripes_are_not_taken_for_fingers(seed, period, turn):
    image, truth = plain_hand(seed)
    wood = np.percentile(image, 85) * (0.7 + 0.25 * stripes(image.shape, period, turn))
    assert error_in_spans(acquired(on_background(image, wood)), truth) < 0.12
    with pytest.raises(AcquisitionError, match="no hand found among the stripes"):
        acquired(wood)


def test_dust_and_overexposure_are_named(rng):
    image, _ = plain_hand(1)
    roi = acquired(image).value
    for clean in (image, roi):
        dust = ndimage.binary_dilation(rng.random(clean.shape) < 0.008, iterations=2)
        with pytest.raises(AcquisitionError, match="specks"):
            acquired(np.where(dust, 0, clean))
        with pytest.raises(AcquisitionError, match="overexpose"):
            acquired(np.minimum(1.3 * clean / np.median(roi), 1))


def test_a_doubtful_roi_must_be_unlike_an_ear_and_a_finger(hands, monkeypatch):
    monkeypatch.setattr(network, "as_verdict", lambda outputs: np.zeros(1))
    roi = acquired(hands[0].source).value
    assert skin.is_roi(roi)
    monkeypatch.setattr(skin, "_oddness", lambda _: 0.0)
    keys = {"synthetic.subjects": 3, "synthetic.images": 2}
    ear, finger = (
        bioml.load_samples(bioml.load_config(f"{modality}/demo", keys))[0].read()
        for modality in ("ear", "vein")
    )
    for image in (ear**3, np.array_split(finger, 5)[2]):
        square = resize(image, 128, 128)
        assert skin.is_skin(square)
        assert not skin.is_roi(square)


def test_ridges_are_no_roi(hands):
    roi = resize(acquired(hands[0].source).value, 256, 256)
    ridges = np.sin(np.hypot(*np.indices(roi.shape) - 100.0))
    assert not acquired(roi).landmarks
    with pytest.raises(AcquisitionError, match="no hand"):
        acquired(roi * (1 + 0.2 * ridges))


@pytest.mark.parametrize("name", ["brick", "grass", "gravel", "astronaut"])
def test_a_texture_or_another_photo_is_no_palm(name):
    with pytest.raises(AcquisitionError, match="no hand"):
        acquired(getattr(data, name)())


@pytest.mark.parametrize("modality", ["fingerprint", "vein", "ear"])
def test_another_modality_is_no_palm(modality):
    few = {"synthetic.subjects": 3, "synthetic.images": 2}
    keys = {"synthetic.train": 5, "synthetic.test": 5} if modality == "fingerprint" else few
    for sample in bioml.load_samples(bioml.load_config(f"{modality}/demo", keys))[:2]:
        image = sample.read()
        for shape in (image.shape, (200, 200)):
            with pytest.raises(AcquisitionError, match=r"no (hand|palm)"):
                acquired(resize(image, *shape))


def test_a_blurred_roi_is_still_a_roi(hands):
    for sample in hands[::4]:
        roi = ndimage.gaussian_filter(acquired(sample.source).value, 1.5)
        assert not acquired(roi).landmarks


def test_a_roi_with_black_padding_is_still_a_roi(hands):
    roi = acquired(hands[0].source).value
    y, x = np.indices(roi.shape)
    for padding in (x > 85 + 0.5 * y, x > 119 + 0.05 * y):
        padded = np.where(padding, 0, roi)
        assert not acquired(padded).landmarks
        assert measure(padded).square < measure(roi).square + 0.2


def test_a_key_states_what_the_images_are(hands):
    hand = hands[0].source
    roi = acquired(hand, images="hands").value
    oblong = resize(roi, 128, 190)
    assert likeness(acquired(oblong, images="rois").value, roi) > 0.99
    for image, images in ((oblong, "auto"), (roi, "hands")):
        with pytest.raises(AcquisitionError, match="no hand"):
            acquired(image, images=images)
    with pytest.raises(AcquisitionError, match="whole hand"):
        acquired(hand, images="rois")
