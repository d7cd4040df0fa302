"""Pretrained image networks in Flax: DINOv2 and ResNets of basic blocks.

Both take RGB images of shape (batch, rows, columns, 3) in [0, 1]. `pretrained.load_backbone` gives
their parameters, and `backbone_for` the module that fits those.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

PATCH = 14
_HEAD = 64


def _standardize(images: Array) -> Array:
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    return (images - mean[None, None, None]) / deviation[None, None, None]


class Block(nn.Module):
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, tokens, width = x.shape

        def dense(name: str, size: int, x: Array) -> Array:
            # On flat rows, the gradient of a product needs no transposed copies.
            rows = nn.Dense(size, dtype=self.dtype, name=name)(x.reshape(batch * tokens, -1))
            return rows.astype(jnp.float32).reshape(batch, tokens, size)

        def gain(name: str) -> Array:
            return jnp.asarray(self.param(name, nn.initializers.ones, (width,)))[None, None]

        normed = nn.LayerNorm(name="norm1")(x)
        heads = (
            dense(n, width, normed).reshape(batch, tokens, -1, _HEAD)
            for n in ("query", "key", "value")
        )
        x += gain("gain1") * dense("output", width, jax.nn.dot_product_attention(*heads))
        hidden = nn.gelu(dense("fc1", 4 * width, nn.LayerNorm(name="norm2")(x)), approximate=False)
        return x + gain("gain2") * dense("fc2", width, hidden)


class Dinov2(nn.Module):
    """The class token and then the patches', row by row. Sides are multiples of `PATCH`."""

    width: int = 384
    depth: int = 12
    grid: int = 37  # patches a side for which it has positions
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: Array) -> Array:
        batch, rows, columns = len(images), images.shape[1] // PATCH, images.shape[2] // PATCH
        patches = _standardize(images).reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3)
        x = nn.Dense(self.width, name="patches")(patches.reshape(batch, rows * columns, -1))
        start = self.param("start", nn.initializers.zeros, (1, 1, self.width))
        places = self.param("places", nn.initializers.zeros, (self.grid, self.grid, self.width))
        places = jnp.einsum(
            "yi,ijc,xj->yxc", _bicubic(self.grid, rows), places, _bicubic(self.grid, columns)
        )
        x = jnp.concatenate(
            [jnp.tile(start, (batch, 1, 1)), x + places.reshape(1, -1, self.width)], axis=1
        )
        for n in range(self.depth):
            x = Block(self.dtype, name=f"block{n}")(x)
        return nn.LayerNorm(name="norm")(x)


class ResNet(nn.Module):
    """The maps of each stage, at strides 4, 8 and so on. Batch norm is folded into the weights."""

    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (2, 2, 2, 2)

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        def conv(name: str, x: Array, width: int, size: int, stride: int = 1) -> Array:
            x = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=name)(x)
            scale, shift = self.param(f"{name}_norm", nn.initializers.ones, (2, 1, 1, 1, width))
            return x * scale + shift

        x = nn.relu(conv("stem", _standardize(images), self.widths[0], 7, 2))
        x, maps = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))), []
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            for block in range(depth):
                name, stride = f"stage{stage}_{block}", 1 + (stage > 1 and not block)
                inner = nn.relu(conv(f"{name}_conv1", x, width, 3, stride))
                shortcut = conv(f"{name}_shortcut", x, width, 1, 2) if stride == 2 else x
                x = nn.relu(shortcut + conv(f"{name}_conv2", inner, width, 3))
            maps.append(x)
        return maps


def backbone_for(params: dict[str, Any]) -> Dinov2 | ResNet:
    if "places" in params:
        grid, _, width = params["places"].shape
        return Dinov2(width, sum(name.startswith("block") for name in params), grid)
    firsts = sorted(name for name in params if name.endswith("_0_conv1"))
    return ResNet(
        tuple(params[name]["kernel"].shape[-1] for name in firsts),
        tuple(
            sum(n.startswith(name[:7]) and n.endswith("conv1") for n in params) for name in firsts
        ),
    )


def _bicubic(size: int, wanted: int) -> np.ndarray:
    """PyTorch's resampling, with which the positions were learned. JAX's cubic is another."""
    centres = (np.arange(wanted)[:, None] + 0.5) * size / wanted - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((wanted, size), np.float32)
    np.add.at(matrix, (np.arange(wanted)[:, None], np.clip(taps, 0, size - 1)), weights)
    return matrix
