"""The codes of a synthetic finger's 76,800 pixels, 9 features each, over 200 atoms.

Our objective may exceed the peer's by a thousandth. Both sides use every core.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Benchmark
from benchmarks.veins import fingers

PENALTY = 0.1


def inputs() -> tuple[np.ndarray, np.ndarray]:
    import jax

    from bioml import ops

    features = np.array(ops.pixel_features(fingers(1)[0][0] / 255)).reshape(-1, 9)
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    atoms = np.array(ops.kmeans(jax.random.key(0), features[::11], clusters=200).centres)
    return features, atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def ours(signals: np.ndarray, atoms: np.ndarray) -> Callable[[], Any]:
    import jax

    from bioml import ops
    from bioml.runtime.compiling import tuned_jit
    from bioml.runtime.devices import on_devices

    solve = tuned_jit(partial(ops.lasso, dictionary=atoms, penalty=PENALTY))

    def work() -> Any:
        parts = list(on_devices(lambda p: jax.block_until_ready(solve(p)), np.split(signals, 20)))
        return signals, atoms, lambda: np.vstack([part.dense(len(atoms)) for part in parts])

    return work


def homotopy(signals: np.ndarray, atoms: np.ndarray) -> Callable[[], Any]:
    import spams

    def work() -> Any:
        codes = spams.lasso(signals.T, atoms.T, lambda1=PENALTY, mode=2)
        return signals, atoms, codes.T.toarray

    return work


def objectives(result: Any) -> np.ndarray:
    signals, atoms, dense = result
    codes = dense()
    return np.sum((signals - codes @ atoms) ** 2, axis=1) / 2 + PENALTY * np.abs(codes).sum(axis=1)


def check(our_objectives: np.ndarray, theirs: np.ndarray) -> None:
    np.testing.assert_array_less(our_objectives, 1.001 * np.nan_to_num(theirs, nan=np.inf))


BENCHMARK = Benchmark(ours, {"SPAMS": homotopy}, {}, objectives, check, inputs)
