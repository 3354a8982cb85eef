"""Rejecting a default checkpoint whose vocabulary lacks the script of the training text."""

from collections.abc import Sequence

import numpy as np

from ...common.errors import ExemplaxError
from ...data.text.lexicon import Lexicon
from ...data.text.subwords import Subwords

MAX_UNKNOWN_INPUT_FRACTION = 0.35
MAX_UNKNOWN_TARGET_FRACTION = 0.1  # lower, since a translator cannot write an unknown token


def require_vocabulary_coverage(
    source: str, lexicon: Lexicon, inputs: Sequence[str], targets: Sequence[str] = ()
) -> None:
    """Raise `ExemplaxError` if `lexicon`, of the checkpoint `source`, cannot encode the texts.

    `inputs` are a sample of the training texts, and `targets` of their translations, if any.
    """
    if not isinstance(lexicon, Subwords):
        return
    unknown_id = lexicon.get_unknown_id()
    if unknown_id == lexicon.end:
        return  # a byte-level tokenizer encodes every script
    for name, texts, max_fraction in (
        ("input", inputs, MAX_UNKNOWN_INPUT_FRACTION),
        ("target", targets, MAX_UNKNOWN_TARGET_FRACTION),
    ):
        token_ids = lexicon.encode(texts).tokens.items
        fraction = np.count_nonzero(token_ids == unknown_id) / max(1, len(token_ids))
        if fraction > max_fraction:
            raise ExemplaxError(
                f"{fraction:.0%} of the {name} tokens are not in the vocabulary of the default "
                f"checkpoint, {source}. Name a checkpoint for this language with --from, or "
                "learn a vocabulary from the data with train --model."
            )
