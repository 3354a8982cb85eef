"""A URL is never treated as a local path."""

from pathlib import Path

import pytest

from exemplax.research.explain import explain
from exemplax.train import ExemplaxError, compare, export, fit, load
from exemplax.train.api import pack
from exemplax.train.common.cache import get_cache_directory
from exemplax.train.common.urls import require_local_path

URL = "gs://bucket/run"


@pytest.mark.parametrize(
    "command",
    [
        "train DATA --model mlp --out URL",
        "train DATA --model mlp --valid DATA URL",
        "train DATA --recipe URL",
        "finetune DATA --from URL",
        "check URL",
        "pack DATA --out URL",
        "predict MODEL DATA --out URL",
        "predict MODEL URL",
        "predict URL DATA",
        "export MODEL --format exemplax --out URL",
        "explain MODEL DATA --out URL",
        "compare URL",
        "demo --out URL",
        "reproduce perceptron --data-dir URL",
        "sweep --seeds 1 --out URL -- train DATA --model mlp",
        "submit --print --tpu pod -- train DATA --model mlp --out URL",
    ],
)
def test_command_rejects_url(exemplax, photos, finished, tmp_path, command):
    values = {"DATA": photos, "MODEL": finished.path, "URL": URL}
    assert URL in exemplax(
        *(values.get(argument, argument) for argument in command.split()), status=2
    )
    assert not list(tmp_path.iterdir())


def test_python_api_rejects_url(photos, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: fit(photos, model="mlp", out=URL),
        lambda: fit(URL, model="mlp"),
        lambda: pack(photos, out=URL),
        lambda: export(finished.path, format="exemplax", out=URL),
        lambda: explain(finished.path, photos, out=URL),
        lambda: load(URL),
        lambda: compare(URL),
    ):
        with pytest.raises(ExemplaxError, match=URL):
            call()
    monkeypatch.setenv("EXEMPLAX_CACHE_DIR", URL)
    with pytest.raises(ExemplaxError, match=URL):
        get_cache_directory()
    assert not list(tmp_path.iterdir())


def test_require_local_path_rejects_only_urls():
    for path in ("tfds:mnist", "C:/photos", "/mnt/gs:/run", "runs/a:b", "module:Class", "12:/a"):
        require_local_path(Path(path))
    for url in ("s3://a", "s3://", "HTTPS://a/b", "abfs+x://a", "file:///a"):
        with pytest.raises(ExemplaxError, match="URL"):
            require_local_path(Path(url))
