"""One scan as other scanners give it, and what comes back in their geometry."""

from contextlib import ExitStack
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import io, ndimage

import bioml
from bioml.cli import main
from bioml.data.volumes import open_planes
from bioml.evaluation.locating import count_matches
from bioml.modalities.oct.anatomy import Build, draw_build, make_anatomy
from bioml.modalities.oct.components import components, pore_places
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.prints import Prints
from bioml.modalities.oct.resampling import resampled
from bioml.modalities.oct.scans import Slice
from bioml.modalities.oct.surface import cut_band
from bioml.modalities.oct.survey import survey

SHAPE = 48, 160, 160


@pytest.fixture(scope="module")
def phantom():
    return tuple(map(np.stack, zip(*Phantom(shape=SHAPE, faint=False).bscans(), strict=True)))


@pytest.fixture(scope="module")
def model():
    return bioml.load("builtin:oct")


def form_of(scan, model, **keys):
    with ExitStack() as files:
        return survey(open_planes(scan, files), model.adjusted(keys).config)


def zoomed(*factors):
    return lambda scan: ndimage.zoom(scan, factors, order=1, mode="nearest")


def with_gaps(marker):
    def change(scan):
        gaps = np.random.default_rng(0).random(scan.shape) < 0.005
        gaps[:, -1] = True
        return np.where(gaps, marker, scan).astype(np.float32)

    return change


def with_noise(scan):
    """The intensity, with the scanner's noise where the phantom's display has clipped it away."""
    noise = np.random.default_rng(0).exponential(0.5, scan.shape)
    return (np.expm1((scan - scan.min()) / 17) + noise).astype(np.float32)


FORMS = {
    "zero rows under a raised floor": lambda v: np.pad(
        v + np.uint16(40), ((0, 0), (0, 20), (0, 0))
    ),
    "nan": with_gaps(np.nan),
    "markers": with_gaps(-9999),
    "intensity": lambda v: np.exp(v / np.float32(8.75)),
    "amplitude with an offset": lambda v: np.uint16(500 + 100 * np.sqrt(with_noise(v))),
    "decibels": lambda v: 10 * np.log10(with_noise(v)) - 90,
    "voxels twice as large": zoomed(0.5, 0.5, 0.5),
    "voxels a third smaller": zoomed(1.5, 1.5, 1.5),
    "B-scans twice as close": zoomed(2, 1, 1),
    "an epidermis of 0.5 mm": zoomed(1, 2.7, 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pores(form, phantom, model):
    scan = FORMS[form](phantom[0])
    found = model.predict(scan)
    pores = found.tables["pores"]
    places = np.c_[pores["x"] * SHAPE[2] / scan.shape[2], pores["y"] * SHAPE[0] / len(scan)]
    assert count_matches(places, pore_places(components(phantom[1])), 5) == len(pores) == 3
    assert found.volumes["mask"].shape == scan.shape


@pytest.mark.parametrize("seed", range(4))
def test_a_scan_in_the_usual_form_is_taken_as_it_is(seed, model):
    bscans = Phantom(seed=seed, shape=SHAPE, faint=seed < 2).bscans()
    scan = np.stack([bscan for bscan, _ in bscans])
    # The shadows of ridges that all run one way must not pass for unequal voxels.
    shadows = 25 * np.cos(np.arange(SHAPE[2]) * np.pi / 52)[None, None] ** 6
    for own in (scan, np.maximum(scan - shadows, np.minimum(scan, scan.min() + 1))):
        form = form_of(own, model)
        assert (form.grid, form.axes, form.upwards) == (SHAPE, "yzx", False)
        np.testing.assert_array_equal(form.levels.apply(own[0]), own[0])


@pytest.mark.parametrize("axes", ["yzx", "yxz", "zyx", "zxy"])
@pytest.mark.parametrize("step", [1, -1])
def test_depth_is_found_from_a_part_of_the_file(axes, step, phantom, model, monkeypatch):
    monkeypatch.setattr("bioml.modalities.oct.survey._BLOCK_VOXELS", 400_000)
    form = form_of(np.einsum(f"yzx->{axes}", phantom[0][:, ::step]), model, spacing=[10, 6, 10])
    assert (form.axes, form.upwards, form.grid) == (axes, step < 0, SHAPE)


WRITERS = {
    "nrrd": lambda path, scan: nrrd.write(path, scan, {"encoding": "raw"}),
    "nii": lambda path, scan: nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), path),
    "mat": lambda path, scan: io.savemat(path, {"scan": scan}),
}


