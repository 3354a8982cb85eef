"""Loading a text model: a saved run, or a checkpoint of transformers."""

from contextlib import suppress
from pathlib import Path

import msgspec

from ....models.registry import FAMILIES, import_family_class
from ....models.text.language import LanguageModel
from ....models.text.ngram import KneserNey
from ...common.errors import ExemplaxError, report_damaged_model
from ...common.files import require_file_size
from ...data.partition import ExampleDigests
from ...data.text.lexicon import Lexicon, WordList
from ...data.text.special_tokens import SPECIAL_TOKENS_FILE, SpecialTokens
from ...data.text.subwords import Subwords
from ...engine.checkpoints import read_tree
from ...engine.devices import Runtime
from ...pretrained.checkpoint_files import read_json
from ...pretrained.loading import load_module
from ...pretrained.sources import ModelSource, resolve_source
from ...pretrained.tensors import read_tensors
from ...pretrained.text_checkpoints import read_text_checkpoint
from ...storage.card import parse_card
from ...storage.run_directory import RunDirectory, list_step_checkpoints
from ...storage.sentence_options import DENSE_WEIGHTS_FILE
from ...storage.text_card import StoredTextModel, TextCard
from .encoder import TextEncoder
from .language_model import NeuralLanguageModel, NgramLanguageModel


def read_text_model(model: str | Path | ModelSource) -> StoredTextModel:
    """Return the card and the vocabulary of the run or checkpoint `model`, without its weights."""
    path = resolve_source(model).path
    if (path / "model.json").exists():
        stored = read_stored_text_model(path)
    else:
        stored = read_text_checkpoint(path)
    embedding_count = stored.card.options.get("vocabulary", 0)
    if stored.lexicon.size > embedding_count:
        raise ExemplaxError(
            f"{path} has more tokens in its tokenizer ({stored.lexicon.size:,}) than in its "
            f"network ({embedding_count:,})."
        )
    return stored


def read_stored_text_model(directory: Path) -> StoredTextModel:
    """Return the card and the vocabulary that Exemplax saved in `directory`."""
    card = parse_card(directory, TextCard)
    with report_damaged_model(directory):
        if card.family not in FAMILIES:
            raise ValueError(f"there is no architecture {card.family!r}")
        lexicon = _read_lexicon(directory)
    transforms = card.sentence_embedding.transforms if card.sentence_embedding else ()
    has_dense = any(transform != "normalize" for transform in transforms)
    dense_weights = dict(read_tensors(directory / DENSE_WEIGHTS_FILE)) if has_dense else {}
    example_digests = ExampleDigests.read(directory)
    return StoredTextModel(
        card, lexicon, directory / "weights", example_digests, dense_weights=dense_weights
    )


def load_text_model(
    stored: StoredTextModel, runtime: Runtime
) -> TextEncoder | NeuralLanguageModel | NgramLanguageModel:
    """Load the weights or the counts of `stored`, which is not a translator, for `runtime`."""
    if not stored.card.spec.is_count_based:
        return load_network(stored, runtime)
    counts = KneserNey(stored.lexicon.size, read_tree(stored.weights_path))
    return NgramLanguageModel(stored.card, stored.lexicon, counts, stored.example_digests)


def load_network(stored: StoredTextModel, runtime: Runtime) -> TextEncoder | NeuralLanguageModel:
    """Load the weights of `stored`, an encoder or a neural language model, for `runtime`."""
    card = stored.card
    module = load_module(card.build_module, card.options, stored.weights_path, stored.naming_scheme)
    network_class = NeuralLanguageModel if is_causal_model(card) else TextEncoder
    network = network_class(card, stored.lexicon, module, runtime, stored.example_digests)
    network.dense_weights = stored.dense_weights
    return network


def is_causal_model(card: TextCard) -> bool:
    """Return whether `card` describes a network that predicts the next token of one stream."""
    return issubclass(import_family_class(card.family), LanguageModel)


def read_checkpoint_digests(directory: RunDirectory | None) -> ExampleDigests | None:
    """Return the digests in the newest readable step of `directory`, if it has one.

    They fix the validation split of a resumed run.
    """
    if directory is None:
        return None
    for step_directory in list_step_checkpoints(directory.checkpoints_path):
        with suppress(ExemplaxError):
            return ExampleDigests.read(step_directory)
    return None


def _read_lexicon(directory: Path) -> Lexicon:
    words_path = directory / WordList.FILE
    if words_path.exists():
        return WordList.from_json(require_file_size(words_path).read_bytes())
    description = read_json(directory / Subwords.FILE)
    if not (directory / SPECIAL_TOKENS_FILE).exists():
        return Subwords.with_default_tokens(description)
    special_tokens = read_json(directory / SPECIAL_TOKENS_FILE)
    return Subwords(description, msgspec.convert(special_tokens, SpecialTokens))
