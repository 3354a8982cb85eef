"""CoNLL and CoNLL-U files."""

import pytest

from exemplax.train import ExemplaxError, Settings, check
from exemplax.train.config.settings import ReadOptions
from exemplax.train.data.text.labeled import read_labeled_texts

SHORT_WORDS = ("Ada", "left", "Rome", ".")
SHORT_TAGS = ("B-PER", "O", "B-LOC", "O")


def read_examples(path, **settings):
    listing = read_labeled_texts([path], Settings(**settings).read_options)
    return [
        (example.words or example.texts[0], example.tags or example.label)
        for example in listing.examples
    ]


def read_first_sentence(path, **options):
    example = read_labeled_texts([path], ReadOptions(**options)).examples[0]
    return example.words, example.tags


@pytest.mark.parametrize(("separator", "blank"), [(" ", ""), ("\t", "\t"), ("  ", " \r\n")])
def test_read_conll_selects_tag_column(tmp_path, separator, blank):
    sentence = [("#", "SYM", "O"), ("1", "CD", "O"), ("Oslo", "NNP", "B-loc")]
    lines = ["-DOCSTART- -X- O", blank, *[*map(separator.join, sentence), blank] * 3]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    words, pos_tags, entities = zip(*sentence, strict=True)
    assert read_examples(tmp_path / "a.txt") == [(words, entities)] * 3
    assert read_examples(tmp_path / "a.txt", label_column="2") == [(words, pos_tags)] * 3


def test_read_conllu_skips_comments_and_multiword_tokens(tmp_path):
    rows = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le 1", "DET"), ("2.1", "x", "X")]
    lines = [f"{index}\t{word}\t_\t{tag}" + "\t_" * 6 for index, word, tag in rows]
    (tmp_path / "a.conllu").write_text("# text = du\n" + "\n".join(lines))
    assert read_examples(tmp_path / "a.conllu") == [(("de", "le 1"), ("ADP", "DET"))]


def test_read_conll_rejects_line_without_tag(tmp_path):
    (tmp_path / "a.conll").write_text("a O\nb\nc O\n")
    with pytest.raises(ExemplaxError, match="line 2"):
        read_examples(tmp_path / "a.conll")


@pytest.mark.parametrize(
    "start", ["# newdoc id = 1\n# newpar\n", "-DOCSTART-\n\n", "word\tpos\ttag\n"]
)
def test_read_conll_skips_id_column(tmp_path, start):
    (tmp_path / "a.conll").write_text(start + "1\twe\tO\n2\tsaw\tO\n\n1\tOslo\tB-loc\n")
    assert read_examples(tmp_path / "a.conll") == [
        (("we", "saw"), ("O", "O")),
        (("Oslo",), ("B-loc",)),
    ]


def test_conll_comments_are_skipped_and_hashtags_kept(tmp_path):
    sentence = "# from a tweet\n#source: web\n# note\n#fun\tHT\n#\tO\nin\tO\nGraz\tB-LOC\n\n"
    path = tmp_path / "a.txt"
    path.write_text(sentence * 3)
    assert [example.words for example in check(path).examples] == [("#fun", "#", "in", "Graz")] * 3


@pytest.mark.parametrize(
    ("comment", "template", "label"),
    [
        ("", "{index}\t{word}\t{tag}\n", None),
        ("", "{tag}\t{word}\n", "1"),
        ("# id 7\tdomain=en\n", "{word}\t{tag}\n", None),
    ],
)
def test_read_conll_detects_word_column(tmp_path, comment, template, label):
    rows = enumerate(zip(SHORT_WORDS, SHORT_TAGS, strict=True))
    sentence = "".join(
        template.format(index=index, word=word, tag=tag) for index, (word, tag) in rows
    )
    path = tmp_path / "a.conll"
    path.write_text(f"{comment}{sentence}\n" * 2)
    assert read_first_sentence(path, label=label) == (SHORT_WORDS, SHORT_TAGS)
    if label:
        with pytest.raises(ExemplaxError, match="--label-column 1"):
            read_first_sentence(path)
