"""Data parallelism: every device holds the whole state and a share of each batch."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bioml.runtime.errors import InputError
from bioml.runtime.progress import log


def shardings(batch: int) -> tuple[NamedSharding, NamedSharding]:
    """The sharding of the state, which is replicated, and that of batches of this size."""
    devices = jax.devices()
    used = math.gcd(batch, len(devices))
    if used < len(devices):
        cure = f"make training.batch a multiple of {len(devices)}"
        if jax.process_count() > 1:
            raise InputError(f"a batch of {batch} does not divide among the hosts' devices: {cure}")
        log.info(f"Training on {used} of {len(devices)} devices. To use all, {cure}.")
    mesh = Mesh(np.array(devices[:used]), ("batch",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))


def place(tree: Any, sharding: NamedSharding) -> Any:
    """Shard a tree of arrays. Every host has all of it, and gives its own devices their parts."""

    def place_leaf(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place_leaf, tree)
