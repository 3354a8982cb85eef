"""Plain text for language models: its lines, a validation split, and the token stream."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...common.errors import ExemplaxError, format_count, format_names
from ...common.files import compute_hex_digest
from ...common.progress import log_info
from ...config.settings import ReadOptions
from ..origin import Origin
from ..ragged import Ids
from ..sources.description import read_evaluation
from ..sources.items import Data, convert_paths
from .lexicon import Lexicon
from .lines import LineReader
from .tokenization import LINE_END, split_lines
from .unspaced import has_unspaced_script


class TokenStream(NamedTuple):
    """A text as one sequence of token ids."""

    ids: Ids  # the start token, then each line's tokens followed by the end token
    unseen: Sequence[str]  # out-of-vocabulary words, as in `EncodedTexts`


class Lines(list[str]):
    """The lines of one split, and where they were read from."""

    origins: Sequence[Origin] = ()


def read_lines(data: Data, options: ReadOptions, title: str) -> Lines:
    """Read `data` as plain text with `options`, and log its line count under `title`."""
    reader = LineReader(convert_paths(data), options)
    lines = Lines(line.rstrip() for block in reader for line in split_lines(block))
    lines.origins = reader.origins
    source = format_names(reader.origins) or "the data"
    omissions = reader.format_omissions()
    if not any(lines):
        raise ExemplaxError("\n".join([f"There is no text in {source}.", *omissions]))
    summary = f"{title}: {format_count(len(lines), 'line')}, from {source}."
    log_info("\n".join([summary, *omissions]))
    return lines


def read_evaluation_lines(data: Data, options: ReadOptions) -> Lines:
    """Read `data` as plain text with `options`. If it has splits, use `test` or else `valid`."""
    return read_evaluation(data, options, partial(read_lines, title="Text"))


def compute_lines_fingerprint(lines: Sequence[str]) -> str:
    """Return the count and the digest of `lines`, as `run.json` records them."""
    digest = compute_hex_digest(LINE_END.join(lines).encode())
    return f"{format_count(len(lines), 'line')}, {digest}"


def split_off_tail(lines: list[str], fraction: float) -> tuple[list[str], list[str]]:
    """Split `lines` into a head, and a tail with one to two times `fraction` of the characters.

    The tail starts at a line if possible, and otherwise at a word. It is empty if neither fits.
    """
    text = LINE_END.join(lines).rstrip()
    tail_length = round(fraction * len(text))
    earliest = max(0, len(text) - 2 * tail_length)
    latest = len(text) - tail_length
    index = text.rfind(LINE_END, earliest, latest)
    if index <= 0:
        index = max(0, text.rfind(" ", earliest, latest))
    if not index and tail_length and has_unspaced_script(text[latest]):  # no space to split at
        return text[:latest].split(LINE_END), text[latest:].split(LINE_END)
    if not text[:index].strip():
        return lines, []
    return text[:index].split(LINE_END), text[index + 1 :].split(LINE_END)


def encode_stream(lines: Sequence[str], lexicon: Lexicon) -> TokenStream:
    """Encode `lines` with `lexicon`, and concatenate them."""
    tokens, unseen, _ = lexicon.encode(lines)
    boundary_ids = [lexicon.start] + [lexicon.end] * len(lines)
    return TokenStream(np.insert(tokens.items, tokens.starts, boundary_ids), unseen)
