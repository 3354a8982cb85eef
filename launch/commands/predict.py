"""The inference commands: `evaluate`, `predict`, `embed` and `generate`."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING

from ...train.common.errors import ExemplaxError, UnsupportedOperationError
from ...train.common.files import require_existing_path
from ...train.common.progress import escape_control_characters, is_logging_enabled
from ...train.config.settings import DEFAULT_ANALOGY_WORDS
from ...train.engine.cluster import join_hosts
from ...train.engine.platforms import restrict_devices
from ...train.pretrained.sources import ModelSource, resolve_source
from ...train.tasks.registry import get_task_spec
from ..output.paths import check_outputs, get_embedding_paths, lock_outputs
from ..output.summaries import print_evaluation
from .options import (
    DEFAULT_CANDIDATES,
    DEFAULT_DECODING,
    DEFAULT_LOADING,
    DEFAULT_READING,
    DEFAULT_RUNTIME,
    CandidateOptions,
    DecodingOptions,
    JsonFlag,
    LoadingOptions,
    Paths,
    ReadingOptions,
    RequiredPaths,
    RuntimeOptions,
    Strings,
    collect_options,
)
from .validators import validate_text_option

if TYPE_CHECKING:
    from ...train.tasks.predictor import InputStream, Predictor


def evaluate(
    model: str,
    data: RequiredPaths,
    /,
    *,
    as_json: JsonFlag = False,
    label_column: str | None = None,
    label_separator: str | None = None,
    analogy_words: int = DEFAULT_ANALOGY_WORDS,
    reading: ReadingOptions = DEFAULT_READING,
    decoding: DecodingOptions = DEFAULT_DECODING,
    loading: LoadingOptions = DEFAULT_LOADING,
) -> None:
    """Evaluate a classifier on labeled data, a language model on text, or a translator on pairs.

    Args:
        model: A run, a Hugging Face name, a checkpoint directory or a file of vectors.
        data: Any data that the model could be trained on.
            For vectors: files of analogies or word pairs, or documents and their ratings.
        as_json: Print the metrics as one flat JSON object.
        label_column: A table's column of labels, if it is not `label`. In CoNLL, its number.
        label_separator: The separator between the labels in a cell, if not as in training.
        analogy_words: How many of the most frequent words analogies use. By default 30,000.
    """
    restrict_devices(loading.device)
    join_hosts()
    source = resolve_source(model)
    _validate_decoding_options(source, collect_options(decoding))
    predictor = loading.load_predictor(source)
    options = collect_options(
        reading,
        decoding,
        label_column=label_column,
        label_separator=label_separator,
        analogy_words=analogy_words,
    )
    with _create_evaluation_scope(source):
        metrics = predictor.evaluate(data, **_select_keys(options, predictor.evaluation_keys))
    if not is_logging_enabled():  # only the first host prints
        return
    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        print_evaluation(metrics)


def predict(
    model: str,
    inputs: Paths = (),
    /,
    *,
    text: Strings = (),
    out: Path | None = None,
    overwrite: bool = False,
    reading: ReadingOptions = DEFAULT_READING,
    decoding: DecodingOptions = DEFAULT_DECODING,
    candidates: CandidateOptions = DEFAULT_CANDIDATES,
    loading: LoadingOptions = DEFAULT_LOADING,
) -> None:
    """Classify images or texts, or tag words, as CSV with one row each; or translate line by line.

    Args:
        model: A run, a Hugging Face name or a checkpoint directory.
        inputs: Images or text files, directories of them, or tables.
            Without any, a translator reads standard input.
        text: Texts to classify or translate, after those in any files.
        out: The output file, by its suffix .csv, .tsv, .jsonl, .parquet or, for a tagger, .conll.
            By default, standard output.
        overwrite: Replace that file if it exists.
    """
    from ..output.predictions import get_table_columns, write_conll, write_predictions

    source = resolve_source(model)
    if source.task == "word-vectors":  # before loading, which can read gigabytes
        raise UnsupportedOperationError(
            f"{model} holds word vectors, and cannot predict labels. Use embed or similar."
        )
    decoding_options = collect_options(decoding, candidates)
    _validate_decoding_options(source, decoding_options)
    if inputs == (Path("-"),):
        inputs = ()
    output_path = out.expanduser() if out else None
    request = _InferenceRequest(
        source, inputs, text, [output_path] if output_path else [], overwrite
    )
    with lock_outputs(request.output_paths):
        request.validate()
        predictor = loading.load_predictor(source)
        if source.task == "translation":
            from ..output.translations import write_translations

            options = _select_keys(collect_options(reading), predictor.reading_keys)
            write_translations(predictor, request.items, output_path, options | decoding_options)
            return
        examples = request.read_inputs(predictor, reading)
        if output_path and output_path.suffix.lower() == ".conll" and _is_tagger(predictor):
            write_conll(predictor.iter_predictions(examples), output_path)
            return
        # `tee` buffers only the inputs that the predictor has read ahead.
        model_inputs, table_rows = tee(examples)
        predictions = predictor.iter_predictions(model_inputs)  # raises if it is unsupported
        table_columns = get_table_columns(examples.read_preview())
        pairs = zip(predictions, table_rows, strict=True)
        results = ((example, prediction) for prediction, example in pairs)
        write_predictions(results, table_columns, output_path)


def embed(
    model: str,
    inputs: Paths = (),
    /,
    *,
    out: Path,
    text: Strings = (),
    layer: str | None = None,
    per_word: bool = False,
    overwrite: bool = False,
    reading: ReadingOptions = DEFAULT_READING,
    loading: LoadingOptions = DEFAULT_LOADING,
) -> None:
    """Write an embedding of each image or line of text as a .npy array, with an index beside it.

    Args:
        model: A run, a Hugging Face name, a checkpoint directory or a file of vectors.
        inputs: Images or text files, directories of them, or tables.
        out: The .npy file to write; or a .jsonl or .parquet table, with a column `embedding`.
        text: Words or documents to embed, after those in any files.
        layer: The layer to pool, by default the last. For doc2vec, documents (default) or words.
        per_word: From ELMo or BERT, one row for each word, in the context of its text.
        overwrite: Replace the files if they exist.
    """
    from ..output.embeddings import write_embeddings

    source = resolve_source(model)
    if per_word and (
        source.task == "word-vectors" or get_task_spec(source.task).modality != "text"
    ):
        raise UnsupportedOperationError(
            f"--per-word needs a contextual model, such as ELMo or BERT, and {model} is not one."
        )
    output_path = out.expanduser()
    request = _InferenceRequest(source, inputs, text, get_embedding_paths(output_path), overwrite)
    with lock_outputs(request.output_paths):
        request.validate()
        predictor = loading.load_predictor(source)
        examples = request.read_inputs(predictor, reading)
        if per_word:
            texts = enumerate(predictor.iter_word_embeddings(examples, layer), 1)
            rows = ((word, [text_number]) for text_number, words in texts for word in words)
        else:
            rows = ((embedding, []) for embedding in predictor.iter_embeddings(examples, layer))
        width = predictor.get_embedding_width(layer, per_word=per_word)
        write_embeddings(rows, width, output_path, ["text"] if per_word else [])


def generate(
    model: str,
    prompt: str = "",
    /,
    *,
    tokens: int = 50,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    seed: int = 0,
    runtime: RuntimeOptions = DEFAULT_RUNTIME,
) -> None:
    """Continue a text by sampling from a language model.

    Args:
        model: A run, a Hugging Face name or a checkpoint directory.
        prompt: The text to continue.
        tokens: The maximum number of words or subwords to generate. By default 50.
        temperature: Below 1 favors probable tokens, and 0 is greedy decoding. By default 1.
        top_k: Sample from only this many of the most probable tokens.
        top_p: Sample from only the most probable tokens whose probabilities sum to this.
        seed: The random seed for sampling. By default 0.
    """
    predictor = runtime.load_predictor(resolve_source(model))
    text = predictor.generate(
        prompt, tokens=tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
    )
    print(escape_control_characters(text))


@dataclass(frozen=True)
class _InferenceRequest:
    """The model, inputs and outputs of `predict` or `embed`."""

    source: ModelSource
    input_paths: Sequence[Path]
    texts: Sequence[str]
    output_paths: Sequence[Path]
    overwrite: bool

    @property
    def items(self) -> list[Path | str]:
        return [*self.input_paths, *self.texts]

    def validate(self) -> None:
        """Raise the errors that need no loaded model, such as an output that is also an input."""
        validate_text_option(self.source, self.texts)
        if self.source.task != "translation":  # a translator can read standard input
            self._require_items()
        if get_task_spec(self.source.task).modality == "images":
            self._check_outputs(())  # `read_inputs` checks the images, once they are listed
        else:
            paths = map(require_existing_path, self.input_paths)
            self._check_outputs(file for path in paths for file in path.rglob("*"))

    def read_inputs[Input, Output](
        self, predictor: Predictor[Input, Output], reading: ReadingOptions
    ) -> InputStream[Input]:
        """Open the inputs. Raises `ExemplaxError` if they refer to one of `output_paths`."""
        from ...train.data.examples import Example

        self._require_items()
        options = _select_keys(collect_options(reading), predictor.reading_keys)
        examples = predictor.read_inputs(self.items, **options)
        listed = (item for item in examples.get_listed() if isinstance(item, Example))
        self._check_outputs(example.source for example in listed)
        return examples

    def _require_items(self) -> None:
        if not self.items:
            raise ExemplaxError("Give the files to read, or --text.")

    def _check_outputs(self, indirect_inputs: Iterable[object]) -> None:
        check_outputs(
            self.output_paths,
            overwrite=self.overwrite,
            model_path=Path(self.source.name),
            input_paths=self.input_paths,
            indirect_inputs=indirect_inputs,
        )


def _select_keys[T](options: Mapping[str, T], keys: Collection[str]) -> dict[str, T]:
    return {key: value for key, value in options.items() if key in keys}


def _create_evaluation_scope(source: ModelSource) -> AbstractContextManager[None]:
    """Return a scope that shards evaluation across hosts, if the task of `source` runs JAX."""
    if not get_task_spec(source.task).needs_jax:
        return nullcontext()

    from ...train.engine.hosts import multi_host_scope

    return multi_host_scope()


def _is_tagger(predictor: Predictor) -> bool:
    # `ModelSource.task` of an external checkpoint is its family's, whatever head it has.
    from ...train.tasks.text.encoder import TextEncoder

    return isinstance(predictor, TextEncoder) and predictor.card.task == "tagging"


def _validate_decoding_options(source: ModelSource, options: Mapping[str, object]) -> None:
    if options and source.task != "translation":
        option = next(iter(options)).replace("_", "-")
        raise ExemplaxError(f"--{option} is for translators, and {source.name} is not one.")
