import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.spatial.distance import dice

from bioml.modalities.oct import segment
from bioml.models.unet3d import BatchNorm, UNet3D, convolution_cost, dice_loss, space
from bioml.models.unet3d_stream import fold_batch_norm, unet_logits


def shapes(model):
    return jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 4, 4, 4), np.float32))


def random_variables(model, rng):
    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        fan_in = np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 30
        return rng.normal(0, np.sqrt(2 / fan_in), leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes(model))


def whole(model, variables, volume):
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(model.apply)(variables, volume[None]))[0]


def test_by_the_papers_space_the_light_net_is_a_little_smaller():
    inputs = 80**3 * (1 + 32 + 96 + 32 + 32) + 40**3 * (32 + 64 + 192 + 64) + 20**3 * (64 + 128)
    for separable, weights in ((True, 71_323), (False, 1_410_944)):
        assert space(shapes(UNet3D(separable=separable))["params"], 80**3) == 4 * (weights + inputs)


def test_the_papers_weight_and_multiply_add_counts():
    light, dense = (
        convolution_cost(shapes(UNet3D(separable=s))["params"], 80**3) for s in (True, False)
    )
    assert (light[0], dense[0]) == (71_323, 1_410_944)
    assert (round(light[1] / 1e9, 2), round(dense[1] / 1e9, 1)) == (7.17, 115.5)


@pytest.mark.parametrize("separable", [True, False])
def test_streaming_gives_what_the_module_gives(separable, rng):
    model = UNet3D(4, separable)
    variables, volume = random_variables(model, rng), rng.standard_normal((52, 8, 12), np.float32)
    expected = whole(model, variables, volume)
    assert expected.std() > 0.01
    np.testing.assert_allclose(
        jax.jit(unet_logits)(fold_batch_norm(variables), volume), expected, atol=1e-4
    )


@pytest.mark.parametrize(("count", "width"), [(1, 9), (67, 171)])
def test_tiles_leave_no_seams_at_odd_shapes(count, width, rng, monkeypatch):
    monkeypatch.setattr(segment, "_WIDEST_TILE", 96)
    model = UNet3D(4)
    variables, band = (
        random_variables(model, rng),
        rng.standard_normal((count, 8, width), np.float32),
    )
    padded = np.pad(band, ((8, 8 + -count % 4), (0, 0), (8, 8 + -(width + 16) % 64)))
    expected = jax.nn.sigmoid(whole(model, variables, padded))[8 : 8 + count, :, 8 : 8 + width]
    planes = segment.unet_probabilities(fold_batch_norm(variables), band, count)
    np.testing.assert_allclose(list(planes), expected, atol=1e-5)


def test_dice_loss_matches_scipy(rng):
    found, true = rng.random((2, 10_000)) < 0.3
    assert dice_loss(*jax.device_put((100 * (found - 0.5), true * 1.0))) == pytest.approx(
        dice(found, true), abs=1e-3
    )


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_matches_flax(training, rng):
    x = jax.device_put(rng.normal(2, 3, (2, 5, 4)))
    scale, bias, mean, var = jax.device_put(rng.uniform(0.5, 2, (4, 4)))
    variables = {
        "params": {"scale": scale, "bias": bias},
        "batch_stats": {"mean": mean, "var": var},
    }
    ours = BatchNorm().apply(variables, x, training=training, mutable=["batch_stats"])
    expected = nn.BatchNorm(not training, momentum=0.9).apply(variables, x, mutable=["batch_stats"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, expected)
