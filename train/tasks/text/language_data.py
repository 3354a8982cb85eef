"""The plain text of a run, its validation split, and the vocabulary and card that it decides."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...common.errors import format_count
from ...common.progress import log_info
from ...config.settings import Settings, with_defaults
from ...data.leakage import report_line_overlap
from ...data.partition import ExampleDigests
from ...data.text.lexicon import Lexicon
from ...data.text.unlabeled import split_off_tail
from ...storage.text_card import TextCard
from .cards import adapt_card, create_card
from .network import TextNetwork
from .vocabulary import learn_lexicon

DEFAULT_VALID_FRACTION = 0.05
MAX_VALID_CHARACTERS = 500_000  # unless `valid_fraction` is given


@dataclass(frozen=True)
class LanguageData:
    """What a run on plain text has before it builds its model."""

    settings: Settings
    card: TextCard
    lexicon: Lexicon
    train_lines: list[str]
    valid_lines: list[str]
    example_digests: ExampleDigests  # of `train_lines`


def prepare_language_data(
    splits: Mapping[str, list[str]], settings: Settings, source: TextNetwork | None
) -> LanguageData:
    """Hold out the end of the text unless `splits` has "valid", and choose the vocabulary.

    The vocabulary is that of `source` or, without one, is learned for `settings.model`.
    """
    train_lines, valid_lines = splits["train"], splits.get("valid", [])
    if not valid_lines:
        fraction = min(DEFAULT_VALID_FRACTION, MAX_VALID_CHARACTERS / sum(map(len, train_lines)))
        settings = with_defaults(settings, valid_fraction=fraction)
        train_lines, valid_lines = split_off_tail(train_lines, settings.valid_fraction or 0)
        amount = f"the last {format_count(len(valid_lines), 'line')}" if valid_lines else "nothing"
        log_info(f"Holding out {amount} for validation.")
    line_digests = report_line_overlap({**splits, "train": train_lines, "valid": valid_lines})
    example_digests = ExampleDigests(np.unique(line_digests["train"]))
    if source:
        lexicon = source.lexicon
        card = adapt_card(settings, source.card)
    else:
        settings, lexicon = learn_lexicon(settings, train_lines, valid_lines, None)
        settings, card = create_card(settings, lexicon.size)
    return LanguageData(settings, card, lexicon, train_lines, valid_lines, example_digests)
