"""Construction of `tokenizer.json` documents, in the format of the `tokenizers` library."""

import json
from typing import Any

type JsonObject = dict[str, Any]
type SpecialToken = tuple[str, int]  # its text and its id


def serialize_standalone_tokenizer(
    description: JsonObject, enclosing_tokens: tuple[SpecialToken, SpecialToken] | None = None
) -> dict[str, bytes]:
    """Return a tokenizer.json that applies NFC, as this package does, and then `description`.

    `enclosing_tokens` are the start and end tokens for its post-processor to add to each text.
    """
    normalizers = [{"type": "NFC"}]
    if description.get("normalizer"):
        normalizers.append(description["normalizer"])
    description = description | {"normalizer": {"type": "Sequence", "normalizers": normalizers}}
    if enclosing_tokens:
        description["post_processor"] = _describe_template(*enclosing_tokens)
    return {"tokenizer.json": json.dumps(description).encode()}


def _describe_template(start: SpecialToken, end: SpecialToken) -> JsonObject:
    single = [
        {"SpecialToken": {"id": start[0], "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": end[0], "type_id": 0}},
    ]
    second_text = [
        {"Sequence": {"id": "B", "type_id": 1}},
        {"SpecialToken": {"id": end[0], "type_id": 1}},
    ]
    return {
        "type": "TemplateProcessing",
        "special_tokens": {
            token: {"id": token, "ids": [token_id], "tokens": [token]}
            for token, token_id in (start, end)
        },
        "single": single,
        "pair": single + second_text,
    }
