import pytest

from exemplax.train.tasks.text.scoring import decode_spans


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a B-a O I-b I-b I-a", [("a", 0, 2), ("a", 2, 3), ("b", 4, 6), ("a", 6, 7)]),
        ("S-a B-a I-a E-a I-a O", [("a", 0, 1), ("a", 1, 4), ("a", 4, 5)]),
        ("O B I IN", [("", 1, 3)]),
    ],
)
def test_decode_spans(tags, expected):
    assert decode_spans(tags.split()) == expected
