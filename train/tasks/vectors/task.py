"""The task of word and document vectors. JAX is imported in a thread while the corpus is read."""

import importlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ....models.registry import VECTOR_MODELS, VECTOR_TASKS
from ...common.errors import ExemplaxError, create_unknown_name_error
from ...common.files import to_paths
from ...config import settings as groups
from ...config.parsing import require_applicable_keys
from ...config.settings import Settings
from ...data.sources.items import Data, convert_paths
from ...data.summary import DataSummary, SplitSummary
from ...data.text.corpus import Corpus, Vocabulary
from ...pretrained.sources import ModelSource
from ...storage.run_directory import RunDirectory
from ..base import CheckResult, LoadOptions, RunRequest, Task, TaskInputs, format_run_name
from . import defaults
from .evaluation_sets import EvaluationSet, compute_evaluation_fingerprint, read_evaluation_sets
from .predictor import WordVectors
from .reading import read_vector_tables
from .tables import VectorTables

if TYPE_CHECKING:
    from ...engine.devices import Runtime
    from .job import VectorJob


@dataclass(frozen=True)
class VectorInputs(TaskInputs):
    """The corpus, the source model and the evaluation sets of a run."""

    corpus: Corpus
    source: VectorTables | None  # the vectors to continue training
    evaluation_sets: dict[str, dict[str, EvaluationSet]]  # by split


class VectorTask(Task[VectorInputs]):
    """Trains and loads word2vec, fastText and doc2vec models."""

    description = "word vectors"
    default_precision = "float32"
    setting_groups = (
        groups.ModelSettings,
        groups.TrainingSettings,
        groups.FileSettings,
        groups.TextSettings,
        groups.VectorSettings,
        groups.RuntimeSettings,
    )

    def read_inputs(self, request: RunRequest) -> VectorInputs:
        items = convert_paths(request.data.train)
        first_item = items[0] if isinstance(items, list | tuple) and items else items
        data_path = Path(first_item if isinstance(first_item, os.PathLike) else "text")
        run_name = format_run_name(data_path, request.settings)
        if request.source and request.source.task not in VECTOR_TASKS:
            raise ExemplaxError(f"source={request.source.name!r} holds no word vectors.")
        source = read_vector_tables(request.source.path) if request.source else None
        settings = (
            defaults.apply_source_defaults(request.settings, source) if source else request.settings
        )
        check_settings(settings)
        evaluation_sets = {
            split: read_evaluation_sets(to_paths(cast("Iterable[Path]", files)))
            for split, files in (("valid", request.data.valid), ("test", request.data.test))
            if files
        }
        with ThreadPoolExecutor(1) as pool:
            jax_import = pool.submit(importlib.import_module, "jax")
            corpus = Corpus(items, settings)
            jax_import.result()
        return VectorInputs(settings, run_name, corpus, source, evaluation_sets)

    def compute_fingerprints(self, inputs: VectorInputs) -> dict[str, str]:
        fingerprints = {
            "train data": inputs.corpus.fingerprint,
            "starting point": inputs.source.fingerprint if inputs.source else "new",
        }
        for split, evaluation_sets in inputs.evaluation_sets.items():
            fingerprints[f"{split} data"] = compute_evaluation_fingerprint(evaluation_sets)
        return fingerprints

    def create_job(
        self,
        inputs: VectorInputs,
        settings: Settings,
        runtime: Runtime,
        directory: RunDirectory | None,
    ) -> VectorJob:
        from .job import VectorJob

        return VectorJob(inputs.corpus, inputs.source, inputs.evaluation_sets, settings, runtime)

    def load_predictor(self, source: ModelSource, options: LoadOptions) -> WordVectors:
        return WordVectors(read_vector_tables(source.path), options.device)

    def check_data(self, request: RunRequest, *, thorough: bool) -> CheckResult:
        return CheckResult(*check_corpus(request.data.train, request.settings))


def check_corpus(data: Data, settings: Settings) -> tuple[Vocabulary, DataSummary]:
    """Read `data` as training with `settings` would. Return its vocabulary and a summary."""
    check_settings(settings)
    corpus = Corpus(convert_paths(data), settings)
    min_count = defaults.apply_corpus_defaults(settings, corpus, on_cpu=True).min_count or 1
    splits = {"train": SplitSummary(corpus.line_count, corpus.origins)}
    return corpus.build_vocabulary(min_count), DataSummary("vectors", "text", None, splits)


def check_settings(settings: Settings) -> None:
    """Raise `ExemplaxError` if `settings` have a key or a value that their model cannot use."""
    if settings.model not in VECTOR_MODELS:
        raise create_unknown_name_error("word vector model", str(settings.model), VECTOR_MODELS)
    require_applicable_keys(settings, defaults.get_applicable_keys(settings.model), settings.model)
    settings.own.require_unset(settings.model, *settings.own.names)
    if settings.tokenizer == "subword":
        raise ExemplaxError(
            "tokenizer=subword is not supported, since vectors are for whole words. "
            "For subword information, use --model fasttext."
        )
    if settings.precision == "bfloat16":
        raise ExemplaxError(
            "precision=bfloat16 is not supported: vectors are trained in float32. "
            "Remove --precision."
        )
