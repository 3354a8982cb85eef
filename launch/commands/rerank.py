"""The `rerank` command."""

from pathlib import Path

from ...train import api
from ...train.common.progress import escape_control_characters
from .options import (
    DEFAULT_DECODING,
    DEFAULT_RUNTIME,
    ColumnNames,
    DecodingOptions,
    RequiredPaths,
    RuntimeOptions,
    collect_options,
)


def rerank(
    model: str,
    valid: RequiredPaths,
    /,
    *,
    out: Path,
    reverse: str | None = None,
    language_model: str | None = None,
    reverse_prefix: str | None = None,
    text_column: ColumnNames = None,
    decoding: DecodingOptions = DEFAULT_DECODING,
    runtime: RuntimeOptions = DEFAULT_RUNTIME,
) -> None:
    """Save a translator that rescores its beam with a reverse model and a language model.

    Args:
        model: A translator's run, or a T5.
        valid: Held-out pairs, on which the reranking weights are tuned.
        out: A new directory, which then serves as MODEL.
        reverse: A translator from the target language to the source language.
        language_model: A language model of the target language.
        reverse_prefix: The reverse model's prefix, if it is a T5 that has none.
        text_column: A table's two columns: the source's, then the target's.
    """
    options = collect_options(
        decoding, runtime, text_column=text_column, reverse_prefix=reverse_prefix
    )
    api.rerank(model, valid, out=out, reverse=reverse, language_model=language_model, **options)
    print(escape_control_characters(f"The model is in {out}"))
