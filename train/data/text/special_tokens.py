"""The special tokens of a subword tokenizer, and its post-processor's template."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import tokenizers

SPECIAL_TOKENS_FILE = "special_tokens.json"


@dataclass(frozen=True)
class SpecialTokens:
    """Token ids by role. A role that the tokenizer lacks is `None`.

    An encoder reads `start A end`, and a pair as `start A end... B end`. A language model's text
    begins with `start`, and each line ends with `end`. A translator's decoder begins with `start`.
    """

    start: int
    end: int
    pad: int | None = None
    mask: int | None = None
    eos: int | None = None  # ends a language model's sample
    encloses_text: bool = False  # whether the network is an encoder
    pair_separator_count: int | None = 1  # `end` tokens between A and B; None if unsupported
    has_pair_type_ids: bool = True  # whether B has token type 1


class Template(NamedTuple):
    """The token ids that a post-processor adds around one text, and its layout for a pair."""

    prefix: list[int]
    suffix: list[int]
    pair_separator_count: int | None
    has_pair_type_ids: bool


def read_template(tokenizer: tokenizers.Tokenizer) -> Template:
    """Return the template of `tokenizer`, found by running its post-processor of any type.

    This adds a probe token to `tokenizer`.
    """
    probe = "exemplaxprobe"
    tokenizer.add_special_tokens([probe])
    compiled = tokenizer.compile()
    (probe_id,) = compiled.encode(probe, add_special_tokens=False, padding=None).ids
    single, pair = compiled.encode_batch([probe, (probe, probe)], padding=None, truncation=None)
    index = single.ids.index(probe_id)
    prefix = single.ids[:index]
    suffix = single.ids[index + 1 :]

    separator_count = len(pair.ids) - len(single.ids) - 1
    expected_ids = [*prefix, probe_id, *suffix * separator_count, probe_id, *suffix]
    type_runs = [(type_id, len(list(run))) for type_id, run in groupby(pair.type_ids)]
    has_type_ids = type_runs[0][0] == 0 and type_runs[1:] == [(1, 1 + len(suffix))]
    is_supported = pair.ids == expected_ids and (has_type_ids or not any(pair.type_ids))
    return Template(prefix, suffix, separator_count if is_supported else None, has_type_ids)
