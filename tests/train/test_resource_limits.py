"""Oversized files are rejected without being read, and caches stay within their limits."""

import json
import os
import shutil

import pytest
from helpers import start_python, wait_for_exit
from sentences import write_bert

from exemplax.train import ExemplaxError, check, load
from exemplax.train.common import cache

# Compiles one program into the cache that a run would use.
COMPILE_SCRIPT = """
import jax
from exemplax.train.engine.devices import configure_process

configure_process()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x + 1)(1)
"""


def extend_sparse_file(path, size):
    """Extend or create `path` with `size` bytes in total, which occupy no disk space."""
    with path.open("ab") as file:
        file.truncate(size)
    return path


def test_check_rejects_oversized_table(tmp_path):
    with pytest.raises(ExemplaxError, match=r"table\.csv.*1,024 MB"):
        check(extend_sparse_file(tmp_path / "table.csv", 2**30 + 1))


@pytest.mark.parametrize("name", ["config.json", "vocab.txt"])
def test_load_rejects_oversized_metadata_file(tmp_path, name):
    extend_sparse_file(write_bert(tmp_path / "bert") / name, 2**28 + 1)
    with pytest.raises(ExemplaxError, match=f"{name}.*256 MB"):
        load(tmp_path / "bert")


def test_load_rejects_oversized_safetensors_header(tmp_path):
    path = write_bert(tmp_path / "bert") / "model.safetensors"
    path.write_bytes((2**30).to_bytes(8, "little") + b"{")
    extend_sparse_file(path, 2**31)
    with pytest.raises(ExemplaxError, match=r"bert.*too large"):  # the words of safetensors
        load(tmp_path / "bert")


def test_load_rejects_excessive_layer_count(finished, tmp_path):
    directory = shutil.copytree(finished.path / "checkpoints" / "best", tmp_path / "model")
    card = json.loads((directory / "model.json").read_text())
    card["options"]["depths"][0] = 10**9
    (directory / "model.json").write_text(json.dumps(card))
    (directory / "checksums.json").unlink()
    with pytest.raises(ExemplaxError, match="1,000 layers"):
        load(directory)


def test_cache_trimming_and_clearing_keep_unrelated_files(exemplax, tmp_path, monkeypatch):
    monkeypatch.setenv("EXEMPLAX_CACHE_DIR", str(tmp_path))
    directory = tmp_path / "tfds"
    directory.mkdir()
    cache_files = [directory / f"{age:016x}.npy" for age in range(3)]
    for age, path in enumerate(cache_files):
        os.utime(extend_sparse_file(path, 10**9), (0, 100 - age))
    unrelated_file = directory / "notes.txt"
    unrelated_file.write_text("unrelated")
    cache.trim_cache("tfds")
    assert set(directory.iterdir()) == {*cache_files[:2], unrelated_file}
    assert "2,000 MB" in exemplax("cache")
    assert "2,000 MB" not in exemplax("cache", "--clear")
    assert list(directory.iterdir()) == [unrelated_file]


@pytest.mark.slow
def test_cache_clear_deletes_compiled_programs(exemplax, tmp_path, monkeypatch):
    monkeypatch.setenv("EXEMPLAX_CACHE_DIR", str(tmp_path))
    wait_for_exit(start_python("-c", COMPILE_SCRIPT))
    assert list(tmp_path.glob("compiled/[!.]*"))
    exemplax("cache", "--clear")
    assert not list(tmp_path.glob("compiled/[!.]*"))


@pytest.mark.parametrize("open_path", [check, load])
def test_permission_error_is_not_reported_as_missing_path(tmp_path, monkeypatch, open_path):
    original_stat = os.stat

    def stat_with_denied_directory(path, **options):  # file modes do not restrict root
        if "/locked" in str(path):
            raise PermissionError(13, "Permission denied", str(path))
        return original_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat_with_denied_directory)
    with pytest.raises(PermissionError):
        open_path(tmp_path / "locked" / "photos")
