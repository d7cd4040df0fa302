"""Mocked launchers. Only the last test connects, and only to this machine."""

import os
import socket
import subprocess
import sys

import jax
import pytest
from jax._src import cloud_tpu_init

from bioml.runtime import cluster
from bioml.runtime.errors import InputError

LAUNCHERS = ("SLURM_", "TPU_", "OMPI_", "MEGASCALE_", "JAX_", "CUDA_", "ROCR_", "KUBERNETES_")
FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
BATCH_SCRIPT = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}
BY_HAND = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1", "JAX_NUM_PROCESSES": 2, "JAX_PROCESS_ID": 1}


def srun(tasks, a_node, rank=0, local=0):
    return BATCH_SCRIPT | {
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_STEP_TASKS_PER_NODE": a_node,
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": local,
    }


@pytest.fixture
def join(monkeypatch):
    """Join under these variables. Return the options of each call to JAX."""
    calls = []
    for name in [name for name in os.environ if name.startswith(LAUNCHERS)]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    monkeypatch.setattr(cluster, "_require_one_command", lambda: None)

    def join(variables, *, has_tpu=False):
        monkeypatch.setattr(cloud_tpu_init, "running_in_cloud_tpu_vm", has_tpu)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        cluster.join_hosts()
        return calls

    return join


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"KUBERNETES_SERVICE_HOST": "127.0.0.1"},
        BATCH_SCRIPT,
        srun(1, "1") | FOUR_GPUS,
        srun(1, "1") | {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1"},
        srun(4, "4") | {"SLURM_PTY_PORT": 1},
        srun(4, "4") | {"JAX_NUM_PROCESSES": 1},
        srun(2, "1(x2)") | {"OMPI_COMM_WORLD_SIZE": 8},
    ],
)
def test_a_lone_process_waits_for_nobody(variables, join):
    assert join(variables) == []


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        (srun(2, "1(x2)", rank=1) | FOUR_GPUS, [0, 1, 2, 3]),
        (srun(4, "2(x2)", rank=3, local=1) | FOUR_GPUS, [2, 3]),
        (srun(5, "4,1", rank=3, local=3) | FOUR_GPUS, [3]),
        (srun(4, "4", rank=3, local=3) | {"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        (srun(2, "2", local=1) | {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": 2}, [0, 1]),
        (srun(2, "2", local=1) | {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_ON_NODE": 4}, [0, 1]),
        (srun(2, "1(x2)") | FOUR_GPUS | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        (srun(1, "1") | FOUR_GPUS | BY_HAND, [0, 1, 2, 3]),
        (BY_HAND | FOUR_GPUS, None),
    ],
)
def test_every_gpu_goes_to_one_task(variables, gpus, join):
    assert [call["local_device_ids"] for call in join(variables)] == [gpus]


@pytest.mark.parametrize(
    ("variables", "joins"),
    [
        ({}, True),
        ({"TPU_WORKER_HOSTNAMES": "127.0.0.1,127.0.0.2"}, True),
        ({"TPU_WORKER_HOSTNAMES": "localhost", "MEGASCALE_NUM_SLICES": 2}, True),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, False),
        ({"TPU_PROCESS_BOUNDS": "1,1,1"}, False),
        ({"JAX_PLATFORMS": "cpu"}, False),
    ],
)
def test_a_tpu_pod_is_left_to_jax(variables, joins, join):
    assert join(variables, has_tpu=True) == ([{}] if joins else [])


@pytest.mark.parametrize("name", ["JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"])
def test_a_mistyped_variable_is_named(name, join):
    with pytest.raises(InputError, match=f"{name} is 'first'"):
        join(BY_HAND | {name: "first"})


TASK = """
import sys, jax
from bioml.runtime import cluster
from bioml.runtime.errors import InputError
cluster.join_hosts()
print(jax.process_index(), jax.process_count(), jax.config.values["jax_cuda_visible_devices"])
sys.argv.append(str(jax.process_index()))
try:
    cluster._require_one_command()
except InputError:
    print("refused")
"""


def test_two_tasks_of_srun_find_each_other_and_keep_all_gpus():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    plain = {name: text for name, text in os.environ.items() if not name.startswith(LAUNCHERS)}
    local = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COORDINATOR_PORT": port,
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }
    tasks = []
    try:
        for rank in range(2):
            mocked = {name: str(value) for name, value in (srun(2, "1(x2)", rank) | local).items()}
            command = [sys.executable, "-c", TASK]
            tasks.append(subprocess.Popen(command, env=plain | mocked, stdout=subprocess.PIPE))
        printed = [task.communicate(timeout=120)[0].decode().splitlines()[-2:] for task in tasks]
    finally:
        for task in tasks:
            task.kill()
    assert printed == [["0 2 all", "refused"], ["1 2 all", "refused"]]
