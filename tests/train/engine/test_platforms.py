"""Which devices a process initializes."""

import tomllib
from importlib.metadata import metadata
from pathlib import Path

import pytest
from helpers import start_python, wait_for_exit

# Registers a backend that records its initialization, instead of the CUDA plugin.
RECORDING_BACKEND = """
import sys, jax.extend.backend
def create_client():
    print("accelerator initialized")
jax.extend.backend.register_backend_factory("accelerator", create_client, priority=-1)
from exemplax.launch.cli import main
main()
"""
GPU_OPTIONS = """
import contextlib, jax
from exemplax.train import ExemplaxError, fit
with contextlib.suppress(ExemplaxError):
    fit("missing")
print(jax.config.read("jax_cuda_visible_devices"), jax.config.read("jax_rocm_visible_devices"))
"""


def test_cuda_extras_name_extras_of_jax():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    for extra, jax_extra in {"cuda": "cuda13", "cuda12": "cuda12"}.items():
        assert project["optional-dependencies"][extra] == [f"jax[{jax_extra}]"]
        assert jax_extra in metadata("jax").get_all("Provides-Extra")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "device"), [("devices", "auto"), ("devices", "cpu"), ("evaluate", "cpu")]
)
def test_device_cpu_initializes_no_other_backend(command, device, photos):
    inputs = [Path(__file__).parents[1] / "format-1", photos] if command == "evaluate" else []
    arguments = [command, *inputs, "--device", device]
    output, _ = wait_for_exit(
        start_python("-c", RECORDING_BACKEND, *arguments, env={"JAX_PLATFORMS": ""})
    )
    assert ("accelerator initialized" in output) == (device == "auto")


@pytest.mark.slow
def test_separate_slurm_tasks_divide_node_gpus():
    environment = {
        "EXEMPLAX_HOSTS": "1",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
        "SLURM_STEP_TASKS_PER_NODE": "2",
        "SLURM_GPUS_ON_NODE": "4",
        "SLURM_NODEID": "0",
        "SLURM_LOCALID": "1",
    }
    stdout, _ = wait_for_exit(start_python("-c", GPU_OPTIONS, env=environment))
    assert stdout.split() == ["2,3", "2,3"]