@pytest.mark.parametrize(
    ("suffix", "axes", "bscans", "columns"),
    [
        ("nrrd", "xyz", 48, 64),
        ("nrrd", "xzy", 48, 64),
        ("nrrd", "yzx", 48, 64),
        ("nrrd", "yxz", 12, 64),
        ("nrrd", "zxy", 48, 48),
        ("nii", "xyz", 48, 64),
        ("nii", "yzx", 48, 48),
        ("mat", "zxy", 48, 48),
        ("mat", "yxz", 48, 64),
    ],
)
def test_a_formats_own_order_of_axes_does_not_mirror_the_print(
    suffix, axes, bscans, columns, phantom, model, tmp_path
):
    path = tmp_path / f"scan.{suffix}"
    WRITERS[suffix](str(path), np.einsum(f"yzx->{axes}", phantom[0][:bscans, :, :columns]))
    assert form_of(path, model, spacing=[10, 6, 10]).axes == axes


@pytest.mark.parametrize(
    ("spacing", "unit"), [([0.01, 0.006, 0.01], "millimetres"), ([1e-5, 6e-6, 1e-5], "metres")]
)
def test_a_spacing_in_another_unit_is_refused_as_that(spacing, unit, model):
    with pytest.raises(bioml.InputError, match=rf"in {unit}: .*spacing=\[10,6,10\]"):
        model.adjusted({"spacing": spacing})


@pytest.mark.parametrize("factors", [(0.5, 1, 1), (1, 0.5, 1), (1, 1, 0.5), (1, 1, 2)])
def test_each_axis_is_scaled_by_itself(factors, phantom, model):
    form = form_of(zoomed(*factors)(phantom[0]), model)
    np.testing.assert_allclose(form.grid, SHAPE, rtol=0.25)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda v: v.transpose(0, 2, 1), {"axes": "yzx"}, "cannot be right.* axes=yxz"),
        (np.random.default_rng(0).permuted, {}, "no skin"),
        (lambda v: np.zeros_like(v[:, :60]), {"axes": "yzx"}, "no skin"),
        (lambda v: v[::8], {}, "spacing="),
        (lambda v: v[:, :, :12], {"axes": "yzx"}, "spacing="),
    ],
)
def test_what_the_scan_cannot_tell_is_refused(change, keys, message, phantom, model):
    with pytest.raises(bioml.AcquisitionError, match=message):
        form_of(change(phantom[0]), model, **keys)


def test_without_adapting_a_scan_is_taken_as_it_is(phantom, model):
    scan = np.exp(phantom[0][::2, ::-1] / np.float32(8.75))
    form = form_of(scan, model, adapt=False)
    assert (form.grid, form.upwards) == (scan.shape, False)
    np.testing.assert_array_equal(form.levels.apply(scan[0]), scan[0])
    assert not bioml.load(Path(__file__).parents[1] / "stored/format-1/oct-unet").config.adapt


