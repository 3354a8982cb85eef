"""Checking from raw text that an exported tokenizer gives the network its source's inputs.

The exported file runs in the `tokenizers` library with its own post-processor, so the check does
not depend on how the importer read the special tokens.
"""

import numpy as np
import tokenizers

from ..data.text.lexicon import InputMapper
from ..data.text.windows import create_pair_windows, create_windows
from ..pretrained.errors import UnsupportedExportError
from ..tasks.text.network import TextNetwork
from .samples import create_sample_sentences

_RAW_TEXTS = ("The Cafe\u0301's menu isn't long.", "It costs  12.50, in New York-based SHOPS!")
_UNLIMITED_LENGTH = 2**20


def check_exported_tokenizer(model: TextNetwork, tokenizer_json: bytes, format: str) -> None:
    """Raise `UnsupportedExportError` for `format` unless `tokenizer_json` encodes as `model`."""
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json.decode()).compile()
    lexicon, card = model.lexicon, model.card
    texts = [*_RAW_TEXTS, *create_sample_sentences(model)]
    inputs = [(texts[0], texts[1]), (texts[2], texts[3])] if card.pairs else texts
    is_language_model = card.task == "lm"  # it reads a stream, without a template
    for raw_input in inputs:
        encoded = lexicon.encode([raw_input] if isinstance(raw_input, str) else raw_input)
        ids = encoded.tokens.items
        second_text_length = 0
        if card.task == "translation":
            ids = np.append(ids, np.int32(lexicon.end))
        elif not is_language_model:
            split_windows = create_pair_windows if card.pairs else create_windows
            windows = split_windows(encoded.tokens, lexicon, _UNLIMITED_LENGTH)
            ids = windows.tokens.items
            second_text_length = len(ids) - int(windows.first_segment_lengths[0])
        mapper = InputMapper(lexicon, encoded.unseen, with_spellings=False)
        expected = mapper.map_targets(ids).tolist()
        actual = tokenizer.encode(
            raw_input, add_special_tokens=not is_language_model, padding=None, truncation=None
        )
        if actual.ids != expected or sum(actual.type_ids) != second_text_length:
            raise UnsupportedExportError(
                format,
                f"this tokenizer: it would encode {raw_input!r} as {actual.ids} with token types "
                f"{actual.type_ids}, and the model reads {expected}",
            )
