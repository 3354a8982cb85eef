"""Selecting the parameters that are trained and decayed, and building their Optax optimizer."""

from collections.abc import Collection, Hashable, Sequence
from fnmatch import fnmatchcase
from typing import cast

import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from ...models.layers.frozen import FrozenParam
from ...models.layers.norm import BatchNorm, LayerNorm
from ..common.errors import ExemplaxError, create_unknown_name_error, format_names
from ..config.settings import Role
from .config import CustomOptimizerConfig, GroupConfig, OptimizerConfig
from .muon import create_normalized_muon, scale_by_muon
from .schedule import Schedule
from .weights import get_submodules, get_variables

_NORM_LAYERS = (
    BatchNorm,
    LayerNorm,
    nnx.BatchNorm,
    nnx.LayerNorm,
    nnx.GroupNorm,
    nnx.RMSNorm,
    nnx.InstanceNorm,
)
_ROLES_BY_ATTRIBUTE: dict[str, Role] = {
    "kernel": "kernel",
    "bias": "bias",
    "embedding": "embedding",
}


def matches_patterns(path: str, patterns: Sequence[str]) -> bool:
    """Return whether one of `patterns`, such as `stage*.norm`, matches `path` or an ancestor."""
    return any(
        fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*") for pattern in patterns
    )


def get_trainable_roles(module: nnx.Module, freeze: Sequence[str]) -> dict[str, Role]:
    """Return the role of each parameter of `module` that no pattern in `freeze` matches.

    Raises:
        ExemplaxError: A pattern matches no parameter, or every parameter is frozen.
    """
    params = {
        path: variable
        for path, variable in get_variables(module).items()
        if isinstance(variable, nnx.Param)
    }
    for pattern in freeze:
        if not any(matches_patterns(path, [pattern]) for path in params):
            top_level_names = dict.fromkeys(path.split(".")[0] for path in params)
            raise create_unknown_name_error("layer to freeze", pattern, top_level_names)
    layers = get_submodules(module)
    roles: dict[str, Role] = {}
    for path, param in params.items():
        if matches_patterns(path, freeze) or isinstance(param, FrozenParam):
            continue
        layer_path, _, attribute = path.rpartition(".")
        if isinstance(layers.get(layer_path), _NORM_LAYERS):
            roles[path] = "norm"
        else:
            roles[path] = _ROLES_BY_ATTRIBUTE.get(attribute, "other")
    if not roles:
        raise ExemplaxError(
            f"freeze={list(freeze)} matches every parameter. Leave at least one layer trainable."
        )
    return roles


def create_optimizer(
    config: OptimizerConfig | CustomOptimizerConfig,
    schedule: Schedule,
    decayed_names: Collection[str],
    dtype: DTypeLike = jnp.float32,
) -> optax.GradientTransformation:
    """Return the chain of penalties, clipping and the update with its weight decay.

    The penalties are the gradients of l1 * sum|w| + l2 / 2 * sum(w^2). Weight decay is decoupled
    for AdamW, SGDW (Loshchilov and Hutter, 2019) and Muon (Jordan et al., 2024), and goes through
    the momentum for SGD, as is usual.

    Args:
        config: The optimizer. A custom one is returned with nothing added.
        schedule: The learning rate.
        decayed_names: The parameters to which penalties and weight decay apply.
        dtype: The type of Muon's matrix products.
    """
    if isinstance(config, CustomOptimizerConfig):
        optimizer = config.create(schedule)
        if not isinstance(optimizer, optax.GradientTransformation):
            raise ExemplaxError(
                f"optimizer must be an optax.GradientTransformation; got {optimizer!r:.60}."
            )
        return optimizer

    def add_penalties(gradients: PyTree, params: PyTree) -> optax.Updates:
        return gradients | {
            name: gradients[name] + config.l1 * jnp.sign(params[name]) + config.l2 * params[name]
            for name in decayed_names
        }

    def clip_gradients(gradients: optax.Updates, _params: object) -> optax.Updates:
        """`optax.clip_by_global_norm` divides instead, and XLA writes every quotient to memory."""
        scale = jnp.minimum(1, config.clip_norm / optax.tree.norm(gradients))
        return optax.tree.scale(scale, gradients)

    # Disabled stages are identities, because saved states are keyed by their index in the chain.
    penalties = optax.stateless(add_penalties) if config.l1 or config.l2 else optax.identity()
    clipping = optax.stateless(clip_gradients) if config.clip_norm else optax.identity()
    if config.parameter_groups:
        updates = [_partition_by_group(config, schedule, decayed_names, dtype)]
    else:
        updates = _create_update(config, config.default_group, schedule, decayed_names, dtype)
    return optax.chain(penalties, clipping, *updates)


def _partition_by_group(
    config: OptimizerConfig, schedule: Schedule, decayed_names: Collection[str], dtype: DTypeLike
) -> optax.GradientTransformation:
    """Update each parameter with the settings of the first group that matches its name."""
    groups = (*config.parameter_groups, config.default_group)

    def find_group_index(name: str) -> int:
        return next(
            index for index, group in enumerate(groups) if matches_patterns(name, group.patterns)
        )

    def assign_groups(params: PyTree) -> PyTree:
        for group in groups:
            for pattern in group.patterns:
                if not any(matches_patterns(name, [pattern]) for name in params):
                    raise ExemplaxError(
                        f"The pattern {pattern!r} in parameter_groups matches no trainable "
                        f"parameter. Their names are: {format_names(params)}."
                    )
        return {name: find_group_index(name) for name in params}

    updates: dict[Hashable, optax.GradientTransformation] = {
        index: optax.chain(*_create_update(config, group, schedule, decayed_names, dtype))
        for index, group in enumerate(groups)
    }
    return optax.partition(updates, assign_groups)


def _create_update(
    config: OptimizerConfig,
    group: GroupConfig,
    schedule: Schedule,
    decayed_names: Collection[str],
    dtype: DTypeLike,
) -> list[optax.GradientTransformation]:
    """Return the transformations from gradients to updates. Their order is in saved format 1."""

    def get_decay_mask(params: PyTree) -> dict[str, bool]:
        return {name: name in decayed_names for name in params}

    schedule = schedule.scale_peak(group.learning_rate_scale)
    weight_decay = config.weight_decay
    if config.independent_weight_decay:
        weight_decay = cast(Array, weight_decay / schedule.parameters.peak)
    decay = optax.add_decayed_weights(weight_decay, get_decay_mask)
    trace = optax.trace(group.momentum, config.nesterov)
    scale = optax.scale_by_learning_rate(schedule.compress_steps(group.schedule_fraction))
    match config.name:
        case "sgd":
            return [decay, trace, scale]
        case "sgdw":
            return [trace, decay, scale]
        case "muon":
            return [scale_by_muon(group.momentum, dtype), decay, scale]
        case "normalized-muon":
            return [create_normalized_muon(trace, decay, scale, dtype)]
        case "adamw":
            return [optax.scale_by_adam(b1=group.momentum, nesterov=config.nesterov), decay, scale]
