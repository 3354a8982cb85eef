"""CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from ...common.errors import ExemplaxError, create_unknown_name_error
from ...common.files import get_suffix
from ...config.settings import ReadOptions
from ..targets import clean_label
from ..text_file import TextFile
from .spans import are_span_tags

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

type Row = tuple[int, list[str]]  # a line number and its cells


class Sentence(NamedTuple):
    """One sentence, which starts at the line number `line`."""

    line: int
    words: tuple[str, ...]
    tags: tuple[str, ...]  # empty if the file has only words


def read_conll(file: TextFile, options: ReadOptions) -> list[Sentence]:
    """Return the sentences of `file`.

    `options.label` selects the tag column by its number from 1 or, in CoNLL-U, by its name.
    """
    path = file.path
    lines = [(number, line.strip(" \t\ufeff")) for number, line in enumerate(file.iter_lines(), 1)]
    is_conllu = get_suffix(path) == ".conllu" or any(
        re.fullmatch(r"1(\t[^\t]+){9}", line) for _, line in lines[:50]
    )
    rows = _split_rows(lines)
    widths = Counter(len(cells) for _, cells in rows if cells and not cells[0].startswith("#"))
    width = widths.most_common(1)[0][0] if widths else 2
    sentences = list(_iter_sentences(rows, width, is_conllu))
    if not sentences:
        return []
    tag_index = _get_tag_index(options, width, is_conllu)
    for line_number, cells in chain.from_iterable(sentences):
        if len(cells) != width:
            raise ExemplaxError(
                f"{path}, line {line_number}: {len(cells)} columns, where the other lines have "
                f"{width}. Write a word and its tags, separated by tabs if the word has a space."
            )
    has_id_column = is_conllu or (
        width > 2 and any(_is_numbered(sentences, start) for start in (0, 1))
    )
    candidates = range(1 if has_id_column else 0, width)
    word_index = next((index for index in candidates if index != tag_index), tag_index)
    if are_span_tags(cells[word_index] for _, cells in chain.from_iterable(sentences)):
        raise ExemplaxError(
            f"Column {word_index + 1} of {path} has tags where the words are expected. "
            f"Pass --label-column {word_index + 1}."
        )
    return [
        Sentence(
            sentence[0][0],
            tuple(cells[word_index] for _, cells in sentence),
            tuple(clean_label(cells[tag_index]) for _, cells in sentence) if width > 1 else (),
        )
        for sentence in sentences
    ]


def _split_rows(lines: list[tuple[int, str]]) -> list[Row]:
    """Split numbered `lines` into cells, without a header or a tab-separated file's comments."""
    if lines and re.fullmatch(r"(?i)(word|token)s?\s.*\b(tag|label|ner)s?", lines[0][1]):
        lines = lines[1:]
    if 2 * sum("\t" in line for _, line in lines) > sum(bool(line) for _, line in lines):
        lines = [(number, line) for number, line in lines if "\t" in line or line[:1] != "#"]
    return [(number, _split_cells(line)) for number, line in lines]


def _is_numbered(sentences: list[list[Row]], start: int) -> bool:
    """Return whether the first column counts the words of each sentence from `start`."""
    return all(
        cells[0] == str(word_number)
        for sentence in sentences
        for word_number, (_, cells) in enumerate(sentence, start)
    )


def _split_cells(line: str) -> list[str]:
    return re.split(" *\t[ \t]*" if "\t" in line else " +", line) if line.strip() else []


def _iter_sentences(rows: list[Row], width: int, is_conllu: bool) -> Iterator[list[Row]]:
    """Yield each sentence's rows, without comments and document separators."""
    tags = {row[-1] for _, row in rows if row and not row[0].startswith("#")}

    def is_comment(cells: list[str], starts_sentence: bool) -> bool:
        """`#` and hashtags can be words, where the rest of the line is that of a word."""
        if not cells[0].startswith("#"):
            return False
        if len(cells) != width:
            return starts_sentence or cells[0] == "#"
        is_tag = cells[-1] in tags or cells[-1] == "#"
        return starts_sentence and cells[0].partition(" ")[0] == "#" and not is_tag

    for is_blank, group in groupby(rows, lambda row: not row[1]):
        if is_blank:
            continue
        sentence: list[Row] = []
        for number, cells in group:
            # CoNLL-U also lists multiword tokens (1-2) and empty nodes (1.1).
            is_word = cells[0].isdecimal() if is_conllu else not is_comment(cells, not sentence)
            if is_word and cells[0] != "-DOCSTART-":
                sentence.append((number, cells))
        if sentence:
            yield sentence


def _get_tag_index(options: ReadOptions, width: int, is_conllu: bool) -> int:
    names = [str(number) for number in range(1, width + 1)]
    if is_conllu:
        names += CONLLU_COLUMNS[:width]
    saved_name = options.saved_label if str(options.saved_label).casefold() in names else None
    name = options.label or saved_name or ("upos" if is_conllu else str(width))
    if name.casefold() not in names:
        raise create_unknown_name_error("column", name, names)
    return names.index(name.casefold()) % width
