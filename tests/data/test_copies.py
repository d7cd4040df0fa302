import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import bioml
from bioml.data import copies
from bioml.data.copies import copies_among, find_copies, signature, without_leaks
from bioml.data.protocols import marked_split
from bioml.data.samples import Sample
from bioml.runtime.errors import InputError


def eight_bit(image):
    return np.clip(np.round(image), 0, 255).astype(np.uint8)


def noisy(scene, rng, sigma=2):
    return eight_bit(scene + rng.normal(0, sigma, scene.shape))


def scenery(rng, shape=(96, 128)):
    """Shapes at three scales, without noise."""
    layers = [ndimage.gaussian_filter(rng.normal(size=shape), size) * size for size in (1, 3, 9)]
    return 120 + 50 * sum(layers)


def saved(file, pixels, scale=1, kernel=Image.Resampling.BICUBIC, **options):
    picture = Image.fromarray(pixels)
    size = (round(scale * picture.width), round(scale * picture.height))
    picture.resize(size, kernel).save(file, **options)
    return Sample(file.name, file)


@pytest.fixture(scope="module", params=["palm", "vein", "ear", "fingerprint"])
def captures(request):
    """Synthetic captures, several of each subject."""
    samples = bioml.load_samples(bioml.load_config(f"{request.param}/demo", SMALL[request.param]))
    return [eight_bit(255 * sample.read()) for sample in samples[:6]]


SMALL = {name: {"synthetic.subjects": 2} for name in ("palm", "vein", "ear")} | {"fingerprint": {}}
FORMS = [
    ("jpg", {"quality": 50}),
    ("jpg", {"quality": 95}),
    ("webp", {"quality": 75}),
    ("bmp", {"scale": 0.5}),
    ("bmp", {"scale": 0.7, "kernel": Image.Resampling.NEAREST}),
    ("jpg", {"scale": 2, "kernel": Image.Resampling.LANCZOS, "quality": 60}),
]


def test_each_copy_joins_its_source_and_no_other(captures, tmp_path):
    sources = [saved(tmp_path / f"{n}.png", pixels) for n, pixels in enumerate(captures)]
    made = [
        saved(tmp_path / f"{n}.{suffix}", pixels, **options)
        for n, (pixels, (suffix, options)) in enumerate(zip(captures, FORMS, strict=True))
    ]
    assert copies_among(sources + made) == [list(pair) for pair in zip(sources, made, strict=True)]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_frames_of_a_burst_are_no_copies(suffix, captures, rng, tmp_path):
    frames = [noisy(captures[0], rng), noisy(captures[0], rng), np.roll(captures[0], 1, axis=1)]
    samples = [saved(tmp_path / f"{n}.{suffix}", frame) for n, frame in enumerate(frames)]
    assert copies_among([*samples, saved(tmp_path / f"still.{suffix}", captures[0])]) == []


@pytest.mark.parametrize(("suffix", "options"), FORMS[:4])
def test_a_copy_of_one_frame_does_not_tie_a_burst_together(suffix, options, rng, tmp_path):
    scene = ndimage.gaussian_filter(scenery(rng), 2)
    frames = [noisy(scene, rng, sigma=3) for _ in range(3)]
    samples = [saved(tmp_path / f"{n}.png", frame) for n, frame in enumerate(frames)]
    copy = saved(tmp_path / f"copy.{suffix}", frames[1], **options)
    assert copies_among([*samples, copy]) == [[samples[1], copy]]


def test_grey_deep_and_darker_forms_are_copies(rng):
    colour = noisy(scenery(rng)[..., None] * np.array([[[1.1, 1.0, 0.8]]]), rng)
    grey = np.asarray(Image.fromarray(colour).convert("L"))
    forms = [colour, grey, grey / 255, grey * np.uint16(16), grey * np.uint16(256)]
    forms += [eight_bit(colour @ [0.2126, 0.7152, 0.0722]), eight_bit(grey * 0.8)]
    samples = [Sample(str(n), form) for n, form in enumerate(forms)]
    assert copies_among(samples) == [samples]


def test_noise_finer_than_eight_bits_tells_deep_frames_apart(rng):
    scene = 16 * scenery(rng)
    frames = [(scene + rng.normal(0, 4, scene.shape)).astype(np.uint16) for _ in range(2)]
    assert copies_among([Sample("frame", frame) for frame in frames]) == []


def test_tiny_crops_are_told_apart(rng, tmp_path):
    crops = [noisy(scenery(rng, (30, 16)), rng) for _ in range(40)]
    samples = [saved(tmp_path / f"{n}.png", crop) for n, crop in enumerate(crops)]
    copy = saved(tmp_path / "7.jpg", crops[7], quality=70)
    assert copies_among([*samples, copy]) == [[samples[7], copy]]


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 5), (7, 400), (9, 9)])
def test_images_smaller_than_a_block(shape, rng):
    first, other = rng.integers(1, 255, (2, *shape), np.uint8)
    other[0, 0] = 255 * (first[0, 0] < first[-1, -1])
    samples = [Sample("a", first), Sample("b", other), Sample("c", first.copy())]
    assert copies_among(samples) == [[samples[0], samples[2]]]


def test_blank_and_unreadable_images_are_no_copies(tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    blank = np.full((20, 20), 9, np.uint8)
    assert signature(blank) is None
    sources = [blank, blank, tmp_path / "broken.png", tmp_path / "broken.png"]
    assert copies_among([Sample("a", source) for source in sources]) == []


def test_volumes_are_compared_by_their_bytes(rng):
    first, other = rng.random((2, 4, 5, 6))
    samples = [Sample("a", first), Sample("b", other), Sample("c", first.copy())]
    assert copies_among(samples, volumes=True) == [[samples[0], samples[2]]]


def test_a_long_burst_is_hardly_read_again(monkeypatch, rng):
    scene = scenery(rng)
    frames = [Sample(str(n), noisy(scene, rng)) for n in range(200)]
    read = []
    read_picture = copies.read_picture
    monkeypatch.setattr(copies, "read_picture", lambda s: read.append(s) or read_picture(s))
    assert find_copies({frame: signature(frame.source) for frame in frames}) == []
    assert len(read) < len(frames)


@pytest.mark.parametrize(
    ("probes", "gain", "refused"), [(200, 0.8, False), (200, 1.0, True), (20, 0.8, True)]
)
def test_a_marked_split_loses_only_a_few_altered_copies(probes, gain, refused, rng):
    pixels = noisy(scenery(rng), rng)
    enrolled = Sample("enrolled", pixels, "a", split="enroll")
    copy = Sample("copy", eight_bit(gain * pixels), "a", split="probe")
    others = [Sample(str(n), rng.random((8, 8)), "a", split="probe") for n in range(probes)]
    split = marked_split([enrolled, copy, *others])
    groups = copies_among([enrolled, copy])
    if refused:
        with pytest.raises(InputError, match=r"copy \(probe\) is the same image as enrolled"):
            without_leaks(split, groups, "data")
    else:
        kept, remarks = without_leaks(split, groups, "data")
        assert kept.probe == others
        assert remarks == ["Not tested: copy is a duplicate of enrolled."]
