"""Resolution of the image paths in a table."""

import pytest
from table_files import (
    write_csv,
    write_images,
)

from exemplax.train import check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.images.discovery import list_input_images

LABELS = ["cat", "dog"] * 3


def zip_rows(*columns):
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("template", ["C:\\Users\\me\\data\\{}\\{}", "/content/{}/{}", "{}/{}"])
def test_paths_from_another_machine_or_in_another_case(tmp_path, template):
    paths = [f"{label}/{index // 2}.png" for index, label in enumerate(LABELS)]
    write_images(tmp_path, paths[:-1])
    cells = [template.format(*path.upper().split("/")) for path in paths]
    table = write_csv(tmp_path / "a.csv", [("path", "label"), *zip_rows(cells, LABELS)])
    assert [example.source for example in check(table).examples] == [
        tmp_path / path for path in paths[:-1]
    ]


def test_missing_image_is_not_taken_from_another_split(tmp_path):
    write_images(tmp_path / "train", ["0.png"])
    path = write_csv(tmp_path / "test.csv", [("path",), ("test/0.png",)])
    assert list_input_images(path, ReadOptions()).examples[0].source == tmp_path / "test" / "0.png"


def test_images_with_one_name_are_matched_by_directory(tmp_path):
    names = [f"{site}/{patient}/scan.png" for site in "ab" for patient in "xy"]
    write_images(tmp_path, names)
    path = write_csv(tmp_path / "a.csv", [("path",), *((f"/old/{name}",) for name in names)])
    sources = [example.source for example in list_input_images(path, ReadOptions()).examples]
    assert sources == [tmp_path / name for name in names]
