"""A three-level 3D U-Net, with depthwise-separable or with dense convolutions."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float

from bioml.models.layers import BatchNorm
from bioml.ops import depthwise_conv3d


class Unit(nn.Module):
    """A 3^3 depthwise and a 1^3 convolution, or one dense 3^3; each with batch norm and ReLU."""

    features: int
    separable: bool
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: Array, *, training: bool) -> Array:
        def activate(x: Array, name: str) -> Array:
            return nn.relu(BatchNorm(name=name)(x, training=training))

        he = nn.initializers.he_normal()
        if self.separable:
            kernel = self.param(
                "depthwise", nn.initializers.normal(27**-0.5), (3, 3, 3, x.shape[-1])
            )
            x = activate(jax.vmap(depthwise_conv3d, (0, None))(x, kernel), "depthwise_norm")
            mix = nn.Dense(
                self.features,
                use_bias=False,
                kernel_init=he,
                dtype=self.dtype,
                dot_general=_mix,
                name="mix",
            )
            return activate(mix(x), "norm")
        conv = nn.Conv(
            self.features, (3, 3, 3), use_bias=False, kernel_init=he, dtype=self.dtype, name="mix"
        )
        return activate(conv(x), "norm")


class UNet3D(nn.Module):
    """Logits for each voxel. The sides must be multiples of 4.

    With `width` 32 the channels are 1-32-32 | 32-64-64 | 64-128-128 | 192-64-64 | 96-32-32 | 32-1.
    """

    width: int = 32
    separable: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, volumes: Float[ArrayLike, "batch y z x"], *, training: bool = False
    ) -> Float[Array, "batch y z x"]:
        def two_units(x: Array, level: int, first: int) -> Array:
            for n in (first, first + 1):
                unit = Unit(self.width << level, self.separable, self.dtype, name=f"unit{n}")
                x = unit(x, training=training)
            return x

        full = two_units(jnp.asarray(volumes, self.dtype)[..., None], 0, 0)
        half = two_units(_pool(full), 1, 2)
        x = two_units(_pool(half), 2, 4)
        x = two_units(jnp.concatenate([_upsample(x), half], axis=-1), 1, 6)
        x = two_units(jnp.concatenate([_upsample(x), full], axis=-1), 0, 8)
        # Glands are rare, and a bias that says so saves the first hundred steps.
        head = nn.Dense(1, bias_init=nn.initializers.constant(-3.0), dtype=self.dtype, name="head")
        return head(x)[..., 0].astype(jnp.float32)


def dice_loss(logits: Float[Array, "*shape"], mask: Float[Array, "*shape"]) -> Float[Array, ""]:
    """1 - 2 sum(p m) / (sum(p) + sum(m)), over the whole batch."""
    probabilities = nn.sigmoid(logits)
    return 1 - (2 * jnp.sum(probabilities * mask) + 1) / (probabilities.sum() + mask.sum() + 1)


def convolution_cost(params: dict[str, Any], voxels: int) -> tuple[int, int, int]:
    """The convolutions' weights; and on a block, their multiply-adds and their memory traffic.

    Traffic is in bytes of float32: the input, the weights and the output of each convolution.
    """
    kernels = [(params["head"]["kernel"], voxels, False)]
    for n, level in enumerate((0, 0, 1, 1, 2, 2, 1, 1, 0, 0)):
        unit = params[f"unit{n}"]
        kernels.append((unit["mix"]["kernel"], voxels // 8**level, False))
        if "depthwise" in unit:
            kernels.append((unit["depthwise"], voxels // 8**level, True))
    weights = sum(kernel.size for kernel, _, _ in kernels)
    values = sum(
        n * (k.shape[-1] + k.shape[-1 if depthwise else -2]) for k, n, depthwise in kernels
    )
    return weights, sum(kernel.size * n for kernel, n, _ in kernels), 4 * (weights + values)


def _mix(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return _product(x, kernel)


@jax.custom_vjp
def _product(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _product_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """For the kernel's gradient the CPU transposes a whole volume, unless it is given planes."""
    x, kernel = saved

    def outer(x: Array, gradient: Array) -> Array:
        return jnp.einsum("...i,...o->io", x, gradient, preferred_element_type=jnp.float32)

    def by_planes(x: Array, gradient: Array) -> Array:
        planes = x.swapaxes(0, 1), gradient.swapaxes(0, 1)
        return jax.lax.map(lambda plane: outer(*plane), planes).sum(axis=0)

    for_kernel = jax.lax.platform_dependent(x, gradient, cpu=by_planes, default=outer)
    return gradient @ kernel.T, for_kernel.astype(kernel.dtype)


_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _product_backward)


def _pool(x: Array) -> Array:
    for axis in (1, 2, 3):
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        first, second = (jax.lax.index_in_dim(pairs, n, axis + 1, keepdims=False) for n in (0, 1))
        x = jnp.where(first > second, first, second)
    return x


def _upsample(x: Array) -> Array:
    batch, y, z, width, channels = x.shape
    spread = jnp.broadcast_to(
        x[:, :, None, :, None, :, None], (batch, y, 2, z, 2, width, 2, channels)
    )
    return spread.reshape(batch, 2 * y, 2 * z, 2 * width, channels)
