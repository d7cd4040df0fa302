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

# The commits with which the figures in the docs were measured.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_FILE = "model.safetensors"
_BATCH_NORM_EPSILON = 1e-5  # PyTorch's default


def load_backbone(name: str) -> dict[str, Any]:
    """The parameters of a pretrained DINOv2, or of timm's ResNet-18 or -34.

    Args:
        name: A folder that holds `model.safetensors`, or a model on huggingface.co, which is
            downloaded once. `name@revision` pins a commit, tag or branch. The two default
            backbones are pinned already.

    Example:
        >>> params = load_backbone("timm/resnet18.a1_in1k")
        >>> params["stem"]["kernel"].shape
        (7, 7, 3, 64)
    """
    file = weights_file(name)
    try:
        weights = {key: value.astype(np.float32) for key, value in load_file(file).items()}
        convert = _from_dinov2 if "embeddings.cls_token" in weights else _from_resnet
        return unflatten_dict(convert(weights), sep="/")
    except SafetensorError:
        raise InputError(
            f"the weights of {name} are cut short or damaged: "
            f"delete {file.resolve()} and download them again"
        ) from None
    except (KeyError, TypeError):
        raise _unsupported(name) from None


def weights_file(name: str) -> Path:
    """The file from which `load_backbone` reads, downloaded first if need be."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return _download(name)
    if not (folder / _FILE).is_file():
        raise _unsupported(name)
    return folder / _FILE


def _unsupported(name: str) -> InputError:
    return InputError(
        f"{name} has no {_FILE} of a DINOv2 or of timm's ResNet-18 or -34: "
        f"name one such as {' or '.join(REVISIONS)}"
    )


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download  # It is slow to import.

    model, _, revision = name.partition("@")
    unknown = (
        errors.EntryNotFoundError,
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
    )
    try:
        return Path(hf_hub_download(model, _FILE, revision=revision or REVISIONS.get(model)))
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        cause = type(error).__name__
        if isinstance(error, unknown) and not isinstance(error, errors.LocalEntryNotFoundError):
            problem = f"is no folder, and is not on huggingface.co ({cause}): check the name"
        else:
            problem = (
                f"is no folder, and its download from huggingface.co failed ({cause}): "
                "check the name, the connection and the disk, and try again"
            )
        raise InputError(f"{name} {problem}, or give a folder that holds its {_FILE}") from None


def _from_dinov2(weights: Weights) -> Weights:
    if "embeddings.register_tokens" in weights:
        raise KeyError("registers")
    positions = weights["embeddings.position_embeddings"][0]  # the class token's, then the grid's
    grid = math.isqrt(len(positions) - 1)
    projection = weights["embeddings.patch_embeddings.projection.weight"]
    params = {
        "start": weights["embeddings.cls_token"] + positions[0],
        "places": positions[1:].reshape(grid, grid, -1),
        "patches/kernel": projection.transpose(2, 3, 1, 0).reshape(-1, len(projection)),
        "patches/bias": weights["embeddings.patch_embeddings.projection.bias"],
        "norm/scale": weights["layernorm.weight"],
        "norm/bias": weights["layernorm.bias"],
    }
    dense_layers = {
        "query": "attention.attention.query",
        "key": "attention.attention.key",
        "value": "attention.attention.value",
        "output": "attention.output.dense",
        "fc1": "mlp.fc1",
        "fc2": "mlp.fc2",
    }
    depth = sum(key.endswith("norm1.weight") for key in weights)
    for block in range(depth):
        source = f"encoder.layer.{block}"
        target = f"block{block}"
        for ours, theirs in dense_layers.items():
            params[f"{target}/{ours}/kernel"] = weights[f"{source}.{theirs}.weight"].T.copy()
            params[f"{target}/{ours}/bias"] = weights[f"{source}.{theirs}.bias"]
        for half in (1, 2):
            params[f"{target}/norm{half}/scale"] = weights[f"{source}.norm{half}.weight"]
            params[f"{target}/norm{half}/bias"] = weights[f"{source}.norm{half}.bias"]
            params[f"{target}/gain{half}"] = weights[f"{source}.layer_scale{half}.lambda1"]
    return params


def _from_resnet(weights: Weights) -> Weights:
    if "layer1.0.conv3.weight" in weights:
        raise KeyError("bottlenecks")
    params = _folded(weights, "stem", "conv1", "bn1")
    for key in weights:
        if found := re.fullmatch(r"layer(\d)\.(\d+)\.conv1\.weight", key):
            stage, block = found.groups()
            source = f"layer{stage}.{block}"
            target = f"stage{stage}_{block}"
            params |= _folded(weights, f"{target}_conv1", f"{source}.conv1", f"{source}.bn1")
            params |= _folded(weights, f"{target}_conv2", f"{source}.conv2", f"{source}.bn2")
            if stage != "1" and block == "0":
                shortcut = f"{source}.downsample"
                params |= _folded(weights, f"{target}_shortcut", f"{shortcut}.0", f"{shortcut}.1")
    return params


def _folded(weights: Weights, name: str, convolution: str, norm: str) -> Weights:
    """A convolution's kernel, and its batch norm as one scale and one shift a channel."""
    deviation = np.sqrt(weights[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
    scale = weights[f"{norm}.weight"] / deviation
    shift = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    return {
        f"{name}/kernel": weights[f"{convolution}.weight"].transpose(2, 3, 1, 0).copy(),
        f"{name}_norm": np.stack([scale, shift])[:, None, None, None],
    }
