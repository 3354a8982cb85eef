"""The tables and CoNLL files that `predict` writes, row by row."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import pyarrow

from ...train.common.errors import format_count
from ...train.common.progress import log_info
from ...train.data.cells import TypedCell
from ...train.data.examples import Example, report_unreadable
from .paths import TYPED_FORMATS, get_table_format
from .row_writers import Columns, append_line, open_output, open_row_writer, prefetch_first

if TYPE_CHECKING:
    from ...train.metrics.prediction import Prediction
    from ...train.tasks.text.entities import EntitySpan

PREDICTION_COLUMNS = {
    "input": pyarrow.string(),
    "label": pyarrow.string(),
    "probability": pyarrow.float64(),
    "status": pyarrow.string(),
}
SPAN_TYPE = pyarrow.struct(
    {
        "start": pyarrow.int64(),
        "end": pyarrow.int64(),
        "text": pyarrow.string(),
        "label": pyarrow.string(),
        "probability": pyarrow.float64(),
    }
)


@runtime_checkable
class TaggedText(Protocol):
    """A tagger's prediction. Importing its class would load the text models for every task."""

    words: tuple[str, ...]
    labels: tuple[str, ...]
    spans: tuple[EntitySpan, ...]


def get_table_columns(examples: Iterable[Example]) -> Columns:
    """Return the columns of the tables that `examples` come from. Mixed types become strings."""
    types_by_name: dict[str, set[pyarrow.DataType]] = defaultdict(set)
    for example in examples:
        for name, cell in _index_cells(example.cells).items():
            data_type = cell.data_type if isinstance(cell, TypedCell) else pyarrow.string()
            types_by_name[name].add(data_type)
    return {name: _unify_types(data_types) for name, data_types in types_by_name.items()}


def write_predictions(
    results: Iterable[tuple[Example, Prediction]], table_columns: Columns, output_path: Path | None
) -> None:
    """Write a row for each of `results`.

    Args:
        results: Each input and its prediction.
        table_columns: The columns of the input tables, from `get_table_columns`.
        output_path: The output file, whose suffix selects the format, or None for standard output.
    """
    first_result, results = prefetch_first(results)
    is_tagger = first_result is not None and isinstance(first_result[1], TaggedText)
    has_spans = is_tagger and get_table_format(output_path) in TYPED_FORMATS
    columns = dict(PREDICTION_COLUMNS)
    if has_spans:
        columns["spans"] = pyarrow.list_(SPAN_TYPE)
    output_names = _assign_output_names(table_columns, columns)
    columns |= {output_names[name]: data_type for name, data_type in table_columns.items()}

    row_count = 0
    failures = []
    with open_row_writer(output_path, columns) as write_row:
        for example, prediction in results:
            row: dict[str, object] = {
                "input": prediction.input,
                "label": prediction.label,
                "probability": prediction.probability,
                "status": prediction.status,
            }
            if has_spans and isinstance(prediction, TaggedText):
                row["spans"] = [span._asdict() for span in prediction.spans]
            cells = _index_cells(example.cells)
            write_row(row | {output_names[name]: cells.get(name) for name in table_columns})
            row_count += 1
            if prediction.label is None:
                failures.append((example, prediction.status))
    report_unreadable(failures, "No prediction for")
    if output_path:
        log_info(f"Wrote {format_count(row_count, 'row')} to {output_path}.")


def write_conll(predictions: Iterable[TaggedText], output_path: Path) -> None:
    """Write `predictions` to `output_path`: a word and its tag per line, and then a blank line."""
    _, predictions = prefetch_first(predictions)
    with open_output(output_path) as file:
        for prediction in predictions:
            pairs = zip(prediction.words, prediction.labels, strict=True)
            append_line(file, "".join(f"{word}\t{tag}\n" for word, tag in pairs))
    log_info(f"Wrote a word and its tag on each line of {output_path}.")


def _unify_types(data_types: set[pyarrow.DataType]) -> pyarrow.DataType:
    non_null_types = data_types - {pyarrow.null()}
    if len(non_null_types) != 1:
        return pyarrow.string()
    (data_type,) = non_null_types
    return pyarrow.string() if isinstance(data_type, pyarrow.BaseExtensionType) else data_type


def _assign_output_names(names: Collection[str], reserved_names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to a unique column name. A reserved one is prefixed with `table_`."""
    used_names = set(reserved_names)
    output_names = {}
    for name in names:
        output_name = name
        while output_name in used_names or (output_name != name and output_name in names):
            output_name = f"table_{output_name}"
        used_names.add(output_name)
        output_names[name] = output_name
    return output_names


def _index_cells(cells: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return `cells` by column name, renaming duplicates and those in `PREDICTION_COLUMNS`."""
    row: dict[str, str] = {}
    for name, cell in cells:
        while name.casefold() in PREDICTION_COLUMNS or name in row:
            name = f"table_{name}"
        row[name] = cell
    return row
