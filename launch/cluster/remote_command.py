"""A `train` or `finetune` command that is validated here and runs in another process."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from cyclopts import App, Parameter

from ...models import ARCHITECTURES, TEXT_MODELS, VECTOR_MODELS
from ...train import api
from ...train.common.errors import ExemplaxError, create_unknown_name_error
from ...train.common.files import require_existing_path
from ...train.common.urls import require_local_path
from ...train.config.settings import Settings
from ..commands import training
from ..commands.options import RunOptions, create_api_keywords
from ..commands.validators import validate_paths

CommandArgument = Annotated[str, Parameter(allow_leading_hyphen=True)]

EXEMPLAX_COMMAND = (sys.executable, "-m", "exemplax.launch")
_TRAINING_COMMANDS = {"train": training.train, "finetune": training.finetune}


class _ParsedArguments(NamedTuple):
    data: list[Path]
    run_options: RunOptions
    keywords: dict[str, Any]  # the recipe and the settings that the command gives


@dataclass(frozen=True)
class RemoteCommand:
    """A validated `train` or `finetune` command.

    Attributes:
        arguments: The command line after `exemplax`.
        data: The paths of the training data.
        settings: The recipe, with the command's options applied.
        out: The value of `--out`, if it was given.
    """

    arguments: tuple[str, ...]
    data: list[Path]
    settings: Settings
    out: Path | None

    @classmethod
    def parse_arguments(cls, arguments: Sequence[str], *, require_data: bool) -> RemoteCommand:
        """Parse and validate `arguments`. With `with_files`, the data must exist on this host."""
        data, run_options, keywords = _parse_arguments(arguments)
        settings = api.resolve_settings(keywords.pop("recipe", None), keywords)
        if require_data:
            for path in (*data, *run_options.valid, *run_options.test):
                if not str(path).startswith("tfds:"):
                    require_existing_path(path)
        require_local_path(settings.source or "")
        model_name = settings.model or ""
        known_models = [*ARCHITECTURES, *VECTOR_MODELS, *TEXT_MODELS]
        is_custom_model = ":" in str(model_name)
        if arguments[0] == "train" and model_name not in known_models and not is_custom_model:
            raise create_unknown_name_error("model", model_name, known_models)
        return cls(tuple(arguments), data, settings, run_options.out)

    def verify_finished_run(self) -> None:
        """Call the command in this process, on a CPU. Its run must be finished.

        That trains nothing, and raises `ExemplaxError` if the run's inputs or settings differ.
        """
        data, run_options, keywords = _parse_arguments(self.arguments)
        keywords |= asdict(run_options) | {"device": "cpu", "deterministic": False}
        train_model = api.fit if self.arguments[0] == "train" else api.finetune
        train_model(data, **keywords)

    def fetch_source(self) -> None:
        """Download the source checkpoint, if any, because compute nodes may be offline."""
        if self.settings.source or self.arguments[0] == "finetune":
            api.fetch(data=self.data, recipe=self.settings)


def get_explicit_setting_names(arguments: Sequence[str]) -> set[str]:
    """Return the settings that the command line `arguments` sets, excluding its recipe's."""
    return {key.replace("-", "_") for key in _parse_arguments(arguments).keywords}


def remove_out_option(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` without `--out PATH` and `--out=PATH`."""
    return [
        argument
        for previous, argument in pairwise(["", *arguments])
        if previous != "--out" and argument.partition("=")[0] != "--out"
    ]


@cache
def _create_parser(command_name: str) -> App:
    return App(
        default_command=_TRAINING_COMMANDS[command_name],
        default_parameter=Parameter(negative=(), validator=validate_paths),
        help_flags=(),
        version_flags=(),
    )


def _parse_arguments(arguments: Sequence[str]) -> _ParsedArguments:
    if not arguments or arguments[0] not in _TRAINING_COMMANDS:
        raise ExemplaxError("After --, give a command that starts with train or finetune.")
    parser = _create_parser(arguments[0])
    _, bound, _ = parser.parse_args(list(arguments[1:]), exit_on_error=False, print_error=False)
    bound.apply_defaults()
    values = dict(bound.arguments)
    values.pop("trust_code", None)
    data = values.pop("data")
    run_options = values.pop("run")
    options = {key: value for key, value in values.items() if not is_dataclass(value)}
    groups = [value for key, value in values.items() if key not in options]
    return _ParsedArguments(data, run_options, create_api_keywords(*groups, **options))
