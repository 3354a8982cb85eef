"""The pairs that a run trains on, skips and holds out, and its vocabulary. No JAX is needed."""

from dataclasses import replace

import numpy as np

from ...common.errors import ExemplaxError, format_count, format_omissions
from ...common.progress import log_info
from ...common.spreadsheet import format_csv
from ...config.settings import DECODING_KEYS, Settings, with_defaults
from ...data.leakage import SPLIT_TITLES, report_overlap, report_split_overlap
from ...data.partition import ExampleDigests
from ...data.ragged import Ids
from ...data.splits import draw_unlabeled_validation
from ...data.text.digests import TextDigests, compute_source_digests, create_example_digests
from ...data.text.lexicon import Lexicon
from ...data.text.pairs import Pairs
from ...data.text.subwords import Subwords
from ...data.text.windows import truncate_texts
from ...storage.text_card import StoredTextModel, TextCard
from ..text.cards import adapt_options, create_card
from . import defaults
from .encoding import (
    TokenPairs,
    encode_sources,
    encode_targets,
    is_translation_task,
    resolve_prefix,
    truncate_sources,
)

type PairSplits = dict[str, Pairs]


class PairData:
    """The training and validation pairs of a run, and its model without the weights.

    Args:
        splits: The pairs of each split, as they were read.
        settings: The settings so far.
        source: The translator to fine-tune, if any.
        resumed_digests: The digests in an unfinished run's checkpoint, which fix its split.

    Attributes:
        settings: The settings, with the defaults that the data decides.
        card: The card of the model to train.
        lexicon: Its vocabulary.
        train_tokens: The training pairs that fit in `settings.context`.
        valid_pairs: The validation pairs.
        split_assignments: For each pair in `splits["train"]`, its split or why it is skipped.
        example_digests: The sources that this run and `source` train and validate on.
    """

    def __init__(
        self,
        splits: PairSplits,
        settings: Settings,
        source: StoredTextModel | None,
        resumed_digests: ExampleDigests | None = None,
    ) -> None:
        pairs = self._pairs = splits["train"]
        source_digests = source.example_digests if source else ExampleDigests()
        digests = compute_source_digests(pairs.sources)
        self.split_assignments = np.full(len(pairs), "train", object)
        is_blank = [not all(pair) for pair in zip(pairs.sources, pairs.targets, strict=True)]
        self.split_assignments[is_blank] = "blank"
        if "valid" not in splits:
            settings = self._hold_out_pairs(settings, digests, source_digests, resumed_digests)
        self.valid_pairs = splits.get("valid") or pairs.take(self._find_assigned("valid"))

        train_pairs = pairs.take(self._find_assigned("train"))
        self.settings, self.card, self.lexicon = _describe_model(settings, train_pairs, source)
        self.train_tokens = self._skip_long_pairs(self._encode_pairs(train_pairs))
        self._report_token_counts()

        held_out = {"valid": self.valid_pairs}
        if "test" in splits:
            held_out["test"] = splits["test"]
        split_digests = {"train": digests.take(self._find_assigned("train"))}
        for split, split_pairs in held_out.items():
            split_digests[split] = compute_source_digests(split_pairs.sources)
        run_digests = create_example_digests(split_digests["train"], split_digests["valid"])
        self.example_digests = source_digests | run_digests
        _report_leakage(held_out, split_digests, source_digests)

    def format_split_table(self) -> str:
        """Return the content of `split.csv`."""
        rows = zip(self._pairs.locations, self.split_assignments, strict=True)
        return format_csv([("place", "split"), *rows])

    def _find_assigned(self, assignment: str) -> Ids:
        return np.flatnonzero(self.split_assignments == assignment)

    def _hold_out_pairs(
        self,
        settings: Settings,
        digests: TextDigests,
        source_digests: ExampleDigests,
        resumed_digests: ExampleDigests | None,
    ) -> Settings:
        """Assign pairs to "valid", keeping those with duplicate sources together."""
        candidates = self._find_assigned("train")
        fraction = defaults.compute_valid_fraction(len(candidates))
        settings = with_defaults(settings, valid_fraction=fraction)
        digests = digests.take(candidates)
        if resumed_digests:
            is_valid = np.isin(digests.exact, resumed_digests.valid)
        else:
            is_valid = draw_unlabeled_validation(
                digests.exact,
                settings.valid_fraction,
                settings.seed,
                groups=digests.normalized,
                pinned_train=digests.find_in(source_digests.train_only),
                pinned_valid=digests.find_in(source_digests.valid),
            )
        self.split_assignments[candidates[is_valid]] = "valid"
        log_info(f"Holding out {format_count(int(is_valid.sum()), 'pair')} for validation.")
        return settings

    def _encode_pairs(self, pairs: Pairs) -> TokenPairs:
        sources = encode_sources(self.lexicon, pairs.sources, resolve_prefix(self.card))
        tokens = TokenPairs(sources, encode_targets(self.lexicon, pairs.targets))
        if is_translation_task(self.card, self.card.prefix):
            return tokens
        return _truncate_pairs(tokens, self.settings.context or self.card.window)

    def _skip_long_pairs(self, tokens: TokenPairs) -> TokenPairs:
        """Return those of the training `tokens` that fit, and log every skipped pair."""
        fits_context = (tokens.sizes <= (self.settings.context or 0)).all(1)
        too_long = f"over {self.settings.context} tokens"
        self.split_assignments[self._find_assigned("train")[~fits_context]] = too_long
        skipped_locations = {}
        for reason in ("blank", too_long):
            if locations := self._pairs.take(self._find_assigned(reason)).locations:
                skipped_locations[reason] = locations
        for message in format_omissions(skipped_locations):
            log_info(message)
        if not fits_context.any():
            raise ExemplaxError(
                f"Every pair is {too_long}. Give one sentence per line, or raise --set context."
            )
        return tokens.take(np.flatnonzero(fits_context))

    def _report_token_counts(self) -> None:
        sources, targets = self.train_tokens
        log_info(
            f"Training on {format_count(len(sources.sizes), 'pair')}: {len(sources.items):,} "
            f"source and {len(targets.items):,} target tokens."
        )
        assert isinstance(self.lexicon, Subwords)
        unknown_id = self.lexicon.unknown
        unknown_count = sum(int((side.items == unknown_id).sum()) for side in (sources, targets))
        if unknown_count:
            log_info(f"{unknown_count:,} of those are for characters outside the vocabulary.")


