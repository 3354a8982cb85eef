import ctypes
import gc
import os
import platform
import shutil
import time
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# These precede JAX's start. Most tests use one of the devices, and tests of sharding use more.
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
if shutil.which("nvidia-smi"):  # a GPU would round float32 products, and keep all its memory
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

# The peers' HTTP client overflows on a timeout of over 25 days, which Exemplax limits by itself.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

MAX_MEMORY_MAPS = 30_000  # each compiled kernel takes some, and Linux allows a process 65,530

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that all workers of this test run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(shared_directory):
    """One compilation cache for this test run, its workers and their child processes."""
    os.environ["EXEMPLAX_CACHE_DIR"] = str(shared_directory / "cache")


@pytest.fixture(scope="session", autouse=True)
def one_device():
    from helpers import use_devices

    with pytest.MonkeyPatch.context() as patch:
        use_devices(patch, 1)
        yield


def release_memory():
    """Drop compiled programs only near the limit on memory maps, since later tests reuse them."""
    import jax

    maps_path = Path("/proc/self/maps")
    if maps_path.exists() and maps_path.read_bytes().count(b"\n") > MAX_MEMORY_MAPS:
        jax.clear_caches()
        gc.collect()
    if platform.libc_ver()[0] == "glibc":  # training configures it to retain freed memory
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture(autouse=True)
def release_memory_after_test():
    start_time = time.monotonic()
    yield
    if time.monotonic() - start_time > 0.5:  # a shorter test has compiled little
        release_memory()


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("EXEMPLAX_TEST_DATA")):
        pytest.skip("needs real images and the network: set EXEMPLAX_TEST_DATA")
    return Path(directory)


@pytest.fixture
def peer_python():
    if not (python := os.environ.get("EXEMPLAX_PEER_PYTHON")):
        pytest.skip("needs a Python with the other libraries: set EXEMPLAX_PEER_PYTHON")
    return Path(python)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Lines on three topics. Tests must not modify it."""
    from helpers import create_topic_lines

    file = tmp_path_factory.mktemp("text") / "topics.txt"
    file.write_text("\n".join(create_topic_lines()) + "\n", "utf-8")
    return file


@pytest.fixture(scope="session")
def vector_run(corpus, tmp_path_factory):
    """The run of a model of words on `corpus`, by name. Tests must not modify it."""
    from exemplax.train import fit

    @cache
    def train_vectors(model, **settings):
        out = tmp_path_factory.mktemp("runs") / model
        return fit(corpus, model=model, dim=16, sample=0, epochs=20, out=out, **settings)

    return train_vectors


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three class directories of 20 images. Tests must not modify them."""
    from helpers import write_photos

    return write_photos(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny ResNet with random weights, saved as transformers would."""
    from torch_style import write_transformers_checkpoint

    return write_transformers_checkpoint(tmp_path_factory.mktemp("checkpoint") / "tiny")


@pytest.fixture(scope="session")
def finished(photos, checkpoint, tmp_path_factory):
    """A linear probe fitted to `photos`. Tests must not modify it."""
    from exemplax.train import finetune

    out = tmp_path_factory.mktemp("runs") / "head"
    return finetune(photos, source=checkpoint, strategy="head", out=out)


@pytest.fixture
def exemplax(capsys, tmp_path, monkeypatch):
    from exemplax.launch.cli import run_cli

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        """Return the standard output or, for a failure, the last line of standard error."""
        exit_status = run_cli([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_status == status, err
        return out if status == 0 else err.splitlines()[-1]

    return run_command
