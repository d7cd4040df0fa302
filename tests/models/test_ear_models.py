import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special

from bioml.models.backbones import backbone_for
from bioml.models.ear_cnn import KERNELS, WindowClassifier, front_end, scan_windows
from bioml.models.margin import cosine_margin_loss
from bioml.models.pretrained import load_backbone
from bioml.runtime.compiling import tuned_jit
from bioml.runtime.errors import InputError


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


def test_the_margin_comes_off_the_true_person():
    loss = cosine_margin_loss(jnp.array([[0.9, 0.1, 0.4]]), jnp.array([2]), margin=0.3, scale=10.0)
    assert loss == pytest.approx(-special.log_softmax([9, 1, 1])[2])


def test_dinov2_is_its_originals_arithmetic(backbones, rng):
    """One block in NumPy, from the file's own names. The grid is the stored one."""
    from safetensors.numpy import load_file

    w, image = load_file(backbones / "dino/model.safetensors"), rng.random((42, 42, 3))

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name, x):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * w[f"{name}.weight"] + w[
            f"{name}.bias"
        ]

    patches = ((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).reshape(3, 14, 3, 14, 3)
    name = "embeddings.patch_embeddings.projection"
    x = (
        np.einsum("yixjc,ocij->yxo", patches, w[f"{name}.weight"]).reshape(9, -1)
        + w[f"{name}.bias"]
    )
    x, b = (
        np.vstack([w["embeddings.cls_token"][0], x]) + w["embeddings.position_embeddings"][0],
        "encoder.layer.0.",
    )
    q, k, v = (
        linear(f"{b}attention.attention.{n}", norm(f"{b}norm1", x))
        for n in ("query", "key", "value")
    )
    x += w[f"{b}layer_scale1.lambda1"] * linear(
        f"{b}attention.output.dense", special.softmax(q @ k.T / 8, 1) @ v
    )
    hidden = linear(f"{b}mlp.fc1", norm(f"{b}norm2", x))
    x += w[f"{b}layer_scale2.lambda1"] * linear(f"{b}mlp.fc2", hidden * special.ndtr(hidden))
    params = load_backbone(str(backbones / "dino"))
    found = backbone_for(params).apply({"params": params}, jnp.asarray(image[None]))
    np.testing.assert_allclose(found[0], norm("layernorm", x), atol=0.02)


def test_a_resnet_takes_its_shape_from_its_file(backbones):
    params = load_backbone(str(backbones / "resnet"))
    maps = backbone_for(params).apply({"params": params}, jnp.ones((1, 64, 32, 3)))
    assert [m.shape[1:] for m in maps] == [(16, 8, 8), (8, 4, 16), (4, 2, 24)]


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match="has no model"):
        load_backbone(str(tmp_path))
