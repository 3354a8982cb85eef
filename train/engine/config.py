"""The engine's configuration: `Settings`, resolved once to values that are never missing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..common.errors import ExemplaxError
from ..config.settings import ParameterGroup, Role, Settings, get_total_steps
from .schedule import Schedule, ScheduleConfig

_ALL_PARAMETERS = ParameterGroup(("*",))


@dataclass(frozen=True)
class LoopConfig:
    """What the loop needs, for dense and sparse steps alike. The fields follow `Settings`."""

    step_count: int
    patience: float  # infinite without early stopping
    save_seconds: float
    profile: bool


@dataclass(frozen=True)
class GroupConfig:
    """A `ParameterGroup` with its inherited momentum."""

    patterns: tuple[str, ...]
    learning_rate_scale: float
    momentum: float
    schedule_fraction: float


@dataclass(frozen=True)
class OptimizerConfig:
    """A built-in optimizer. A `clip_norm`, `weight_decay`, `l1` or `l2` of 0 disables that term."""

    name: Literal["adamw", "sgd", "sgdw", "muon", "normalized-muon"]
    nesterov: bool
    clip_norm: float
    weight_decay: float
    independent_weight_decay: bool
    l1: float
    l2: float
    parameter_groups: tuple[GroupConfig, ...]
    default_group: GroupConfig  # for the parameters that none of `parameter_groups` matches


@dataclass(frozen=True)
class CustomOptimizerConfig:
    """The user's optimizer. Unless `uses_schedule`, `create` ignores its argument."""

    create: Callable[[Schedule], object]
    uses_schedule: bool


@dataclass(frozen=True)
class TrainingConfig:
    """What a dense `Step` and its loop need. The fields follow `Settings`."""

    loop: LoopConfig
    schedule: ScheduleConfig
    optimizer: OptimizerConfig | CustomOptimizerConfig
    batch_size: int
    micro_batch_size: int
    seed: int
    freeze: tuple[str, ...]
    freeze_norm: bool
    decay_roles: tuple[Role, ...]
    weight_average: float  # the decay of the moving average; 0 disables it

    @property
    def uses_schedule(self) -> bool:
        """Whether `schedule` determines the learning rate."""
        return isinstance(self.optimizer, OptimizerConfig) or self.optimizer.uses_schedule


def resolve_loop_config(settings: Settings, steps_per_epoch: int) -> LoopConfig:
    """Return the loop's part of `settings`, for epochs of `steps_per_epoch` steps."""
    return LoopConfig(
        step_count=get_total_steps(settings, steps_per_epoch),
        patience=settings.patience or math.inf,
        save_seconds=settings.save_seconds,
        profile=settings.profile,
    )


def resolve_training_config(settings: Settings, steps_per_epoch: int) -> TrainingConfig:
    """Return the engine's part of `settings`, for epochs of `steps_per_epoch` steps.

    Raises:
        ValueError: The task has not chosen the batch sizes and the learning rate.
        ExemplaxError: The optimizer's settings contradict each other.
    """
    batch_size, micro_batch_size = settings.batch_size, settings.micro_batch_size
    learning_rate = settings.learning_rate
    if batch_size is None or micro_batch_size is None or learning_rate is None:
        raise ValueError(
            f"The task must resolve each of {batch_size=}, {micro_batch_size=}, {learning_rate=}."
        )
    loop = resolve_loop_config(settings, steps_per_epoch)
    return TrainingConfig(
        loop=loop,
        schedule=ScheduleConfig(settings.schedule, learning_rate, settings.warmup, loop.step_count),
        optimizer=_resolve_optimizer(settings),
        batch_size=batch_size,
        micro_batch_size=micro_batch_size,
        seed=settings.seed,
        freeze=settings.freeze,
        freeze_norm=bool(settings.freeze_norm),
        decay_roles=settings.decay_roles,
        weight_average=settings.weight_average or 0.0,
    )


def _resolve_optimizer(settings: Settings) -> OptimizerConfig | CustomOptimizerConfig:
    custom_optimizer = settings.own.optimizer
    if settings.own.replaces_schedule:
        return CustomOptimizerConfig(lambda _schedule: custom_optimizer, uses_schedule=False)
    if callable(custom_optimizer):
        return CustomOptimizerConfig(custom_optimizer, uses_schedule=True)

    _validate_optimizer(settings)
    groups = tuple(_resolve_group(group, settings) for group in settings.parameter_groups)
    return OptimizerConfig(
        name="adamw" if settings.optimizer == "auto" else settings.optimizer,
        nesterov=settings.nesterov,
        clip_norm=settings.clip_norm or 0.0,
        weight_decay=settings.weight_decay or 0.0,
        independent_weight_decay=settings.independent_weight_decay,
        l1=settings.l1,
        l2=settings.l2,
        parameter_groups=groups,
        default_group=_resolve_group(_ALL_PARAMETERS, settings),
    )


def _resolve_group(group: ParameterGroup, settings: Settings) -> GroupConfig:
    momentum = settings.momentum if group.momentum is None else group.momentum
    return GroupConfig(group.patterns, group.learning_rate_scale, momentum, group.schedule_fraction)


def _validate_optimizer(settings: Settings) -> None:
    if settings.nesterov and settings.optimizer == "muon":
        raise ExemplaxError(
            "optimizer='muon' always uses Nesterov momentum. Remove the setting nesterov."
        )
    if settings.optimizer == "normalized-muon" and settings.source:
        raise ExemplaxError(
            "optimizer='normalized-muon' resets the norm of each kernel, which would destroy the "
            f"weights of source={settings.source!r}. Use optimizer='muon'."
        )
