from functools import partial

import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label, regionprops

import bioml
from bioml.evaluation.locating import count_matches
from bioml.modalities.oct import components
from bioml.modalities.oct.anatomy import make_anatomy
from bioml.modalities.oct.config import Blocks
from bioml.modalities.oct.learning import augment
from bioml.modalities.oct.missing import mark_missing
from bioml.modalities.oct.phantom import Phantom
from bioml.modalities.oct.segment import binarize
from bioml.modalities.oct.surface import ABOVE, flatten

flat = jax.jit(partial(flatten, depth=64))


def test_the_surface_leaves_the_glass_where_the_finger_does(rng):
    z, x = np.indices((300, 900))
    glass = 40 + 4e-5 * (x - 450) ** 2
    skin = glass + 0.4 * np.maximum(x - 500, 0)
    below = z - skin
    mean = 14 * (below > 0) + 20 * (below > 35) * np.exp(-np.abs(below - 35) / 40)
    mean = (
        mean * (below < 110)
        + 60 * (abs(below - 2) < 3)
        + 150 * (abs(z - glass) < 2)
        + 200 * (z == 0)
    )
    top, _ = flat((3 + mean * rng.gamma(3, 1 / 3, z.shape)).clip(0, 255).astype(np.uint8))
    assert np.percentile(abs(top + ABOVE - skin[0]), 95) < 4


@pytest.mark.parametrize("seed", range(5))
def test_the_surface_of_a_phantom(seed):
    phantom = Phantom(seed=seed, shape=(1, 160, 256))
    anatomy = make_anatomy(np.random.default_rng(seed), phantom.shape, faint=True, glands=True)
    top, _ = flat(next(phantom.bscans())[0])
    assert np.median(abs(top + ABOVE - anatomy["surface"][0])) < 8


def test_bit_depth_and_offset_do_not_change_the_band():
    bscan, _ = next(Phantom(shape=(1, 160, 256)).bscans())
    (top, band), (top16, band16) = flat(bscan), flat(bscan.astype(np.uint16) * 200 + 1000)
    np.testing.assert_array_equal(top, top16)
    np.testing.assert_allclose(band, band16, atol=1e-4)


@pytest.mark.parametrize("noise", [0, 5])
def test_without_skin_the_band_is_empty(noise, rng):
    bscan = rng.normal(30, noise, (160, 256)).astype(np.uint8)
    bscan[50:54] = 200
    assert not flat(bscan)[1].any()


def test_faint_phantoms_are_as_faint_as_the_real_scans():
    greys = []
    for seed in range(6):
        volume, mask = map(
            np.stack, zip(*Phantom(seed=seed, shape=(40, 160, 256)).bscans(), strict=True)
        )
        greys += volume[mask].tolist()
    assert 15 < np.mean(greys) < 20


@pytest.mark.parametrize("seed", range(4))
def test_streamed_components_match_scikit_image(seed, monkeypatch):
    monkeypatch.setattr(components, "_PLANES_AT_ONCE", 1 + 3 * seed)
    mask = (
        ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((41, 15, 20)), 1) > 0.25
    )
    labels, found = label(mask), []
    regions = [r for r in regionprops(labels) if r.area >= 8]
    kept = list(components.large_components(mask, found, smallest=8))
    np.testing.assert_array_equal(kept, np.isin(labels, [region.label for region in regions]))
    expected = sorted((*region.centroid, region.area) for region in regions)
    np.testing.assert_allclose(sorted((c.y, c.z, c.x, c.voxels) for c in found), expected)


def test_otsu_finds_nothing_in_a_block_without_glands(rng):
    probabilities = rng.uniform(0, 0.1, (10, 16, 160))
    probabilities[2:6, 4:9, 20:30] = 0.9
    np.testing.assert_array_equal(list(binarize(probabilities, "otsu")), probabilities > 0.5)


def test_augmentation_moves_the_mask_with_the_block(rng):
    mask = rng.random((16, 16, 4, 16)) < 0.3
    values, moved = augment(Blocks(thin=0.5), jax.random.key(0), jax.device_put((mask * 1.0, mask)))
    np.testing.assert_array_equal(values > 0, moved)
    assert np.mean(moved != mask) > 0.1


def test_pores_match_one_to_one():
    true = np.array([[0.0, 0], [12, 0]])
    assert count_matches(np.array([[1.0, 0], [-1, 0]]), true, 9.9) == 1
    assert count_matches(np.array([[5.0, 0], [-9, 0]]), true, 9.9) == 2  # Greedy pairing finds 1.


def test_padding_a_bscan_changes_nothing():
    bscan, _ = next(iter(Phantom(shape=(4, 171, 133)).bscans()))
    padded = np.pad(bscan, ((0, 85), (0, 123)), "edge")
    for alone, within in zip(flat(bscan), flat(padded, np.array(bscan.shape)), strict=True):
        np.testing.assert_allclose(within[..., :133], alone, atol=1e-4)


def test_scans_of_many_sizes_share_their_compiled_code():
    model, compiled = bioml.load("builtin:oct"), []
    scan = np.stack([bscan for bscan, _ in Phantom(shape=(9, 201, 167)).bscans()])
    model.predict(scan[:5, :140, :131])

    def note(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        model.predict(scan[:, :155, :150])
        model.predict(scan[:3])
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert compiled == []


def _wedge(bscan, fill):
    z, x = np.indices(bscan.shape)
    return np.where(z > len(bscan) - 1 - x / 8, fill, bscan)


# Each keeps the scan's first 128 rows and 224 columns where they were.
WITHOUT_DATA = {
    "zero rows": lambda bscan: np.pad(bscan, ((0, 30), (0, 0))),
    "repeated rows": lambda bscan: np.pad(bscan, ((0, 200), (0, 0)), "edge"),
    "zero columns": lambda bscan: np.pad(bscan, ((0, 0), (0, 101))),
    "a black wedge": partial(_wedge, fill=0),
    "a wedge of nan": partial(_wedge, fill=np.nan),
    "a wedge marked invalid": partial(_wedge, fill=np.finfo(np.float32).max),
}


@pytest.mark.parametrize("form", WITHOUT_DATA)
def test_regions_without_data_do_not_change_the_band(form):
    bscan = next(Phantom(shape=(1, 192, 256)).bscans())[0] + np.float32(40)
    changed = mark_missing(WITHOUT_DATA[form](bscan))
    canvas = [(0, 392 - changed.shape[0]), (0, 360 - changed.shape[1])]  # one shape to compile
    top, band = flat(np.pad(changed, canvas, "edge"), np.array(changed.shape))
    true_top, true_band = flat(np.pad(bscan, ((0, 200), (0, 104)), "edge"), np.array(bscan.shape))
    np.testing.assert_allclose(top[:224], true_top[:224], atol=1)
    assert np.median(abs(band[:, :224] - true_band[:, :224])) < 0.02
    assert np.isfinite(band).all()


@pytest.mark.parametrize("black", [0, 8, 15])
def test_a_background_clipped_to_black_is_data(black):
    bscan = np.maximum(next(Phantom(shape=(1, 192, 256)).bscans())[0], black) - black
    assert mark_missing(bscan) is bscan
