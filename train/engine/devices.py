"""Device selection, data placement and compiler options. No other module configures devices."""

import math
import os
import platform
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jaxtyping import Float, PyTree

from ...models.kernels.compute import AttentionImplementation, Compute
from ..common.allocator import configure_allocator
from ..common.cache import MAX_CACHE_BYTES, get_cache_directory
from ..common.errors import ExemplaxError, format_count
from ..config.settings import Device, Precision
from .cache_repair import enable_cache_repair
from .cluster import DETERMINISM_FLAG, get_allocated_gpus

CompilerOptions = dict[str, str | bool | int]

AXIS = "devices"
CUDA_12_HINT = ' For a GPU older than Turing or a driver below 580, install ".[cuda12]".'
SIMULATE_ACCELERATOR = "EXEMPLAX_SIMULATE_ACCELERATOR"  # 1: CPU devices take the accelerator path

# Only oneDNN uses a CPU's bfloat16 instructions for convolution.
_HAS_ONEDNN = platform.machine() == "x86_64"
_CPU_OPTIONS: CompilerOptions = {
    "xla_cpu_prefer_vector_width": 512,
    # This pass would remove the layers' optimization barriers before fusion.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
_ONEDNN_OPTIONS: CompilerOptions = {
    "xla_cpu_use_onednn": True,
    "xla_cpu_experimental_onednn_custom_call": True,
}


@dataclass(frozen=True)
class Runtime:
    """The devices of all hosts, and the arithmetic to use on them.

    Attributes:
        devices: The `jax.Device` objects, in the order of the mapped axis.
        precision: The dtype of activations.
        has_convolutions: Whether the model has any. If not, XLA's matrix products beat oneDNN's.
        deterministic: Whether a GPU uses only kernels whose results are reproducible.
    """

    devices: tuple[Any, ...]
    precision: Precision
    has_convolutions: bool = True
    deterministic: bool = False

    @classmethod
    def select(cls, device: Device = "auto", precision: Precision = "auto") -> Runtime:
        """Return all devices of the platform `device`, with `precision` resolved for them.

        Raises:
            ExemplaxError: JAX cannot use that platform, or cannot use every GPU from SLURM.
        """
        try:
            devices = tuple(jax.devices(None if device == "auto" else device))
        except RuntimeError as error:
            extra = "tpu" if device == "tpu" else "cuda"
            raise ExemplaxError(
                f"JAX cannot use the device {device!r}: {error}\nInstall its driver and "
                f'`pip install ".[{extra}]"` in the checkout, or pass --device cpu.'
                + (CUDA_12_HINT if extra == "cuda" else "")
            ) from None
        if device != "cpu" and "SLURM_JOB_ID" in os.environ:
            _require_allocated_gpus(cls(devices, precision))
        if precision == "auto":
            precision = "bfloat16" if _has_bfloat16(devices[0]) else "float32"
        return cls(devices, precision)

    @property
    def is_cpu(self) -> bool:
        """Whether to take the CPU code paths, which a simulated accelerator does not."""
        return self.devices[0].platform == "cpu" and os.environ.get(SIMULATE_ACCELERATOR) != "1"

    @property
    def compute(self) -> Compute:
        """The dtype and the kernels that the layers use on these devices."""
        dtype = jnp.dtype(self.precision)
        if not self.is_cpu:
            attention = self._get_attention_implementation()
            return Compute(dtype, accelerator=True, attention=attention, max_scan_size=sys.maxsize)
        # oneDNN needs per-program compiler options, which a multi-host job cannot have.
        can_use_onednn = self.precision == "bfloat16" and _HAS_ONEDNN and jax.process_count() == 1
        return Compute(dtype, cpu_kernels=True, onednn=can_use_onednn and self.has_convolutions)

    def _get_attention_implementation(self) -> AttentionImplementation | None:
        device = self.devices[0]
        if device.platform == "cpu":
            return "xla"
        has_cudnn = "cuda" in device.client.platform_version and _has_bfloat16(device)
        # The backward pass of cuDNN's attention accumulates with atomic additions.
        return "cudnn" if has_cudnn and not self.deterministic else None

    @property
    def compiler_options(self) -> CompilerOptions:
        """The XLA options for a model's programs. A multi-host job cannot have any."""
        if jax.process_count() > 1:
            return {}
        if self.devices[0].platform == "gpu":
            return {DETERMINISM_FLAG: True} if self.deterministic else {}
        if not self.is_cpu:
            return {}
        return _CPU_OPTIONS | (_ONEDNN_OPTIONS if self.compute.onednn else {})

    @property
    def memory_limit(self) -> float:
        """The bytes that JAX may allocate on each device; infinite where the backend sets none."""
        memory_stats = [device.memory_stats() or {} for device in self.local.devices]
        return min(stats.get("bytes_limit", math.inf) for stats in memory_stats)

    @property
    def without_convolutions(self) -> Runtime:
        """This runtime for a model without convolutions."""
        return replace(self, has_convolutions=False)

    @property
    def local(self) -> Runtime:
        """This runtime with only this host's devices."""
        return replace(self, devices=tuple(self.devices[index] for index in self.local_indices))

    @property
    def local_indices(self) -> list[int]:
        """The indices in `devices` of this host's devices."""
        host = jax.process_index()
        return [index for index, device in enumerate(self.devices) if device.process_index == host]

    def __str__(self) -> str:
        hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        devices = format_count(len(self.devices), f"{self.devices[0].device_kind} device")
        return f"{devices}{hosts}, {self.precision}"

    def replicate[T](self, tree: T) -> T:
        """Return `tree` replicated on this host's devices."""
        return jax.device_put(tree, self._get_sharding())

    def shard[T](self, tree: T) -> T:
        """Start transferring each leading row of `tree` to one of this host's accelerators.

        On a CPU, `tree` holds NumPy arrays, which a compiled call reads in place.
        """
        return tree if self.is_cpu else jax.device_put(tree, self._get_sharding(AXIS))

    def snapshot[T](self, tree: T) -> T:
        """Return a copy of `tree` that survives donation. An accelerator's stays on the devices."""
        if self.is_cpu:
            return to_host(tree)
        # A transfer to more devices keeps the source's buffer, whatever `may_alias` says.
        return jax.device_put(self.replicate(tree), self._get_sharding(), may_alias=False)

    def _get_sharding(self, *axes: str) -> jax.NamedSharding:
        mesh = jax.sharding.Mesh(np.array(self.local.devices), (AXIS,))
        return jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))

    def tile_flags(self, flags: Sequence[bool]) -> Float[np.ndarray, "local_devices flags"]:
        """Return one row of `flags` for each of this host's devices, for a step to sum."""
        return np.tile(np.array(flags, np.float32), (len(self.local_indices), 1))

    def with_matmul_precision[Result](
        self, function: Callable[..., Result]
    ) -> Callable[..., Result]:
        """Wrap `function` so that float32 matrix products keep their full precision.

        By default accelerators round them to fewer bits. A CPU never does, and there the setting
        makes a product with one row 20 times slower.
        """
        needs_highest = self.precision == "float32" and not self.is_cpu

        def call_with_precision(*arguments: object) -> Result:
            with jax.default_matmul_precision("highest" if needs_highest else None):
                return function(*arguments)

        return call_with_precision

    def pmap(
        self,
        function: Callable[..., PyTree],
        *,
        in_axes: int | Sequence[int | None] = 0,
        out_axes: int | None = 0,
        donate_argnums: int | Sequence[int] = (),
    ) -> MappedFunction:
        """Return `jax.pmap` of `function` over `AXIS`, with this runtime's compiler options."""
        mapped = jax.pmap(
            self.with_matmul_precision(function),
            AXIS,
            devices=self.devices,
            in_axes=in_axes,
            out_axes=out_axes,
            donate_argnums=donate_argnums,
        )
        return MappedFunction(mapped, self.compiler_options)


