"""How a process that SLURM started finds its GPUs and joins the other hosts."""

import os

import jax
import pytest

from exemplax.train import ExemplaxError, fit
from exemplax.train.engine.cluster import get_distributed_arguments, join_hosts
from exemplax.train.engine.devices import Runtime

ALL_GPUS = "0,1,2,3,4,5,6,7"


def create_task_environment(tasks_per_node, local_id, visible_devices, **slurm_variables):
    """Return the environment of a task on the second of two nodes with 8 GPUs each."""
    variables = {
        "STEP_NUM_TASKS": 2 * tasks_per_node,
        "STEP_TASKS_PER_NODE": f"{tasks_per_node}(x2)",
        "STEP_NUM_NODES": 2,
        "STEP_NODELIST": "n[1-2]",
        "NODEID": 1,
        "LOCALID": local_id,
        "GPUS_ON_NODE": 8,
        **slurm_variables,
    }
    environment = {f"SLURM_{name}": str(value) for name, value in variables.items()}
    return environment | {"CUDA_VISIBLE_DEVICES": visible_devices}


@pytest.mark.parametrize(
    ("environment", "expected_device_ids"),
    [
        (create_task_environment(1, 0, ALL_GPUS), list(range(8))),
        (create_task_environment(8, 5, ALL_GPUS), [5]),
        (create_task_environment(2, 1, ALL_GPUS), [4, 5, 6, 7]),
        (create_task_environment(8, 5, "5"), [0]),
        (create_task_environment(8, 5, "GPU-8932f937-d72c-4106", GPUS_ON_NODE=1), [0]),
        (create_task_environment(2, 1, "4,5,6,7", GPUS_ON_NODE=4, GPUS_PER_TASK=4), [0, 1, 2, 3]),
    ],
)
def test_each_allocated_gpu_is_assigned_to_one_task(environment, expected_device_ids):
    assert get_distributed_arguments(environment) == {
        "cluster_detection_method": "slurm",
        "local_device_ids": expected_device_ids,
    }


def test_single_process_joins_no_cluster():
    assert (
        get_distributed_arguments({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8"}) is None
    )  # a batch script's shell
    assert (
        get_distributed_arguments(create_task_environment(8, 5, ALL_GPUS) | {"EXEMPLAX_HOSTS": "1"})
        is None
    )


def test_missing_coordinator_is_rejected():
    with pytest.raises(ExemplaxError, match="EXEMPLAX_COORDINATOR"):
        get_distributed_arguments({"EXEMPLAX_HOSTS": "2", "EXEMPLAX_HOST": "1"})


def test_unavailable_gpu_is_rejected_before_reading_data(monkeypatch):
    if Runtime.select().devices[0].platform == "gpu":
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(ExemplaxError, match=r"\[cuda\]"):
        fit("no such directory", model="lenet", device="gpu")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(ExemplaxError, match="2 GPUs"):
        Runtime.select()


def test_join_hosts_passes_gpus_and_disables_preemption_service(monkeypatch):
    options = {}
    monkeypatch.setattr(os, "environ", create_task_environment(8, 5, ALL_GPUS))
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", options.update)
    join_hosts.__wrapped__()
    assert options["jax_enable_preemption_service"] is False  # the trainer handles SIGTERM
    assert options["local_device_ids"] == [5]
