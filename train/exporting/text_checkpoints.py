"""Converting a text network to a transformers checkpoint."""

from ..data.text.subwords import Subwords
from ..pretrained.converter import (
    CHECKPOINT_FORMAT,
    Arrays,
    ExternalCheckpoint,
    list_export_converters,
)
from ..pretrained.errors import UnsupportedExportError
from ..tasks.text.network import TextNetwork
from .tokenizer_check import check_exported_tokenizer


def convert_text_network(model: TextNetwork, weights: Arrays) -> ExternalCheckpoint:
    """Return a checkpoint with the card and the tokenizer of `model`, and `weights`.

    Raises `UnsupportedExportError` if transformers cannot reproduce its network and tokenizer.
    """
    card, lexicon = model.card, model.lexicon
    if card.reranking:
        raise UnsupportedExportError(CHECKPOINT_FORMAT, "a model with reranking")
    if card.task == "embedding":
        raise UnsupportedExportError(CHECKPOINT_FORMAT, "a network with no head")
    if isinstance(lexicon, Subwords):
        for converter in list_export_converters(card.family):
            checkpoint = converter.export_checkpoint(card, weights, lexicon)
            if checkpoint:
                tokenizer_json = checkpoint.tokenizer_files[Subwords.FILE]
                check_exported_tokenizer(model, tokenizer_json, CHECKPOINT_FORMAT)
                return checkpoint
    raise UnsupportedExportError(
        CHECKPOINT_FORMAT, f"{card.family} over {lexicon.unit}s, which transformers lacks"
    )
