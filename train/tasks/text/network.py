"""The base class of loaded text networks: a module, its vocabulary and its compiled programs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, Int

from ...common.errors import ExemplaxError
from ...common.files import wrap_scalar
from ...data.partition import ExampleDigests
from ...data.text.corpus import Vocabulary
from ...data.text.examples import Text
from ...data.text.lexicon import InputMapper, Lexicon, WordList
from ...engine.checkpoints import CheckpointContents
from ...engine.devices import Runtime
from ...engine.hosts import is_multi_host_scope, map_across_hosts
from ...engine.inference import BatchedForward, PreparedModule, prepare_for_inference
from ...engine.weights import Weights, get_weights, load_weights
from ...storage.card import serialize_card
from ...storage.sentence_options import DENSE_WEIGHTS_FILE, DenseWeights
from ...storage.text_card import TextCard
from ..predictor import TEXT_READING_KEYS, Predictor
from ..vectors.predictor import Neighbor, WordVectors
from ..vectors.tables import VectorCard, VectorTables

if TYPE_CHECKING:
    from ....models.text.encoder import Encoder
    from ....models.text.language import LanguageModel
    from ....models.text.translator import Translator

type TextModule = Encoder | LanguageModel | Translator

WORDS_PER_BATCH = 512
CPU_TOKENS_PER_BATCH = 2048
ACCELERATOR_TOKENS_PER_BATCH = 16_384


@dataclass(eq=False, repr=False)
class TextNetwork[Output, Module: TextModule](Predictor[Text, Output]):
    """A network for text, with what inference needs.

    Attributes:
        card: Its architecture, task and labels.
        lexicon: Its tokenizer and vocabulary.
        module: The Flax module, in evaluation mode.
        runtime: The devices and the precision.
        example_digests: The examples that it and its sources were trained and validated on.
        programs: Compiled functions by key, which copies with other weights share.
        dense_weights: The Dense layers of `card.sentence_embedding`.
    """

    reading_keys = TEXT_READING_KEYS
    evaluation_keys = (*reading_keys, "label_column", "label_separator")

    card: TextCard
    lexicon: Lexicon
    module: Module
    runtime: Runtime
    example_digests: ExampleDigests
    programs: dict[Hashable, BatchedForward] = field(default_factory=dict)
    dense_weights: DenseWeights = field(default_factory=dict)

    def similar(
        self, words: str | Sequence[str], *, minus: str | Sequence[str] = (), top: int = 10
    ) -> list[Neighbor]:
        """Return the `top` nearest neighbors of `words` less `minus`, by input embedding.

        A character-level model also accepts words outside its vocabulary.
        """
        query_words = [*wrap_scalar(words), *wrap_scalar(minus)]
        return self.get_word_vectors(query_words).similar(words, minus=minus, top=top)

    def get_word_vectors(self, extra_words: Sequence[str] = ()) -> WordVectors:
        """Return the input embedding of each word. A character-level model adds `extra_words`."""
        lexicon = self.lexicon
        if not isinstance(lexicon, WordList) or self.card.labels:
            raise ExemplaxError(
                "Only a language model of whole words has a vector for each word. "
                "Use embed to compare texts."
            )
        unseen = list(lexicon.encode([extra_words]).unseen) if self.module.reads_characters else []
        first_word_id = lexicon.unknown + 1
        words = [*lexicon.words, *unseen][first_word_id:]
        inputs = self.create_input_mapper(unseen).map_inputs(first_word_id + np.arange(len(words)))
        batches = self.run_batched("words", _embed_inputs, inputs, WORDS_PER_BATCH)
        vectors = {"inputs": np.concatenate(list(batches)).astype(np.float32)}
        vocabulary = Vocabulary(words, np.zeros(len(words), int))
        return WordVectors(
            VectorTables(VectorCard(tokenizer=lexicon.tokenizer), vocabulary, vectors)
        )

    def create_input_mapper(self, unseen: Sequence[str]) -> InputMapper:
        """Return the map from token IDs to inputs. IDs past the vocabulary index `unseen`."""
        return InputMapper(self.lexicon, unseen, self.module.reads_characters)

    def get_rows_per_batch(self, row_length: int) -> int:
        """Return the inference batch size of each device, for rows of `row_length` tokens."""
        token_count = CPU_TOKENS_PER_BATCH if self.runtime.is_cpu else ACCELERATOR_TOKENS_PER_BATCH
        return max(1, token_count // row_length)

    def run_batched[Batch](
        self,
        key: Hashable,
        function: Callable[[Module, Batch], Array],
        rows: Iterable[object],
        batch_size: int,
    ) -> Iterator[np.ndarray]:
        """Yield `function(module, batch)` for consecutive batches of `rows`.

        Args:
            key: The name under which `function` is compiled once and kept.
            function: A traceable function with one output row for each input row.
            rows: Pytrees of arrays, which are stacked into batches.
            batch_size: The most rows on each device.
        """

        def apply(module: Module, batch: Batch) -> dict[str, Array]:
            return {"output": function(module, batch)}

        if key not in self.programs:
            self.programs[key] = BatchedForward(apply, self.runtime, batch_size)
        forward = partial(self.programs[key], self.prepared)
        batches = map_across_hosts(forward, list(rows)) if is_multi_host_scope() else forward(rows)
        return (outputs["output"] for outputs in batches)

    def with_weights(self, weights: Weights, **card_fields: object) -> Self:
        """Return a copy with `weights` and `card_fields` replaced. Nothing is recompiled."""
        module = load_weights(self.module, get_weights(self.module) | weights, "The update")
        return replace(self, module=module, card=replace(self.card, **card_fields))

    def to_files(self) -> dict[str, bytes]:
        """Return the files of a saved copy, apart from the module's weights, by name."""
        files = serialize_card(self.card, self.example_digests) | self.lexicon.to_files()
        if self.dense_weights:
            files[DENSE_WEIGHTS_FILE] = safetensors.numpy.save(self.dense_weights)
        return files

    def get_contents(self) -> CheckpointContents:
        return {**self.to_files(), "weights": get_weights(self.module)}

    @cached_property
    def prepared(self) -> PreparedModule:
        """The module's graph, and its inference weights on the devices."""
        return prepare_for_inference(self.module, self.runtime)


def _embed_inputs(
    module: TextModule, inputs: Int[Array, "words *letters"]
) -> Float[Array, "words features"]:
    # A bidirectional language model is an `Encoder` with the same input layer.
    return cast("LanguageModel", module).embed(inputs)
