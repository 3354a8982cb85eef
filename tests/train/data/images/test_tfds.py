"""Data sets that tensorflow-datasets has prepared."""

import json
import shutil
import sys
from itertools import product

import numpy as np
import pytest
from PIL import Image

from exemplax.train import ExemplaxError, fit
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.decode import Preprocessing, decode_image
from exemplax.train.data.images.discovery import (
    list_evaluation_images,
    list_input_images,
    list_splits,
)
from exemplax.train.data.images.workers import get_worker_pool
from exemplax.train.data.sources.description import resolve_data


def read_splits(*data, **options):
    return list_splits(resolve_data(data, None, None, ReadOptions(**options)))


def get_labels(listing):
    return [example.label for example in listing.examples]


@pytest.fixture(scope="module")
def prepared_directory(tmp_path_factory):
    """A data set that TFDS itself has built, from the two photos in scikit-learn."""
    import tensorflow_datasets as tfds
    from sklearn.datasets import load_sample_images

    root = tmp_path_factory.mktemp("tfds")
    scenes = load_sample_images().images

    class Tiles(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "tiles"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["temple", "dahlia"])
            features = {"picture": tfds.features.Image(), "kind": label, "other": label}
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("picture", "kind"),
            )

        def _split_generators(self, manager):
            rows = {"train": range(0, 240, 40), "validation": [280], "test": [320]}
            return {name: self._generate_examples(tops, name) for name, tops in rows.items()}

        def _generate_examples(self, tops, split):
            for label, top, left in product((0, 1), tops, (0, 300)):
                file = root / f"{label}-{top}-{left}.png"
                Image.fromarray(scenes[label][top : top + 32, left : left + 32]).save(file)
                kind = -1 if split == "test" else label
                yield file.name, {"picture": str(file), "kind": kind, "other": 1 - label}

    Tiles(data_dir=root, file_format="array_record").download_and_prepare()
    return root


@pytest.fixture
def data_dir(prepared_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(prepared_directory, tmp_path / "data sets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(directory))
    return directory


def test_tfds_splits_and_label_names_are_read_without_tensorflow(data_dir):
    splits = read_splits("tfds:tiles")
    assert {name: len(split.examples) for name, split in splits.items()} == {
        "train": 24,
        "valid": 4,
    }
    assert "tfds:tiles@test" in splits["train"].omitted["test data with no labels"]
    originals = {np.asarray(Image.open(file)).tobytes(): file for file in data_dir.glob("*.png")}
    for example in splits["train"].examples:
        pixels, _ = decode_image(example.source, Preprocessing(32, 32))
        assert ("temple", "dahlia")[int(originals[pixels.tobytes()].name[0])] == example.label
    assert len(list_evaluation_images("tfds:tiles", ReadOptions()).examples) == 4
    assert len(list_input_images("tfds:tiles", ReadOptions()).examples) == 4
    assert len(read_splits("tfds:tiles:1.0.0@train[:25%]")["train"].examples) == 6
    relabeled = read_splits("tfds:tiles", label="other")["train"]
    assert all(map(str.__ne__, get_labels(relabeled), get_labels(splits["train"]), strict=True))
    assert "tensorflow" not in sys.modules


@pytest.mark.slow
def test_tfds_records_are_readable_in_workers(data_dir):
    pool = get_worker_pool(start=True)
    if pool is None:
        pytest.skip("threads are used")
    all_records = [example.source for example in read_splits("tfds:tiles")["train"].examples]
    records = [
        example.source for example in read_splits("tfds:tiles@train[50%:]")["train"].examples
    ]
    contents = pool.call_function(lambda: [record.read() for record in records])
    assert contents == [record.read() for record in all_records[12:]]
    assert not pool.call_function(lambda: "jax" in sys.modules)


@pytest.mark.slow
def test_fit_on_tfds_data_set(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = fit("tfds:tiles", model="mlp", epochs=10)
    assert run.path.as_posix() == "runs/tiles-mlp"
    metrics = run.model.evaluate("tfds:tiles@train")
    assert metrics["trained_on"] == 24
    assert metrics["accuracy"] > 0.8


def test_tfds_errors_name_the_command_to_run(data_dir):
    with pytest.raises(ExemplaxError, match="tfds build cifar10 --file_format=array_record"):
        read_splits("tfds:cifar10")
    with pytest.raises(ExemplaxError, match=r"'validaton'.*'validation'"):
        read_splits("tfds:tiles@validaton")
    info = data_dir / "tiles" / "1.0.0" / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    with pytest.raises(
        ExemplaxError, match=f"convert_format --dataset_version_dir='{info.parent}'"
    ):
        read_splits("tfds:tiles")
    converted = {"fileFormat": "tfrecord", "alternativeFileFormats": ["array_record"]}
    info.write_text(json.dumps(json.loads(info.read_text()) | converted))
    assert len(read_splits("tfds:tiles")["train"].examples) == 24
