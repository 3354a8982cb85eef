"""`explain`: from a model and its inputs to an HTML page and the arrays behind it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...train import ExemplaxError, load
from ...train.common.files import open_atomic, wrap_scalar
from ...train.common.locks import lock_output
from ...train.common.urls import require_local_path
from ...train.report.page import write_page
from ...train.tasks.images.predictor import ImageClassifier
from ...train.tasks.predictor import Predictor, RawInputs
from ...train.tasks.text.network import TextNetwork
from ...train.tasks.translation.predictor import TextTranslator
from ...train.tasks.vectors.predictor import WordVectors
from .explanation import ExplainOptions, Explanation
from .images import ImageExplainer
from .texts import explain_texts, explain_translations
from .vectors import explain_vectors

READING_KEYS = ("path_column", "text_column", "pair_column", "data_format", "encoding")
PAGE_FILE = "index.html"
ARRAYS_FILE = "arrays.npz"


def explain(
    model: Predictor | str | os.PathLike[str],
    inputs: RawInputs = (),
    *,
    out: str | os.PathLike[str] | None = None,
    methods: Sequence[str] = (),
    layer: str | None = None,
    label: str | None = None,
    units: Sequence[int] = (),
    overwrite: bool = False,
    **settings: Any,
) -> Explanation:
    """Explain the predictions of `model` for `inputs`.

    Args:
        model: A loaded model, or anything that `load` opens.
        inputs: Images, texts or words, as for the model's `predict`.
        out: A directory for `index.html` and `arrays.npz`. By default nothing is written.
        methods: Names such as "grad-cam". By default, all that apply to the model.
        layer: The stage or block to inspect.
        label: The class to explain. By default, the predicted one.
        units: The channels whose maps and patches to show. By default, the most activated.
        overwrite: Replace the files in `out` if they exist.
        **settings: Reading settings such as `encoding`, and a translator's decoding settings.

    Raises:
        ExemplaxError: If an argument does not apply to the model, or an output file exists.
    """
    output_directory = Path(out).expanduser() if out else None
    if output_directory:
        _check_output_directory(output_directory, overwrite)
    if isinstance(model, str | os.PathLike):
        model = load(model, precision="float32")
    reading = {key: value for key, value in settings.items() if key in READING_KEYS}
    decoding = {key: value for key, value in settings.items() if key not in READING_KEYS}
    if decoding and not isinstance(model, TextTranslator):
        raise ExemplaxError(f"{next(iter(decoding))} applies only to a translator. Remove it.")
    options = ExplainOptions(tuple(methods), layer, label, tuple(units), reading, decoding)
    explanation = _create_explanation(model, wrap_scalar(inputs), options)
    if output_directory:
        page_path = output_directory / PAGE_FILE
        with lock_output(page_path):
            # Another command may have written there in the meantime.
            _check_output_directory(output_directory, overwrite)
            with open_atomic(output_directory / ARRAYS_FILE) as file:
                np.savez(file, allow_pickle=False, **explanation.arrays)
            lead = f"The arrays are in {ARRAYS_FILE}."
            write_page(page_path, "Explanation", lead, explanation.sections)
    return explanation


def _create_explanation(model: object, inputs: RawInputs, options: ExplainOptions) -> Explanation:
    match model:
        case ImageClassifier():
            return ImageExplainer(model, options).explain_images(inputs)
        case TextTranslator():
            return explain_translations(model, inputs, options)
        case TextNetwork():
            return explain_texts(model, inputs, options)
        case WordVectors():
            return explain_vectors(model, inputs, options)
        case _:
            raise ExemplaxError("This kind of model has no named activations to explain.")


def _check_output_directory(directory: Path, overwrite: bool) -> None:
    require_local_path(directory)
    for path in (directory / PAGE_FILE, directory / ARRAYS_FILE):
        if path.exists() and not overwrite:
            raise ExemplaxError(f"{path} exists. Choose another --out, or pass --overwrite.")
