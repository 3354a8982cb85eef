"""Processes and directories that must not outlive a stopped command."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from exemplax.train import export
from exemplax.train.api import pack
from exemplax.train.common.locks import OutputLockedError
from exemplax.train.common.staging import create_staging_directory
from exemplax.train.engine import signals

CHILD_PROGRAM = """
import signal
from exemplax.launch.cluster.supervision import stop_with_parent
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
stop_with_parent()
print("started", flush=True)
print("terminated" if signal.sigtimedwait([signal.SIGTERM], 120) else "orphaned")
"""
PARENT_PROGRAM = """
import sys
from exemplax.launch.cluster.supervision import run_child
run_child([sys.executable, "-c", sys.argv[1]], sys.stdout.buffer)
"""
KILLED_PROGRAM = """
import os, signal, sys
from pathlib import Path
from exemplax.train.common.staging import create_staging_directory
with create_staging_directory(Path(sys.argv[1])) as directory:
    (directory / "data").write_text("unfinished")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
def test_child_is_terminated_with_parent(signal_number):
    command = [sys.executable, "-c", PARENT_PROGRAM, CHILD_PROGRAM]
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # pytest may be under nohup
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        signal.signal(signal.SIGHUP, previous_handler)
        assert parent.stdout.readline() == b"started\n"
        parent.send_signal(signal_number)
        assert parent.stdout.read() == b"terminated\n"


def test_ignored_sighup_stays_ignored():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with signals.defer_signals():
            signal.raise_signal(signal.SIGHUP)
            assert signals.get_pending_signal() == 0
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


@pytest.mark.slow
@pytest.mark.parametrize("next_name", ["killed[1]", "other"])
def test_next_pack_removes_abandoned_staging_directory(photos, tmp_path, next_name):
    subprocess.run([sys.executable, "-c", KILLED_PROGRAM, tmp_path / "killed[1]"])
    assert list(tmp_path.glob(".*.partial/data"))
    pack(photos, out=tmp_path / next_name, side=8)
    assert [path.name for path in tmp_path.iterdir()] == [next_name]


def test_staging_directory_in_use_is_locked_and_kept(photos, finished, tmp_path):
    out = tmp_path / "out"
    with ThreadPoolExecutor(1) as pool, create_staging_directory(out) as directory:
        pool.submit(pack, photos, out=tmp_path / "other", side=8).result()
        assert directory.exists()
        with pytest.raises(OutputLockedError):
            pool.submit(pack, photos, out=out).result()
        with pytest.raises(OutputLockedError):
            pool.submit(export, finished.path, format="exemplax", out=out).result()
