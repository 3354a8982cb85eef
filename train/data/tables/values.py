"""Conversion of values to Arrow arrays, and of cells to text."""

import base64
import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ..targets import is_list, is_missing

compute: Any = pyarrow.compute  # its functions are generated, and have no type stubs
type CellValue = Any  # a Python value of whichever type the file declares

ROWS_PER_CHUNK = 2**14
MAX_STRUCT_FIELDS = 256  # a struct stores every field for every row


def format_value(value: object) -> str:
    """Return `value` as text: empty if missing, JSON if nested, and Base64 if binary."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer():  # a spreadsheet's 1 is 1.0
        return str(int(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, list | tuple | dict):
        try:
            return json.dumps(value, ensure_ascii=False, default=format_value)
        except TypeError:  # an Arrow map can have keys that JSON cannot, such as dates
            return json.dumps(_format_leaves(value), ensure_ascii=False)
    return str(value)


def replace_surrogates(text: str) -> str:
    """Return `text` with lone surrogates replaced. JSON allows them, and UTF-8 does not."""
    return text.encode(errors="replace").decode()


def create_array(values: Sequence[object]) -> pa.ChunkedArray:
    """Return `values` as an Arrow array. Where their types differ, scalars become strings."""
    if _has_many_fields(values):
        return _create_json_array(values)
    try:
        return pa.chunked_array([pa.array(values, from_pandas=True)])
    except pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError:
        pass
    has_lists = any(map(is_list, values))
    rows = [_format_leaves(value) for value in values]
    if has_lists:
        rows = [row if isinstance(row, list | None) else [row] for row in rows]
    try:
        return pa.chunked_array([pa.array(rows)])
    except pa.ArrowException, TypeError:  # the nesting differs too
        return _create_json_array(values)


def _create_json_array(values: Sequence[object]) -> pa.ChunkedArray:
    texts = [json.dumps(value, default=format_value, skipkeys=True) for value in values]
    return pa.chunked_array([pa.array(texts, pa.json_())])


def _has_many_fields(values: Sequence[object]) -> bool:
    """Return whether the dictionaries at some depth of `values` have too many distinct keys."""
    while containers := [value for value in values if isinstance(value, (dict, list))]:
        dictionaries = [value for value in containers if isinstance(value, dict)]
        if len(set().union(*dictionaries)) > MAX_STRUCT_FIELDS:
            return True
        children = (value.values() if isinstance(value, dict) else value for value in containers)
        values = list(chain.from_iterable(children))
    return False


def _format_leaves(value: CellValue) -> object:
    if is_list(value):
        return [_format_leaves(item) for item in value]
    if isinstance(value, Mapping):
        return {replace_surrogates(str(key)): _format_leaves(item) for key, item in value.items()}
    value = value.item() if isinstance(value, np.generic) else value
    return replace_surrogates(format_value(value)) or None


def concatenate_arrays(arrays: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Concatenate `arrays` from `create_array`, whose types may differ."""
    types = {array.type for array in arrays} - {pa.null()}
    if len(types) > 1:
        return create_array([value for array in arrays for value in to_values(array)])
    data_type = types.pop() if types else pa.null()
    chunks = [chunk for array in arrays for chunk in array.cast(data_type).chunks]
    return pa.chunked_array(chunks, data_type)


def to_values(array: pa.Array | pa.ChunkedArray) -> list[CellValue]:
    """Return `array` as Python values."""
    if array.type == pa.json_():
        return [json.loads(text or "null") for text in array.to_pylist()]
    return array.to_pylist(maps_as_pydicts="lossy" if "map<" in str(array.type) else None)


def simplify_type(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `array` without dictionary encoding, string views or nanoseconds."""
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        value_type = _get_plain_type(data_type.value_type)
        chunks = [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in array.chunks]
        return simplify_type(pa.chunked_array(chunks, value_type))
    plain_type = _get_plain_type(data_type)
    return array if plain_type == data_type else array.cast(plain_type, safe=False)


def _get_plain_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(data_type):  # Polars nests string views in these and in structs
        return pa.large_list(_get_plain_type(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_get_plain_type(field.type)) for field in data_type])
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if pa.types.is_timestamp(data_type) and data_type.unit == "ns":
        return pa.timestamp("us", data_type.tz)
    if pa.types.is_duration(data_type) and data_type.unit == "ns":
        return pa.duration("us")
    if pa.types.is_time64(data_type):
        return pa.time64("us")
    return data_type


def is_string_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a string type, with offsets of either width."""
    return pa.types.is_string(data_type) or pa.types.is_large_string(data_type)


def is_binary_type(data_type: pa.DataType) -> bool:
    """Return whether the values of `data_type` are bytes."""
    return (
        pa.types.is_binary(data_type)
        or pa.types.is_large_binary(data_type)
        or pa.types.is_fixed_size_binary(data_type)
    )


def is_flat_list_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list of scalars other than bytes."""
    return is_list_type(data_type) and not (
        pa.types.is_nested(data_type.value_type) or is_binary_type(data_type.value_type)
    )


def is_list_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list type other than a map."""
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        not pa.types.is_map(data_type)
    )
