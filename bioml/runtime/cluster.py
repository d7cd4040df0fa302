"""Joining the other hosts of a job."""

import os

import jax


def join_hosts() -> None:
    """Join the other hosts, if JAX_COORDINATOR_ADDRESS says that there are any."""
    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        # Under a cluster manager JAX finds these two by itself.
        count, rank = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
        jax.distributed.initialize(
            address, int(count) if count else None, int(rank) if rank else None
        )
