"""One AdamW step of Caps-FingerNet on 24 crops of 400 x 400, with the triplet regulariser.

Both sides start from the same weights, and their first losses and gradients must agree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark, to_host

RATE = 1e-3


def inputs() -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    import jax
    from flax.traverse_util import flatten_dict

    from bioml.modalities.fingerprint.config import Network
    from bioml.modalities.fingerprint.recipes import Ensemble

    images = np.random.default_rng(0).integers(0, 256, (24, 1, 400, 400, 1), np.uint8)
    variables = Ensemble(Network(), 5).init(jax.random.key(0), images[:1].astype(np.float32))
    labels = (np.arange(8)[:, None] + [0, 0, 1]).ravel() % 5
    return jax.device_get(flatten_dict(variables, sep=".")), images, labels


def ours(
    weights: dict[str, np.ndarray], images: np.ndarray, labels: np.ndarray
) -> Callable[[], Any]:
    import jax
    import optax
    from flax.traverse_util import unflatten_dict

    from bioml.modalities.fingerprint.config import FingerprintConfig
    from bioml.modalities.fingerprint.learning import forward
    from bioml.runtime.compiling import tuned_jit

    optimizer, variables = optax.adamw(RATE), unflatten_dict(weights, sep=".")
    batch = jax.device_put((images, np.eye(5, dtype=np.float32)[labels, None]))
    state = [variables, optimizer.init(variables["params"])]

    @tuned_jit
    def step(variables: Any, moments: Any, batch: Any) -> Any:
        def loss(params: Any) -> Any:
            figures, changed = forward(
                FingerprintConfig(), variables | {"params": params}, batch, jax.random.key(0)
            )
            return figures["loss"], changed

        (value, changed), gradient = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        updates, moments = optimizer.update(gradient, moments, variables["params"])
        params = optax.apply_updates(variables["params"], updates)
        return (
            changed | {"params": params},
            moments,
            (value, gradient["member0"]["stem"]["layer1"]),
        )

    def work() -> Any:
        *state[:], result = jax.block_until_ready(step(*state, batch))
        return result

    return work


def pytorch(
    weights: dict[str, np.ndarray],
    images: np.ndarray,
    labels: np.ndarray,
    *,
    compiled: bool = False,
    device: str = "cpu",
) -> Callable[[], Any]:
    import torch
    from torch.nn import functional

    def tensor(name: str, array: np.ndarray) -> Any:
        value = torch.tensor(array, device=device)
        if name.endswith(("kernel", "layer1")):
            value = value.reshape(8, 8, 1, -1) if value.ndim == 2 else value
            value = value.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return value.requires_grad_(name.startswith("params"))

    w = {name.split(".", 2)[2]: tensor(name, array) for name, array in weights.items()}
    pixels = torch.tensor(images[:, 0], device=device).permute(0, 3, 1, 2)
    classes = torch.tensor(labels, device=device)
    optimizer = torch.optim.AdamW([p for p in w.values() if p.requires_grad], RATE, fused=True)

    def squash(capsules: Any) -> Any:
        lengths = (capsules.square().sum(-1, keepdim=True) + 1e-12).sqrt()
        variance, mean = torch.var_mean(lengths, dim=1, correction=0, keepdim=True)
        return capsules * (
            torch.sigmoid(3 * (lengths - mean) * (variance + 1e-6).rsqrt()) / (lengths + 1e-4)
        )

    def loss() -> Any:
        x, maps = pixels / 51.0 - 2.5, []
        for n, stride in enumerate((8, 2, 2, 1, 2), 1):
            kernel, norm = (
                (f"stem.layer{n}.conv.kernel", f"stem.layer{n}.norm")
                if n > 1
                else ("stem.layer1", "stem.norm1")
            )
            x = functional.conv2d(x, w[kernel], stride=stride, padding=int(n > 1))
            x = functional.batch_norm(
                x, *(w[f"{norm}.{p}"] for p in ("mean", "var", "scale", "bias")), True
            ).relu_()
            maps.append(x.permute(0, 2, 3, 1))
        layers = [maps[4].reshape(len(x), -1, 8)]
        layers += [
            w[f"attention{n}.refining"] @ maps[n - 1][:, 3:10, 3:10].reshape(len(x), -1, 8)
            for n in (3, 4)
        ]
        lower = torch.cat([squash(layer) for layer in layers], dim=1)
        count = lower.shape[1]
        votes = torch.einsum("bni,nio->bno", lower, w["transforms"] * 16 * count**-0.5).reshape(
            len(x), count, 5, 16
        )
        first = squash(votes.sum(1) / 5)
        couplings = (votes * first[:, None]).sum(3).softmax(2)
        capsules = squash((couplings[..., None] * votes).sum(1))
        own = 2 * capsules[torch.arange(len(x)), classes].reshape(-1, 3, 16)
        products = (own @ own.transpose(1, 2)).tanh()
        hinges = (
            0.9 + torch.stack([-products[:, 0, 1], products[:, 0, 2], products[:, 1, 2]])
        ).relu()
        return (
            functional.cross_entropy(w["scale"] * capsules.norm(dim=2), classes)
            + 0.02 * hinges.sum(0).mean()
        )

    forward = torch.compile(loss) if compiled else loss

    def work() -> Any:
        optimizer.zero_grad()
        value = forward()
        value.backward()
        optimizer.step()
        return value.detach().cpu(), w["stem.layer1"].grad.flatten(1).T

    return work


def digest(result: Any) -> np.ndarray:
    return np.concatenate([to_host(part).ravel() for part in result])


def check(our_values: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_allclose(our_values[0], theirs[0], rtol=1e-2)
    np.testing.assert_allclose(our_values[1:], theirs[1:], atol=0.05 * np.abs(theirs[1:]).max())


def _peers(device: str) -> dict[str, Any]:
    eager = partial(pytorch, device=device)
    return {"PyTorch": eager, "torch.compile": partial(eager, compiled=True)}


BENCHMARK = Benchmark(ours, _peers("cpu"), _peers("cuda"), digest, check, inputs)
