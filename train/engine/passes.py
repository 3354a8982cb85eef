"""How a device's micro-batches are grouped into forward and backward passes.

Micro-batches of one pass run together under `vmap`, and passes run in sequence. Both give the same
update, so the choice is one of speed and memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from ..common.errors import ExemplaxError
from .devices import is_out_of_memory

MAX_UNROLLED_PASSES = 32  # each is compiled separately


class StepMemoryError(ExemplaxError):
    """No layout of the step fits in device memory."""


class PassLayout(NamedTuple):
    """A division of one device's rows into passes, micro-batches and rows."""

    pass_count: int
    group_count: int  # micro-batches in each pass
    micro_batch_size: int

    @property
    def rows_per_pass(self) -> int:
        return self.group_count * self.micro_batch_size


def list_layouts(row_count: int, micro_batch_size: int, *, can_split: bool) -> list[PassLayout]:
    """Return the layouts of one device's `row_count` rows, from the fewest passes to the most.

    With `can_split`, the last ones use divisors of `micro_batch_size`, in case it does not fit.
    """
    layouts = []
    for rows in range(row_count, 0, -1):
        if row_count % rows == 0 and rows % micro_batch_size == 0:
            layouts.append(
                PassLayout(row_count // rows, rows // micro_batch_size, micro_batch_size)
            )
        elif can_split and micro_batch_size % rows == 0:
            layouts.append(PassLayout(row_count // rows, 1, rows))
    return layouts


def select_layout(
    layouts: list[PassLayout], measure_memory: Callable[[PassLayout], int], memory_limit: float
) -> PassLayout:
    """Return the first of `layouts` whose compiled step needs at most `memory_limit` bytes.

    `measure_memory` compiles the step, so layouts that its last result rules out are skipped.
    """
    max_rows = layouts[0].rows_per_pass
    for layout in layouts:
        if layout.rows_per_pass > max_rows and layout != layouts[-1]:
            continue
        try:
            byte_count = measure_memory(layout)
        except jax.errors.JaxRuntimeError as error:  # autotuning allocates an operation's operands
            if not is_out_of_memory(error):
                raise
            byte_count = 2 * memory_limit
        if byte_count <= memory_limit:
            return layout
        max_rows = layout.rows_per_pass * memory_limit / byte_count
    size = layouts[-1].micro_batch_size
    remedy = "Lower micro_batch_size, image_size or context" if size > 1 else "Use a smaller model"
    raise StepMemoryError(
        f"Out of device memory: the training step does not fit in {memory_limit / 1e9:.1f} GB with "
        f"micro_batch_size={size}. {remedy}."
    )


def sum_over_passes[T](function: Callable[[PyTree], T], items: PyTree, unroll: bool) -> T:
    """Return the sum of `function` over the leading axis of `items`, one item at a time.

    With `unroll`, up to `MAX_UNROLLED_PASSES` items are compiled without a loop.
    """
    first_item = jax.tree.map(lambda array: array[0], items)
    item_count = len(jax.tree.leaves(items)[0])
    if item_count == 1:
        return function(first_item)
    unroll = unroll and item_count <= MAX_UNROLLED_PASSES

    def accumulate_item(total: T, item: PyTree) -> tuple[T, None]:
        if unroll:  # keeps the passes sequential
            total, item = jax.lax.optimization_barrier((total, item))
        return jax.tree.map(jnp.add, total, function(item)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first_item))
    return jax.lax.scan(accumulate_item, zeros, items, unroll=unroll)[0]


def sum_over_groups[T](function: Callable[[PyTree], T], items: PyTree) -> T:
    """Return the sum of `function` over the leading axis of `items`, all items at once."""
    if len(jax.tree.leaves(items)[0]) == 1:
        return function(jax.tree.map(lambda array: array[0], items))
    return jax.tree.map(lambda array: array.sum(0, dtype=array.dtype), jax.vmap(function)(items))
