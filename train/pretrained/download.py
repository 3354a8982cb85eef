"""Completing a checkpoint in the Hugging Face cache, which other libraries fill only in part."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    RevisionNotFoundError,
)

from ..common.errors import ExemplaxError
from ..common.progress import log_info, log_status
from .checkpoint_files import (
    CONFIG_FILE,
    MODULES_FILE,
    PREPROCESSOR_FILE,
    SENTENCE_OPTIONS_FILE,
    SENTENCE_TRANSFORMER_FILES,
    SHARD_INDEX_FILE,
    TOKENIZER_CONFIG_FILE,
    WEIGHTS_FILE,
    find_weights,
    is_timm_config,
    list_weight_files,
    read_json,
    read_sentence_modules,
)
from .registry import CONVERTER_SPECS, ENCODER_TASK, find_text_spec

RETRY_DELAYS_SECONDS = (1, 2, 4, 8)
MAX_RETRY_AFTER_SECONDS = 60
MAX_TIMEOUT_SECONDS = 86_400  # httpcore2 passes a timeout to poll(), which overflows at 25 days
RETRY_STATUS_CODES = (429, 500, 502, 503, 504)

_TOKENIZER_FILE = "tokenizer.json"
# Downloaded with a text checkpoint, but not required of a cache that has the other files.
_OPTIONAL_TEXT_FILES = (
    _TOKENIZER_FILE,
    "added_tokens.json",
    "special_tokens_map.json",
    MODULES_FILE,
    *SENTENCE_TRANSFORMER_FILES,
)


def download_checkpoint(name: str, check_config: Callable[[Path], None]) -> Path:
    """Return the cache directory of `name`, which is `repository` or `repository@revision`.

    The network is used only if a required file is missing. `check_config` gets the directory
    before any weights are downloaded, and raises if the checkpoint is not supported.
    """
    repository, _, revision = name.partition("@")
    directory = None
    try:
        cached_config = hub.try_to_load_from_cache(
            repository, CONFIG_FILE, revision=revision or None
        )
        if isinstance(cached_config, str):
            directory = Path(cached_config).parent
            if not _list_missing_files(repository, directory):
                return directory
            revision = directory.name  # all files must come from one commit
        if not hub.is_offline_mode():
            log_status(f"Downloading {name} from the Hugging Face Hub.")
        directory = _download_file(repository, revision or None, CONFIG_FILE).parent
        _complete_snapshot(repository, directory, check_config)
        return directory
    except ExemplaxError:
        raise
    except Exception as error:  # the Hub's errors and its HTTP library's have no narrower base
        missing_files = _list_missing_files(repository, directory) if directory else []
        raise ExemplaxError(_describe_failure(name, missing_files, error)) from error


def _complete_snapshot(
    repository: str, directory: Path, check_config: Callable[[Path], None]
) -> None:
    commit = directory.name
    config = read_json(directory / CONFIG_FILE)
    is_text = find_text_spec(config.get("model_type")) is not None
    if "vocab_size" in config and not is_text:
        text_types = sorted(spec.model_type for spec in CONVERTER_SPECS if spec.is_text)
        raise ExemplaxError(
            f"{repository} has model_type={config.get('model_type')!r}, which is not "
            f"implemented. The supported text types are: {', '.join(text_types)}."
        )
    remote_files = _call_with_retries(
        partial(hub.HfApi().list_repo_files, repository, revision=commit)
    )
    if WEIGHTS_FILE not in remote_files and SHARD_INDEX_FILE not in remote_files:
        raise ExemplaxError(
            f"{repository} has neither {WEIGHTS_FILE} nor {SHARD_INDEX_FILE}. Pickled weights are "
            "never opened, since that can run code. Choose a revision that has safetensors with "
            "NAME@REVISION, or convert the checkpoint and give its directory."
        )

    def download_files(file_names: Collection[str]) -> None:
        for file_name in file_names:
            if file_name not in remote_files:
                _mark_absent(directory, file_name)
            elif not (directory / file_name).exists():
                _download_file(repository, commit, file_name)

    if is_text:
        download_files([name for name in _OPTIONAL_TEXT_FILES if name in remote_files])
    download_files(_list_config_files(directory))
    check_config(directory)
    download_files([WEIGHTS_FILE if WEIGHTS_FILE in remote_files else SHARD_INDEX_FILE])
    download_files(_list_weight_names(directory))


def _list_config_files(directory: Path) -> list[str]:
    """Return the files other than the network's weights that determine the model's outputs."""
    config = read_json(directory / CONFIG_FILE)
    spec = find_text_spec(config.get("model_type"))
    if not spec:
        # timm keeps its preprocessing in config.json.
        return [] if is_timm_config(config) else [PREPROCESSOR_FILE]
    file_names = [TOKENIZER_CONFIG_FILE]
    if not (directory / _TOKENIZER_FILE).exists():
        file_names += spec.vocabulary_files
        if not spec.vocabulary_files or not (directory / spec.vocabulary_files[0]).exists():
            file_names.append(_TOKENIZER_FILE)
    class_names = config.get("architectures") or []
    if spec.task == ENCODER_TASK and all(str(name).endswith("Model") for name in class_names):
        file_names.append(MODULES_FILE)  # an encoder without a head may be a sentence encoder
    modules = read_sentence_modules(directory)
    if modules:
        file_names += [SENTENCE_TRANSFORMER_FILES[0], SENTENCE_OPTIONS_FILE]
    for module in modules:
        if module.class_name in ("Pooling", "Dense"):
            file_names.append(f"{module.path}/{CONFIG_FILE}")
        if module.class_name == "Dense":
            file_names.append(f"{module.path}/{WEIGHTS_FILE}")
    return file_names


def _list_weight_names(directory: Path) -> list[str]:
    return [file.name for file in list_weight_files(find_weights(directory))]


def _list_missing_files(repository: str, directory: Path) -> list[str]:
    """Return the required files that are not in `directory` and may be in `repository`."""
    file_names = [
        file_name
        for file_name in _list_config_files(directory)
        if hub.try_to_load_from_cache(repository, file_name, revision=directory.name) is None
    ]
    if file_names:
        with suppress(CachedRepoTreeNotFoundError):
            tree = hub.get_cached_repo_tree(repository, revision=directory.name)
            remote_files = {file.path for file in tree}
            file_names = [name for name in file_names if name in remote_files]
    weight_names = _list_weight_names(directory)
    return file_names + [name for name in weight_names if not (directory / name).exists()]


def _mark_absent(directory: Path, file_name: str) -> None:
    """Record that the commit has no `file_name`, where `try_to_load_from_cache` looks for that."""
    marker = directory.parents[1] / ".no_exist" / directory.name / file_name
    with suppress(OSError):  # a shared cache may be read-only
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _download_file(repository: str, revision: str | None, file_name: str) -> Path:
    timeout = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_ETAG_TIMEOUT = timeout  # `hf_hub_download` prefers it to its argument
    # The library retries a failed HEAD request even if the host is unreachable, and sleeps for
    # any Retry-After. This request does neither, and keeps the status code in its error.
    url = hub.hf_hub_url(repository, file_name, revision=revision)
    _call_with_retries(partial(hub.get_hf_file_metadata, url, timeout=timeout))
    download = partial(hub.hf_hub_download, repository, file_name, revision=revision)
    return Path(str(_call_with_retries(download)))


def _call_with_retries[T](request: Callable[[], T]) -> T:
    for delay_seconds in RETRY_DELAYS_SECONDS:
        try:
            return request()
        except HfHubHTTPError as error:
            status_code = error.response.status_code
            retry_after = error.response.headers.get("Retry-After", "")
            wait_seconds = int(retry_after) if retry_after.isdecimal() else delay_seconds
            if status_code not in RETRY_STATUS_CODES or wait_seconds > MAX_RETRY_AFTER_SECONDS:
                raise
            log_info(f"The Hub returned HTTP {status_code}. Retrying in {wait_seconds} s.")
            time.sleep(wait_seconds)
    return request()


def _describe_failure(name: str, missing_files: list[str], error: Exception) -> str:
    status_code = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    token_hint = "set HF_TOKEN to an access token or run `hf auth login`"
    if isinstance(error, GatedRepoError):
        return f"{name} is a gated model. Accept its terms on its Hub page, then {token_hint}."
    if isinstance(error, RevisionNotFoundError):
        repository, _, revision = name.partition("@")
        return f"{repository} has no revision {revision or 'main'!r} on the Hugging Face Hub."
    if status_code in (401, 403, 404) and not missing_files:
        return (
            f"{name} is neither a local directory nor a model that you can read on the Hugging "
            f"Face Hub (HTTP {status_code}). If it is private or gated, {token_hint}. "
            "`exemplax models` lists some that work."
        )
    cause = " ".join(str(error).split()).rstrip(".")
    remedy = "Check the connection, or download the checkpoint elsewhere and give its directory."
    if hub.is_offline_mode():
        cause = "HF_HUB_OFFLINE is set"
        remedy = f"Run `exemplax fetch {name}` while online."
    elif status_code in RETRY_STATUS_CODES:
        cause = f"HTTP {status_code} {HTTPStatus(status_code).phrase}"
        remedy = "Try again later."
    elif status_code in (401, 403):
        remedy = f"If the model is private or gated, {token_hint}."
    missing = f" The cache lacks {', '.join(missing_files)}." if missing_files else ""
    return f"Cannot get {name} from the Hugging Face Hub: {cause}.{missing} {remedy}"
