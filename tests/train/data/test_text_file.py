"""Decoding text files, against Python's own codecs."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exemplax.train import ExemplaxError, check
from exemplax.train.data import text_file
from exemplax.train.data.text_file import NotTextError, TextFile

SENTENCES = {
    "cp1251": ["Отличный фильм и хорошие актёры", "Скучный сюжет без всякого смысла"],
    "koi8_r": ["отличный фильм и хорошие роли", "скучный сюжет без всякого смысла"],
    "shift_jis": ["とても良い映画でした", "物語が退屈で眠くなりました"],
    "gbk": ["这部电影非常好看，演员的表演很出色", "故事很无聊，我看了一半就睡着了"],
    "cp1250": ["Zażółć gęślą jaźń", "To był świetny film"],
    "cp1252": ["a naïve café", "“crème” for £5"],
    "utf-16-le": ["a naïve café", "東京"],
}


@pytest.mark.parametrize("encoding", SENTENCES)
def test_check_detects_and_prints_encoding(tmp_path, capsys, encoding):
    rows = zip(SENTENCES[encoding], "ab", strict=True)
    content = "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows)
    (path := tmp_path / "a.csv").write_bytes(content.encode(encoding))
    assert [example.texts[0] for example in check(path).examples] == SENTENCES[encoding]
    assert capsys.readouterr().err.count("--encoding") == 1


def test_encoding_setting_overrides_detection(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("text,label\n猫,a\n犬,b\n".encode("shift_jis"))
    assert [example.texts for example in check(path, encoding="shift_jis").examples] == [
        ("猫",),
        ("犬",),
    ]
    for name in ("klingon", "base64"):
        with pytest.raises(ExemplaxError, match=f"encoding.*{name}"):
            check(path, encoding=name)


def test_text_file_detects_encoding_after_long_ascii_prefix(tmp_path):
    lines = ["plain ascii " * 10] * 20_000 + SENTENCES["cp1251"]
    (path := tmp_path / "a.gz").write_bytes(gzip.compress("\n".join(lines).encode("cp1251"), 1))
    assert list(TextFile(path).iter_lines()) == lines


@pytest.mark.parametrize("prefix_length", [0, 3_000_000])
def test_text_file_reports_offset_of_invalid_byte(tmp_path, prefix_length):
    prefix = "café naïve\n".encode() + b"a\n" * (prefix_length // 2)
    (path := tmp_path / "a.txt").write_bytes(prefix + b"\xe9 b\n")
    with pytest.raises(ExemplaxError, match=f"0xE9 at offset {len(prefix)} .*--encoding"):
        TextFile(path).read_text()


@pytest.mark.parametrize(
    "content", [b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n1 0 obj", b"RIFF\1\0\0\0WAVE\2"]
)
def test_text_file_refuses_binary_content(tmp_path, content):
    (path := tmp_path / "a").write_bytes(content)
    with pytest.raises(NotTextError):
        TextFile(path).read_text()


@given(
    st.lists(st.text("ab é猫🙂", max_size=600), min_size=1, max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_text_file_round_trip(tmp_path_factory, lines, terminator, encoding):
    lines = ["x" * 1020, *lines]
    path = tmp_path_factory.mktemp("text") / "a.txt"
    path.write_bytes("".join(line + terminator for line in lines).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "BLOCK_BYTES", 7)
        patch.setattr(text_file, "SAMPLE_BYTES", 40)
        assert list(TextFile(path).iter_lines()) == lines
