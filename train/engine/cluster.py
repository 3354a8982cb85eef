"""Joining the processes of a multi-host job, as its environment variables describe it.

A single-process run returns from these functions without importing JAX.
"""

import logging
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import TypedDict

from ..common.errors import ExemplaxError
from ..common.progress import logger

HEARTBEAT_TIMEOUT_SECONDS = 30
DETERMINISM_FLAG = "xla_gpu_exclude_nondeterministic_ops"

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_SLURM_PORTS = range(61_440, 65_536)
_GPU_ID = re.compile(r"\b\d+\b(?=,|$)|(?:GPU|MIG)-[^,]+")
_TASKS_PER_NODE = re.compile(r"(\d+)(?:\(x(\d+)\))?")  # "4(x2),1" is 4, 4 and 1


class DistributedArguments(TypedDict, total=False):
    """Keywords of `jax.distributed.initialize`."""

    coordinator_address: str
    coordinator_bind_address: str | None
    num_processes: int
    process_id: int
    cluster_detection_method: str
    local_device_ids: list[int]


@cache
def join_hosts() -> None:
    """Connect to the other hosts, if any, before any other use of JAX. Only host 0 then logs."""
    arguments = get_distributed_arguments(os.environ)
    if arguments is None:
        return

    import jax

    from .rendezvous import connect_hosts

    if not jax.distributed.is_initialized():
        jax.config.update("jax_enable_preemption_service", False)  # it would intercept SIGTERM
        try:
            jax.distributed.initialize(
                **arguments,
                heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
                shutdown_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
            )
        except (RuntimeError, ValueError) as error:
            raise ExemplaxError(f"Cannot join the other hosts: {error}") from None
    if jax.process_count() > 1:
        connect_hosts()
    if jax.process_index() > 0:
        logger.setLevel(logging.WARNING)


def request_determinism() -> None:
    """Make GPUs deterministic in a multi-host job, where programs cannot have compiler options.

    XLA reads its flags once, so call this before `join_hosts`.
    """
    if get_distributed_arguments(os.environ) is not None:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --{DETERMINISM_FLAG}=true"


def get_distributed_arguments(environment: Mapping[str, str]) -> DistributedArguments | None:
    """Return how to join the job that `environment` describes, or None for a single process."""
    address = environment.get("EXEMPLAX_COORDINATOR", "")
    host_count = environment.get("EXEMPLAX_HOSTS", "")
    host_index = environment.get("EXEMPLAX_HOST", "")
    if host_count == "1":
        return None
    if host_count == "tpu":  # JAX detects the pod
        return {}
    if not (address or host_count or host_index):
        return _get_slurm_arguments(environment)
    has_valid_index = (
        host_count.isdecimal() and host_index.isdecimal() and int(host_index) < int(host_count)
    )
    if not (has_valid_index and re.fullmatch(r".+:\d+", address)):
        raise ExemplaxError(
            "Set EXEMPLAX_COORDINATOR to the first host's NAME:PORT, EXEMPLAX_HOSTS to the number "
            "of hosts, and EXEMPLAX_HOST to this host's index, from 0."
        )
    return _get_explicit_arguments(address, int(host_count), int(host_index))


def _get_slurm_arguments(environment: Mapping[str, str]) -> DistributedArguments | None:
    task_count = int(environment.get("SLURM_STEP_NUM_TASKS", 1))
    if task_count == 1 or "SLURM_STEP_NODELIST" not in environment:
        return None
    arguments: DistributedArguments = {"cluster_detection_method": "slurm"}
    if environment["SLURM_STEP_NUM_NODES"] == "1":  # loopback opens no port to the network
        port = _SLURM_PORTS[int(environment["SLURM_JOB_ID"]) % len(_SLURM_PORTS)]
        task_index = int(environment["SLURM_PROCID"])
        arguments = _get_explicit_arguments(f"127.0.0.1:{port}", task_count, task_index)
    arguments["local_device_ids"] = get_allocated_gpus(environment) or [0]
    return arguments


def _get_explicit_arguments(address: str, host_count: int, host_index: int) -> DistributedArguments:
    is_loopback = address.rpartition(":")[0] in _LOOPBACK_NAMES
    return {
        "coordinator_address": address,
        "num_processes": host_count,
        "process_id": host_index,
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": address if is_loopback else None,
    }


def get_allocated_gpus(environment: Mapping[str, str]) -> list[int]:
    """Return the indices of the visible GPUs that belong to the SLURM task in `environment`.

    By default JAX would use only one GPU for each task.
    """
    gpu_ids = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES", "")
    gpu_count = len(_GPU_ID.findall(gpu_ids))
    visible_gpus = list(range(gpu_count))
    if "SLURM_STEP_TASKS_PER_NODE" not in environment:
        return visible_gpus

    task_counts: list[int] = []
    for count, repeats in _TASKS_PER_NODE.findall(environment["SLURM_STEP_TASKS_PER_NODE"]):
        task_counts += [int(count)] * int(repeats or 1)
    task_count = task_counts[int(environment["SLURM_NODEID"])]
    task_index = int(environment["SLURM_LOCALID"])
    node_gpu_count = max(task_count, int(environment.get("SLURM_GPUS_ON_NODE", 0)))
    if "SLURM_GPUS_PER_TASK" in environment or gpu_count < node_gpu_count:
        return visible_gpus  # SLURM has already divided them between the tasks
    start = task_index * gpu_count // task_count
    stop = (task_index + 1) * gpu_count // task_count
    return visible_gpus[start:stop]
