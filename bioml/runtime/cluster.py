"""Joining the other hosts of a job: started by hand, by SLURM's `srun` or on a TPU pod.

JAX can detect the last two, but must be asked to. Asked on any other machine it fails, and asked
by a lone process in a SLURM allocation it waits for peers that never come. So this module decides
from the environment alone whether there are peers.
"""

import hashlib
import math
import os
import re
import sys
from contextlib import suppress

import jax
import numpy as np

from bioml.runtime.errors import InputError


def join_hosts() -> None:
    """Join the job's other processes, if it has any. Call it before JAX computes anything."""
    count = _number("JAX_NUM_PROCESSES")
    if count == 1 or jax.distributed.is_initialized():
        return
    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        _join_at(address, count, _number("JAX_PROCESS_ID"))
    elif _slurm_tasks() > 1:
        jax.distributed.initialize(num_processes=_slurm_tasks(), local_device_ids=_slurm_gpus())
        _require_one_command()
    elif _may_be_tpu_pod():
        # JAX finds no cluster on a notebook's TPU, and says so before it connects to anything.
        with suppress(ValueError):
            jax.distributed.initialize()


def _join_at(address: str, count: int | None, rank: int | None) -> None:
    if not re.fullmatch(r".+:\d+", address):
        raise InputError(f"JAX_COORDINATOR_ADDRESS is '{address}': give it as HOST:PORT")
    gpus = None
    if "SLURM_JOB_ID" in os.environ and not _is_under_mpirun():
        count = count or _slurm_tasks()
        gpus = _slurm_gpus()
    if count == 1:
        return
    try:
        jax.distributed.initialize(address, count, rank, local_device_ids=gpus)
    except ValueError as error:
        raise InputError(
            f"cannot join {address} ({error}): set JAX_NUM_PROCESSES, and on each host its "
            "JAX_PROCESS_ID from 0, or unset JAX_COORDINATOR_ADDRESS"
        ) from None


def _slurm_tasks() -> int:
    """How many processes `srun` started with this one. The allocation may have room for more."""
    in_step = "SLURM_STEP_NODELIST" in os.environ
    in_shell = "SLURM_PTY_PORT" in os.environ  # `srun --pty` gives one task the keyboard.
    if not in_step or in_shell or _is_under_mpirun():
        return 1
    return _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS") or 1


def _slurm_tasks_a_node() -> int:
    """On the fullest node, so that all tasks take equally many GPUs."""
    tasks = _slurm_tasks()
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE")  # such as "2(x3),1"
    if tasks > 1 and listed:
        return max(int(entry.partition("(")[0]) for entry in listed.split(","))
    return math.ceil(tasks / (_number("SLURM_STEP_NUM_NODES") or _number("SLURM_NNODES") or 1))


def _slurm_gpus() -> list[int] | None:
    """This task's share of the GPUs that it sees. None leaves it to JAX, which takes one."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    visible = list(range(len(listed.split(",")))) if listed else []
    tasks = _slurm_tasks_a_node()
    if tasks == 1:
        return visible  # To JAX an empty list means all.
    if not visible:
        return None
    on_node = _number("SLURM_GPUS_ON_NODE") or 0
    if "SLURM_GPUS_PER_TASK" in os.environ or len(visible) < max(tasks, on_node):
        return visible  # SLURM has dealt them out already.
    share = len(visible) // tasks
    first = share * (_number("SLURM_LOCALID") or 0)
    return visible[first : first + share]


def _require_one_command() -> None:
    """Tasks that each run their own experiment would mix up their batches and results."""
    from jax.experimental.multihost_utils import process_allgather

    command = np.frombuffer(hashlib.sha256(ascii(sys.argv[1:]).encode()).digest(), np.uint8)
    if (process_allgather(command) != command).any():
        raise InputError(
            "the tasks of this srun have different arguments: give all the same to share one job, "
            "or set JAX_NUM_PROCESSES=1 to run each alone"
        )


def _is_under_mpirun() -> bool:
    """Its processes inherit SLURM's variables from the step that started its daemons."""
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def _may_be_tpu_pod() -> bool:
    from jax._src import cloud_tpu_init

    platforms = os.environ.get("JAX_PLATFORMS") or "tpu"
    if "tpu" not in platforms or os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1":
        return False
    if hosts := os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES"):
        return "," in hosts or (_number("MEGASCALE_NUM_SLICES") or 1) > 1
    # On import JAX looked for TPU chips. Only with those does it ask the cloud for their peers.
    return cloud_tpu_init.running_in_cloud_tpu_vm


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise InputError(f"{variable} is '{text}': give a whole number")
    return int(text) if text else None
