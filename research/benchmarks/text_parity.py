"""Imported text checkpoints against the outputs of transformers."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...models.layers.packing import Packed
from ...models.text.bert import BERT
from ...train import load
from ...train.data.text.examples import Text
from ...train.pretrained.hub import TEXT_CHECKPOINTS
from ...train.tasks.text.encoder import TextEncoder
from ...train.tasks.text.language_model import NeuralLanguageModel
from ...train.tasks.text.network import TextNetwork
from ...train.tasks.text.packing import RowPacking, create_text_windows
from .inputs import DISTILBERT_SST2, read_sst2_sentences, read_tagged_sentences
from .processes import PeerPython, print_table, run_peer_job

BERT_NER = "dslim/bert-base-NER"
TEXTS = (
    "Angela Merkel didn't visit New York in 2019, says the U.N.",
    "a tiresome , overlong film",
    "Crème brûlée in Zürich costs €12.50 (東京: ¥1,800) 🙂",
    "  Unpronounceable  supercalifragilistic\twords, and [SEP] too!",
    "Fine.",
)
TEXT_PAIRS = (TEXTS[:2], TEXTS[3:])
ROW_LENGTH = 64
AUTO_MODEL_SUFFIXES = {  # by task: what follows "AutoModel" in the class name
    "classification": "ForSequenceClassification",
    "tagging": "ForTokenClassification",
    "masked-lm": "ForMaskedLM",
    "lm": "ForCausalLM",
    "embedding": "",
}


class TextParity(NamedTuple):
    has_equal_ids: bool
    max_differences: dict[str, float]  # of "hidden" and, for a model with a head, "logits"


class _Output(NamedTuple):
    kind: Literal["ids", "hidden", "logits"]
    text_index: int  # in `TEXTS` followed by `TEXT_PAIRS`
    array: np.ndarray | jax.Array


def check_text_parity(*, peer_python: PeerPython) -> None:
    """Compare each known text checkpoint with transformers in float32, padded and packed."""
    rows = []
    for source in TEXT_CHECKPOINTS:
        if "t5" in source:  # see `t5-parity`
            continue
        has_equal_ids, differences = compare_text_checkpoint(source, peer_python)
        row = [f"`{source}`", "equal" if has_equal_ids else "different"]
        for kind in ("hidden", "logits"):
            row.append(f"{differences[kind]:.0e}" if kind in differences else "")
        rows.append(row)
    print_table(["Checkpoint", "Token ids", "Hidden states", "Logits"], rows)


def check_label_agreement(texts: Path, *, peer_python: PeerPython, sentences: int = 300) -> None:
    """Count how often an imported classifier and tagger predict transformers' label, in float32.

    Args:
        texts: The directory that holds sst2/ and wnut17/.
        sentences: The number of sentences for each model.
    """
    reviews = [sentence.split() for sentence in read_sst2_sentences(texts, "dev")]
    posts = [
        list(sentence.words)
        for sentence in read_tagged_sentences(texts / "wnut17" / "emerging.dev.conll")
    ]
    rows = []
    for source, word_lists in {DISTILBERT_SST2: reviews, BERT_NER: posts}.items():
        matches = _match_labels(source, word_lists[:sentences], peer_python)
        rows.append([f"`{source}`", f"{sum(matches):,} of {len(matches):,}"])
    print_table(["Checkpoint", "Same label"], rows)


def compare_text_checkpoint(source: str, peer_python: Path) -> TextParity:
    """Compare `source` in float32 with transformers under `peer_python`."""
    model = load(source, precision="float32").as_type(TextNetwork)
    is_decoder = model.card.task == "lm"
    texts = TEXTS if is_decoder else TEXTS + TEXT_PAIRS
    references = _compute_references(source, model, texts, peer_python)
    with jax.default_matmul_precision("highest"):
        if is_decoder:
            outputs = list(_iter_decoder_outputs(model.as_type(NeuralLanguageModel)))
        else:
            outputs = list(_iter_encoder_outputs(model.as_type(TextEncoder)))
    has_equal_ids = True
    max_differences: dict[str, float] = {}
    for kind, text_index, actual in outputs:
        expected = references[f"{kind}{text_index}"]
        if kind == "ids":
            has_equal_ids &= np.array_equal(actual, expected)
            continue
        if kind == "hidden":
            expected = expected[-len(actual) :]  # a decoder returns only its last layer
        difference = float(np.abs(actual - expected).max())
        max_differences[kind] = max(max_differences.get(kind, 0), difference)
    return TextParity(has_equal_ids, max_differences)


def _match_labels(source: str, word_lists: list[list[str]], peer_python: Path) -> list[bool]:
    """Return whether each text's label, or each word's tag, equals that of transformers."""
    model = load(source, precision="float32").as_type(TextEncoder)
    lines = [" ".join(words) for words in word_lists]
    references = _compute_references(source, model, lines, peer_python)
    is_tagger = model.card.task == "tagging"
    matches = []
    for index, prediction in enumerate(model.predict(word_lists if is_tagger else lines)):
        class_indices = np.atleast_1d(references[f"logits{index}"].argmax(-1))
        if is_tagger:
            word_starts = model.lexicon.encode([word_lists[index]]).word_starts
            assert word_starts is not None
            class_indices = class_indices[1 + word_starts]  # after the start token
        matches += list(np.array(model.labels)[class_indices] == prediction.labels)
    return matches


def _compute_references(
    source: str, model: TextNetwork, texts: Sequence[str | Sequence[str]], peer_python: Path
) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as work_directory:
        reference_path = Path(work_directory, "references.npz")
        run_peer_job(
            peer_python,
            "torch_text.write_references",
            source=source,
            class_suffix=AUTO_MODEL_SUFFIXES[model.card.task],
            texts=texts,
            out=reference_path,
        )
        with np.load(reference_path) as arrays:
            return dict(arrays)


def _iter_decoder_outputs(model: NeuralLanguageModel) -> Iterator[_Output]:
    items, starts = model.lexicon.encode(TEXTS).tokens
    id_arrays = np.split(items, starts[1:-1])
    inputs = jnp.asarray(np.stack([np.resize(ids, ROW_LENGTH) for ids in id_arrays]))
    features, _ = model.module.features(inputs)
    for index, (ids, row) in enumerate(zip(id_arrays, features, strict=True)):
        yield _Output("ids", index, ids)
        yield _Output("hidden", index, row[None, : len(ids)])
        yield _Output("logits", index, model.module.softmax(row)[: len(ids)])


def _iter_encoder_outputs(model: TextEncoder) -> Iterator[_Output]:
    single_texts = [(text,) for text in TEXTS]
    for first_index, group in ((0, single_texts), (len(TEXTS), TEXT_PAIRS)):
        windowed = create_text_windows(model, [Text("", None, texts=texts) for texts in group])
        for max_texts_per_row in (1, 5):  # padded, then packed
            rows = RowPacking.from_order(
                windowed, np.arange(len(group)), ROW_LENGTH, max_texts_per_row
            )
            packed, window_indices, _ = rows.take(np.arange(len(rows)))
            hidden = np.stack(list(model.module.activations(packed).values()))
            logits = _compute_encoder_logits(model, packed, hidden[-1])
            for row, slot in np.argwhere(window_indices >= 0):
                text_index = first_index + window_indices[row, slot]
                token_mask = packed.segment_ids[row] == slot
                yield _Output("ids", text_index, packed.tokens[row, token_mask])
                yield _Output("hidden", text_index, hidden[:, row, token_mask])
                if logits is not None:
                    selection = slot if model.card.task == "classification" else token_mask
                    yield _Output("logits", text_index, logits[row, selection])


def _compute_encoder_logits(
    model: TextEncoder, packed: Packed, last_hidden: np.ndarray
) -> np.ndarray | None:
    if model.card.task == "masked-lm":
        assert isinstance(model.module, BERT)
        return np.asarray(model.module.softmax(model.module.transform(jnp.asarray(last_hidden))))
    return np.asarray(model.module(packed)) if model.labels else None
