"""Evaluation sets for vectors: analogies, rated word pairs, and rated document pairs."""

import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from ...common.errors import ExemplaxError
from ...common.files import compute_hex_digest, require_existing_path
from ...config.settings import ReadOptions
from ...data.text.lines import LineReader
from ...storage.fingerprints import (
    ANALOGIES_TEMPLATE,
    DOCUMENT_PAIRS_TEMPLATE,
    WORD_PAIRS_TEMPLATE,
    format_evaluation_set,
)

if TYPE_CHECKING:
    from ...data.tables.table import Row

MAX_HEADER_ROWS = 10

_WORD_COLUMN_PATTERN = r"(?i)word|term|w[12]"
_RATING_COLUMN_PATTERN = r"(?i)score|sim|mean|rating|human"

type RatingMatrix = Float[np.ndarray, "documents documents"]


class Analogies(NamedTuple):
    """Word analogies, as in word2vec's `questions-words.txt`."""

    words: list[list[str]]  # [a, b, c, d], where a is to b as c is to d
    sections: list[str]  # of each analogy; empty if the file has no sections


class WordPairs(NamedTuple):
    """Pairs of words with similarity ratings, as in WordSim-353."""

    words: list[list[str]]
    ratings: Float[np.ndarray, "pairs"]


class DocumentPairs(NamedTuple):
    """Documents with a similarity rating for every pair, as in the Lee corpus."""

    documents: list[str]
    ratings: RatingMatrix  # in the upper or the lower triangle


type EvaluationSet = Analogies | WordPairs | DocumentPairs

_FINGERPRINT_TEMPLATES = {
    Analogies: ANALOGIES_TEMPLATE,
    WordPairs: WORD_PAIRS_TEMPLATE,
    DocumentPairs: DOCUMENT_PAIRS_TEMPLATE,
}


class _FormatError(ExemplaxError):
    """The file is no evaluation set. It may still hold the documents of a rating matrix."""


def compute_evaluation_fingerprint(evaluation_sets: Mapping[str, EvaluationSet]) -> str:
    """Return the digest that `run.json` records for one split's `evaluation_sets`."""
    entries = []
    for name, evaluation_set in evaluation_sets.items():
        template = _FINGERPRINT_TEMPLATES[type(evaluation_set)]
        entries.append(f"{name!r}: {format_evaluation_set(template, evaluation_set)}")
    return compute_hex_digest(("{" + ", ".join(entries) + "}").encode())


def read_evaluation_sets(paths: Iterable[Path]) -> dict[str, EvaluationSet]:
    """Return the evaluation set in each of `paths`, by its stem, or by path if stems collide.

    A rating matrix needs a second file with one document per line. They are matched in order.
    """
    contents: dict[Path, Analogies | WordPairs | RatingMatrix] = {}
    errors: dict[Path, _FormatError] = {}
    for path in map(require_existing_path, paths):
        try:
            contents[path] = _read_file(path)
        except _FormatError as error:
            errors[path] = error
    matrix_paths = [path for path, content in contents.items() if isinstance(content, np.ndarray)]
    if errors and not matrix_paths:
        raise next(iter(errors.values()))
    if len(errors) != len(matrix_paths):
        raise ExemplaxError(
            f"{matrix_paths[0]} is a rating matrix. Pass it with one file of its documents, "
            "one per line."
        )
    document_paths = dict(zip(matrix_paths, errors, strict=True))
    has_unique_stems = len({path.stem for path in contents}) == len(contents)
    evaluation_sets: dict[str, EvaluationSet] = {}
    for path, content in contents.items():
        name = path.stem if has_unique_stems else str(path)
        if isinstance(content, np.ndarray):
            evaluation_sets[name] = _read_document_pairs(document_paths[path], path, content)
        else:
            evaluation_sets[name] = content
    return evaluation_sets


def _read_document_pairs(
    document_path: Path, matrix_path: Path, ratings: RatingMatrix
) -> DocumentPairs:
    lines = "".join(map(str, LineReader([document_path], ReadOptions()))).split("\n")
    documents = list(filter(str.strip, lines))
    if len(documents) != len(ratings):
        raise ExemplaxError(
            f"{matrix_path} rates {len(ratings):,} documents, but {document_path} has "
            f"{len(documents):,} lines."
        )
    return DocumentPairs(documents, ratings)


