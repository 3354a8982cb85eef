"""The commands from data to a model: `check`, `pack`, `train` and `finetune`."""

import json
import textwrap
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ...train import api
from ...train.common.progress import escape_control_characters, is_logging_enabled
from ...train.config.parsing import format_toml
from ...train.config.settings import Strategy
from ..output.streams import print_verbatim
from ..output.summaries import format_run_summary, print_data_summary
from .options import (
    DEFAULT_DECODING,
    DEFAULT_RUN,
    DEFAULT_SETTINGS,
    DEFAULT_TABLE,
    DEFAULT_TEXT,
    DEFAULT_TRAINING,
    DecodingOptions,
    JsonFlag,
    Paths,
    RequiredPaths,
    RunOptions,
    SettingOptions,
    TableOptions,
    TextOptions,
    TrainingOptions,
    create_api_keywords,
)

SourceOption = Annotated[str | None, Parameter(name="--from")]


def check(
    data: RequiredPaths,
    /,
    *,
    model: str | None = None,
    valid: Paths = (),
    test: Paths = (),
    thorough: bool = False,
    as_json: JsonFlag = False,
    table: TableOptions = DEFAULT_TABLE,
    text: TextOptions = DEFAULT_TEXT,
    settings: SettingOptions = DEFAULT_SETTINGS,
) -> None:
    """Show what the data contains, what is skipped and why, and how it would be split.

    Args:
        data: Class directories, tables of image and label, archives, IDX files, tfds:NAME or text.
        model: For text, the model that will read it.
        valid: Validation data, to check for data leakage.
        test: Test data, to check for data leakage.
        thorough: Decode every image and show the split, even if there are over 2,000 files.
        as_json: Print the task, each split's counts and how it was read, as one JSON object.
    """
    keywords = create_api_keywords(table, text, settings, model=model)
    requested = api.resolve_settings(keywords.pop("recipe", None), keywords)
    checked_data, summary = api.check_data(data, valid, test, thorough, requested)
    if as_json:
        print(json.dumps(summary.to_json(), indent=2))
    else:
        print_data_summary(checked_data)


def pack(
    data: RequiredPaths,
    /,
    *,
    out: Path,
    valid: Paths = (),
    test: Paths = (),
    side: int = 256,
    quality: int = 90,
    raw: bool = False,
    table: TableOptions = DEFAULT_TABLE,
    settings: SettingOptions = DEFAULT_SETTINGS,
) -> None:
    """Validate, resize and store images once, in a few large files that train faster.

    Args:
        data: Class directories, tables of image and label, archives, IDX files or tfds:NAME.
        out: A new directory, which then serves as DATA.
        valid: Validation data, to include in the pack.
        test: Test data, to include in the pack.
        side: The maximum length of an image's shorter side. By default 256.
        quality: The JPEG quality. By default 90.
        raw: Store uncompressed pixels, which need no decoder and about ten times the space.
    """
    keywords = create_api_keywords(table, settings, side=side, quality=quality, raw=raw)
    api.pack(data, out=out, valid=valid, test=test, **keywords)


def train(
    data: RequiredPaths,
    /,
    *,
    model: str | None = None,
    source: SourceOption = None,
    run: RunOptions = DEFAULT_RUN,
    training: TrainingOptions = DEFAULT_TRAINING,
    table: TableOptions = DEFAULT_TABLE,
    text: TextOptions = DEFAULT_TEXT,
    decoding: DecodingOptions = DEFAULT_DECODING,
    settings: SettingOptions = DEFAULT_SETTINGS,
) -> None:
    """Train a model from scratch. Rerun the command to resume.

    Args:
        data: Class directories, tables of image and label, archives, IDX files or tfds:NAME.
            For text: tables, labeled lines, CoNLL files or plain text.
            For a translator: a source file and a target file, or tables with both sides.
        model: An architecture from `exemplax models`, or your own as my_module:MyNet.
        source: Word vectors or an ELMo, to initialize text-cnn, text-lstm or text-fasttext.
    """
    groups = (run, training, table, text, decoding, settings)
    keywords = create_api_keywords(*groups, model=model, source=source)
    _print_run(api.fit(data, **keywords))


def finetune(
    data: RequiredPaths,
    /,
    *,
    source: SourceOption = None,
    model: str | None = None,
    strategy: Strategy | None = None,
    run: RunOptions = DEFAULT_RUN,
    trust_code: bool = False,
    training: TrainingOptions = DEFAULT_TRAINING,
    table: TableOptions = DEFAULT_TABLE,
    text: TextOptions = DEFAULT_TEXT,
    decoding: DecodingOptions = DEFAULT_DECODING,
    settings: SettingOptions = DEFAULT_SETTINGS,
) -> None:
    """Fine-tune a pretrained model on your labels or your text. Rerun the command to resume.

    Args:
        data: Class directories, tables of image and label, archives, IDX files or tfds:NAME.
            For text: tables, labeled lines, CoNLL files or plain text.
            For a translator: a source file and a target file, or tables with both sides.
        source: A Hugging Face name, a checkpoint directory or file, or a run. By default
            DINOv2 for images, and a BERT that suits the task and the language for text.
        model: The small classifier to initialize from word vectors or ELMo, such as text-cnn.
        strategy: Fit a linear probe (head), tune the last stages too, or tune all weights.
            By default auto selects one.
        trust_code: Allow a saved model to import the class that it names.
    """
    groups = (run, training, table, text, decoding, settings)
    keywords = create_api_keywords(
        *groups, source=source, model=model, strategy=strategy, trust_code=trust_code
    )
    _print_run(api.finetune(data, **keywords))


def _print_run(run: api.Run) -> None:
    if not is_logging_enabled():  # only the first host prints
        return
    if run.plan:  # as TOML comments, so that the output is a valid recipe
        print_verbatim(format_toml(run.settings) + "\n" + textwrap.indent(str(run.plan), "# "))
    else:
        print(escape_control_characters(format_run_summary(run)))
