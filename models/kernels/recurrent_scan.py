"""The scan over time that every recurrent cell uses, and a faster gradient for it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .compute import Compute
from .products import matmul_float32

CellState = tuple[Array, ...]  # the output is first
# Maps the projected input x W + b, the projected output h U and the state to the next state.
CellFunction = Callable[[Array, Array, CellState], CellState]


class StepInputs(NamedTuple):
    """The inputs of a scan. Every array has time as its first axis."""

    input_gates: Array  # x W + b
    carry_mask: Array | None  # 0 where a new sequence starts, and 1 elsewhere
    start_states: CellState | None  # added to the masked state, so 0 wherever `carry_mask` is 1


class _History(NamedTuple):
    """The values of each step that the backward pass needs."""

    hidden_gates: Array  # h U
    previous_states: CellState


_Residuals = tuple[Array, StepInputs, _History]


def scan_cell(
    cell: CellFunction, compute: Compute, kernel: Array, inputs: StepInputs, state: CellState
) -> tuple[Array, CellState]:
    """Return the time-major outputs of `cell` over `inputs`, and the final state.

    `kernel` is the recurrent matrix U and `state` is the initial state. The default `compute` uses
    autodiff, and so supports forward mode. Any other uses a custom gradient.
    """
    if compute == Compute():
        return _scan_with_history(cell, compute, kernel, inputs, state)[:2]
    return _scan_with_batched_kernel_grad(cell, compute, kernel, inputs, state)


def _scan_with_history(
    cell: CellFunction, compute: Compute, kernel: Array, inputs: StepInputs, state: CellState
) -> tuple[Array, CellState, _History]:
    kernel = kernel.astype(compute.dtype)

    def run_step(state: CellState, step: StepInputs) -> tuple[CellState, tuple[Array, _History]]:
        state = _mask_state(state, step.carry_mask)
        if step.start_states is not None:
            state = jax.tree.map(jnp.add, state, step.start_states)
        hidden_gates = matmul_float32(state[0].astype(kernel.dtype), kernel)
        input_gates = compute.apply_barrier(step.input_gates.astype(jnp.float32))
        next_state = cell(input_gates, hidden_gates, state)
        return next_state, (next_state[0], _History(hidden_gates, state))

    final_state, (outputs, history) = jax.lax.scan(run_step, state, inputs)
    return outputs, final_state, history


def _mask_state(state: CellState, carry_mask: Array | None) -> CellState:
    if carry_mask is None:
        return state
    return tuple(array * carry_mask for array in state)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scan_with_batched_kernel_grad(
    cell: CellFunction, compute: Compute, kernel: Array, inputs: StepInputs, state: CellState
) -> tuple[Array, CellState]:
    """Compute the gradient of `kernel` as one product. Autodiff accumulates it at every step."""
    return _scan_with_history(cell, compute, kernel, inputs, state)[:2]


def _run_forward(
    cell: CellFunction, compute: Compute, kernel: Array, inputs: StepInputs, state: CellState
) -> tuple[tuple[Array, CellState], _Residuals]:
    outputs, final_state, history = _scan_with_history(cell, compute, kernel, inputs, state)
    return (outputs, final_state), (kernel, inputs, history)


def _run_backward(
    cell: CellFunction, compute: Compute, residuals: _Residuals, cotangents: tuple[Array, CellState]
) -> tuple[Array, StepInputs, CellState]:
    kernel, inputs, history = residuals
    outputs_grad, final_state_grad = cotangents
    dtype = compute.dtype
    kernel = kernel.astype(dtype)

    def run_step(
        state_grad: CellState, step: tuple[Array, Array, _History, Array | None]
    ) -> tuple[CellState, tuple[Array, Array, CellState | None]]:
        output_grad, input_gates, (hidden_gates, previous_state), carry_mask = step
        _, cell_vjp = jax.vjp(cell, input_gates.astype(jnp.float32), hidden_gates, previous_state)
        input_gates_grad, hidden_gates_grad, previous_grad = cell_vjp(
            (state_grad[0] + output_grad, *state_grad[1:])
        )
        hidden_gates_grad = hidden_gates_grad.astype(dtype)
        hidden_grad = previous_grad[0] + matmul_float32(hidden_gates_grad, kernel, "right")
        state_grad = (hidden_grad, *previous_grad[1:])
        start_grad = None if inputs.start_states is None else state_grad
        return (
            _mask_state(state_grad, carry_mask),
            (input_gates_grad.astype(dtype), hidden_gates_grad, start_grad),
        )

    steps = (outputs_grad, inputs.input_gates, history, inputs.carry_mask)
    state_grad, step_grads = jax.lax.scan(run_step, final_state_grad, steps, reverse=True)
    input_gates_grad, hidden_gates_grad, start_states_grad = step_grads
    hidden_states = history.previous_states[0].reshape(-1, len(kernel)).astype(dtype)
    kernel_grad = matmul_float32(
        hidden_states, hidden_gates_grad.reshape(len(hidden_states), -1), "left"
    )
    return kernel_grad, StepInputs(input_gates_grad, None, start_states_grad), state_grad


_scan_with_batched_kernel_grad.defvjp(_run_forward, _run_backward)
