"""Inputs as users supply them: pipes, links, `~` paths, stray commas and missing labels."""

import os
import shutil
import threading

import numpy as np
import pytest
from helpers import create_photo

from exemplax.train import check, pack
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.sources.description import resolve_data
from exemplax.train.data.tables.reading import read_table
from exemplax.train.data.text.pairs import iter_aligned_lines
from exemplax.train.data.text_file import TextFile


def read_cells(path, content):
    path.write_bytes(content)
    return [
        [cell for _, cell in row] for row in read_table(TextFile(path), ReadOptions()).iter_rows()
    ]


@pytest.mark.parametrize("row", [b"warm, funny", b'"warm, funny"'])
def test_single_column_table_keeps_commas(tmp_path, row):
    assert read_cells(tmp_path / "a.csv", b"text\r\n" + row + b"\r\n") == [["warm, funny"]]


def test_aligned_lines_are_read_from_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["eins\nzwei\n"], daemon=True).start()
    assert list(iter_aligned_lines(pipe)) == ["eins", "zwei"]


@pytest.mark.parametrize("subdirectory", ["", "good"])
def test_text_split_directories_are_found_under_tilde_path(tmp_path, monkeypatch, subdirectory):
    monkeypatch.setenv("HOME", str(tmp_path))
    for split in ("test", "train"):
        (directory := tmp_path / "my texts" / split / subdirectory).mkdir(parents=True)
        (directory / "a.txt").write_text("some words")
    actual = resolve_data("~/my texts", None, None, ReadOptions()).splits
    assert actual == {split: [tmp_path / "my texts" / split] for split in ("train", "test")}


def test_in_memory_labels_may_be_missing_or_multi_label():
    def get_classes(labels, inputs, **options):
        return check(list(zip(inputs, labels, strict=True)), valid_fraction=0, **options).classes

    expected = ("ant", "bee")
    for inputs in ([create_photo(0, seed) for seed in range(4)], ["a b", "c d", "e f", "g h"]):
        assert get_classes(["ant", None, np.nan, "bee"], inputs) == expected
        assert (
            get_classes(["ant;bee", np.nan, "ant", "bee"], inputs, label_separator=";") == expected
        )
        assert get_classes([["ant", "bee"], [], ["ant"], ["bee"]], inputs) == expected


def test_symbolic_links_are_followed_and_system_directories_skipped(
    exemplax, finished, photos, tmp_path
):
    (data := tmp_path / "données à moi").mkdir()
    for directory in photos.iterdir():
        (data / directory.name).symlink_to(directory)
    shutil.copytree(photos / "ant", data / "lost+found")
    assert check(data).format_split_table().count("\n") == 61

    (tmp_path / "real.csv").write_text("old")
    (tmp_path / "link.csv").symlink_to("real.csv")
    exemplax("predict", finished.path, data, "--out", "link.csv", "--overwrite")
    assert (tmp_path / "real.csv").read_text().count("\n") == 61

    (tmp_path / "disk").mkdir()
    (tmp_path / "packed").symlink_to("disk")
    assert len(check(pack(data, out=tmp_path / "packed")).examples) == 60


def test_commands_do_not_modify_data_or_checkpoint(exemplax, photos, checkpoint, tmp_path):
    def get_modification_times():
        files = [photos, checkpoint, *photos.rglob("*"), *checkpoint.rglob("*")]
        return {file: file.stat().st_mtime_ns for file in files}

    before = get_modification_times()
    exemplax("finetune", photos, "--from", checkpoint, "--out", "run")
    exemplax("embed", checkpoint, photos, "--out", "vectors.npy")
    assert get_modification_times() == before


def test_output_path_expands_tilde(exemplax, finished, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    exemplax("predict", finished.path, photos / "ant", "--out=~/labels.csv")
    assert (tmp_path / "home" / "labels.csv").exists()
