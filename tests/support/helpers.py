"""Synthetic images, tiny models and child processes for the tests."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from PIL import Image

CLASSES = ("ant", "bee", "fly")
_all_devices = jax.devices


def use_devices(monkeypatch, count):
    """Let Exemplax see only `count` of the simulated devices."""
    monkeypatch.setattr(jax, "devices", lambda backend=None: _all_devices(backend)[:count])


def create_scene(seed, size=(48, 40)):
    """Return a smooth random image whose mean color depends on `seed`."""
    rng = np.random.default_rng(seed)
    coarse = rng.uniform(40, 215, 3) + rng.normal(0, 35, (5, 5, 3))
    image = Image.fromarray(coarse.clip(0, 255).astype(np.uint8))
    return np.array(image.resize(size, Image.Resampling.BICUBIC))


def create_photo(label, seed):
    """Return a random scene with horizontal, vertical or no stripes, by `label`."""
    pixels = create_scene([label, seed]).astype(float)
    row, column = np.indices(pixels.shape[:2])
    stripes = [np.sin(row + seed), np.sin(column + seed), 0 * row][label % 3]
    return (pixels / 2 + 64 + 60 * stripes[..., None]).clip(0, 255).astype(np.uint8)


def write_photos(directory, count_per_class=20, classes=CLASSES, first_seed=0):
    for name in classes:
        (directory / name).mkdir(parents=True, exist_ok=True)
        label = CLASSES.index(name) if name in CLASSES else len(name) + 3
        for seed in range(first_seed, first_seed + count_per_class):
            Image.fromarray(create_photo(label, seed)).save(directory / name / f"{seed:03}.png")
    return directory


TOPICS = {
    "fruit": ["apple", "pear", "plum", "cherry", "peach", "lemon", "melon", "grape"],
    "tools": ["hammer", "saw", "drill", "chisel", "wrench", "pliers", "file", "clamp"],
    "world": ["żółw", "źdźbło", "東京", "大阪", "🙂", "naïve", "straße", "кошка"],
}


def create_topic_lines(count=600, seed=0):
    """Line n has words of topic n % 3 alone."""
    rng, topics = np.random.default_rng(seed), list(TOPICS.values())
    return [" ".join(rng.choice(topics[n % 3], rng.integers(4, 16))) for n in range(count)]


class TinyNet(nnx.Module):
    """A user's model, of stock layers."""

    def __init__(self, num_classes, *, dropout=0.1, rngs):
        self.conv = nnx.Conv(3, 8, (3, 3), strides=2, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.head = nnx.Linear(8, num_classes, rngs=rngs)

    def __call__(self, images):
        return self.head(self.dropout(nnx.relu(self.norm(self.conv(images))).mean((1, 2))))


def start_python(*arguments, devices=1, **options):
    import_paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
    }
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment | options.pop("env", {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def start_command(*arguments, **options):
    return start_python("-m", "exemplax.launch", *arguments, **options)


def wait_for_exit(process, status=0):
    """Return the standard output and error of `process`, which must exit with `status`."""
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_saved_weights(run):
    from exemplax.train.engine.checkpoints import read_tree

    return read_tree(Path(run) / "checkpoints" / "best" / "weights")


def assert_weights_equal(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], tolerance, tolerance, err_msg=name)


class LinearRegressionTask:
    """A user's task."""

    def build(self, rngs):
        return nnx.Linear(2, 1, rngs=rngs)

    def scores(self, module, batch):
        return {"loss": (module(batch[0])[:, 0] - batch[1]) ** 2}


def create_points(count=300, seed=0):
    rows = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return [(row[:2], 2 * row[0] - row[1] + row[2] / 10) for row in rows]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_hosts(*arguments, hosts=2, devices=2):
    """Start Python with `arguments` as each host of one job on loopback."""
    job = {"EXEMPLAX_COORDINATOR": f"127.0.0.1:{find_free_port()}", "EXEMPLAX_HOSTS": str(hosts)}
    environments = (job | {"EXEMPLAX_HOST": str(host)} for host in range(hosts))
    return [
        start_python(*arguments, devices=devices, env=environment) for environment in environments
    ]
