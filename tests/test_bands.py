"""Bands from a flickering lamp are removed, and nothing else is."""

import numpy as np
import pytest
from scipy import ndimage

from bioml.jobs.bands import without_bands

WAVEFORMS = {
    "sine": np.sin,
    "rectified": lambda phase: np.pi * abs(np.sin(phase / 2)) / 2 - 1,
    "pulsed": lambda phase: np.tanh(4 * np.sin(phase)),
}


def skin(shape=(128, 160)):
    noise = np.random.default_rng(0).normal(size=shape)
    shading = np.linspace(0.4, 0.7, shape[1])
    return (shading * np.exp(0.1 * ndimage.gaussian_filter(noise, 1.5))).astype(np.float32)


def bands(shape, period, degrees, waveform="sine"):
    y, x = np.indices(shape)
    across = y * np.cos(np.radians(degrees)) + x * np.sin(np.radians(degrees))
    return WAVEFORMS[waveform](2 * np.pi * across / period + 1)


def share_left(clean, gain):
    left = np.log(without_bands(clean * gain) / clean)
    return left.std() / np.log(gain).std()


@pytest.mark.parametrize("waveform", WAVEFORMS)
@pytest.mark.parametrize("depth", [0.03, 0.1])
@pytest.mark.parametrize(("period", "degrees"), [(7.3, 0), (12.6, 90), (9, 35), (21, 120)])
def test_bands_are_removed(waveform, depth, period, degrees):
    clean = skin()
    assert share_left(clean, 1 + depth * bands(clean.shape, period, degrees, waveform)) < 0.2


def test_alternate_rows_and_crossed_bands_are_removed():
    clean = skin()
    assert share_left(clean, 1 + 0.05 * bands(clean.shape, 2, 0)) < 0.1
    crossed = bands(clean.shape, 8, 0) + bands(clean.shape, 13, 70)
    assert share_left(clean, 1 + 0.05 * crossed) < 0.1


@pytest.mark.parametrize("background", [0.03, 1.0])
def test_edges_that_run_with_the_bands_stay(background):
    clean, finger = skin((240, 320)), np.s_[70:170]
    clean[:70] = clean[170:] = background
    assert without_bands(clean) is clean
    gain = 1 + 0.05 * bands(clean.shape, 15, 0)
    left = np.log(without_bands(np.minimum(clean * gain, 1)) / clean)
    assert left[finger].std() < 0.2 * gain.std()


def test_a_large_image_is_searched_at_a_smaller_size():
    clean = skin((300, 1500))
    assert share_left(clean, 1 + 0.05 * bands(clean.shape, 40, 80)) < 0.1


def test_an_image_without_bands_is_returned_itself():
    creased = skin()
    creased[40:43] *= 0.6
    noise = np.random.default_rng(1).random((64, 64))
    flat = [np.full((64, 64), level) for level in (0.0, 0.5, 1.0)]
    for image in [skin(), creased, noise, noise[:3], *flat]:
        assert without_bands(image) is image
