"""The classical extractors tell fingers apart, under Miura's matching."""

import numpy as np
import pytest
from scipy import ndimage

import bioml
from bioml.jobs.match.comparisons import score_tile
from bioml.jobs.match.shipped import shipped_calibration
from bioml.modalities import job_for
from bioml.runtime.compiling import tuned_jit


@pytest.fixture(scope="module")
def rois():
    """Two of each of three textures: moved, lit otherwise, and with their own noise."""
    rng = np.random.default_rng(0)
    rois = []
    for texture in ndimage.gaussian_filter(rng.normal(size=(3, 96, 160)), (0, 2, 6)):
        for move, gain in ((0, 0.3), (7, 0.6)):
            grey = gain * (1 + np.roll(texture, move, (0, 1)) + rng.normal(0, 0.01, texture.shape))
            rois.append(np.stack([grey, np.ones_like(grey)]).astype(np.float32))
    return rois


@pytest.mark.parametrize("name", ["repeated_lines", "wide_lines", "principal_curvature"])
def test_mates_score_above_strangers_and_a_blank_has_no_veins(name, rois):
    config = bioml.load_config(f"vein/{name}")
    assert shipped_calibration(config) is None
    recipe = job_for(config).recipe(config)
    extract = tuned_jit(lambda roi: recipe.apply({}, roi))
    maps = np.array([extract(roi) for roi in rois])
    assert maps.shape == (6, 48, 80)
    scores = np.asarray(score_tile(recipe.comparison, maps[::2], maps[1::2]))
    mated = np.eye(3, dtype=bool)
    assert scores[mated].min() > 1.3 * scores[~mated].max()
    if name != "repeated_lines":  # Its tracks start somewhere, even if they go nowhere.
        assert not extract(np.ones_like(rois[0])).any()
