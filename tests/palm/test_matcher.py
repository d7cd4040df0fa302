"""The shipped matcher lets no stranger in, whatever spoils both images alike."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import bioml
from bioml.data.samples import Sample
from bioml.jobs.quality import rated
from bioml.modalities.palm.quality import assess
from bioml.modalities.palm.roi import Roi, acquire

Y, X = np.mgrid[:128, :128] - 64


@pytest.fixture(scope="module")
def model():
    return bioml.load("builtin:palm")


@pytest.fixture(scope="module")
def rois(hands):
    """Two of each of eight palms."""
    return [acquire(Roi(), {}, hand.read(), (128, 128)).value for hand in hands[::2]]


def noise(sigma=0, shape=(128, 128)):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), sigma)
    return field / field.std()


def drawn(draw):
    canvas = Image.new("L", (128, 128))
    draw(ImageDraw.Draw(canvas), np.random.default_rng(0))
    return ndimage.gaussian_filter(np.asarray(canvas) / 255, 0.5)


def specks(pen, rng):
    for _ in range(30):
        pen.circle(tuple(rng.uniform(0, 128, 2)), rng.uniform(1, 3), fill=255)


def scratches(pen, rng):
    for _ in range(8):
        pen.line(list(rng.uniform(-20, 148, 4)), fill=255)


def caption(pen, _):
    pen.text((4, 4), "CAMERA 02 09:41\n17 May 2024", fill=255, font=ImageFont.load_default(14))


def compressed(roi):
    file = io.BytesIO()
    Image.fromarray(np.uint8(255 * roi)).save(file, "JPEG", quality=5)
    return np.asarray(Image.open(file)) / 255


USABLE = {
    "nothing": lambda roi: roi,
    "blur": lambda roi: ndimage.gaussian_filter(roi, 3),
    "bands": lambda roi: roi * (1 + 0.1 * np.sin(Y / 2 + X / 5)),
    "scratches": lambda roi: roi * (1 - 0.6 * drawn(scratches)),
    "vignette": lambda roi: roi * (1 - 0.7 * (X**2 + Y**2) / 90**2),
    "round window": lambda roi: roi * ndimage.gaussian_filter(1.0 * (np.hypot(X, Y) < 68), 2),
}
USABLE_OR_REFUSED = {
    "specks": lambda roi: roi * (1 - 0.6 * drawn(specks)),
    "caption": lambda roi: np.maximum(roi, drawn(caption)),
    "fixed noise": lambda roi: roi + 0.06 * noise(),
    "column noise": lambda roi: roi * (1 + 0.05 * noise(shape=128)),
    "smudge": lambda roi: roi * (1 + 0.02 * noise(2)),
    "background": lambda roi: np.where(X > 32, 0.4 + 0.15 * noise(1.5), roi),
    "JPEG": compressed,
}


def test_the_shipped_matcher_is_palm_best(model):
    assert model.config == bioml.load_config("palm/best")


@pytest.mark.parametrize("kind", USABLE | USABLE_OR_REFUSED)
def test_what_spoils_both_sides_alike_lets_no_stranger_in(model, rois, kind):
    spoil = (USABLE | USABLE_OR_REFUSED)[kind]
    templates = {}
    for n, roi in enumerate(rois):
        sample = Sample(str(n), np.clip(spoil(roi), 0, 1).astype(np.float32), is_roi=True)
        with contextlib.suppress(bioml.AcquisitionError):
            templates[n] = model.templates([sample])[0]
    if kind in USABLE:
        assert len(templates) == len(rois)
    if not templates:
        return
    stack = np.stack(list(templates.values()))
    accepted = model.compare(stack, stack) >= model.threshold(0.001)
    palms = np.array(list(templates)) // 2
    mated = np.equal.outer(palms, palms)
    assert not accepted[~mated].any()
    if kind in USABLE:
        assert accepted[mated].all()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda roi, much: ndimage.gaussian_filter(roi, 6 * much), "focus"),
        (lambda roi, much: np.minimum(roi, np.quantile(roi, 1 - 0.6 * much)), "overexposed"),
        (lambda roi, much: roi.mean() + (roi - roi.mean()) * 0.04**much, "faint"),
    ],
)
def test_quality_falls_with_a_defect_and_names_it(rois, spoil, reason):
    clean, mild, severe = (rated(assess(spoil(rois[0], much))) for much in (0, 0.6, 1))
    assert clean.value > mild.value > severe.value
    assert clean.reason is None
    assert reason in severe.reason


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [(0.2 * noise(), "noisy"), (0.1 * noise(1, shape=128), "stripes"), (0.3 * noise(2), "glass")],
)
def test_a_pattern_that_drowns_the_skin_is_refused(rois, pattern, reason):
    with pytest.raises(bioml.AcquisitionError, match=reason):
        rated(assess(rois[0] * np.exp(pattern)))
