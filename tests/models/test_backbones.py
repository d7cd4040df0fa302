import doctest

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy import interpolate, ndimage, signal, special

from bioml.models import backbones as networks
from bioml.models import pretrained
from bioml.models.backbones import backbone_for, resample_positions
from bioml.models.pretrained import load_backbone, weights_file
from bioml.runtime.errors import InputError


def cubic_resample(values, wanted):
    """Along the first axis. Keys' cubic is the Hermite spline with slopes -a (next - previous).

    PyTorch has a = -0.75, aligns the pixels' edges and repeats the border.
    """
    padded = np.concatenate([values[:1]] * 3 + [values] + [values[-1:]] * 3)
    slopes = 0.75 * (padded[2:] - padded[:-2])
    spline = interpolate.CubicHermiteSpline(np.arange(-2, len(values) + 2), padded[1:-1], slopes)
    return spline((np.arange(wanted) + 0.5) * len(values) / wanted - 0.5)


@pytest.mark.parametrize(("rows", "columns"), [(12, 7), (37, 37), (1, 50)])
def test_positions_are_resampled_as_pytorch_does(rows, columns, rng):
    positions = rng.normal(size=(37, 37, 2))
    expected = cubic_resample(cubic_resample(positions, rows).swapaxes(0, 1), columns)
    found = resample_positions(jnp.asarray(positions), rows, columns)
    np.testing.assert_allclose(found, expected.swapaxes(0, 1), atol=5e-3)


def test_a_resnet_is_its_originals_arithmetic(backbones, rng, tmp_path):
    """PyTorch's Conv2d, BatchNorm2d and MaxPool2d in SciPy, channels first, at odd sizes."""
    weights = load_file(backbones / "resnet/model.safetensors")
    for key in [key for key in weights if key.startswith(("layer2.0.conv2", "layer2.0.bn2"))]:
        for n in "12":  # A second block, which has no shortcut of its own.
            name = key.replace("0.conv2", f"1.conv{n}").replace("0.bn2", f"1.bn{n}")
            weights[name] = rng.permutation(weights[key])
    save_file(weights, tmp_path / "model.safetensors")

    def layer(x, convolution, norm, stride=1):
        kernels = weights[f"{convolution}.weight"]
        margin = kernels.shape[-1] // 2
        padded = np.pad(x, ((0, 0), (margin, margin), (margin, margin)))
        x = np.concatenate([signal.correlate(padded, kernel, "valid") for kernel in kernels])
        gamma, beta, mean, variance = (
            weights[f"{norm}.{name}"][:, None, None]
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        return (x[:, ::stride, ::stride] - mean) / np.sqrt(variance + 1e-5) * gamma + beta

    def block(x, name, stride=1):
        inner = np.maximum(layer(x, f"{name}.conv1", f"{name}.bn1", stride), 0)
        if stride > 1:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return np.maximum(x + layer(inner, f"{name}.conv2", f"{name}.bn2"), 0)

    image = rng.random((45, 38, 3))
    standard = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    stem = np.maximum(layer(standard.transpose(2, 0, 1), "conv1", "bn1", 2), 0)
    pooled = ndimage.maximum_filter(stem, (1, 3, 3), mode="constant", cval=-np.inf)[:, ::2, ::2]
    first = block(pooled, "layer1.0")
    second = block(block(first, "layer2.0", 2), "layer2.1")
    third = block(second, "layer3.0", 2)

    params = load_backbone(str(tmp_path))
    found = jax.jit(backbone_for(params).apply)({"params": params}, jnp.asarray(image[None]))
    for maps, expected in zip(found, (first, second, third), strict=True):
        np.testing.assert_allclose(maps[0], expected.transpose(1, 2, 0), atol=0.01)


def test_dinov2_is_its_originals_arithmetic(backbones, rng):
    """One block in NumPy, from the file's own names. The grid is the stored one."""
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
    found = jax.jit(backbone_for(params).apply)({"params": params}, jnp.asarray(image[None]))
    np.testing.assert_allclose(found[0], norm("layernorm", x), atol=0.02)


def test_a_resnet_takes_its_shape_from_its_file(backbones):
    params = load_backbone(str(backbones / "resnet"))
    maps = jax.jit(backbone_for(params).apply)({"params": params}, jnp.ones((1, 64, 32, 3)))
    assert [m.shape[1:] for m in maps] == [(16, 8, 8), (8, 4, 16), (4, 2, 24)]


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match="has no model"):
        load_backbone(str(tmp_path))


@pytest.fixture
def hub(monkeypatch, backbones):
    """In place of the download: it notes each request, and raises `hub.error` if that is set."""

    def download(name, file, *, revision):
        download.requests.append((name, revision))
        if download.error:
            raise download.error
        return str(backbones / "resnet" / file)

    download.requests = []
    download.error = None
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return download


def test_downloads_are_pinned(hub, backbones):
    for name in ("timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k@main", "a/b@v2", "a/b"):
        assert weights_file(name) == backbones / "resnet/model.safetensors"
    assert hub.requests == [
        ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        ("timm/resnet18.a1_in1k", "main"),
        ("a/b", "v2"),
        ("a/b", None),
    ]


class RemoteProtocolError(Exception):
    """As httpx raises it: not an OSError."""


@pytest.mark.parametrize("error", [RemoteProtocolError(), OSError("Consistency check failed")])
def test_a_dropped_download_says_to_try_again(error, hub):
    hub.error = error
    with pytest.raises(InputError, match=r"download from huggingface\.co failed.*try again"):
        load_backbone("facebook/dinov2-small")


@pytest.mark.parametrize("share", [0, 0.001, 0.9])
def test_a_file_cut_short_is_named(share, backbones, tmp_path):
    whole = (backbones / "resnet/model.safetensors").read_bytes()
    (tmp_path / "model.safetensors").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=r"cut short or damaged: delete .*model\.safetensors"):
        load_backbone(str(tmp_path))


def test_the_examples_run(hub, monkeypatch, backbones):
    weights = load_file(backbones / "resnet/model.safetensors")
    weights["conv1.weight"] = np.zeros((64, 3, 7, 7), np.float32)
    monkeypatch.setattr(pretrained, "load_file", lambda _: weights)
    for module in (networks, pretrained):
        outcome = doctest.testmod(module)
        assert outcome.attempted
        assert not outcome.failed
