"""A loaded encoder: classification, tagging, and embeddings of texts and of words."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, tee
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ....models.layers.packing import Packed
from ....models.text.encoder import Encoder
from ...common.errors import ExemplaxError, create_unknown_name_error, format_count, format_names
from ...common.files import wrap_scalar
from ...common.progress import Progress, log_info
from ...data.sources.description import read_evaluation
from ...data.sources.items import Data
from ...data.text.examples import Text, TextListing
from ...data.text.inputs import iter_input_texts
from ...data.text.labeled import read_labeled_texts
from ...data.text.split import compute_listing_digests
from ...data.text.unlabeled import read_evaluation_lines
from ...metrics import Metrics
from ...metrics.prediction import Embedding, Prediction, create_prediction
from ...metrics.targets import SINGLE_LABEL, TargetEncoding, get_target_encoding
from ...storage.sentence_options import SentenceEmbedding
from ..predictor import InputStream, RawInputs
from .defaults import UNLABELED_TASKS
from .entities import EntitySpan, find_entity_spans, find_original_text, split_tagger_words
from .network import TextNetwork
from .packing import WindowedTexts, create_text_windows, iter_inference_packings
from .pretraining import compute_pretraining_metrics
from .scoring import compute_text_metrics, encode_text_targets
from .sentence_embedding import pool_tokens, transform_vector

type OutputRows = Float[np.ndarray, "rows features"]
type OutputFunction = Callable[[Encoder, Packed], Array]

CHARACTERS_PER_CHUNK = 2**19  # smaller chunks pack less tightly, and larger ones take more memory
NO_TEXT_STATUS = "no text"
SENTENCE_OUTPUT = "sentence"  # the output of sentence-transformers' Pooling module


@dataclass(frozen=True)
class Tagging(Prediction):
    """A tagger's prediction.

    `labels` has a tag for each of `words`, and `probability` is that all of them are correct.
    `spans` are the entities, with character offsets into the input text.
    """

    words: tuple[str, ...] = ()
    spans: tuple[EntitySpan, ...] = ()


class WordEmbeddings(NamedTuple):
    """The words of one text, and a contextual vector for each."""

    words: tuple[str, ...]
    vectors: OutputRows


class TextEncoder(TextNetwork[Prediction, Encoder]):
    """A network that reads whole texts: a classifier, a tagger or a pretrained encoder.

    Inputs are strings, tuples of two strings, lists of words, tables, or `Path`s of files.
    Keywords such as `text_column` and `data_format` say how to read the files.
    """

    description = "a text encoder"

    @property
    def labels(self) -> tuple[str, ...]:
        return self.card.labels

    @property
    def layers(self) -> tuple[str, ...]:
        """The names that `layer` accepts, from the input to the output."""
        return self.module.layer_names

    @property
    def is_tagger(self) -> bool:
        return self.card.task == "tagging"

    @property
    def target_encoding(self) -> TargetEncoding:
        return get_target_encoding(self.card.label_separator)

    def predict(self, inputs: RawInputs, **reading: object) -> list[Prediction]:
        """Return one prediction for each of `inputs`, in order, with calibrated probabilities."""
        texts = self.read_inputs(inputs, **reading)
        items = wrap_scalar(inputs)
        is_sequence = isinstance(items, Sequence | np.ndarray)
        if self.is_tagger and is_sequence and all(isinstance(item, str) for item in items):
            # Span offsets index the caller's strings, which reading normalizes.
            texts = (
                replace(text, cells=(("text", item),))
                for text, item in zip(texts, items, strict=True)
            )
        return list(self.iter_predictions(texts))

    def embed_words(
        self, inputs: RawInputs, *, layer: str | None = None, **reading: object
    ) -> list[WordEmbeddings]:
        """Return the words of each of `inputs`, with their vectors at `layer` (or the last)."""
        return list(self._iter_word_vectors(self.read_inputs(inputs, **reading), layer))

    def evaluate(self, data: Data, **reading: object) -> Metrics:
        """Return metrics on labeled `data` or, if the model is only pretrained, on plain text."""
        options = self.card.get_read_options(reading)
        if self.card.task in UNLABELED_TASKS:
            return compute_pretraining_metrics(self, read_evaluation_lines(data, options))
        self._require_head()
        listing = read_evaluation(data, options, read_labeled_texts)
        log_info("\n".join([f"Read {listing.format_summary()}.", *listing.format_omissions()]))
        return self.compute_metrics(listing)

    def compute_metrics(self, listing: TextListing) -> Metrics:
        """Return metrics on `listing`. Raises `ExemplaxError` if its labels are of another kind."""
        if listing.is_tagged != self.is_tagger:
            raise ExemplaxError(
                f"This model predicts {_describe_targets(self.is_tagger)}, "
                f"and the data has {_describe_targets(listing.is_tagged)}."
            )
        if listing.separator and not self.target_encoding.is_multi_label:
            raise ExemplaxError("This model is single-label, and the data is multi-label.")
        targets, class_names = encode_text_targets(self.card, listing.examples)
        if unknown_labels := class_names[len(self.labels) :]:
            log_info(
                "These labels are unknown to the model, and count as errors: "
                f"{format_names(unknown_labels)}"
            )
        logits = self.compute_outputs(listing.examples, "logits", "Evaluating")
        calibrated_logits = logits / self.card.temperature
        metrics = compute_text_metrics(calibrated_logits, targets, class_names, listing.examples)
        is_trained = compute_listing_digests(listing).find_in(self.example_digests.trained)
        return metrics | {"trained_on": int(is_trained.sum())}

    def read_inputs(self, inputs: RawInputs, **reading: object) -> InputStream[Text]:
        options = replace(self.card.get_read_options(reading), detects_conll=self.is_tagger)
        groups = [inputs]
        if isinstance(inputs, list) and any(isinstance(item, Path) for item in inputs):
            # Each path is read separately, so that a preview has the columns of every table.
            runs = groupby(inputs, lambda item: item if isinstance(item, Path) else None)
            groups = [list(items) for _, items in runs]
        return InputStream(*(iter_input_texts(group, options) for group in groups))

    def iter_predictions(self, inputs: Iterable[Text]) -> Iterator[Prediction]:
        self._require_head()
        if self.is_tagger:
            texts = map(self._add_tagger_words, inputs)
            for text, logits in self._iter_outputs(texts, "logits", "Predicting", by_word=True):
                yield self._create_tagging(text, logits)
            return
        for text, logits in self._iter_outputs(inputs, "logits", "Predicting", by_word=False):
            if logits is None:
                yield Prediction(_format_input(text), None, None, NO_TEXT_STATUS)
            else:
                yield create_prediction(_format_input(text), logits[0], self.card)

    def iter_embeddings(self, inputs: Iterable[Text], layer: str | None) -> Iterator[Embedding]:
        missing_vector = np.full(self.get_embedding_width(layer), np.nan, np.float32)
        sentence_options = None if layer else self.card.sentence_embedding
        output_name = SENTENCE_OUTPUT if sentence_options else layer or "pooled"
        truncated_counts: list[int] = []
        for text, rows in self._iter_outputs(
            inputs, output_name, "Embedding", by_word=False, truncated_counts=truncated_counts
        ):
            if rows is None:
                yield Embedding(_format_input(text), missing_vector, NO_TEXT_STATUS)
                continue
            if sentence_options:
                vector = transform_vector(rows[0], sentence_options, self.dense_weights)
            elif self.card.unit_length and not layer:
                vector = rows[0] / np.linalg.norm(rows[0])
            else:
                vector = rows[0].copy()  # a view would keep the whole chunk in memory
            yield Embedding(_format_input(text), vector, "ok")
        if any(truncated_counts):
            log_info(
                f"Truncated {format_count(sum(truncated_counts), 'text')} to the model's limit of "
                f"{self.card.window} tokens."
            )

    def iter_word_embeddings(
        self, inputs: Iterable[Text], layer: str | None
    ) -> Iterator[list[Embedding]]:
        for words, vectors in self._iter_word_vectors(inputs, layer):
            yield [Embedding(w, vector, "ok") for w, vector in zip(words, vectors, strict=True)]

    def get_embedding_width(self, layer: str | None, *, per_word: bool = False) -> int:
        if per_word:
            layer = layer or self.layers[-1]
        if layer and layer not in self.layers:
            raise create_unknown_name_error("layer", layer, self.layers)
        width = self.module.get_layer_width(layer)
        options = self.card.sentence_embedding
        if layer or not options:
            return width
        pooled = np.zeros(width * len(options.pooling_modes), np.float32)
        return len(transform_vector(pooled, options, self.dense_weights))

    def compute_outputs(
        self,
        texts: Sequence[Text],
        output_name: str,
        progress: str | Progress,
        by_word: bool | None = None,
        truncated_counts: list[int] | None = None,
    ) -> OutputRows:
        """Return a row of outputs for each of `texts`, or for each of their words.

        A text in several windows gets their mean. For `SENTENCE_OUTPUT` it is truncated instead.

        Args:
            texts: At least one text, none of them blank.
            output_name: "logits", "features", "pooled", `SENTENCE_OUTPUT` or one of `layers`.
            progress: A progress bar, or the title of a new one.
            by_word: Whether each word gets a row. By default, it does for a tagger.
            truncated_counts: A list to which the number of truncated texts is appended.
        """
        by_word = self.is_tagger if by_word is None else by_word
        self._require_text_count(texts, by_word)
        function: OutputFunction = partial(_compute_output, output_name, by_word)
        options = self.card.sentence_embedding if output_name == SENTENCE_OUTPUT else None
        if options:
            texts = [_prepend_prompt(options.prompt, text) for text in texts]
            function = self._create_pooling_function(options)
        windowed = create_text_windows(self, texts, by_word=by_word, truncate=options is not None)
        if truncated_counts is not None:
            truncated_counts.append(windowed.truncated_count)
        if isinstance(progress, str):
            progress = Progress(progress, len(windowed.windows.text_indices), "texts")
        row_count = len(windowed.word_indices) if by_word else len(texts)
        return self._run_windows(windowed, output_name, function, by_word, row_count, progress)

    def _run_windows(
        self,
        windowed: WindowedTexts,
        output_name: str,
        function: OutputFunction,
        by_word: bool,
        row_count: int,
        progress: Progress,
    ) -> OutputRows:
        """Run `function` on the packed windows, and gather its outputs by word or by text."""
        windows = windowed.windows
        window_weights = windows.weights
        # The last entry is for padding, whose token index is -1.
        word_of_token = np.full(len(windows.tokens.items) + 1, -1)
        word_of_token[windowed.word_indices] = np.arange(len(windowed.word_indices))
        result = None
        for packing in iter_inference_packings(windowed, self.card.window):
            rows, input_rows = tee(packing)
            key = (output_name, by_word, packing.row_length)
            batch_size = self.get_rows_per_batch(packing.row_length)
            inputs = (row.packed for row in input_rows)
            for outputs in self.run_batched(key, function, inputs, batch_size):
                if result is None:
                    result = np.zeros((row_count, outputs.shape[2]), np.float32)
                for output, row in zip(outputs, rows, strict=False):
                    window_indices = row.window_indices[row.window_indices >= 0]
                    if by_word:
                        word_indices = word_of_token[row.token_indices]
                        result[word_indices[word_indices >= 0]] = output[word_indices >= 0]
                    else:
                        weights = window_weights[window_indices, None]
                        text_indices = windows.text_indices[window_indices]
                        np.add.at(result, text_indices, weights * output[: len(window_indices)])
                    progress.advance(len(window_indices))
        assert result is not None
        return result

    def _iter_outputs(
        self,
        texts: Iterable[Text],
        output_name: str,
        title: str,
        *,
        by_word: bool,
        truncated_counts: list[int] | None = None,
    ) -> Iterator[tuple[Text, OutputRows | None]]:
        """Yield each of `texts` with its rows of `compute_outputs`, or None if it is blank."""
        progress = Progress(title, None, "texts")
        chunk_characters = CHARACTERS_PER_CHUNK
        if by_word and output_name != "logits":  # a vector for each word takes far more memory
            chunk_characters //= 4
        for chunk in _iter_chunks(texts, chunk_characters):
            if by_word:
                chunk = [self._add_words(text) for text in chunk]
            row_counts = [_count_output_rows(text, by_word) for text in chunk]
            non_blank = [text for text, count in zip(chunk, row_counts, strict=True) if count]
            outputs = np.zeros(0)
            if non_blank:
                outputs = self.compute_outputs(
                    non_blank, output_name, progress, by_word, truncated_counts
                )
            for text, rows in zip(chunk, np.split(outputs, np.cumsum(row_counts)), strict=False):
                yield text, rows if len(rows) else None

    def _iter_word_vectors(
        self, texts: Iterable[Text], layer: str | None
    ) -> Iterator[WordEmbeddings]:
        layer = layer or self.layers[-1]
        empty = WordEmbeddings((), np.zeros((0, self.get_embedding_width(layer)), np.float32))
        for text, rows in self._iter_outputs(texts, layer, "Embedding", by_word=True):
            yield empty if rows is None else WordEmbeddings(text.words, rows)

    def _create_pooling_function(self, options: SentenceEmbedding) -> OutputFunction:
        first_position = 0
        if options.prompt and not options.include_prompt:  # the start token is excluded too
            first_position = 1 + len(self.lexicon.encode([options.prompt]).tokens.items)
        return partial(pool_tokens, options.pooling_modes, first_position)

    def _create_tagging(self, text: Text, logits: OutputRows | None) -> Tagging:
        name = _format_input(text)
        if logits is None:
            return Tagging(name, None, None, NO_TEXT_STATUS)
        probabilities = SINGLE_LABEL.compute_probabilities(logits / self.card.temperature)
        tags = tuple(self.labels[index] for index in probabilities.argmax(1))
        probability = float(probabilities.max(1).prod())
        original_text = find_original_text(text.texts[0], (cell for _, cell in text.cells))
        spans = find_entity_spans(original_text, text.words, self.labels, probabilities)
        if name == text.texts[0]:
            name = original_text
        label = " ".join(tags)
        return Tagging(name, label, probability, "ok", probabilities, tags, text.words, spans)

    def _add_words(self, text: Text) -> Text:
        return replace(text, words=text.words or self.card.split_words(text.texts[0]))

    def _add_tagger_words(self, text: Text) -> Text:
        words = text.words or split_tagger_words(text.texts[0], self.card, self.lexicon)
        return replace(text, words=words)

    def _require_head(self) -> None:
        if not self.labels:
            raise ExemplaxError("This model has no labels. Use it to embed or finetune.")

    def _require_text_count(self, texts: Sequence[Text], by_word: bool) -> None:
        """Raise unless `texts` are all single or all pairs, as the model was trained."""
        expects_pairs = False if by_word else self.card.pairs
        if expects_pairs is None:
            expects_pairs = len(texts[0].texts) == 2
        expected_count = 2 if expects_pairs else 1
        if all(len(text.texts) == expected_count for text in texts):
            return
        if expects_pairs:
            raise ExemplaxError("Expected pairs of texts. Name both columns with --text-column.")
        raise ExemplaxError("Expected single texts, not pairs.")


def _compute_output(output_name: str, by_word: bool, module: Encoder, packed: Packed) -> Array:
    if output_name in module.layer_names:
        activations = module.activations(packed)[output_name]
        output = activations if by_word else packed.mean(activations)
    else:
        functions = {"logits": module, "features": module.features, "pooled": module.pooled}
        output = functions[output_name](packed)
    return output.astype(jnp.float32)


def _count_output_rows(text: Text, by_word: bool) -> int:
    if text.is_blank:
        return 0
    return len(text.words) if by_word else 1


def _prepend_prompt(prompt: str, text: Text) -> Text:
    return replace(text, texts=(prompt + text.texts[0], *text.texts[1:]))


def _describe_targets(is_tagged: bool) -> str:
    return "a tag for each word" if is_tagged else "one label for each text"


def _format_input(text: Text) -> str:
    return " | ".join(text.texts) if text.source is None else text.name


def _iter_chunks(texts: Iterable[Text], chunk_characters: int) -> Iterator[list[Text]]:
    character_count = 0

    def get_chunk_index(text: Text) -> int:
        nonlocal character_count
        character_count += 16 + sum(map(len, text.texts))  # so that blank texts also fill a chunk
        return character_count // chunk_characters

    return (list(chunk) for _, chunk in groupby(texts, get_chunk_index))
