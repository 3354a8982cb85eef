"""Archives as data arguments."""

import zipfile

import pytest
from table_files import (
    encode_image,
    write_tar,
)

from exemplax.train import ExemplaxError, check
from exemplax.train.common.cache import clear_cache, list_cache_files
from exemplax.train.data import limits

NAMES = [f"{index}.png" for index in range(6)]
LABELS = ["cat", "dog"] * 3


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("name", "write_archive"), [("a.zip", write_zip), ("a.tgz", write_tar)])
def test_archive_of_class_directories(tmp_path, monkeypatch, name, write_archive):
    monkeypatch.setenv("EXEMPLAX_CACHE_DIR", str(tmp_path / "cache"))
    members = {f"pets/{LABELS[index]}é/{NAMES[index]}": encode_image(index) for index in range(6)}
    path = write_archive(tmp_path / name, members | {"__MACOSX/pets/._0.png": b"x"})
    for _ in range(2):
        examples = check(path).examples
        assert {example.name: example.source.read_bytes() for example in examples} == {
            f"{name}/{member}": content for member, content in members.items()
        }
        clear_cache()
        assert not list_cache_files("extracted")


@pytest.mark.parametrize(("name", "write_archive"), [("a.zip", write_zip), ("a.tgz", write_tar)])
def test_archive_cannot_escape_cache_or_exceed_limit(tmp_path, monkeypatch, name, write_archive):
    monkeypatch.setenv("EXEMPLAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 2**20)
    cases = {"../../../escaped": "outside", f"{tmp_path}/escaped": "outside", "zeros": "limit"}
    for member, reason in cases.items():
        path = write_archive(tmp_path / name, {member: bytes(2**23 if reason == "limit" else 1)})
        with pytest.raises(ExemplaxError, match=reason):
            check(path)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(ExemplaxError, match=name):
        check(path)
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} <= {name, "lock"}
