"""Weights for `backbones`, from the safetensors files of their PyTorch originals."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from bioml.runtime.errors import InputError

Weights = dict[str, np.ndarray]
_FILE = "model.safetensors"


def load_backbone(name: str) -> dict[str, Any]:
    """The parameters in a folder with `model.safetensors`, or of that name on huggingface.co."""
    folder = Path(name).expanduser()
    try:
        weights = load_file(folder / _FILE if folder.is_dir() else _download(name))
        convert = _from_dinov2 if "embeddings.cls_token" in weights else _from_resnet
        return unflatten_dict(
            convert({k: v.astype(np.float32) for k, v in weights.items()}), sep="/"
        )
    except (FileNotFoundError, KeyError, SafetensorError, TypeError):
        raise InputError(
            f"{name} has no {_FILE} of a DINOv2 or of timm's ResNet-18 or -34: "
            "name one such as facebook/dinov2-small or timm/resnet18.a1_in1k"
        ) from None


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download  # It is slow to import.

    try:
        return hf_hub_download(name, _FILE)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} is no folder, and cannot be had from huggingface.co ({type(error).__name__}): "
            f"check the name, or give a folder that holds its {_FILE}"
        ) from None


def _from_dinov2(weights: Weights) -> Weights:
    places = weights["embeddings.position_embeddings"][0]
    patches, grid = (
        weights["embeddings.patch_embeddings.projection.weight"],
        math.isqrt(len(places)),
    )
    if "embeddings.register_tokens" in weights:
        raise KeyError("registers")
    params = {
        "start": weights["embeddings.cls_token"] + places[0],
        "places": places[1:].reshape(grid, grid, -1),
        "patches/kernel": patches.transpose(2, 3, 1, 0).reshape(-1, len(patches)),
        "patches/bias": weights["embeddings.patch_embeddings.projection.bias"],
    }
    layers = {"layernorm": "norm"}
    for n in range(sum(key.endswith("norm1.weight") for key in weights)):
        source, target = f"encoder.layer.{n}.", f"block{n}/"
        layers |= {source + name: target + name for name in ("norm1", "norm2")}
        layers |= {f"{source}mlp.{name}": target + name for name in ("fc1", "fc2")}
        layers |= {
            f"{source}attention.attention.{k}": target + k for k in ("query", "key", "value")
        }
        layers[f"{source}attention.output.dense"] = f"{target}output"
        params |= {f"{target}gain{k}": weights[f"{source}layer_scale{k}.lambda1"] for k in (1, 2)}
    for source, target in layers.items():
        params[f"{target}/{'scale' if 'norm' in target else 'kernel'}"] = weights[
            f"{source}.weight"
        ].T.copy()
        params[f"{target}/bias"] = weights[f"{source}.bias"]
    return params


def _from_resnet(weights: Weights) -> Weights:
    if "layer1.0.conv3.weight" in weights:
        raise KeyError("bottlenecks")
    layers = {"stem": ("conv1", "bn1")}
    for key in weights:
        if found := re.fullmatch(r"(layer(\d)\.(\d+))\.(?:conv(\d)|downsample\.0)\.weight", key):
            block, stage, number, n = found.groups()
            parts = (f"conv{n}", f"bn{n}") if n else ("downsample.0", "downsample.1")
            layers[f"stage{stage}_{number}_{parts[0] if n else 'shortcut'}"] = (
                f"{block}.{parts[0]}",
                f"{block}.{parts[1]}",
            )
    params = {}
    for name, (conv, norm) in layers.items():
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        shift = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
        params[f"{name}/kernel"] = weights[f"{conv}.weight"].transpose(2, 3, 1, 0).copy()
        params[f"{name}_norm"] = np.stack([scale, shift])[:, None, None, None]
    return params
