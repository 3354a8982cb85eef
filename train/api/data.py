"""What precedes training: `check`, `fetch` and `pack`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.errors import ExemplaxError
from ..config.settings import Settings
from ..pretrained.hub import DEFAULT_SOURCE
from ..pretrained.sources import resolve_source
from ..tasks.base import CheckResult, RunRequest
from ..tasks.registry import select_task
from .requests import (
    PathLike,
    Recipe,
    create_data_sources,
    require_applicable_settings,
    resolve_settings,
)

if TYPE_CHECKING:
    from ..data.partition import Partition
    from ..data.sources.items import Data
    from ..data.text.corpus import Vocabulary


def check(
    data: Data,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    thorough: bool = False,
    recipe: Recipe | None = None,
    **settings: Any,
) -> Partition | Vocabulary:
    """Read the data as training would, and log what it holds, omits and holds out.

    Args:
        data: The training data: paths, a table, or examples in memory.
        valid: Validation data, which is checked for leakage.
        test: Test data, which is checked for leakage.
        thorough: Decode every image. Otherwise, of over 2,000 files only headers are read.
        recipe: A recipe's name, a TOML file, or settings.
        **settings: Fields of `Settings`, which override `recipe`.

    Returns:
        The split of labeled examples or, for plain text, its vocabulary.
    """
    return check_data(data, valid, test, thorough, resolve_settings(recipe, settings)).data


def check_data(
    data: Data, valid: Data | None, test: Data | None, thorough: bool, requested: Settings
) -> CheckResult:
    """Return the result of `check`, with a summary of the data as it was given."""
    request = RunRequest(create_data_sources(data, valid, test, requested), requested)
    task_spec = select_task(request)
    task = task_spec.create_task()
    # Without a model, plain text is checked as word vectors, which validate their own settings.
    if requested.model or task_spec.modality != "text":
        require_applicable_settings(task, requested)
    return task.check_data(request, thorough=thorough)


def fetch(
    source: PathLike | None = None,
    data: Data | None = None,
    *,
    recipe: Recipe | None = None,
    **settings: Any,
) -> str:
    """Download a checkpoint for use offline, and return its name.

    Args:
        source: The checkpoint. By default, the one that `finetune` would choose for `data`.
        data: The data that will be fine-tuned on. Without it, the default is that for images.
        recipe: A recipe's name, a TOML file, or settings.
        **settings: Fields of `Settings`, which override `recipe`.
    """
    requested = resolve_settings(
        recipe, settings | ({"source": os.fspath(source)} if source else {})
    )
    if not requested.source and data is not None:
        request = RunRequest(create_data_sources(data, None, None, requested), requested)
        if request.data.description.modality == "text":
            requested = select_task(request).create_task().read_inputs(request).settings
    model_source = resolve_source(requested.source or DEFAULT_SOURCE)
    _ = model_source.path  # downloads it
    return model_source.name


def pack(
    data: Data,
    *,
    out: PathLike,
    valid: Data | None = None,
    test: Data | None = None,
    side: int = 256,
    quality: int = 90,
    raw: bool = False,
    recipe: Recipe | None = None,
    **settings: Any,
) -> Path:
    """Check, scale and store images once, in a few large files that train faster.

    Args:
        data: The training images.
        out: The new directory, which is returned and then serves as `data`.
        valid: Validation images, to pack beside them.
        test: Test images, to pack beside them.
        side: The maximum length of an image's shorter side, in pixels.
        quality: The JPEG quality, from 1 to 100.
        raw: Store uncompressed pixels. `quality` then does not apply.
        recipe: A recipe's name, a TOML file, or settings.
        **settings: Fields of `Settings`, which override `recipe`.
    """
    from ..data.images.decode import Preprocessing
    from ..data.images.packs import PackOptions, write_packs
    from ..tasks.images.defaults import resolve_input_settings
    from ..tasks.images.task import ImageTask, list_image_splits

    if side < 8:
        raise ExemplaxError(f"side must be at least 8; got {side}.")
    if not 1 <= quality <= 100:
        raise ExemplaxError(f"quality must be between 1 and 100; got {quality}.")
    requested = resolve_settings(recipe, settings)
    require_applicable_settings(ImageTask(), requested)
    splits = list_image_splits(create_data_sources(data, valid, test, requested), requested)
    path = Path(out).expanduser()
    preprocessing = resolve_input_settings(requested, Preprocessing(), splits)[1]
    write_packs(splits, path, PackOptions(preprocessing, side, quality, raw), requested)
    return path
