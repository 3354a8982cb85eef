"""Detecting damaged files in a saved model."""

import json
import shutil

import pytest

from exemplax.train import ExemplaxError, fit, load
from exemplax.train.engine.checkpoints import write_checkpoint
from exemplax.train.storage.checksums import verify_checksums


@pytest.mark.parametrize("kind", ["images", "text", "vectors"])
def test_load_rejects_changed_or_missing_file(kind, finished, vector_run, corpus, tmp_path):
    if kind == "images":
        run = finished
    elif kind == "text":
        run = fit(corpus, model="ngram-lm", out=tmp_path / "run")
    else:
        run = vector_run("skipgram")
    directory = shutil.copytree(run.path / "checkpoints" / "best", tmp_path / "model")
    paths = [path for path in directory.glob("*.*") if path.name != "checksums.json"]
    assert len(paths) >= 2
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content + b" ")  # still valid JSON
        with pytest.raises(ExemplaxError, match=path.name):
            load(directory)
        path.unlink()
        with pytest.raises(ExemplaxError):
            load(directory)
        path.write_bytes(content)
    assert type(load(directory)) is type(run.model)


def test_nested_model_has_separate_checksums(tmp_path):
    write_checkpoint(tmp_path / "model", {"model.json": b"{}", "reverse/tokenizer.json": b"[1]"})
    (tmp_path / "model/reverse/tokenizer.json").write_bytes(b"[2]")
    with pytest.raises(ExemplaxError, match=r"tokenizer\.json"):
        verify_checksums(tmp_path / "model" / "reverse")
    assert list(json.loads((tmp_path / "model/checksums.json").read_text())) == ["model.json"]
