"""What starts from a trained model: `load`, `export` and `rerank`."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ..common.errors import ExemplaxError
from ..common.locks import lock_output
from ..config.parsing import parse_settings, require_applicable_keys
from ..config.settings import (
    DECODING_KEYS,
    PAIR_READING_KEYS,
    Device,
    Format,
    Precision,
    VectorFormat,
)
from ..engine.platforms import restrict_devices
from ..pretrained.sources import ModelSource, resolve_source
from ..tasks.base import LoadOptions
from ..tasks.registry import get_task_spec
from .requests import PathLike

if TYPE_CHECKING:
    from ..data.sources.items import Data
    from ..tasks.predictor import Predictor
    from ..tasks.translation.reranking import RerankedTranslator
    from ..tasks.vectors.predictor import WordVectors


def load(
    model: PathLike | ModelSource,
    *,
    device: Device = "auto",
    precision: Precision = "auto",
    trust_code: bool = False,
    test_flip: bool | None = None,
) -> Predictor:
    """Open a model for prediction.

    Args:
        model: A run, a saved model, a Hub name, a checkpoint or a file of word vectors.
        device: The kind of device to run on. "auto" is the best that JAX finds.
        precision: The arithmetic. "auto" is bfloat16 where the hardware has it.
        trust_code: Allow `model` to import the class that it names.
        test_flip: Average outputs over each image and its mirror image. By default, as saved.

    Returns:
        An `ImageClassifier`, `TextEncoder`, `LanguageModel`, `TextTranslator` or `WordVectors`.

    Raises:
        ExemplaxError: If `model` is missing, damaged or unsupported.
    """
    parse_settings({"device": device, "precision": precision})
    restrict_devices(device)
    source = resolve_source(model)
    task = get_task_spec(source.task).create_task()
    return task.load_predictor(source, LoadOptions(device, precision, trust_code, test_flip))


def export(
    model: PathLike | WordVectors,
    *,
    format: Format,
    out: PathLike,
    overwrite: bool = False,
    **loading: Any,
) -> Path:
    """Write a model for use elsewhere, with its labels and preprocessing.

    The export is read back and compared with `model`. Nothing is written unless they agree.

    Args:
        model: Anything that `load` opens, or loaded word vectors.
        format: "exemplax", "safetensors", "onnx", "stablehlo", or a format of word vectors.
        out: The file or directory to write, which is returned.
        overwrite: Replace an earlier export at `out`.
        **loading: Keywords of `load`.

    Raises:
        ExemplaxError: If `format` cannot represent the model, or `out` cannot be replaced.
    """
    from ..exporting.destination import check_destination
    from ..exporting.exports import write_export
    from ..tasks.vectors.predictor import WordVectors

    if loading.get("precision") == "bfloat16":
        raise ExemplaxError("An export is in float32; got precision=bfloat16. Drop --precision.")
    if not isinstance(model, str | os.PathLike | WordVectors):
        raise ExemplaxError(f"model must be a run, a name or a path; got a {type(model).__name__}.")
    open_model = partial(load, **loading | {"precision": "float32"})
    path = Path(out).expanduser()
    source_path = None if isinstance(model, WordVectors) else Path(model).expanduser()
    with lock_output(path):
        check_destination(path, source_path, format, overwrite)
        if isinstance(model, WordVectors):
            predictor = model
        elif format in get_args(VectorFormat):
            predictor = load_vectors(model)
        else:
            predictor = open_model(model)
        write_export(predictor, format, path, open_model)
    return path


def load_vectors(model: PathLike, extra_words: Sequence[str] = ()) -> WordVectors:
    """Return the word vectors of `model`. A character-level model also embeds `extra_words`."""
    from ..tasks.vectors.predictor import HasWordVectors

    source = resolve_source(model)
    predictor = load(source) if get_task_spec(source.task).modality == "text" else None
    if not isinstance(predictor, HasWordVectors):
        raise ExemplaxError(f"{model} holds no word vectors. Give a run or a file that does.")
    return predictor.get_word_vectors(extra_words)


def rerank(
    model: PathLike,
    valid: Data,
    *,
    out: PathLike,
    reverse: PathLike | None = None,
    language_model: PathLike | None = None,
    reverse_prefix: str | None = None,
    **settings: Any,
) -> RerankedTranslator:
    """Save and return a translator that rescores its beam with a noisy channel model.

    Args:
        model: The translator.
        valid: Held-out pairs, on which the weights of the scores are chosen.
        out: A new directory for the combined model.
        reverse: A translator from the target language to the source language.
        language_model: A language model of the target language.
        reverse_prefix: The prefix of `reverse`, if it needs one and has none saved.
        **settings: Decoding and reading settings, `device` and `precision`.
    """
    requested, path = parse_settings(settings), Path(out).expanduser()
    require_applicable_keys(
        requested, (*DECODING_KEYS, *PAIR_READING_KEYS, "device", "precision"), "rerank"
    )
    if not (reverse or language_model):
        raise ExemplaxError("Give --reverse, --language-model or both.")
    with lock_output(path):
        if path.exists():
            raise ExemplaxError(f"{path} exists. Choose another --out.")

        from ..engine.devices import configure_process
        from ..tasks.translation.reranking_fit import save_reranked_translator

        configure_process()
        open_model = partial(load, device=requested.device, precision=requested.precision)
        models = (
            open_model(model),
            open_model(reverse) if reverse else None,
            open_model(language_model) if language_model else None,
        )
        return save_reranked_translator(models, valid, path, requested, reverse_prefix)
