import jax
import pytest

from exemplax.train.engine.devices import configure_process


@pytest.fixture(scope="module", autouse=True)
def compilation_cache():
    """Enable the persistent cache for tests that call the engine without the runner."""
    configure_process()


@pytest.fixture(scope="module")
def unoptimized_programs():
    """Skip LLVM's optimizations, here and in child processes: these programs run a few times."""
    previous = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        yield
    jax.config.update("jax_disable_most_optimizations", previous)
