"""Duplicate texts in the validation split, and data leakage between splits."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentences import create_numeral_pairs, create_reviews, create_tagged_sentences

from exemplax.launch.output.summaries import format_run_summary
from exemplax.train import Settings, check, fit
from exemplax.train.common.files import compute_digest
from exemplax.train.data.partition import ExampleDigests
from exemplax.train.data.text.digests import (
    compute_line_digests,
    compute_normalized_digests,
    normalize_text,
)
from exemplax.train.data.text.labeled import read_labeled_texts
from exemplax.train.data.text.split import split_texts
from exemplax.train.data.text.tokenization import Tokenizer


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("a word. (b)", "A  word . ( b )", True),
        ("café ﬁn", "cafe\u200b fin", True),
        ("今天，好", "今 天 , 好", True),
        ("now here", "nowhere", False),
        ("1 23", "12 3", False),
        ("good!", "good?", False),
        ("ข่าว", "ขาว", False),
    ],
)
def test_normalize_text(first, second, expected):
    assert (normalize_text(first) == normalize_text(second)) == expected


@given(st.text("aAé1 \t.,'-_(足球", max_size=20))
def test_tokenization_preserves_normalized_text(text):
    for kind in ("whitespace", "words", "unspaced"):
        words = Tokenizer(kind, lowercase=True, punctuation=True)(text + "\n")
        tokens = [words.distinct[code] for code in words.codes]
        assert normalize_text(" ".join(tokens)) == normalize_text(text)


@pytest.mark.parametrize(
    "create_example",
    [
        lambda text, label: (text, label),
        lambda text, label: (("Why?", text), label),
        lambda text, label: (text.split(), [label] * len(text.split())),
    ],
    ids=["text", "pair", "tagging"],
)
def test_split_keeps_equal_tokens_together(create_example):
    examples = [
        create_example(f"word{n}{end}", "ab"[n % 2]) for n in range(50) for end in (".", " .")
    ]
    data = check(examples)
    assert len(data.valid) == 20
    assert not set(data.train // 2) & set(data.valid // 2)
    assert check(examples, model="text-lstm").valid.tolist() == data.valid.tolist()


def test_resumed_run_keeps_split_that_divides_duplicates():
    examples = [(f"word{n}{end}", "ab"[n % 2]) for n in range(10) for end in (".", " .")]
    data = check(examples)
    exact = data.text_digests.exact
    restored = data.restore_split(ExampleDigests(exact[1::2], exact[::2]))
    assert restored.valid.tolist() == list(range(0, 20, 2))
    restored_again = data.restore_split(restored.get_example_digests(refitted=False))
    assert restored_again.valid.tolist() == restored.valid.tolist()


def test_source_model_pins_duplicates_but_pretraining_does_not():
    def draw_split(ending, source_digests):
        examples = [(f"word{n}{ending}", "ab"[n % 2]) for n in range(50)]
        splits = {"train": read_labeled_texts(examples, Settings().read_options)}
        return split_texts(splits, Settings(valid_fraction=0.2), source_digests)

    first = draw_split(".", ExampleDigests())
    pretrained = ExampleDigests(compute_line_digests(text.texts[0] for text in first.examples))
    assert (
        draw_split(" .", first.get_example_digests(refitted=False)).valid.tolist()
        == first.valid.tolist()
    )
    assert draw_split(".", pretrained).valid.tolist() == first.valid.tolist()


def test_language_model_reports_leakage(tmp_path, capsys, exemplax):
    lines = [f"line {index}." for index in range(30)]
    test_lines = ["Line 1 .", "", "new line"]
    run = fit(lines, valid=lines, test=test_lines, model="ngram-lm", out=tmp_path / "run")
    messages = capsys.readouterr().err
    assert re.search(r"\b30\b.*\b30 validation", messages)
    assert re.search(r"\b1\b.*\b2 test", messages)
    assert [run.metrics[split]["trained_on"] for split in ("valid", "test")] == [30, 1]
    assert re.search(r"\b30\b.* lines .*train", format_run_summary(run))
    (tmp_path / "trained.txt").write_text("\n".join(lines[:7]))
    assert re.search(r"\b7\b.* lines .*train", exemplax("evaluate", run.path, "trained.txt"))


@pytest.mark.parametrize(
    ("examples", "model"),
    [
        ([f"line {n}" for n in range(20)], "lstm-lm"),
        (create_tagged_sentences(20), "text-lstm"),
        (create_numeral_pairs(20), "transformer"),
    ],
)
def test_check_reports_leakage(examples, model, capsys):
    check(examples, valid=examples, test=examples, model=model)
    messages = capsys.readouterr().err
    for split in ("validation", "test"):
        assert re.search(f"20 of (the )?(20 )?{split}", messages)


@given(st.lists(st.tuples(*[st.text("aB1 _.\n\1é猫", max_size=9)] * 2), max_size=6))
def test_normalized_digests_hash_each_normalized_text(pairs):
    keys = ("\1".join(["text", *map(normalize_text, pair)]) for pair in pairs)
    assert compute_normalized_digests(pairs).tolist() == [
        compute_digest(key.encode()) for key in keys
    ]


def test_texts_with_equal_tokens_are_reported_as_duplicates(capsys):
    check([*create_reviews(40), ("So good.", "other"), ("so good .", "other")])
    assert "1 duplicate text" in capsys.readouterr().err
