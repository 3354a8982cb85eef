"""Writing an export, and verifying it against its source. Word vectors do not import JAX."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

import numpy as np

from ..common.progress import log_info
from ..config.settings import VectorFormat
from ..pretrained.errors import UnsupportedExportError
from ..tasks.predictor import Predictor
from ..tasks.vectors.predictor import WordVectors
from .destination import stage_export

MAX_RELATIVE_ERROR = 2e-3  # relative to the largest output, or to 1 if that is larger


def write_export(
    model: Predictor, format: str, out: Path, load_export: Callable[[Path], Predictor]
) -> None:
    """Write `model` to `out`, provided that the export reproduces its outputs on sample inputs.

    Args:
        model: The model, loaded in float32.
        format: One of the export formats.
        out: A path that `check_destination` has accepted.
        load_export: Loads an export that Exemplax itself can read.

    Raises:
        UnsupportedExportError: If `format` cannot represent `model`. `out` is then unchanged.
    """
    with stage_export(out) as path:
        if format in ("onnx", "stablehlo"):
            from .graphs import write_onnx, write_stablehlo

            write_graph = write_onnx if format == "onnx" else write_stablehlo
            actual = write_graph(model, path)
        else:
            _write_model(model, format, path)
            actual = _compute_outputs(load_export(path), model)
        error = _compute_relative_error(actual, _compute_outputs(model, model))
        if not error <= MAX_RELATIVE_ERROR:  # NaN fails too
            raise UnsupportedExportError(
                format, f"this model: its outputs would differ by {error:.1e}"
            )
    accuracy = f"to within {error:.0e}" if error else "exactly"
    log_info(f"Wrote {out}. It was read back, and agrees with its source {accuracy}.")


def _write_model(model: Predictor, format: str, path: Path) -> None:
    if format in get_args(VectorFormat):
        from ..tasks.vectors.writing import WRITERS

        with path.open("wb") as file:
            WRITERS[format](model.as_type(WordVectors).tables, file)
    elif format == "safetensors":
        from .checkpoints import export_checkpoint

        export_checkpoint(model, path)
    else:
        from ..engine.checkpoints import write_checkpoint

        write_checkpoint(path, model.get_contents())


def _compute_outputs(model: Predictor, source: Predictor) -> np.ndarray:
    if isinstance(model, WordVectors):
        return model.vectors
    from .samples import compute_sample_outputs

    return compute_sample_outputs(model, source)


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.abs(expected - actual).max() / max(1, np.abs(expected).max()))
