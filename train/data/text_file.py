"""Decoding a text file, gzipped or not, in one pass and in bounded memory."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import ExemplaxError
from ..common.files import open_decompressed
from ..common.progress import log_info
from .origin import get_display_path

LINE_END = "\n"
BLOCK_BYTES = 2**21
MAX_LINE_LENGTH = 2**28  # in characters, where lines are needed whole
HEAD_LENGTH = 1024
MAX_NUL_FRACTION = 0.01  # of the first `HEAD_LENGTH` bytes; more imply UTF-16 or a binary file
SAMPLE_BYTES = 200_000
MIN_CONFIDENCE = 0.04  # below this, a few accented letters fit any single-byte encoding
FALLBACK_ENCODING = "Windows-1252"


class NotTextError(ExemplaxError):
    """The file is binary."""


@dataclass
class TextFile:
    """A text file with an `encoding` and a codec error handler, `errors`.

    If `encoding` is None, it is detected and stored when the first non-ASCII byte is read.
    """

    path: Path
    encoding: str | None = None
    errors: str = "strict"
    is_quiet: bool = False  # do not log a detected encoding

    def iter_lines(self, *, lone_cr_ends_line: bool = True) -> Iterator[str]:
        """Yield each line without its terminator. See `iter_blocks` for `lone_cr_ends_line`."""
        for block in self.iter_blocks(lone_cr_ends_line=lone_cr_ends_line):
            yield from block.split(LINE_END)[:-1]

    def iter_blocks(
        self, boundaries: str = LINE_END, *, lone_cr_ends_line: bool = True
    ) -> Generator[str]:
        """Yield the text in blocks that each end with one of the characters in `boundaries`.

        Every line terminator becomes `LINE_END`. If `lone_cr_ends_line` is false, carriage
        returns are instead left as they are, unless the first block has no line feed.
        """
        newline_decoder = None
        remainder = ""
        last_character = LINE_END
        for index, chunk in enumerate(self._iter_decoded()):
            if index == 0:
                chunk = chunk.removeprefix("\ufeff")
                if _has_many_nuls(chunk[:HEAD_LENGTH].encode(errors="replace")):
                    raise self._create_binary_error()
                if lone_cr_ends_line or LINE_END not in chunk:
                    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
            chunk = newline_decoder.decode(chunk) if newline_decoder else chunk
            last_character = chunk[-1:] or last_character
            end = max(map(chunk.rfind, boundaries)) + 1
            if end:
                yield remainder + chunk[:end]
                remainder = ""
            remainder += chunk[end:]
            if len(remainder) > MAX_LINE_LENGTH:
                raise ExemplaxError(
                    f"{self.path} has a line past the limit of {MAX_LINE_LENGTH:,} characters."
                )
        if last_character != LINE_END or (newline_decoder and newline_decoder.decode("", True)):
            yield remainder + LINE_END

    def read_text(self) -> str:
        """Return the whole text, with `LINE_END` after every line."""
        return "".join(self.iter_blocks())

    def report_encoding(self) -> None:
        """Log the detected encoding, unless it is UTF-8."""
        if self.encoding not in (None, "utf-8"):
            path = get_display_path(str(self.path))
            log_info(f"Reading {path} as {self.encoding}. If that is wrong, pass --encoding.")

    def _iter_decoded(self) -> Iterator[str]:
        decoder = None
        offset = 0
        with open_decompressed(self.path) as file:
            content = file.read(max(BLOCK_BYTES, HEAD_LENGTH))
            while True:
                has_nul = offset == 0 and _has_many_nuls(content)
                if decoder is None and (self.encoding or has_nul or not content.isascii()):
                    content += file.read(SAMPLE_BYTES)
                    self.encoding = self.encoding or self._detect_encoding(content)
                    decoder = codecs.getincrementaldecoder(self.encoding)(self.errors)
                offset += len(content)
                try:
                    yield decoder.decode(content, not content) if decoder else content.decode()
                except UnicodeDecodeError as error:
                    raise ExemplaxError(
                        f"{self.path} is not valid {self.encoding}: the byte "
                        f"0x{error.object[error.start]:02X} at offset "
                        f"{offset - len(error.object) + error.start} does not decode. Correct it, "
                        "or name the file's encoding with --encoding."
                    ) from None
                if not content:
                    return
                content = file.read(BLOCK_BYTES)

    def _detect_encoding(self, content: bytes) -> str:
        self.encoding = detect_encoding(content)
        if self.encoding is None:
            raise self._create_binary_error()
        if not self.is_quiet:
            self.report_encoding()
        return self.encoding

    def _create_binary_error(self) -> NotTextError:
        return NotTextError(f"{self.path} is not text. Save it as UTF-8, or unpack it.")


def iter_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield each line of the file at `path`, without its terminator."""
    return TextFile(path, encoding).iter_lines()


def detect_encoding(content: bytes) -> str | None:
    """Return the encoding of `content`, or None if it is binary.

    Text that is mostly UTF-8 is UTF-8, so that an invalid byte is an error and not a reason to
    misread the rest.
    """
    text = content.decode(errors="replace")
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    is_utf_8 = 2 * text.count("\ufffd") <= non_ascii_count
    if is_utf_8 and not _has_many_nuls(content):
        return "utf-8"
    if b"\0" not in content[:HEAD_LENGTH]:
        # The ASCII in a table of paths would outweigh its few other words. A signature stays.
        # A word of one byte is no evidence: the Italian `è` is also the Russian for "and".
        words = [
            word for word in re.split(rb"[\s,;/]", content) if len(word) > 1 and not word.isascii()
        ]
        if not words:
            return FALLBACK_ENCODING
        content = b" ".join([content[:8].partition(b"\n")[0], *words])

    import chardet

    result = chardet.detect(
        content,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=SAMPLE_BYTES,
        prefer_superset=True,
    )
    return result["encoding"] if result["confidence"] >= MIN_CONFIDENCE else FALLBACK_ENCODING


def _has_many_nuls(content: bytes) -> bool:
    head = content[:HEAD_LENGTH]
    return head.count(0) > MAX_NUL_FRACTION * len(head)
