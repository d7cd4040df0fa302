import jax
import numpy as np
from scipy import signal, special

from bioml.models.ear_cnn import KERNELS, WindowClassifier, front_end, scan_windows
from bioml.runtime.compiling import tuned_jit


def test_the_window_classifier_is_as_published(rng):
    windows = rng.random((3, 20, 20))
    filtered = np.array([[signal.correlate2d(w, k, "valid") for k in KERNELS] for w in windows])
    assert filtered.shape[1:] == (4, 18, 18)
    maps = filtered.reshape(3, 4, 9, 2, 9, 2).mean(axis=(3, 5))
    np.testing.assert_allclose(front_end(windows), maps, atol=1e-5)
    variables = WindowClassifier().init(jax.random.key(0), windows)
    params = jax.device_get(variables["params"])
    assert params["weights"].size + params["biases"].size == 328
    units = special.expit(np.sum(maps * params["weights"], axis=(2, 3)) + params["biases"])
    np.testing.assert_allclose(
        WindowClassifier().apply(variables, windows), units @ params["output"]["kernel"], atol=2e-3
    )


def test_the_scan_is_the_classifier_at_every_second_pixel(rng):
    image = rng.random((26, 34))
    windows = np.lib.stride_tricks.sliding_window_view(image, (20, 20))[::2, ::2].reshape(
        -1, 20, 20
    )
    variables = jax.tree.map(
        lambda p: p + 0.05, WindowClassifier().init(jax.random.key(1), windows)
    )
    expected = np.diff(WindowClassifier().apply(variables, windows)).reshape(4, 8)
    np.testing.assert_allclose(
        tuned_jit(scan_windows)(variables["params"], image), expected, atol=2e-3
    )
