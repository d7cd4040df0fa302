"""`UNet3D` for inference, streamed along y.

Each layer keeps its last two planes, so no plane is computed twice, memory does not depend on the
length, and the result is that of the module on the whole volume: there are no seams. The output
lags `LAG` planes behind the input.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from bioml.models.layers import NORM_EPSILON
from bioml.ops.depthwise import shifted_sum
from bioml.ops.fusion import materialize

LAG = 22
_PRIMING = 20  # planes that go in before any reaches the last two units, the costliest
REACH = 24  # how far from a voxel the input can matter, rounded up to the pooling grid

Weights = dict[str, Any]
Planes = list[Array]


class Stream(NamedTuple):
    """How many steps of four planes have been taken, and the planes that are still needed."""

    step: Array
    memory: dict[str, Any]


def fold_batch_norm(variables: dict[str, Any]) -> Weights:
    """Each convolution as a kernel and a bias."""

    def folded(unit: str, kernel: Any, norm: str) -> tuple[Array, Array]:
        learned = variables["params"][unit][norm]
        running = variables["batch_stats"][unit][norm]
        scale = learned["scale"] / jnp.sqrt(running["var"] + NORM_EPSILON)
        scaled_kernel = kernel * jnp.broadcast_to(scale, jnp.shape(kernel))
        bias = learned["bias"] - running["mean"] * scale
        return scaled_kernel, bias

    weights = {"head": variables["params"]["head"]}
    for name, unit in variables["params"].items():
        if name != "head":
            weights[name] = {"mix": folded(name, unit["mix"]["kernel"], "norm")}
        if "depthwise" in unit:
            weights[name]["depthwise"] = folded(name, unit["depthwise"], "depthwise_norm")
    return weights


def start_stream(weights: Weights, depth: int, width: int) -> Stream:
    """The state before the first plane."""
    empty = Stream(jnp.zeros((), int), {})
    shapes = jax.eval_shape(_step, weights, 0, empty, jnp.zeros((4, depth, width)))[0]
    return jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), shapes)


def advance(
    weights: Weights,
    stream: Stream,
    planes: Float[ArrayLike, "n z x"],
    length: Int[ArrayLike, ""] | int,
) -> tuple[Stream, Float[Array, "n z x"]]:
    """Take a multiple of four planes of a volume of `length`, and give as many of logits.

    Past the volume's end, feed zeros.
    """
    steps = jnp.asarray(planes).reshape(-1, 4, *jnp.shape(planes)[1:])
    stream, logits = jax.lax.scan(partial(_step, weights, length), stream, steps)
    return stream, logits.reshape(jnp.shape(planes))


def unet_logits(weights: Weights, volume: Float[ArrayLike, "y z x"]) -> Float[Array, "y z x"]:
    """A whole volume, whose sides are multiples of 4."""
    length, depth, width = jnp.shape(volume)
    planes = jnp.pad(jnp.asarray(volume), ((0, REACH), (0, 0), (0, 0)))
    stream, _ = jax.lax.scan(
        partial(_step, weights, length, priming=True),
        start_stream(weights, depth, width),
        planes[:_PRIMING].reshape(-1, 4, depth, width),
    )
    _, logits = advance(weights, stream, planes[_PRIMING:], length)
    return logits[LAG - _PRIMING :][:length]


def _step(
    weights: Weights, length: Any, stream: Stream, four: Array, *, priming: bool = False
) -> tuple[Stream, Array]:
    """Levels have four, two and one planes a step. Each unit adds one plane of its level's lag."""
    memory = {}

    def recall(name: str, planes: Planes, count: int) -> Planes:
        """The planes, after the last `count` of those that came before."""
        empty = [jnp.zeros_like(planes[0]) for _ in range(count)]
        extended = [*stream.memory.get(name, empty), *planes]
        memory[name] = extended[-count:]
        return extended

    def delay(name: str, planes: Planes, lag: int) -> Planes:
        """A ring, so that a long delay moves no more data than a short one."""
        ring = stream.memory.get(name, jnp.zeros((lag + len(planes), *planes[0].shape)))
        places = stream.step * len(planes) + jnp.arange(len(planes))
        for place, plane in zip(places, planes, strict=True):
            ring = jax.lax.dynamic_update_index_in_dim(ring, plane, place % len(ring), 0)
        memory[name] = ring
        return [jax.lax.dynamic_index_in_dim(ring, (p - lag) % len(ring), 0, False) for p in places]

    def unit(number: int, *parts: Planes, lag: int) -> Planes:
        """`lag` is the input's. Parts stand side by side in the channels.

        A part from the level below has half as many planes, and each of them counts twice.
        """
        count = len(parts[-1])
        windows = []
        for n, planes in enumerate(parts):
            repeat = count // len(planes)
            places = stream.step * count - lag + jnp.arange(0, count, repeat)
            inside = (places >= 0) & (places < length * count // 4)
            padded = [_border(jnp.where(inside[i], plane, 0)) for i, plane in enumerate(planes)]
            extended = recall(f"unit{number}.{n}", padded, 2 // repeat)
            windows.append([plane for plane in extended for _ in range(repeat)])
        return [
            _convolve(weights[f"unit{number}"], [w[i : i + 3] for w in windows])
            for i in range(count)
        ]

    full = unit(0, list(four[..., None]), lag=0)
    full = unit(1, full, lag=1)
    half = unit(2, _pool(full), lag=1)
    half = unit(3, half, lag=2)
    x = unit(4, _pool(recall("even", half, 1)[:2]), lag=2)
    x = unit(5, x, lag=3)
    x = unit(6, _upsample(x), delay("half", half, lag=5), lag=8)
    x = unit(7, x, lag=9)
    full = delay("full", full, lag=18)
    if priming:
        return Stream(stream.step + 1, stream.memory | memory), four
    x = unit(8, _upsample(x), full, lag=20)
    x = unit(9, x, lag=21)
    head = weights["head"]
    logits = [_matmul(plane, head["kernel"])[..., 0] + head["bias"][0] for plane in x]
    return Stream(stream.step + 1, memory), jnp.stack(logits)


def _border(plane: Array) -> Array:
    return materialize(jnp.pad(plane, ((1, 1), (1, 1), (0, 0))))


def _convolve(unit: Weights, parts: list[Planes]) -> Array:
    """One plane of a unit's output, from three planes of each part of its input."""
    mix, bias = unit["mix"]
    first = 0
    sums = []
    for window in parts:
        channels = slice(first, first + window[0].shape[-1])
        first = channels.stop
        if "depthwise" in unit:
            kernel, offset = (array[..., channels] for array in unit["depthwise"])
            if window[0] is window[1]:  # A repeated plane needs only one pass.
                window = window[1:]
                kernel = kernel[1:].at[0].add(kernel[0])
            elif window[1] is window[2]:
                window = window[:2]
                kernel = kernel[:2].at[1].add(kernel[2])
            filtered = jax.nn.relu(shifted_sum(window, kernel) + offset[None, None])
            sums.append(_matmul(filtered, mix[channels]))
        else:
            # With the three planes side by side in the channels, the convolution is 2D.
            convolved = jax.lax.conv_general_dilated(
                jnp.concatenate(window, axis=-1)[None],
                jnp.concatenate(list(mix[..., channels, :]), axis=-2),
                (1, 1),
                "VALID",
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                precision="highest",
            )
            sums.append(convolved[0])
    return jax.nn.relu(sum(sums, start=bias[None, None]))


def _matmul(plane: Array, matrix: Array) -> Array:
    return jnp.matmul(plane, matrix, precision="highest")


def _pool(planes: Planes) -> Planes:
    pooled = [jnp.maximum(a, b) for a, b in zip(planes[::2], planes[1::2], strict=True)]
    pooled = [jnp.maximum(plane[::2], plane[1::2]) for plane in pooled]
    return [jnp.maximum(plane[:, ::2], plane[:, 1::2]) for plane in pooled]


def _upsample(planes: Planes) -> Planes:
    return [plane.repeat(2, axis=0).repeat(2, axis=1) for plane in planes]