def test_a_spacing_that_the_skin_contradicts_is_refused(phantom, model, tmp_path):
    sizes = {"resolution": (1 / 3, 1 / 6), "metadata": {"spacing": 3, "unit": "um", "axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "a.tif", phantom[0], imagej=True, **sizes)
    with pytest.raises(bioml.AcquisitionError, match="3 x 6 x 3 µm, which its skin contradicts"):
        form_of(tmp_path / "a.tif", model)


@pytest.mark.parametrize("shape", [(5, 7, 9), (11, 3, 20), (23, 14, 4)])
def test_resampling_in_the_stream_matches_scipy(shape, rng):
    volume = rng.random((11, 7, 9))
    factors = np.divide(shape, volume.shape)
    expected = ndimage.zoom(volume, factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(
        list(resampled(volume, 11, shape, nearest=False)), expected, atol=1e-6
    )


def test_results_keep_a_nifti_files_geometry(phantom, tmp_path):
    def as_stored(volume):
        return volume[:, ::-1, ::2].transpose(1, 2, 0)

    affine = np.diag([0.006, -0.02, 0.01, 1])
    affine[:3, 3] = 4, 5, 6
    image = nibabel.Nifti1Image(as_stored(phantom[0]).astype(np.int16), affine)
    nibabel.save(image, tmp_path / "scan.nii.gz")
    command = ["predict", "--workdir", "builtin:oct", "--out", str(tmp_path / "out")]
    keys = ["outputs={probabilities: true, dpi: 1000}"]
    assert main([*command, str(tmp_path / "scan.nii.gz"), *keys]) == 0

    out = tmp_path / "out/scan"
    mask, probabilities = (nibabel.load(out / f"{n}.nii.gz") for n in ("mask", "probabilities"))
    np.testing.assert_allclose([mask.affine, probabilities.affine], [affine] * 2, atol=1e-6)
    found, true = mask.get_fdata() > 0, as_stored(phantom[1])
    assert 2 * np.sum(found & true) / (found.sum() + true.sum()) > 0.75
    assert probabilities.get_fdata()[found].min() >= 0.6 * 255
    assert probabilities.get_fdata()[~found].mean() < 3

    pores = np.genfromtxt(out / "pores.csv", delimiter=",", names=True)
    glands = components(phantom[1])
    assert count_matches(np.c_[pores["x_mm"], pores["y_mm"]], pore_places(glands) / 100, 0.04) == 3
    assert found[tuple(np.round([pores[name] for name in "zxy"]).astype(int))].all()
    surface = make_anatomy(np.random.default_rng(0), SHAPE, faint=False, glands=True)["surface"]
    depth = 0.006 * np.mean([g.z - surface[round(g.y), round(g.x)] for g in glands])
    assert pores["depth_mm"].mean() == pytest.approx(depth, abs=0.025)
    within = probabilities.get_fdata()[found].mean() / 255
    assert np.average(pores["confidence"], weights=pores["voxels"]) == pytest.approx(
        within, abs=0.01
    )
    assert np.all((pores["confidence"] > 0.85) & (pores["confidence"] <= 1))
    for name in ("surface", "dermis"):
        with Image.open(out / f"{name}.png") as picture:
            assert picture.size == (63, 19)  # 1.6 x 0.48 mm
            assert picture.info["dpi"] == pytest.approx((1000, 1000), abs=0.1)


def test_a_raw_file_takes_its_layout_from_the_command_line(phantom, tmp_path):
    phantom[0].astype(">u2").tofile(tmp_path / "scan.raw")
    keys = "file.shape=[48,160,160]", "file.dtype='>u2'", "spacing=[10,6,10]"
    command = "predict", "--workdir=builtin:oct", f"--out={tmp_path}/out", f"{tmp_path}/scan.raw"
    assert main([*command, *keys]) == 0
    pores = np.loadtxt(tmp_path / "out/scan/pores.csv", delimiter=",", skiprows=1)
    assert count_matches(pores[:, :2], pore_places(components(phantom[1])), 3) == len(pores) == 3


def test_masks_and_points_are_judged_in_the_scans_own_form(phantom, model):
    scan, mask = (volume[:, ::-1, ::2] for volume in phantom)
    points = pore_places(components(mask))
    metrics = model.evaluate(bioml.make_samples([scan], mask=[mask], points=[points])).metrics
    assert (metrics["rt"], metrics["rf"]) == (1, 0)
    assert metrics["dice"] > 0.75


def test_the_dermal_print_survives_a_scar(rng):
    """The scar has wiped out the surface's ridges."""
    z, x = np.indices((160, 256))
    valley = (1 + np.cos(2 * np.pi * x / 50)) / 2
    prints = Prints()
    for _ in range(40):
        level = 10 * (z > 30) + 70 * (abs(z - 31) < 3) + 25 * ((z > 64 + 8 * valley) & (z < 130))
        bscan = (level * rng.gamma(3, 1 / 3, z.shape)).clip(0, 255).astype(np.uint8)
        prints.add(Slice(bscan, *cut_band(bscan, 64), None))
    valleys = np.tile(valley[0], 40)
    assert np.corrcoef(prints.dermis().ravel(), valleys)[0, 1] > 0.9
    assert abs(np.corrcoef(prints.surface().ravel(), valleys)[0, 1]) < 0.2


@pytest.mark.parametrize(("seed", "layer"), [(0, "surface"), (2, "surface"), (6, "dermis")])
def test_the_prints_show_a_faint_phantoms_ridges(seed, layer):
    """The second finger does not touch the glass, and the third has a mottled dermis."""
    shape = 128, 200, 192
    prints = Prints()
    for bscan, _ in Phantom(seed=seed, shape=shape).bscans():
        prints.add(Slice(bscan, *cut_band(bscan, 64), None))
    anatomy = make_anatomy(np.random.default_rng(seed), shape, faint=True, glands=True)
    gap = anatomy["surface"] - anatomy["glass"]
    valleys = gap - ndimage.gaussian_filter(gap, 30)
    assert np.corrcoef(getattr(prints, layer)().ravel(), valleys.ravel())[0, 1] > 0.7


def test_varied_phantoms_are_new_and_the_others_keep_their_hashes(model):
    config = bioml.load_config("oct/best", {"synthetic.train": 20})
    usual = [s for s in bioml.load_samples(config) if s.split == "train"]
    assert {sample.digest for sample in usual} <= set(model.fitted.seen)
    config = bioml.load_config("oct/best", {"synthetic.train": 20, "synthetic.varied": 0.5})
    mixed = [s for s in bioml.load_samples(config) if s.split == "train"]
    changed = [s.digest not in model.fitted.seen for s in mixed]
    assert changed == [sample.source.varied for sample in mixed]
    assert 5 < sum(changed) < 15


def test_varied_fingers_have_ducts_of_many_more_widths():
    def width(seed, varied):
        rng = np.random.default_rng(seed)
        build = draw_build(rng) if varied else Build()
        anatomy = make_anatomy(rng, (8, 96, 32), faint=True, glands=False, build=build)
        return anatomy["gland_width"].mean()

    usual, varied = (np.std([width(seed, own) for seed in range(30)]) for own in (False, True))
    assert varied > 1.5 * usual


def test_varied_phantoms_have_smooth_speckle_and_stay_in_step_with_their_masks():
    def likeness_of_rows(seed, varied):
        phantom = Phantom(seed=seed, shape=(8, 160, 160), faint=False, varied=varied)
        scan, mask = (np.stack(planes) for planes in zip(*phantom.bscans(), strict=True))
        assert (scan.shape, mask.shape, scan.dtype) == (phantom.shape, phantom.shape, np.uint8)
        steps = np.diff(scan[:, 90:].astype(float), axis=1)
        return np.mean(steps[:, 1:] * steps[:, :-1]) / np.mean(steps**2)

    assert max(likeness_of_rows(seed, False) for seed in range(4)) < 0
    assert max(likeness_of_rows(seed, True) for seed in range(4)) > 0.2
