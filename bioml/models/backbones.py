"""Pretrained image networks in Flax: DINOv2 and ResNets of basic blocks.

Both take RGB images of shape (batch, rows, columns, 3) in [0, 1]. `pretrained.load_backbone` gives
their parameters, and `backbone_for` the module that fits those.
"""

from collections import Counter
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

PATCH = 14  # pixels a side of DINOv2's patches
_HEAD = 64  # channels of one attention head
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(1, 1, 1, 3)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(1, 1, 1, 3)
_CUBIC = -0.75  # `a` of Keys' cubic kernel in PyTorch; JAX has -0.5


def _standardize(images: Array) -> Array:
    return (images - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


class Block(nn.Module):
    """One transformer block of DINOv2: attention, then a perceptron, each scaled and added."""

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
        by_head = (batch, tokens, -1, _HEAD)
        query = dense("query", width, normed).reshape(by_head)
        key = dense("key", width, normed).reshape(by_head)
        value = dense("value", width, normed).reshape(by_head)
        attended = jax.nn.dot_product_attention(query, key, value)
        x += gain("gain1") * dense("output", width, attended)

        normed = nn.LayerNorm(name="norm2")(x)
        hidden = nn.gelu(dense("fc1", 4 * width, normed), approximate=False)
        return x + gain("gain2") * dense("fc2", width, hidden)


class Dinov2(nn.Module):
    """The vision transformer of DINOv2 (Oquab et al., 2023), for embeddings of whole images.

    It takes images whose sides are multiples of 14, and gives tokens of shape
    (batch, 1 + patches, width): the class token, and then the patches' row by row.

    Args:
        width: Number of channels of a token, a multiple of 64.
        depth: Number of transformer blocks.
        grid: Patches a side for which positions are stored. They are resampled to the image.
        dtype: Precision of the blocks' matrix products.

    Example:
        >>> network = Dinov2(width=64, depth=1, grid=3)
        >>> images = jnp.zeros((1, 28, 42, 3))
        >>> tokens, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), images)
        >>> tokens.shape
        (1, 7, 64)
    """

    width: int = 384
    depth: int = 12
    grid: int = 37
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: Array) -> Array:
        batch = len(images)
        rows = images.shape[1] // PATCH
        columns = images.shape[2] // PATCH
        patches = _standardize(images).reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3)
        x = nn.Dense(self.width, name="patches")(patches.reshape(batch, rows * columns, -1))
        # Stored models know these two as "start" and "places".
        class_token = self.param("start", nn.initializers.zeros, (1, 1, self.width))
        positions = self.param("places", nn.initializers.zeros, (self.grid, self.grid, self.width))
        x += resample_positions(positions, rows, columns).reshape(1, -1, self.width)
        x = jnp.concatenate([jnp.tile(class_token, (batch, 1, 1)), x], axis=1)
        for n in range(self.depth):
            x = Block(self.dtype, name=f"block{n}")(x)
        return nn.LayerNorm(name="norm")(x)


class ResNet(nn.Module):
    """A residual network of basic blocks (He et al., 2016), for maps of features.

    It gives a list of each stage's maps, at strides 4, 8 and so on. Batch norm is folded into a
    scale and a shift, so it acts alike in training and in use.

    Args:
        widths: Number of channels of each stage.
        depths: Number of blocks of each stage. The defaults are ResNet-18's.

    Example:
        >>> network = ResNet(widths=(8, 16), depths=(1, 1))
        >>> images = jnp.zeros((1, 32, 32, 3))
        >>> stages, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), images)
        >>> [maps.shape for maps in stages]
        [(1, 8, 8, 8), (1, 4, 4, 16)]
    """

    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (2, 2, 2, 2)

    @nn.compact
    def __call__(self, images: Array) -> list[Array]:
        def conv(name: str, x: Array, width: int, size: int, stride: int = 1) -> Array:
            x = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=name)(x)
            scale, shift = self.param(f"{name}_norm", nn.initializers.ones, (2, 1, 1, 1, width))
            return x * scale + shift

        x = nn.relu(conv("stem", _standardize(images), self.widths[0], 7, 2))
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        maps = []
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            for block in range(depth):
                name = f"stage{stage}_{block}"
                stride = 2 if stage > 1 and block == 0 else 1
                inner = nn.relu(conv(f"{name}_conv1", x, width, 3, stride))
                shortcut = conv(f"{name}_shortcut", x, width, 1, 2) if stride == 2 else x
                x = nn.relu(shortcut + conv(f"{name}_conv2", inner, width, 3))
            maps.append(x)
        return maps


def backbone_for(params: dict[str, Any]) -> Dinov2 | ResNet:
    """The network that a set of parameters belongs to.

    Args:
        params: What `load_backbone` gives. A ResNet's last stages may be left out.

    Example:
        >>> network = ResNet(widths=(8, 16), depths=(1, 1))
        >>> variables = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
        >>> backbone_for(variables["params"]).widths
        (8, 16)
    """
    if "places" in params:
        grid, _, width = params["places"].shape
        depth = sum(name.startswith("block") for name in params)
        return Dinov2(width, depth, grid)
    blocks = Counter(name.partition("_")[0] for name in params if name.endswith("_conv1"))
    stages = sorted(blocks)
    widths = tuple(params[f"{stage}_0_conv1"]["kernel"].shape[-1] for stage in stages)
    return ResNet(widths, tuple(blocks[stage] for stage in stages))


def resample_positions(positions: Array | np.ndarray, rows: int, columns: int) -> Array:
    """PyTorch's bicubic `interpolate`, with which the positions were learned."""
    down = _bicubic(positions.shape[0], rows)
    across = _bicubic(positions.shape[1], columns)
    return jnp.einsum("yi,ijc,xj->yxc", down, positions, across)


def _bicubic(size: int, wanted: int) -> np.ndarray:
    """The matrix that resamples one axis. Beyond the ends, the last value is repeated."""
    outputs = np.arange(wanted)[:, None]
    centres = (outputs + 0.5) * size / wanted - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(centres - taps)
    inner = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    outer = _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    weights = np.where(distance <= 1, inner, outer)
    matrix = np.zeros((wanted, size), np.float32)
    np.add.at(matrix, (outputs, np.clip(taps, 0, size - 1)), weights)
    return matrix
