import jax
import numpy as np
import pytest
from PIL import Image

from bioml import ops
from bioml.api.experiments import experiment_on
from bioml.data.images import as_grey, read_pixels
from bioml.modalities.fingerprint.augment import warp_field
from bioml.modalities.fingerprint.config import Augment, FingerprintConfig, Holdout, Network
from bioml.modalities.fingerprint.learning import fit_temperature
from bioml.modalities.fingerprint.patterns import draw_pattern
from bioml.modalities.fingerprint.protocols import make_splits
from bioml.modalities.fingerprint.roi import acquire, mirror
from bioml.modalities.fingerprint.synthetic import Print, grow_ridges
from bioml.runtime.errors import AcquisitionError, InputError

FIELD = FingerprintConfig(network=Network(kind="field"))
Y, X = np.indices((140, 140)) - 69.5


def singular_points(angles):
    """Cores and deltas, by the Poincare index round each square of four pixels."""
    ring = [angles[:-1, :-1], angles[:-1, 1:], angles[1:, 1:], angles[1:, :-1]]
    turns = sum(np.angle(np.exp(2j * (ring[(n + 1) % 4] - ring[n]))) for n in range(4)) / (
        2 * np.pi
    )
    return np.argwhere(turns > 0.5), np.argwhere(turns < -0.5)


@pytest.mark.parametrize(
    ("label", "counts"), list(zip("ATLRW", [{0}, {0, 1}, {1}, {1}, {2}], strict=True))
)
def test_patterns_have_their_class_s_cores_and_deltas(label, counts, rng):
    for _ in range(8):
        cores, deltas = singular_points(draw_pattern(label, rng).angles((X + 1j * Y) / 100))
        assert len(cores) == len(deltas) in counts
        if label in "LR":
            assert (deltas[0, 1] > cores[0, 1]) == (label == "L")


def test_ridges_grow_along_their_field_and_the_field_is_found_again(rng):
    radial = np.arctan2(Y, X)
    images = np.stack([grow_ridges(radial + np.pi / 2, 7.0, rng), np.cos(np.hypot(Y, X))])
    expected = np.exp(2j * radial[2::5, 2::5])
    for field in np.array(jax.jit(jax.vmap(ops.ridge_orientations))(images)):
        for cos in (0, 2):
            found = field[..., cos] + 1j * field[..., cos + 1]
            assert np.median(np.abs(np.angle(found / expected))) < 0.2
            assert 0.6 < np.median(np.abs(found)) < 1


def test_mirroring_a_field_is_mirroring_its_print():
    image = as_grey(Print(label="L", finger=(1,)).render())
    field = acquire(FIELD, image).value
    assert np.abs(mirror(field) - acquire(FIELD, image[:, ::-1]).value).mean() < 0.02


def test_a_warped_field_still_follows_its_own_lines():
    """The last channel moves with the field: make it a function whose gradient the field is."""
    field = np.zeros((64, 64, 6), np.float32)
    field[..., [0, 2]], field[..., 4] = 1, 1 + np.arange(64)
    settings = Augment(rotation=60, zoom=0.3, jitter=0)
    for key in jax.random.split(jax.random.key(0), 4):
        middle = np.array(warp_field(settings, key, jax.numpy.asarray(field)))[24:40, 24:40]
        down, right = (slope.mean() for slope in np.gradient(middle[..., 4]))
        found = middle[..., 2].mean() + 1j * middle[..., 3].mean()
        assert abs(np.angle(found / (right + 1j * down) ** 2)) < 0.08


@pytest.mark.parametrize("kind", ["blank", "noise", "tiny"])
def test_what_is_no_print_is_refused(kind, rng):
    image = {
        "blank": np.ones((300, 300)),
        "noise": rng.random((500, 500)),
        "tiny": rng.random((40, 300)),
    }[kind]
    with pytest.raises(AcquisitionError):
        acquire(FIELD, np.float32(image))


def test_a_card_of_prints_is_refused():
    prints = [as_grey(Print(label="W", finger=(n,)).render()) for n in range(6)]
    with pytest.raises(AcquisitionError, match="cut each print out"):
        acquire(FIELD, np.block([prints[:3], prints[3:]]))


def test_wsq_files_are_read_and_truncated_ones_refused(tmp_path):
    pytest.importorskip("wsq")
    pixels = Print(label="W", finger=(2,)).render()
    Image.fromarray(pixels).save(tmp_path / "a.wsq")
    assert np.abs(as_grey(read_pixels(tmp_path / "a.wsq")) - pixels / 255).mean() < 0.06
    for size in (2, 30, 900, 3000):
        (tmp_path / "b.wsq").write_bytes((tmp_path / "a.wsq").read_bytes()[:size])
        with pytest.raises(AcquisitionError):
            as_grey(read_pixels(tmp_path / "b.wsq"))


def test_temperature_undoes_overconfidence(rng):
    logits = 2 * rng.normal(size=(3000, 5))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.1)


def test_sd4_s_layout_gives_fingers_second_labels_and_folds(tmp_path):
    for finger, classes in enumerate(["W", "TL", "R", "A", "L T", "W"], 1):
        for stem in (f"{side}{finger:04}_01" for side in "fs"):
            (tmp_path / f"{stem}.png").touch()
            (tmp_path / f"{stem}.txt").write_text(
                f"Gender: M\nClass: {classes[0]}\nHistory: {stem}.pct {classes} a0591.pct\n"
            )
    config = FingerprintConfig(data=str(tmp_path), protocol=Holdout(folds=5))
    samples = experiment_on(config).tested
    assert [s.label + s.second_label for s in samples[:6]] == ["W", "TL", "R", "A", "LT", "W"]
    tested = [sorted(int(s.subject) for s in split.probe) for split in make_splits(samples, config)]
    assert tested == [[5, 5], [1, 1, 6, 6], [2, 2], [3, 3], [4, 4]]


def test_class_folders_may_be_spelled_out(tmp_path):
    for name in ("Left Loop", "tented_arch", "w"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").touch()
    config = FingerprintConfig(data=str(tmp_path))
    assert [s.label for s in experiment_on(config).tested] == ["L", "T", "W"]
    (tmp_path / "w").rename(tmp_path / "loop")
    with pytest.raises(InputError, match="has the class 'loop'"):
        experiment_on(config).check()
