"""Restricting the devices that JAX initializes in this process. It must precede any use of JAX."""

import os
import sys

from ..config.settings import Device
from .cluster import get_allocated_gpus

_is_command_line = False


def mark_command_line_process() -> None:
    """Record that this process runs one command, so no other code needs a device."""
    global _is_command_line
    _is_command_line = True


def restrict_devices(device: Device) -> None:
    """Hide the devices that a process with this `device` setting must not allocate on.

    JAX initializes every installed backend at its first use, and cannot add one later. So
    `device="cpu"` disables the others only on the command line: a Python program may still need
    them.
    """
    if device == "cpu" and _is_command_line:
        os.environ["JAX_PLATFORMS"] = "cpu"  # read when JAX is imported
        if "jax" in sys.modules:
            sys.modules["jax"].config.update("jax_platforms", "cpu")
    elif os.environ.get("EXEMPLAX_HOSTS") == "1" and "SLURM_STEP_TASKS_PER_NODE" in os.environ:
        _select_gpus(get_allocated_gpus(os.environ))


def _select_gpus(gpu_indices: list[int]) -> None:
    """Set the options that `jax.distributed.initialize` sets from its `local_device_ids`."""
    if not gpu_indices:
        return

    import jax

    for option in ("jax_cuda_visible_devices", "jax_rocm_visible_devices"):
        jax.config.update(option, ",".join(map(str, gpu_indices)))