def _read_file(path: Path) -> Analogies | WordPairs | RatingMatrix:
    """Parse `path` with the format and the separator under which the most rows are valid."""
    if not path.is_file():
        raise ExemplaxError(f"{path} is not a file. Pass files of analogies or of word pairs.")
    parses = _read_candidate_parses(path)
    candidates = [
        (rows, is_valid)
        for is_valid in (_is_matrix_row, _is_pair_row, _is_analogy_row)
        for rows in parses
    ]
    valid_counts = [sum(is_valid(cells) for _, cells in rows) for rows, is_valid in candidates]
    rows, is_valid = candidates[np.argmax(valid_counts)]

    start = next((index for index, (_, cells) in enumerate(rows) if is_valid(cells)), len(rows))
    header_rows = rows[:start]
    data_rows = rows[start:]
    invalid_lines = [line for line, cells in data_rows if not is_valid(cells)]
    if not data_rows or start >= MAX_HEADER_ROWS or 2 * len(invalid_lines) > len(data_rows):
        raise _FormatError(
            f"{path} holds no analogies (four words per line), word pairs (two words and a "
            "rating) or rating matrix."
        )
    # A header is any number of titles, and one row of column names.
    wide_header_lines = [line for line, cells in header_rows if len(_drop_empty(cells)) > 2]
    invalid_lines = wide_header_lines[1:] + invalid_lines
    if invalid_lines:
        raise _create_row_error(path, invalid_lines[0])
    if is_valid is _is_matrix_row:
        return _parse_matrix(path, data_rows)
    if is_valid is _is_pair_row:
        return _parse_word_pairs(path, data_rows, header_rows[-1][1] if header_rows else [])
    return _parse_analogies(data_rows)


def _read_candidate_parses(path: Path) -> list[list[Row]]:
    """Return the rows of `path` under each separator, and last as split at whitespace."""
    from ...data.tables.reading import read_candidate_rows

    parses = [_clean_rows(rows) for rows in read_candidate_rows(path)]
    least_split = min(parses, key=lambda rows: (-len(rows), sum(len(cells) for _, cells in rows)))
    return [*parses, [(line, " ".join(cells).split()) for line, cells in least_split]]


def _clean_rows(rows: Iterable[Row]) -> list[Row]:
    """Strip each cell, and drop blank rows and comments."""
    stripped = ((line, [cell.strip() for cell in cells]) for line, cells in rows)
    return [(line, cells) for line, cells in stripped if any(cells) and cells[0][:1] != "#"]


def _create_row_error(path: Path, line: int) -> _FormatError:
    return _FormatError(
        f"{path}, line {line}: this row does not have the format of the others. Correct it."
    )


def _parse_number(cell: str) -> float | None:
    """Accept a decimal point or a decimal comma. Return None if `cell` is no number."""
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell)
    return float(cell.replace(",", ".")) if is_number else None


def _drop_empty(cells: list[str]) -> list[str]:
    return list(filter(None, cells))


def _is_matrix_row(cells: list[str]) -> bool:
    cells = _drop_empty(cells)
    return len(cells) > 2 and None not in map(_parse_number, cells)


def _is_pair_row(cells: list[str]) -> bool:
    if re.match(r"(?i)word ?1\b", " ".join(cells)):  # a header, whose `1` could be a rating
        return False
    return len(_drop_empty(cells)) > 2 and any(_parse_number(cell) is not None for cell in cells)


def _is_analogy_row(cells: list[str]) -> bool:
    return (len(_drop_empty(cells)) == 4 and not _is_pair_row(cells)) or cells[0].startswith(":")


def _parse_matrix(path: Path, rows: list[Row]) -> RatingMatrix:
    for line, cells in rows:
        if len(_drop_empty(cells)) != len(rows):
            raise _create_row_error(path, line)
    return np.array([list(map(_parse_number, _drop_empty(cells))) for _, cells in rows])


def _parse_word_pairs(path: Path, rows: list[Row], header: list[str]) -> WordPairs:
    """Select columns by `header`, or else the first two text columns and the next numeric one."""
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    numbers = [list(map(_parse_number, column)) for column in columns]
    numeric_indices = [
        index for index, values in enumerate(numbers) if 2 * values.count(None) <= len(rows)
    ]
    text_indices = [
        index
        for index, column in enumerate(columns)
        if index not in numeric_indices and any(column)
    ]
    if len(text_indices) < 2 or not numeric_indices:
        raise _create_row_error(path, rows[0][0])
    word_indices = [
        index
        for index, name in enumerate(header)
        if index in text_indices and re.match(_WORD_COLUMN_PATTERN, name)
    ]
    first_index, second_index = word_indices if len(word_indices) == 2 else text_indices[:2]
    rating_indices = [
        index
        for index, name in enumerate(header)
        if index in numeric_indices and re.search(_RATING_COLUMN_PATTERN, name)
    ]
    rating_indices += [index for index in numeric_indices if index > second_index]
    ratings = numbers[rating_indices[0] if rating_indices else numeric_indices[-1]]
    pairs = list(map(list, zip(columns[first_index], columns[second_index], strict=True)))
    for (line, _), pair, rating in zip(rows, pairs, ratings, strict=True):
        if rating is None or not all(pair):
            raise _create_row_error(path, line)
    return WordPairs(pairs, np.array(ratings))


def _parse_analogies(rows: list[Row]) -> Analogies:
    analogies = Analogies([], [])
    section = ""
    for _, cells in rows:
        if cells[0].startswith(":"):
            section = " ".join(cells)[1:].strip()
        else:
            analogies.words.append(_drop_empty(cells))
            analogies.sections.append(section)
    return analogies
