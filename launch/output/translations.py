"""What `predict` writes for a translator: lines, detailed records, or a table."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow

from ...train.common.errors import ExemplaxError, format_count
from ...train.common.progress import log_info
from ...train.data.sources.items import open_items
from ...train.data.text.pairs import is_pair_table, read_sources
from ...train.metrics.prediction import Prediction
from ...train.tasks.predictor import Predictor
from ...train.tasks.translation.predictor import LINES_PER_CHUNK, TextTranslator, split_options
from ...train.tasks.translation.results import Translation, report_problems
from .paths import TABLE_FORMATS, get_table_format
from .predictions import get_table_columns, write_predictions
from .row_writers import RowWriter, append_line, format_json_row, open_output, open_row_writer
from .streams import iter_stdin_batches

CANDIDATE_TYPE = pyarrow.struct(
    {
        "text": pyarrow.string(),
        "log_probability": pyarrow.float64(),
        "score": pyarrow.float64(),
        "tokens": pyarrow.int64(),
    }
)


def write_translations(
    predictor: Predictor,
    items: Sequence[Path | str],
    output_path: Path | None,
    options: Mapping[str, Any],
) -> None:
    """Write a line for each input line, or a table with a row for each.

    Args:
        predictor: A loaded translator.
        items: Files and texts. Without any, standard input is read.
        output_path: The output file, whose suffix selects the format, or None for standard output.
        options: Decoding and reading options. `n_best` or `alignments` selects detailed records.
    """
    translator = predictor.as_type(TextTranslator)
    options = dict(options)
    has_alignments = options.pop("alignments", False)
    is_detailed = has_alignments or "n_best" in options
    if is_detailed and output_path and TABLE_FORMATS.get(output_path.suffix.lower()) == "csv":
        raise ExemplaxError(
            "--n-best and --alignments write JSON Lines or Parquet. "
            f"Give --out the suffix .jsonl or .parquet; got {output_path}."
        )
    translator.predict([], **options)  # validates the options before waiting for any input

    if not is_detailed:
        read_options = translator.card.get_read_options(split_options(options)[1])
        opened_items = list(open_items(items, read_options))
        writes_table = any(map(is_pair_table, opened_items))
        if output_path:
            writes_table = _has_table_suffix(output_path)
        if writes_table:
            sources = opened_items or list(chain.from_iterable(_read_stdin(read_options.encoding)))
            rows = list(read_sources(sources, read_options))
            translations = translator.translations([row.texts[0] for row in rows], **options)
            predictions = map(_create_prediction, report_problems(translations))
            results = zip(rows, predictions, strict=True)
            write_predictions(results, get_table_columns(rows), output_path)
            return

    line_count = 0
    batches = [items] if items else _read_stdin(options.get("encoding"))
    with _open_record_writer(output_path, is_detailed, has_alignments) as write_record:
        for batch in batches:
            translations = translator.translations(batch, **options, first_line_index=line_count)
            for translation in report_problems(translations, line_count + 1):
                record: dict[str, object] = {
                    "translation": translation.text,
                    "status": translation.status,
                    "candidates": [candidate._asdict() for candidate in translation.candidates],
                }
                if has_alignments and translation.text and translation.status == "ok":
                    alignment = translator.alignment(
                        translation.source, translation.text, **options
                    )
                    record["alignment"] = alignment.align_words()
                write_record(record)
                line_count += 1
    if output_path:
        log_info(f"Wrote {format_count(line_count, 'line')} to {output_path}.")


def _has_table_suffix(path: Path) -> bool:
    # One translation per line is valid TSV, so that suffix does not select the table's columns.
    return get_table_format(path) != "tsv" and path.suffix.lower() in TABLE_FORMATS


def _create_prediction(translation: Translation) -> Prediction:
    probability = None
    if translation.candidates:
        probability = math.exp(translation.candidates[0].log_probability)
    return Prediction(translation.source, translation.text, probability, translation.status)


def _read_stdin(encoding: str | None) -> Iterator[list[str]]:
    if sys.stdin.isatty():
        log_info("Type one sentence per line, and Ctrl-D to end.")
    yield from iter_stdin_batches(encoding, 2 * LINES_PER_CHUNK)


@contextmanager
def _open_record_writer(
    output_path: Path | None, is_detailed: bool, has_alignments: bool
) -> Iterator[RowWriter]:
    """Yield a writer of each record's translation or, if `is_detailed`, of the whole record."""
    if output_path and output_path.suffix.lower() == ".parquet":
        columns = {
            "translation": pyarrow.string(),
            "status": pyarrow.string(),
            "candidates": pyarrow.list_(CANDIDATE_TYPE),
        }
        if has_alignments:
            columns["alignment"] = pyarrow.list_(pyarrow.list_(pyarrow.int64()))
        with open_row_writer(output_path, columns) as write_row:
            yield write_row
        return
    with open_output(output_path) as file:
        if is_detailed:
            yield lambda record: append_line(file, format_json_row(record))
        else:
            yield lambda record: append_line(file, str(record["translation"]))
