"""The entry point: its commands, its lazy imports, its standard streams and its validation."""

import subprocess
import sys

import pytest
from helpers import start_command, start_python, wait_for_exit

from exemplax.launch.cli import app

LAZY_IMPORT_PROGRAM = """
import sys
from exemplax.launch.cli import run_cli

def assert_status(status, command):
    assert run_cli(command.split()) == status, command

for command in ("--help", "finetune --help", "models", "recipes", "reproduce"):
    assert_status(0, command)
assert_status(2, "unknown")
assert not {"jax", "numpy", "pyarrow"} & sys.modules.keys()

assert_status(0, "embed words.vec --text cat --out vectors.npy")
assert_status(0, "evaluate words.vec pairs.tsv")
assert_status(0, "similar words.vec cat")
assert_status(2, "predict words.vec --text cat --out tags.conll")
assert "jax" not in sys.modules

import jax
initial_config = dict(jax.config.values)
import exemplax.train.tasks.images.job
assert initial_config.items() <= jax.config.values.items()
assert not {"torch", "tensorflow"} & sys.modules.keys()
"""


def test_app_has_documented_commands():
    expected = """
        demo models recipes devices check pack train finetune evaluate predict rerank embed generate
        similar explain export sweep compare submit fetch reproduce cache
    """
    assert [name for name in app if not name.startswith("-")] == expected.split()


@pytest.mark.slow
def test_help_and_word_vectors_import_no_jax_and_imports_keep_jax_config(tmp_path):
    (tmp_path / "words.vec").write_text("3 2\ncat 1 0\ndog 1 1\ncar 0 1\n")
    (tmp_path / "pairs.tsv").write_text("cat\tdog\t9\ncat\tcar\t1\n")
    stdout, _ = wait_for_exit(start_python("-c", LAZY_IMPORT_PROGRAM, cwd=tmp_path))
    assert "resnet152" in stdout


@pytest.mark.slow
def test_missing_accelerator_error_names_extra(photos):
    process = start_command("train", photos, "--model", "resnet18", "--device", "gpu")
    _, stderr = wait_for_exit(process, 2)
    assert "[cuda]" in stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "status", "line_count"),
    [(">&-", 2, 1), (">/dev/full", 2, 1), ("2>&- <&-", 0, 0)],
)
def test_unwritable_stream_gives_one_error(redirection, status, line_count):
    script = f'"$0" -m exemplax.launch cache {redirection}'
    result = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert result.returncode == status
    assert result.stderr.count("Error: ") == len(result.stderr.splitlines()) == line_count
