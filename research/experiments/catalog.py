"""The experiments by name, and the page that each writes. Listing them does not import JAX."""

import importlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from ...train.common.errors import create_unknown_name_error
from ...train.common.files import require_existing_path
from .base import ExperimentConfig, ExperimentResult


class ExperimentSpec(NamedTuple):
    summary: str
    data: str
    time: str  # approximate, at full size on two CPU cores


CLAIM_COLUMNS = ("Claim", "Published", "Measured", "Verdict")

_DIGITS = "digits (included)"
_TREEBANK = "Penn Treebank (6 MB)"
_ANIMALS = "your photos of four animals"
# By the name of the module in this package.
EXPERIMENTS = {
    "perceptron": ExperimentSpec("threshold gates, the perceptron, and XOR", "none", "5 s"),
    "gradients": ExperimentSpec("vanishing gradients, and stacked linear layers", _DIGITS, "5 s"),
    "convolution": ExperimentSpec("identities, edges, padding, receptive fields", _DIGITS, "5 s"),
    "connectivity": ExperimentSpec("dense, locally connected and shared weights", _DIGITS, "15 s"),
    "dropout": ExperimentSpec("weight scaling against the exact ensemble", _DIGITS, "5 s"),
    "regularization": ExperimentSpec("L1, L2, dropout and augmentation", _DIGITS, "1 min"),
    "transfer": ExperimentSpec("fine-tuning against training from scratch", _ANIMALS, "10 min"),
    "strategies": ExperimentSpec("what to tune, by data size and domain", _ANIMALS, "10 min"),
    "analogies": ExperimentSpec("CBOW, skip-gram and fastText", "Debian's dict-gcide", "2 min"),
    "perplexity": ExperimentSpec("n-grams against neural language models", _TREEBANK, "10 min"),
    "characters": ExperimentSpec("word neighbors in a character-level model", _TREEBANK, "10 min"),
    "senses": ExperimentSpec("word senses in ELMo and BERT", f"{_TREEBANK}, BERT", "10 min"),
    "attention": ExperimentSpec("seq2seq with and without attention", "Multi30k (2 MB)", "15 min"),
}
ALIASES = {"regularisation": "regularization"}


def reproduce(
    name: str,
    *,
    quick: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> ExperimentResult:
    """Run an experiment, and return its claims and figures.

    Args:
        name: A key of `EXPERIMENTS` or `ALIASES`.
        quick: Run at a small size, at which results that need training are not comparable.
        data_dir: The directory to search recursively for data. Missing public files are downloaded.
        out: A directory for `NAME.html`, with the table and figures. By default nothing is written.
    """
    import jax

    from ...train.report.page import Section, Table, write_page

    module_name = ALIASES.get(name, name)
    if module_name not in EXPERIMENTS:
        raise create_unknown_name_error("experiment", name, EXPERIMENTS)
    module = importlib.import_module(f".{module_name}", __package__)
    data_directory = require_existing_path(data_dir) if data_dir else None
    # At default precision, an accelerator would round the products in identities that are exact.
    with tempfile.TemporaryDirectory() as scratch, jax.default_matmul_precision("highest"):
        config = ExperimentConfig(quick, Path(scratch), data_directory)
        result: ExperimentResult = module.run_experiment(config)
    if out:
        table = Table(
            CLAIM_COLUMNS, [claim.format_row() for claim in result.claims], text_column_count=4
        )
        sections = [Section("Claims", [table]), Section("Figures", result.figures)]
        lead = " ".join((module.__doc__ or "").split())
        write_page(Path(out).expanduser() / f"{name}.html", name.capitalize(), lead, sections)
    return result
