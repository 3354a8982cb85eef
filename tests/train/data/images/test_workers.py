"""Loading in worker processes gives what threads give, and fails without hanging."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import create_scene, start_python
from PIL import Image

from exemplax.train import Augment, ExemplaxError, Settings, check, pack
from exemplax.train.data.images import workers
from exemplax.train.tasks.images import batches as image_batches
from exemplax.train.tasks.images.batches import ImageBatches

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux" or workers.CPU_COUNT < 2, reason="threads are used"),
]
# Uses the pool after a signal that it handles, as a trainer does while it saves a checkpoint.
POOL_OWNER = """
import os, signal, sys
from exemplax.train.data.images.workers import get_worker_pool

pool = get_worker_pool(start=True)
pool.call_function(os.getpid)
signal.signal(signal.SIGTERM, lambda *_: None)
print("ready", flush=True)
sys.stdin.read()
pool.call_function(os.getpid)
"""
SETTINGS = Settings(batch_size=140, steps=100, augment=Augment(crop=0.3))
ROWS = np.arange(140)
TRAINER = """
import sys
from helpers import TinyNet
from exemplax.train import fit

fit(sys.argv[1], out=sys.argv[2], model=TinyNet, stream=True,
    image_size=16, batch_size=16, steps=10**6, save_seconds=1)
"""


@pytest.fixture(scope="module")
def pool():
    return workers.get_worker_pool(start=True)


@pytest.fixture
def jpeg_directory(tmp_path):
    for index in range(30):
        (directory := tmp_path / "photos" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(create_scene(index, (90 + index, 100))).save(directory / f"{index}.jpg")
    return tmp_path / "photos"


def assert_workers_match_threads(monkeypatch, data, settings=SETTINGS, **options):
    in_workers = ImageBatches(data, settings, **options)
    first, second = in_workers(0, ROWS), in_workers(1, ROWS)  # two live buffers
    assert in_workers._pool is not None
    monkeypatch.setattr(image_batches, "MIN_IMAGES_FOR_WORKERS", np.inf)
    for step, actual in enumerate((first, second)):
        expected = ImageBatches(data, settings, **options)(step, ROWS)
        np.testing.assert_array_equal(actual.pixels, expected.pixels)
        np.testing.assert_array_equal(actual.targets, expected.targets)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.mark.parametrize("kind", ["files", "pack", "raw pack"])
def test_workers_match_threads(pool, jpeg_directory, tmp_path, monkeypatch, kind):
    source = jpeg_directory
    if kind != "files":
        source = pack(source, out=tmp_path / "packed", raw=kind == "raw pack")
    data = check(source, stream=True, image_size=32)
    assert_workers_match_threads(monkeypatch, data, on_accelerator=True)


def test_workers_replace_unreadable_image(pool, jpeg_directory, monkeypatch, capsys):
    data = check(jpeg_directory, stream=True, image_size=32)
    broken = data.examples[data.train[0]]
    broken.source.write_bytes(broken.source.read_bytes()[:700])
    assert_workers_match_threads(monkeypatch, data)
    assert broken.name in capsys.readouterr().err


def test_custom_augment_runs_in_this_process(pool, jpeg_directory, monkeypatch):
    process_ids = set()

    def add_noise(pixels, rng):
        process_ids.add(os.getpid())
        return pixels // 2 + rng.integers(100, size=pixels.shape, dtype=np.uint8)

    settings = Settings(batch_size=140, steps=100, own=type(SETTINGS.own)(augment=add_noise))
    data = check(jpeg_directory, stream=True, image_size=32)
    assert_workers_match_threads(monkeypatch, data, settings, on_accelerator=True)
    assert process_ids == {os.getpid()}


def test_daemonic_process_starts_no_workers(monkeypatch):
    monkeypatch.setattr(workers, "_pools", set())
    monkeypatch.setattr(workers, "current_process", lambda: SimpleNamespace(daemon=True))
    assert workers.get_worker_pool(start=True) is None


def test_first_pass_in_workers_matches_threads(pool, jpeg_directory, monkeypatch):
    (jpeg_directory / "0" / "broken.jpg").write_bytes(b"no")
    monkeypatch.chdir(jpeg_directory.parent)  # the workers started elsewhere
    actual = check("photos", image_size=32)
    monkeypatch.setattr(workers, "get_pool_for_pass", lambda _: None)
    expected = check("photos", image_size=32)
    assert len(actual.examples) == 30
    for name in ("digests", "groups", "valid"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    np.testing.assert_array_equal(*(data.stack_crops(data.train) for data in (actual, expected)))


def test_workers_do_not_import_jax(pool, jpeg_directory):
    ImageBatches(check(jpeg_directory, stream=True, image_size=32), SETTINGS)(0, ROWS)
    assert not pool.call_function(lambda: "jax" in sys.modules)


def test_dead_worker_is_reported(pool):
    with pytest.raises(ExemplaxError, match="worker process"):
        pool.call_function(lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert workers.get_worker_pool(start=False) is None


def list_process_group(group_id):
    process_ids = set()
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError):
            if os.getpgid(int(directory.name)) == group_id:
                process_ids.add(int(directory.name))
    return process_ids


def assert_workers_exit(parent_id, worker_ids):
    assert len(worker_ids) >= 2
    wait_until(lambda: not any(map(is_running, worker_ids)))
    wait_until(lambda: not any(Path("/dev/shm").glob(f"*loky-{parent_id}-*")))


def test_interrupted_training_leaves_no_workers(photos, tmp_path):
    run_directory = tmp_path / "run"
    with start_python("-c", TRAINER, photos, run_directory, start_new_session=True) as trainer:
        try:
            wait_until(lambda: trainer.poll() is not None or any(run_directory.glob("check*/*")))
            worker_ids = list_process_group(trainer.pid) - {trainer.pid}
            os.killpg(trainer.pid, signal.SIGINT)
            _, log = trainer.communicate(timeout=120)
        finally:
            trainer.kill()
    assert "Stopped at step" in log
    assert "worker" not in log
    assert_workers_exit(trainer.pid, worker_ids)


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "expected_status"),
    [(os.killpg, signal.SIGTERM, 0), (os.kill, signal.SIGKILL, -signal.SIGKILL)],
    ids=["SIGTERM to group", "SIGKILL to parent"],
)
def test_workers_exit_only_with_parent(send_signal, signal_number, expected_status):
    with start_python("-c", POOL_OWNER, stdin=subprocess.PIPE, start_new_session=True) as parent:
        try:
            assert parent.stdout.readline() == "ready\n"
            worker_ids = list_process_group(parent.pid) - {parent.pid}
            send_signal(parent.pid, signal_number)
            _, log = parent.communicate(timeout=120)
        finally:
            parent.kill()
    assert parent.returncode == expected_status, log
    assert_workers_exit(parent.pid, worker_ids)
