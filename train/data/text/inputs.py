"""Reading the input texts of `predict` and `embed`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ...common.files import require_existing_path
from ...common.progress import log_info
from ...config.settings import ReadOptions
from ..examples import Listing
from ..sources.data_file import DataFile
from ..sources.formats import FASTTEXT_LABEL
from ..sources.items import Data, get_table, is_table, open_items
from ..sources.layout import list_tables
from .examples import Text
from .files import convert_text, iter_documents, read_labeled_lines, read_sentences

MIN_LABELED_LINES = 10  # fewer lines could all start with a class name by coincidence


def iter_input_texts(data: Data, options: ReadOptions) -> Iterator[Text]:
    """Yield a text for every string, row, line or sentence of `data`, including blank ones.

    A label that starts a file's line is removed only if it is in `options.known_labels`.
    """
    listing = Listing()
    for index, item in enumerate(open_items(data, options)):
        if isinstance(item, Path) and require_existing_path(item).is_dir():
            tables = list_tables(item, options)
            for file in tables:
                yield from _read_file(file, options, listing)
            if not tables:
                yield from iter_documents(item, options, listing)
        elif isinstance(item, Path | DataFile):
            file = item if isinstance(item, DataFile) else DataFile(item, options)
            yield from _read_file(file, options, listing)
        elif is_table(item):
            from .table import iter_table_texts

            yield from iter_table_texts(item, options, listing)
        else:
            yield convert_text(item, f"item {index}")
    for omission in listing.format_omissions():
        log_info(omission)


def _read_file(file: DataFile, options: ReadOptions, listing: Listing) -> Iterable[Text]:
    if file.format == "table":
        from .table import iter_table_texts

        return iter_table_texts(get_table(file), options, listing)
    if file.format == "conll":
        return read_sentences(file, options)
    if file.format == "lines":
        texts, delimiter = read_labeled_lines(file, options)
        are_known = {text.label for text in texts} <= {"", *options.known_labels}
        are_labels = are_known and (delimiter or len(texts) >= MIN_LABELED_LINES)
        if options.data_format or delimiter == FASTTEXT_LABEL or are_labels:
            log_info(f"Reading {file} without its labels. --data-format text reads whole lines.")
            return [replace(text, cells=(("label", text.label),)) for text in texts]
    lines = enumerate(file.text.iter_lines(), 1)
    return (Text(f"{file.path.name} line {number}", None, texts=(line,)) for number, line in lines)
