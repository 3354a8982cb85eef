# pyright: reportMissingImports=false
"""The device and the precision of the PyTorch jobs."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_HAS_BFLOAT16 = (
    torch.cuda.is_bf16_supported(including_emulation=False)
    if DEVICE == "cuda"
    else torch.cpu._is_avx512_bf16_supported()
)
# Emulated, bfloat16 is several times slower than float32.
FASTEST_DTYPE = torch.bfloat16 if _HAS_BFLOAT16 else torch.float32


def autocast(tuned: bool) -> AbstractContextManager[None]:
    """Return a context that computes in bfloat16, if `tuned` is set and the hardware has it."""
    return torch.autocast(DEVICE, torch.bfloat16, enabled=tuned and _HAS_BFLOAT16)


def move_to_device[T: (torch.Tensor, torch.nn.Module)](value: T, tuned: bool) -> T:
    """Return `value` on `DEVICE`. With `tuned`, its layout is channels-last."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    return value.to(DEVICE, memory_format=layout)


def compile_on_gpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` compiled for a GPU, or unchanged on a CPU."""
    return torch.compile(function) if DEVICE == "cuda" else function


def read_clock() -> float:
    """Return `time.perf_counter()` once the device has finished its queued work."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def disable_cudnn_attention() -> None:
    """For batches of varying lengths, since cuDNN builds a new plan for each shape."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def describe_device() -> dict[str, str | bool]:
    """Return the PyTorch version, the name of the device, and whether gensim is installed."""
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    return {"version": torch.__version__, "device": device, "has_gensim": bool(find_spec("gensim"))}
