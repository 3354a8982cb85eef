"""A loaded translator: decoding, scoring and attention weights."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import batched, islice

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ....models.text.search import Search
from ....models.text.translator import Translator
from ...common.errors import ExemplaxError, format_count
from ...common.progress import Progress, log_info
from ...config.settings import DECODING_KEYS
from ...data.sources.description import read_evaluation
from ...data.sources.items import Data
from ...data.text.digests import compute_source_digests
from ...data.text.examples import Text
from ...data.text.pairs import Pairs, normalize_whitespace, read_pairs, read_sources
from ...data.text.subwords import Subwords
from ...engine.hosts import map_across_hosts
from ...metrics import Metrics
from ...metrics.translation import compute_translation_metrics
from ...report.texts import TranslationSamples
from ..base import Evaluation
from ..predictor import InputStream, RawInputs
from ..text.network import TextNetwork
from .decoder import DecoderCache, Hypothesis, get_max_target_length, iter_hypotheses
from .encoding import (
    TokenPairs,
    encode_sources,
    encode_targets,
    is_translation_task,
    resolve_prefix,
    truncate_sources,
)
from .packing import PackedPairs, PairRows, compute_pair_losses
from .results import (
    TRUNCATED_STATUS,
    UNFINISHED_STATUS,
    UNKNOWN_CHARACTERS_STATUS,
    Alignment,
    Candidate,
    Translation,
    report_problems,
)
from .search_options import SearchOptions
from .segmentation import join_segments, segment_lines

LINES_PER_CHUNK = 2048


@dataclass(eq=False, repr=False)
class TextTranslator(TextNetwork[str, Translator]):
    """An encoder-decoder. Inputs are strings, or files given as a `Path`.

    The `options` of its methods are fields of `SearchOptions`, such as `beam`, and settings in
    `reading_keys`.

    Attributes:
        decoders: Compiled searches, which copies with other weights share.
    """

    description = "a translator"
    evaluation_keys = (*TextNetwork.reading_keys, *DECODING_KEYS)

    decoders: DecoderCache = field(default_factory=dict)

    @property
    def has_attention(self) -> bool:
        return self.card.spec.is_transformer or bool(self.card.options.get("attention"))

    def read_inputs(self, inputs: RawInputs, **reading: object) -> InputStream[Text]:
        return InputStream(read_sources(inputs, self.card.get_read_options(reading)))

    def iter_predictions(self, inputs: Iterable[Text]) -> Iterator[str]:
        translations = self.translate_lines((text.texts[0] for text in inputs), SearchOptions())
        return (translation.text for translation in report_problems(translations))

    def predict(self, inputs: RawInputs, **options: object) -> list[str]:
        """Return the best translation of each line of `inputs`, in order."""
        translations = report_problems(self.translations(inputs, **options))
        return [translation.text for translation in translations]

    def translations(self, inputs: RawInputs, **options: object) -> Iterator[Translation]:
        """Yield the `n_best` candidates and the status of each line of `inputs`, in order."""
        search_options, reading = split_options(options)
        texts = self.read_inputs(inputs, **reading)
        return self.translate_lines((text.texts[0] for text in texts), search_options)

    def evaluate(self, data: Data, **options: object) -> Metrics:
        """Return BLEU and chrF on `data`: two aligned files, a table, or (source, target) pairs."""
        search_options, reading = split_options(options)
        pairs = read_evaluation(data, self.card.get_read_options(reading), read_pairs)
        log_info(f"Translation: {len(pairs):,} pairs, from {pairs.origin}.")
        return self.evaluate_pairs(pairs, search_options).metrics

    def alignment(self, source: str, target: str | None = None, **options: object) -> Alignment:
        """Return the attention between `source` and `target`, by default its translation."""
        if target is None:
            (target,) = self.predict([source], **options)
        search_options, _ = split_options(options)
        prefix = resolve_prefix(self.card, search_options.prefix)
        tokens = self.encode_pairs(
            [normalize_whitespace(source)], [normalize_whitespace(target)], prefix
        )
        source_length, target_length = tokens.sizes[0]
        if not self._fits_window(tokens).all():
            window = self.card.window
            raise ExemplaxError(
                f"The model reads at most {window} source and {get_max_target_length(window)} "
                f"target tokens; got {source_length} and {target_length}."
            )
        if not self.has_attention:
            raise ExemplaxError("seq2seq has no attention. Train seq2seq-attention or transformer.")

        rows = PairRows.for_scoring(tokens, self.lexicon)
        key = ("attention", rows.sources.row_length)
        (weights,) = next(self.run_batched(key, _compute_attention_weights, rows, 1))
        return Alignment(
            [*self._subwords.decode_pieces(tokens.sources.items[:-1].tolist()), ""],
            [*self._subwords.decode_pieces(tokens.targets.items[1:].tolist()), ""],
            weights[..., :target_length, :source_length],
            len(prefix.split()),
        )

    def log_probabilities(
        self, sources: Sequence[str], targets: Sequence[str], prefix: str | None = None
    ) -> Float[np.ndarray, "pairs"]:
        """Return log p(target | `prefix`, source) for each pair, with the target's end token."""
        return -self._compute_losses(self.encode_pairs(sources, targets, prefix))

    def evaluate_pairs(
        self, pairs: Pairs, options: SearchOptions, *, quiet: bool = False
    ) -> Evaluation:
        """Return the scores on `pairs`, decoded by `options`. Unless `quiet`, log any problems.

        Every pair counts for BLEU, as it would in the output of `predict`.
        """
        translate = partial(self.translate_lines, options=options)
        translations = map_across_hosts(translate, pairs.sources)
        if not quiet:
            translations = report_problems(translations)
        outputs = [translation.text for translation in translations]

        tokens = self.encode_pairs(pairs.sources, pairs.targets, options.prefix)
        if not is_translation_task(self.card, resolve_prefix(self.card, options.prefix)):
            tokens = tokens._replace(sources=truncate_sources(tokens.sources, self.card.window))
        scorable_indices = np.flatnonzero(self._fits_window(tokens))
        skipped_count = len(pairs) - len(scorable_indices)
        if skipped_count and not quiet:
            log_info(
                f"The loss excludes {format_count(skipped_count, 'pair')} longer than the "
                "model's window."
            )
        metrics: Metrics = {"examples": len(pairs)}
        if scorable_indices.size:
            tokens = tokens.take(scorable_indices)
            metrics["loss"] = float(self._compute_losses(tokens).sum() / len(tokens.targets.items))
        metrics |= compute_translation_metrics(outputs, pairs.targets, pairs.sources)
        metrics["trained_on"] = self.count_trained_sources(pairs.sources)
        samples = TranslationSamples(self, pairs.sources, pairs.targets, outputs)
        return Evaluation(metrics, partial(samples.create_sections, metrics))

    def count_trained_sources(self, sources: Sequence[str]) -> int:
        """Return how many of `sources` are duplicates of the model's training sources."""
        return int(compute_source_digests(sources).find_in(self.example_digests.trained).sum())

    def translate_lines(
        self, lines: Iterable[str], options: SearchOptions
    ) -> Iterator[Translation]:
        """Yield the translation of each of `lines`, of any length, decoded by `options`."""
        prefix = resolve_prefix(self.card, options.prefix)
        first_index = options.first_line_index
        progress = Progress("Translating", None, "sentences")
        for chunk in batched(lines, LINES_PER_CHUNK, strict=False):
            line_segments = segment_lines(chunk, self.card, self.lexicon, prefix)
            texts = [text for segments in line_segments for text in segments]
            seeds = [
                zlib.crc32(f"{options.seed} {line_index}".encode())
                for line_index, segments in enumerate(line_segments, first_index)
                for _ in segments
            ]
            translations = iter(self.translate_segments(texts, seeds, options, progress))
            for line, segments in zip(chunk, line_segments, strict=True):
                yield join_segments(line, list(islice(translations, len(segments))))
            first_index += len(chunk)

    def translate_segments(
        self, texts: list[str], seeds: list[int], options: SearchOptions, progress: Progress
    ) -> list[Translation]:
        """Return the translation of each of `texts`. One that exceeds the window is truncated.

        Args:
            texts: Sources that are not blank.
            seeds: The seed of each, for sampling.
            options: How to decode.
            progress: A progress bar, which advances for each text.
        """
        if not texts:
            return []
        sources = encode_sources(self.lexicon, texts, resolve_prefix(self.card, options.prefix))
        is_truncated = sources.sizes > self.card.window
        sources = truncate_sources(sources, self.card.window)
        has_unknown_token = np.zeros(len(texts), bool)
        has_unknown_token[sources.row_ids[sources.items == self._subwords.unknown]] = True
        length_limits = get_max_target_length(sources.sizes)
        search = self._create_search(options)
        translations = {}
        for index, hypotheses in iter_hypotheses(
            self.prepared, self.runtime.local, self.decoders, search, sources, seeds
        ):
            candidates = [self._create_candidate(hypothesis) for hypothesis in hypotheses]
            if is_truncated[index]:
                status = TRUNCATED_STATUS
            elif candidates[0].tokens == length_limits[index]:
                status = UNFINISHED_STATUS
            elif has_unknown_token[index]:
                status = UNKNOWN_CHARACTERS_STATUS
            else:
                status = "ok"
            translations[index] = Translation(texts[index], candidates, status)
            progress.advance()
        return [translations[index] for index in range(len(texts))]

    def get_beam_width(self, options: SearchOptions) -> int:
        """Return the number of hypotheses that a search with `options` keeps."""
        if options.sample:
            return 1
        return options.beam or max(self.card.beam, options.n_best)

    def fits_context(self, lines: Sequence[str]) -> list[bool]:
        """Return whether each of `lines` is not empty, and is decoded without being split."""
        sizes = encode_sources(self.lexicon, lines, resolve_prefix(self.card)).sizes.tolist()
        return [
            bool(line) and size <= self.card.window for line, size in zip(lines, sizes, strict=True)
        ]

    def encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str], prefix: str | None = None
    ) -> TokenPairs:
        """Return the token IDs of `sources`, after `prefix` or the saved one, and of `targets`."""
        return TokenPairs(
            encode_sources(self.lexicon, sources, resolve_prefix(self.card, prefix)),
            encode_targets(self.lexicon, targets),
        )

    @property
    def _subwords(self) -> Subwords:
        assert isinstance(self.lexicon, Subwords)
        return self.lexicon

    def _create_search(self, options: SearchOptions) -> Search:
        length_penalty = options.length_penalty
        return Search(
            self.lexicon.start,
            self.lexicon.end,
            self.get_beam_width(options),
            options.n_best,
            self.card.length_penalty if length_penalty is None else length_penalty,
            options.sampling if options.sample else None,
        )

    def _create_candidate(self, hypothesis: Hypothesis) -> Candidate:
        tokens, log_probability, score = hypothesis
        text = normalize_whitespace(self.lexicon.decode(tokens.tolist()))
        return Candidate(text, log_probability, score, len(tokens) + 1)

    def _fits_window(self, tokens: TokenPairs) -> Bool[np.ndarray, "pairs"]:
        window = self.card.window
        return (tokens.sizes <= (window, get_max_target_length(window))).all(1)

    def _compute_losses(self, tokens: TokenPairs) -> Float[np.ndarray, "pairs"]:
        if not len(tokens.sizes):
            return np.zeros(0)
        rows = PairRows.for_scoring(tokens, self.lexicon)
        row_length = rows.targets.row_length
        function = partial(compute_pair_losses, end_id=self.lexicon.end)
        batch_size = self.get_rows_per_batch(row_length)
        batches = self.run_batched(("losses", row_length), function, rows, batch_size)
        return rows.unpack_slots(np.concatenate(list(batches))).astype(np.float64)


def split_options(options: Mapping[str, object]) -> tuple[SearchOptions, dict[str, object]]:
    """Return the fields of `SearchOptions` in `options`, parsed, and the remaining keywords."""
    search_keys = {option.name for option in fields(SearchOptions)}
    search = {key: value for key, value in options.items() if key in search_keys}
    reading = {key: value for key, value in options.items() if key not in search_keys}
    return SearchOptions.parse(search), reading


def _compute_attention_weights(
    module: Translator, batch: PackedPairs
) -> Float[Array, "rows layers heads target source"]:
    layer_weights: list[Array] = []
    module.features(batch.source, batch.target, layer_weights)
    return jnp.stack(layer_weights, 1)
