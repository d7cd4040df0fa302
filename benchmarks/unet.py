"""The light U-Net on one 80^3 block, in float32: inference, and a step of Adam on the Dice loss."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import bioml
from benchmarks.harness import Benchmark, to_host

BUILTIN = Path(bioml.__file__).parent / "oct/builtin"
RATE = 1e-3


def state() -> dict[str, np.ndarray]:
    arrays = load_file(BUILTIN / "state.safetensors")
    return {
        name.removeprefix("unet/"): array
        for name, array in arrays.items()
        if name.startswith("unet/")
    }


def block() -> np.ndarray:
    return np.random.default_rng(0).random((1, 1, 80, 80, 80), np.float32)


def our_forward() -> Callable[[], Any]:
    import jax
    from flax.traverse_util import unflatten_dict

    from bioml.models.unet3d_stream import fold_batch_norm, unet_logits
    from bioml.runtime.compiling import tuned_jit

    weights, run = (
        fold_batch_norm(unflatten_dict(state(), sep=".")),
        tuned_jit(unet_logits),
    )
    volume = jax.device_put(block()[0, 0])
    return lambda: run(weights, volume).block_until_ready()


def torch_network(device: str, *, folded: bool, compiled: bool) -> tuple[Any, Any]:
    import torch

    from benchmarks.torch_unet import UNet

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    network = UNet(state(), folded=folded).to(device).train(not folded)
    return torch.compile(network) if compiled else network, torch.from_numpy(block()).to(device)


def torch_forward(device: str, compiled: bool) -> Callable[[], Any]:
    import torch

    network, volume = torch_network(device, folded=True, compiled=compiled)

    def run() -> Any:
        with torch.no_grad():
            logits = network(volume)
        logits.flatten()[0].item()  # waits for a GPU
        return logits

    return run


def onnx_forward() -> Callable[[], Any]:
    import onnxruntime
    import torch

    (network, volume), file = torch_network("cpu", folded=True, compiled=False), io.BytesIO()
    torch.onnx.export(network, (volume,), file, input_names=["volume"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda: session.run(None, {"volume": volume.numpy()})[0]


def our_step() -> Callable[[], Any]:
    """Like its peer, it returns the loss and the first kernel's gradient."""
    import jax
    import optax
    from flax.traverse_util import unflatten_dict

    from bioml.modalities.oct.config import Blocks
    from bioml.modalities.oct.learning import forward
    from bioml.models.unet3d import UNet3D
    from bioml.runtime.compiling import tuned_jit

    optimizer, variables = optax.adam(RATE), unflatten_dict(state(), sep=".")

    @tuned_jit
    def step(variables: Any, moments: Any, batch: Any) -> Any:
        def loss(params: Any) -> Any:
            figures, changed = forward(
                UNet3D(), Blocks(), {**variables, "params": params}, batch, jax.random.key(0)
            )
            return figures["loss"], changed

        (value, changed), gradient = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        updates, moments = optimizer.update(gradient, moments)
        changed["params"] = optax.apply_updates(variables["params"], updates)
        return value, gradient["unit0"]["depthwise"], changed, moments

    inputs = jax.device_put(
        (variables, optimizer.init(variables["params"]), (block()[0], block()[0] > 0.9))
    )
    return lambda: jax.block_until_ready(step(*inputs))[:2]


def torch_step(device: str, compiled: bool) -> Callable[[], Any]:
    import torch

    network, volume = torch_network(device, folded=False, compiled=compiled)
    optimizer, mask = (
        torch.optim.Adam(network.parameters(), RATE, fused=True),
        (volume > 0.9).float(),
    )

    def step() -> Any:
        optimizer.zero_grad()
        found = network(volume).sigmoid()
        loss = 1 - (2 * (found * mask).sum() + 1) / (found.sum() + mask.sum() + 1)
        loss.backward()
        optimizer.step()
        return loss.item(), next(network.parameters()).grad

    return step


def forward_digest(logits: Any) -> np.ndarray:
    return to_host(logits).ravel()


def step_digest(result: Any) -> np.ndarray:
    loss, gradient = float(result[0]), to_host(result[1]).ravel()
    return np.r_[loss, gradient / np.linalg.norm(gradient)]


def torch_peers(side: Callable[..., Any], device: str) -> dict[str, Any]:
    return {"PyTorch": partial(side, device, False), "torch.compile": partial(side, device, True)}


FORWARD = Benchmark(
    our_forward,
    torch_peers(torch_forward, "cpu") | {"ONNX Runtime": onnx_forward},
    torch_peers(torch_forward, "cuda"),
    forward_digest,
    partial(np.testing.assert_allclose, atol=2e-3, rtol=0),
)
STEP = Benchmark(
    our_step,
    torch_peers(torch_step, "cpu"),
    torch_peers(torch_step, "cuda"),
    step_digest,
    partial(np.testing.assert_allclose, atol=0.02, rtol=0),
)
