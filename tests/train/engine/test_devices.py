import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp

from exemplax.train.engine.cluster import DETERMINISM_FLAG, request_determinism
from exemplax.train.engine.devices import Runtime


def test_deterministic_setting_sets_gpu_compiler_options():
    gpu = SimpleNamespace(platform="gpu", client=SimpleNamespace(platform_version="cuda 13000"))
    default = Runtime((gpu,), "bfloat16")
    deterministic = Runtime((gpu,), "bfloat16", deterministic=True)
    assert default.compute.attention == "cudnn"
    assert deterministic.compute.attention is None
    assert DETERMINISM_FLAG not in default.compiler_options
    assert deterministic.compiler_options[DETERMINISM_FLAG]
    jax.jit(jnp.sin).lower(1.0).compile(deterministic.compiler_options)  # XLA accepts them


def test_request_determinism_appends_xla_flag_on_multiple_hosts(monkeypatch):
    monkeypatch.setenv("EXEMPLAX_HOSTS", "tpu")  # any multi-host job
    monkeypatch.setenv("XLA_FLAGS", "--given")
    request_determinism()
    assert os.environ["XLA_FLAGS"] == f"--given --{DETERMINISM_FLAG}=true"
