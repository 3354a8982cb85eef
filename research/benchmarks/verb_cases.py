"""The cases of the `verbs` benchmark: each task's commands, with their inputs and peers.

Each `iter_*_cases` function takes `scale`, which multiplies the size of every input.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...train.common.errors import format_count
from .inputs import DISTILBERT, DISTILBERT_SST2, GERMAN_PREFIX, MINILM, T5_SMALL
from .processes import JsonObject
from .verb_inputs import VerbInputs

DINOV2 = "facebook/dinov2-small"
DISTILGPT2 = "distilbert/distilgpt2"


class PeerJob(NamedTuple):
    library: str
    job: str  # a function in peers/
    arguments: JsonObject


@dataclass(frozen=True)
class Case:
    """One command.

    Attributes:
        verb: The name of the command.
        input_summary: The size of the input, for the table.
        arguments: The model, if the command takes one, and then the inputs.
        options: The command's options, which are also keywords of its Python function.
        peer_job: The equivalent in another library, if there is one.
    """

    verb: str
    input_summary: str
    arguments: tuple[str | Path, ...]
    options: JsonObject = field(default_factory=dict)
    peer_job: PeerJob | None = None


def iter_image_cases(inputs: VerbInputs, scale: int) -> Iterator[Case]:
    photos = inputs.prepare_photos(50 * scale)
    summary = f"{50 * scale} photos"
    run = inputs.prepare_image_run()

    def create_peer_job(photos: Path) -> PeerJob:
        arguments = {"source": inputs.prepare_image_export(), "photos": photos}
        return PeerJob("transformers", "torch_verbs.classify_images", arguments)

    yield Case("check", f"{1000 * scale:,} photos", (inputs.prepare_photos(1000 * scale),))
    yield Case("pack", summary, (photos,))
    yield Case("train", summary, (photos,), {"model": "small-cnn", "epochs": 5})
    peer_job = PeerJob(
        "transformers", "torch_verbs.fit_probe", {"source": DINOV2, "photos": photos}
    )
    yield Case("finetune", summary, (photos,), {"strategy": "head"}, peer_job)
    for verb in ("evaluate", "predict", "embed"):
        yield Case(verb, summary, (run, photos), peer_job=create_peer_job(photos))
    few_photos = inputs.prepare_photos(scale)
    yield Case("explain", format_count(scale, "photo"), (run, few_photos), {"method": "grad-cam"})
    if scale == 1:
        yield Case("predict", "1 photo", (run, few_photos), peer_job=create_peer_job(few_photos))
        yield Case("export", "to safetensors", (run,), {"format": "safetensors"})


def iter_text_cases(inputs: VerbInputs, scale: int) -> Iterator[Case]:
    train = inputs.prepare_labeled_texts(80 * scale)
    test = inputs.prepare_labeled_texts(80)
    summary = f"{80 * scale} texts"
    yield Case("check", f"{800 * scale:,} texts", (inputs.prepare_labeled_texts(800 * scale),))
    yield Case("train", summary, (train,), {"model": "text-cnn", "epochs": 5})

    arguments = {"source": DISTILBERT, "train": train, "test": test, "epochs": 1, "seed": 0}
    peer_job = PeerJob("transformers", "torch_text.finetune_classifier", arguments)
    options = {"strategy": "all", "epochs": 1, "test": test}
    yield Case("finetune", summary, (train,), options, peer_job)
    yield Case("evaluate", summary, (DISTILBERT_SST2, train))

    for text_count in (1, 100) if scale == 1 else (100 * scale,):
        lines = inputs.prepare_lines(text_count)
        for verb, source, job in (
            ("predict", DISTILBERT_SST2, "torch_text.predict_labels"),
            ("embed", MINILM, "torch_text.embed_texts"),
        ):
            arguments = {"source": source, "texts": lines, "out": inputs.peer_output_path}
            peer_job = PeerJob("transformers", job, arguments)
            yield Case(verb, format_count(text_count, "text"), (source, lines), peer_job=peer_job)

    arguments = DISTILBERT_SST2, inputs.prepare_lines(scale)
    yield Case("explain", format_count(scale, "text"), arguments, {"method": "attention"})


def iter_tagging_cases(inputs: VerbInputs, scale: int) -> Iterator[Case]:
    sentences = inputs.prepare_tagged_sentences(200 * scale)
    summary = f"{200 * scale:,} sentences"
    yield Case("train", summary, (sentences,), {"model": "text-lstm", "epochs": 2})
    for verb in ("evaluate", "predict"):
        yield Case(verb, summary, (inputs.prepare_tagger(), sentences))


def iter_language_cases(inputs: VerbInputs, scale: int) -> Iterator[Case]:
    train = inputs.prepare_lines(400 * scale)
    yield Case("train", f"{400 * scale:,} lines", (train,), {"model": "lstm-lm", "epochs": 1})

    test = inputs.prepare_lines(20 * scale)
    arguments = {"source": DISTILGPT2, "texts": test}
    peer_job = PeerJob("transformers", "torch_verbs.evaluate_language_model", arguments)
    yield Case("evaluate", f"{20 * scale} lines", (DISTILGPT2, test), peer_job=peer_job)

    prompt = "The river"
    token_count = 20 * scale
    arguments = {"source": DISTILGPT2, "prompt": prompt, "token_count": token_count}
    peer_job = PeerJob("transformers", "torch_verbs.generate_text", arguments)
    options = {"tokens": token_count}
    yield Case("generate", f"{token_count} tokens", (DISTILGPT2, prompt), options, peer_job)


def iter_translation_cases(inputs: VerbInputs, scale: int) -> Iterator[Case]:
    train = inputs.prepare_pairs(200 * scale)
    yield Case("train", f"{200 * scale:,} pairs", train, {"model": "transformer", "epochs": 1})

    options = {"prefix": GERMAN_PREFIX}
    test = inputs.prepare_pairs(20 * scale)
    yield Case("evaluate", f"{20 * scale} pairs", (T5_SMALL, *test), options)

    for line_count in (1, 20) if scale == 1 else (20 * scale,):
        sources = inputs.prepare_pairs(line_count)[0]
        summary = format_count(line_count, "line")
        arguments = options | {"texts": sources, "beam": 4, "out": inputs.peer_output_path}
        peer_job = PeerJob(
            "CTranslate2",
            "torch_translation.translate_with_ctranslate2",
            arguments | {"source": inputs.prepare_converted_t5(), "dtype": "int8"},
        )
        yield Case("predict", summary, (T5_SMALL, sources), options, peer_job)
        if line_count == 1:
            peer_job = PeerJob(
                "transformers",
                "torch_translation.translate_with_transformers",
                arguments | {"source": T5_SMALL, "dtype": "fastest"},
            )
            yield Case("predict", summary, (T5_SMALL, sources), options, peer_job)


def iter_vector_cases(inputs: VerbInputs, scale: int) -> Iterator[Case]:
    corpus = inputs.prepare_corpus(6500 * scale)
    corpus_summary = f"{6500 * scale:,} lines"
    vectors = inputs.prepare_vectors(20_000 * scale)
    vector_summary = f"{20_000 * scale:,} words"

    options = {"model": "skipgram", "epochs": 5}
    arguments = options | {"corpus": corpus, "out": inputs.peer_output_path, "seed": 0}
    peer_job = PeerJob("gensim", "gensim_vectors.train_vectors", arguments)
    yield Case("train", corpus_summary, (corpus,), options, peer_job)

    arguments = {"vectors": vectors, "analogies": inputs.analogy_path, "pairs": []}
    peer_job = PeerJob("gensim", "gensim_vectors.score_vectors", arguments)
    yield Case("evaluate", vector_summary, (vectors, inputs.analogy_path), peer_job=peer_job)

    arguments = {"vectors": vectors, "word": "king"}
    peer_job = PeerJob("gensim", "gensim_vectors.find_neighbors", arguments)
    yield Case("similar", vector_summary, (vectors, "king"), peer_job=peer_job)
    yield Case("embed", corpus_summary, (vectors, corpus))
    yield Case("export", vector_summary, (vectors,), {"format": "word2vec-text"})


CASES_BY_TASK: dict[str, Callable[[VerbInputs, int], Iterator[Case]]] = {
    "images": iter_image_cases,
    "texts": iter_text_cases,
    "tagging": iter_tagging_cases,
    "language": iter_language_cases,
    "translation": iter_translation_cases,
    "vectors": iter_vector_cases,
}