class MappedFunction:
    """The `jax.pmap` result `mapped`, compiled with `options`.

    They are not set process-wide, because they would slow other programs down.
    """

    def __init__(self, mapped: Any, options: CompilerOptions) -> None:
        self._mapped = mapped
        self._options = options
        self._programs: dict[Hashable, jax.stages.Compiled] = {}

    def __call__(self, *arguments: PyTree) -> PyTree:
        if jax.process_count() > 1:  # only this converts between host-local and global arrays
            return self._mapped(*arguments)
        return self._get_program(*arguments)(*arguments)

    def measure_memory(self, *arguments: PyTree) -> int:
        """Return the bytes that the compiler plans on each device for a call with `arguments`."""
        stats = self._get_program(*arguments).memory_analysis()
        assert stats is not None
        return (
            stats.argument_size_in_bytes
            + stats.output_size_in_bytes
            - stats.alias_size_in_bytes
            + stats.temp_size_in_bytes
        )

    def _get_program(self, *arguments: PyTree) -> jax.stages.Compiled:
        signature = get_signature(arguments)
        if signature not in self._programs:
            self._programs[signature] = self._mapped.lower(*arguments).compile(self._options)
        return self._programs[signature]


def get_signature(tree: PyTree) -> Hashable:
    """Return the structure and shapes of `tree`, which select a compiled program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple([leaf.shape for leaf in leaves])


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is XLA's report of a failed allocation."""
    return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()


@contextmanager
def report_out_of_memory(get_remedy: Callable[[], str]) -> Iterator[None]:
    """Replace XLA's allocation error by one message, which ends with `get_remedy()`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise ExemplaxError(
            f"Out of device memory. Stop other programs on the device, or {get_remedy()}"
        ) from None


def _require_allocated_gpus(runtime: Runtime) -> None:
    usable_count = sum(device.platform == "gpu" for device in runtime.local.devices)
    allocated_count = len(get_allocated_gpus(os.environ))
    if usable_count < allocated_count:
        raise ExemplaxError(
            f"SLURM gave this task {format_count(allocated_count, 'GPU')}, and JAX can use "
            f'{usable_count}. Install the driver and `pip install ".[cuda]"` in the checkout, or '
            f"pass --device cpu.{CUDA_12_HINT}"
        )


def _has_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    # Only a GPU has this attribute.
    major = str(getattr(device, "compute_capability", "8")).partition(".")[0]
    return not major.isdigit() or int(major) >= 8  # NVIDIA from Ampere on, AMD and TPUs


@cache
def configure_process() -> None:
    """Set up the compilation cache and the allocator. Importing Exemplax changes neither."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        compilation_cache.reset_cache()
    enable_cache_repair()
    configure_allocator()


def to_host[T](tree: T) -> T:
    """Return a NumPy copy of `tree`. Unlike a view of a CPU buffer, it survives donation."""
    return jax.tree.map(np.array, tree)
