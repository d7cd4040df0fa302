"""A print gives its class at any turn and in any surroundings, or is refused with the reason."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from safetensors.numpy import load, load_file
from scipy import ndimage
from skimage import data

import bioml
from bioml.data.images import as_grey, resize
from bioml.jobs.quality import rated
from bioml.modalities.fingerprint import compass, finder, quality
from bioml.modalities.fingerprint.compass_training import train_compass
from bioml.modalities.fingerprint.finder import NO_PRINT, find_print
from bioml.modalities.fingerprint.flows import draw_example
from bioml.modalities.fingerprint.roi import set_upright
from bioml.modalities.fingerprint.synthetic import Print, grow_ridges
from bioml.modalities.fingerprint.waves import find_waves
from bioml.training.settings import Training

LABELS = "ALRW"
FINGERS = 0, 4, 2, 3  # which the shipped model gets right when they are upright
Y, X = np.indices((320, 320), np.float32) - 160


@pytest.fixture(scope="module")
def model():
    return bioml.load("builtin:fingerprint")


@pytest.fixture(scope="module")
def prints():
    return [
        Print(label=label, finger=(41, n)).render()
        for label, n in zip(LABELS, FINGERS, strict=True)
    ]


def degrees_between(first, second):
    return np.degrees(np.abs(np.angle(np.exp(1j * (first - second)))))


def page(print_, kind, rng):
    """The print at (430, 150) on a sheet of 900 x 700."""
    paper = {"black": 0, "grey": 128}.get(kind, 245)
    sheet = Image.new("L", (900, 700), paper)
    pen = ImageDraw.Draw(sheet)
    for row in range(0, 700, 14):
        if kind == "text":
            words = "".join(rng.choice(list("aeinrst  "), 190))
            pen.text((0, row), words, 20, ImageFont.load_default(11))
        if kind == "ruled":
            pen.line([0, row, 900, row], 90, 2)
    sheet.paste(Image.fromarray(print_), (430, 150))
    for x, y in rng.uniform(0, [900, 700], (300 if kind == "dust" else 1, 2)):
        pen.ellipse([x, y, x + 3, y + 3], 255 - paper)
    if kind == "card":
        pen.rectangle([0, 0, 899, 699], outline=0, width=15)
        pen.rectangle([420, 140, 760, 480], outline=0, width=3)
        pen.text((430, 105), "3. RIGHT MIDDLE", 0, ImageFont.load_default(26))
    return np.asarray(sheet)


@pytest.mark.parametrize("period", [3.0, 5.5, 9.0])
def test_a_plane_wave_is_measured_and_a_line_is_no_wave(period):
    direction = np.exp(0.6j)
    across = ((X + 1j * Y) / direction).real.astype(np.float32)
    waves = find_waves(0.5 + 0.2 * np.cos(2 * np.pi * across / period))
    assert np.median(waves.period) == pytest.approx(period, rel=0.15)
    assert np.median(waves.amplitude) == pytest.approx(0.2, rel=0.2)
    assert np.abs(np.angle(waves.doubled[20, 20] / direction**2)) < 0.4
    assert np.median(waves.purity) > 0.75
    assert find_waves(np.float32(np.abs(across) < period / 4)).purity[20, 20] < 0.25


def test_the_compass_finds_the_turns_of_unseen_flows():
    rng = np.random.default_rng(99)
    examples = [draw_example(rng) for _ in range(80)]
    whole = [example for example in examples if example.kind == 0 and example.centred == 1]
    errors = [degrees_between(compass.take_bearing(e.flow).turn, e.turn) for e in whole]
    assert np.median(errors) < 8
    assert np.mean(np.less(errors, 30)) > 0.9


def test_training_gives_weights_like_the_shipped_ones():
    def shapes(weights):
        return {name: (array.shape, array.dtype) for name, array in weights.items()}

    trained = load(train_compass(8, Training(steps=2, batch=4)))
    assert shapes(trained) == shapes(load_file(compass.WEIGHTS))


@pytest.mark.parametrize(("degrees", "fill"), [(40, 0), (125, 255), (200, 0), (305, 128)])
def test_a_print_keeps_its_class_at_any_turn(degrees, fill, model, prints):
    for label, pixels in zip(LABELS, prints, strict=True):
        turned = Image.fromarray(pixels).rotate(degrees, Image.BICUBIC, True, fillcolor=fill)
        assert model.predict(turned).label == label
        turn = np.angle(set_upright(as_grey(np.asarray(turned))).frame.step)
        assert degrees_between(turn, -np.radians(degrees)) < 25


def test_quarter_turns_are_undone_exactly_and_an_upright_print_is_left_alone(prints):
    image = as_grey(prints[1])
    upright = set_upright(image).frame
    assert np.shares_memory(upright.pixels, image)
    for times in (1, 2, 3):
        turned = np.rot90(image, times)
        frame = set_upright(turned).frame
        np.testing.assert_array_equal(frame.pixels, upright.pixels)
        place = frame.origin + frame.step * (100.5 + 60.5j)
        assert turned[int(place.imag), int(place.real)] == frame.pixels[60, 100]


@pytest.mark.parametrize("kind", ["speck", "dust", "card", "text", "ruled", "black", "grey"])
def test_a_print_is_found_whatever_surrounds_it(kind, model, prints, rng):
    for label, pixels in zip("LR", prints[1:], strict=False):
        sheet = page(pixels, kind, rng)
        corners = set_upright(as_grey(sheet)).frame.corners
        assert np.abs(corners - (590 + 310j)).max() < 280
        assert model.predict(sheet).label == label


def test_a_speck_in_the_margin_changes_no_pixel(prints):
    clean = as_grey(np.pad(prints[1], 120, constant_values=255))
    dusty = clean.copy()
    dusty[30:34, 200:204] = 0
    np.testing.assert_array_equal(set_upright(dusty).frame.pixels, set_upright(clean).frame.pixels)


def test_finer_and_weaker_waves_on_a_print_are_not_taken_for_its_ridges(prints, monkeypatch):
    monkeypatch.setattr(finder, "_is_conclusive", lambda *_: False)  # as for a poor print
    enlarged = resize(as_grey(prints[2]), 900, 900)
    radii = np.hypot(*np.indices(enlarged.shape, np.float32) - 450)
    grain = 0.04 * np.cos(2 * np.pi * radii / 3.2) * (radii < 400)
    period = find_print(as_grey(prints[2])).period * 900 / 320
    assert find_print(enlarged + grain).period == pytest.approx(period, rel=0.2)


def test_a_print_is_found_on_a_scanner_s_bed(model, prints):
    bed = np.full((2200, 1600), 250, np.uint8)
    bed[1500:1820, 200:520] = np.rot90(prints[2])
    bed[80:84, 1400:1404] = 0
    assert model.predict(bed).label == "R"


@pytest.mark.parametrize("gap", [0, 40, 500])
@pytest.mark.parametrize("axis", [0, 1])
def test_two_prints_are_refused(axis, gap, model, prints):
    paper = np.full((320, gap) if axis else (gap, 320), 230, np.uint8)
    pairs = [np.concatenate([prints[n], paper, prints[n + 1]], axis) for n in (0, 2)]
    assert [found.reason for found in model.qualities(pairs)] == [quality.SEVERAL] * 2


def test_a_faint_second_print_is_named(model, prints):
    sheet = np.full((500, 900), 240, np.uint8)
    sheet[50:370, 30:350] = prints[1]
    sheet[100:420, 500:820] = 171 + 0.3 * prints[3]
    assert model.qualities([sheet]) == [(0, quality.SEVERAL)]


@pytest.mark.parametrize(("lower", "quarter_turns"), [(1, 1), (1, 2), (2, 2)])
def test_overlaid_prints_are_refused(lower, quarter_turns, model, prints):
    overlaid = as_grey(prints[lower]) * np.rot90(as_grey(prints[3]), quarter_turns)
    assert model.qualities([overlaid]) == [(0, quality.OVERLAID)]


def test_half_a_print_is_refused(model, prints):
    halves = [half for pixels in prints[1:] for half in (pixels[:, :140], pixels[:, -140:])]
    assert model.qualities(halves) == [(0, quality.PARTIAL)] * 6


def test_what_is_no_print_is_refused_as_such(model, rng):
    drawn = [X, X + Y, np.hypot(X, Y), Y + 40 * np.sin(X / 100 + 1.5)]
    images = [0.5 + 0.4 * np.sin(phase / 1.2) for phase in drawn]
    images += [data.camera(), data.brick(), data.page(), data.text(), data.grass()]
    images.append(page(np.zeros((1, 1), np.uint8), "text", rng))
    for modality in ("palm", "vein", "ear"):
        config = bioml.load_config(f"{modality}/demo", {"synthetic.subjects": 4})
        images.append(bioml.load_samples(config)[0].pixels())
    for found in model.qualities(images):
        assert found.value == 0
        assert found.reason.startswith("no fingerprint")


def test_a_binarised_print_is_not_taken_for_a_drawing(model, rng):
    whorl = grow_ridges(np.arctan2(Y, X) + np.pi / 2, 7.0, rng) > 0
    assert model.predict(np.float32(whorl)).label == "W"


def test_clean_prints_rate_high_and_each_defect_is_named(model, prints):
    assert all(found.value >= 70 for found in model.qualities(prints))
    image = as_grey(prints[1])
    blot = np.hypot(X, Y) < 80
    spoilt = {
        quality.SMUDGED: np.where(blot, np.percentile(image, 5), image),
        quality.FAINT: 0.9 + 0.02 * image,
        quality.BLURRED: ndimage.gaussian_filter(image, 2.6),
        quality.PARTIAL: image[:100],
    }
    assert [found.reason for found in model.qualities(spoilt.values())] == list(spoilt)


def test_a_turn_in_doubt_refuses_all_but_a_whorl(prints):
    region = find_print(as_grey(prints[1]))
    bearing = compass.Bearing(0.0, certainty=0.5, one=1, several=0, whorl=0, centred=1)
    with pytest.raises(bioml.AcquisitionError, match="which way"):
        rated(quality.print_factors(region, bearing))
    assert rated(quality.print_factors(region, bearing._replace(whorl=1))).value > 70
    with pytest.raises(bioml.AcquisitionError, match=NO_PRINT):
        quality.require_one_print(region, bearing._replace(one=0.1))