def _describe_model(
    settings: Settings, train_pairs: Pairs, source: StoredTextModel | None
) -> tuple[Settings, TextCard, Lexicon]:
    """Return the settings, card and vocabulary of `source` adapted, or else of a new model."""
    if source:
        lexicon = source.lexicon
        options = adapt_options(settings, source.card, {})
        card = replace(source.card, options=options, reranking=None, columns=settings.saved_columns)
        context = card.window
        if is_translation_task(card, card.prefix if settings.prefix is None else settings.prefix):
            context = min(defaults.DEFAULT_CONTEXT, context)
        settings = with_defaults(settings, context=context)
    else:
        settings = defaults.apply_model_defaults(settings, train_pairs)
        texts = train_pairs.sources + train_pairs.targets
        lexicon = Subwords.train_byte_pairs(
            texts, settings.vocabulary_size or 0, lowercase=False, add_prefix_space=True
        )
        log_info(f"Vocabulary: {lexicon.size:,} subwords, learned from the training pairs.")
        settings, card = create_card(settings, lexicon.size)
    settings = with_defaults(settings, **{key: getattr(card, key) for key in DECODING_KEYS})
    card = replace(card, **{key: getattr(settings, key) for key in DECODING_KEYS})
    return settings, card, lexicon


def _truncate_pairs(tokens: TokenPairs, max_length: int) -> TokenPairs:
    source_count, target_count = (tokens.sizes > max_length).sum(0).tolist()
    if source_count or target_count:
        log_info(
            f"Truncated {format_count(source_count, 'source')} and "
            f"{format_count(target_count, 'target')} to context={max_length} tokens."
        )
    return TokenPairs(
        truncate_sources(tokens.sources, max_length), truncate_texts(tokens.targets, max_length)
    )


def _report_leakage(
    held_out: PairSplits, split_digests: dict[str, TextDigests], source_digests: ExampleDigests
) -> None:
    locations = {split: pairs.locations for split, pairs in held_out.items()}
    normalized = {split: digests.normalized for split, digests in split_digests.items()}
    report_split_overlap(normalized, locations, "sources")
    for split in held_out:
        report_overlap(
            split_digests[split].find_in(source_digests.trained),
            locations[split],
            f"{SPLIT_TITLES[split]} sources",
            "the source model's training data",
        )
