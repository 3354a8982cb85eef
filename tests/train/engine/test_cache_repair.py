import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from exemplax.train.engine.cache_repair import enable_cache_repair


@pytest.fixture
def cache_directory(tmp_path):
    options = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    previous = {name: getattr(jax.config, name) for name in options}
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    yield tmp_path
    for name, value in previous.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.parametrize("size", [0, 100])
def test_truncated_cache_entry_is_rewritten(cache_directory, size):
    def compute_double():
        return jax.jit(lambda x: 2 * x)(np.float32(3))

    enable_cache_repair()
    compute_double()
    (entry,) = cache_directory.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:size])
    assert compute_double() == 6
    assert entry.stat().st_size > size
