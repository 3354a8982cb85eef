"""Detection of a file's format and of the data's modality."""

import io

import numpy as np
import pytest
from helpers import create_photo
from PIL import Image
from table_files import (
    count_classes,
    summarize,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.sources.description import resolve_data
from exemplax.train.data.sources.formats import detect_format
from exemplax.train.data.text.inputs import iter_input_texts
from exemplax.train.data.text_file import TextFile

LABELS = ["cat", "dog"] * 3
COUNTS = {"cat": 3, "dog": 3}
TEXTS = [f"this is review number {index}" for index in range(12)]
REVIEW_LABELS = ["cat", "dog"] * 6
REVIEW_COUNTS = {"cat": 6, "dog": 6}
ROWS = list(zip(TEXTS, REVIEW_LABELS, strict=True))


def write_bytes(path, content):
    path.write_bytes(content)
    return path


def test_prose_is_not_detected_as_labeled_lines(tmp_path):
    first_words = ["A"] * 60 + ["The"] * 30 + ["Two", "Two", "Some", "Three", "People", "An"]
    (tmp_path / "a.txt").write_text("".join(f"{word} dog runs .\n" for word in first_words))
    assert detect_format(TextFile(tmp_path / "a.txt"), ReadOptions()) == "text"


def test_sentence_with_column_names_is_no_header(tmp_path):
    lines = ["Fine", "Dull, slow, long", "Great style, content, class", "Good, odd, fun", "A, b, c"]
    path = write_bytes(tmp_path / "a.txt", "\n".join(lines).encode())
    assert [text.texts[0] for text in iter_input_texts(path, ReadOptions())] == lines


def test_images_beside_text_files_are_still_images(photos, tmp_path):
    for number in range(250):
        (tmp_path / f"{number}.txt").write_text("notes")
    for directory in photos.iterdir():
        (tmp_path / directory.name).symlink_to(directory)
    rows = [f"{file.parent.name}\t{file}" for file in photos.glob("*/*")]
    (tmp_path / "list.txt").write_text("\n".join(["label\tfile_name", *rows]))
    for path in (tmp_path, tmp_path / "list.txt"):
        assert resolve_data(path, None, None, ReadOptions()).modality == "images"


@pytest.mark.parametrize("suffix", ["ppm", "pcx", "tga", "jp2"])
def test_any_format_that_pillow_opens_is_an_image(tmp_path, suffix):
    for index, label in enumerate(LABELS):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(create_photo(index % 2, index)).save(tmp_path / label / f"{index}.{suffix}")
    summary = summarize(tmp_path)
    assert (summary["modality"], summary["splits"]["train"]["classes"]) == ("images", COUNTS)


def test_binary_files_are_not_texts(tmp_path):
    for index, label in enumerate(LABELS):
        (tmp_path / label).mkdir(exist_ok=True)
        buffer = io.BytesIO()
        np.save(buffer, np.arange(index + 9))
        (tmp_path / label / f"{index}.npy").write_bytes(buffer.getvalue())
    with pytest.raises(ExemplaxError, match=r"\.npy"):
        check(tmp_path)


def test_xml_documents_are_texts(tmp_path):
    for index, (text, label) in enumerate(ROWS):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{index}.xml").write_text(f"<p>{text}</p>")
    assert count_classes(tmp_path) == {"train": REVIEW_COUNTS}
