"""The Elman RNN, the LSTM and the GRU, as cells of one recurrent layer."""

from typing import Literal, NamedTuple, SupportsInt

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from ..kernels.compute import TunedLayer
from ..kernels.recurrent_scan import CellFunction, StepInputs, scan_cell
from .dense import Dense

CellKind = Literal["rnn", "lstm", "gru"]
RecurrentState = tuple[Float[Array, "batch hidden"], ...]  # h, and then c for an LSTM
Gates = Float[Array, "batch gates"]


def _apply_sigmoid(x: Array) -> Array:
    """Use tanh, which XLA vectorizes on a CPU."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def _step_rnn(input_gates: Gates, hidden_gates: Gates, state: RecurrentState) -> RecurrentState:
    return (jnp.tanh(input_gates + hidden_gates),)


def _step_lstm(input_gates: Gates, hidden_gates: Gates, state: RecurrentState) -> RecurrentState:
    input_gate, forget_gate, candidate, output_gate = jnp.split(input_gates + hidden_gates, 4, 1)
    cell = _apply_sigmoid(forget_gate) * state[1] + _apply_sigmoid(input_gate) * jnp.tanh(candidate)
    return _apply_sigmoid(output_gate) * jnp.tanh(cell), cell


def _step_gru(input_gates: Gates, hidden_gates: Gates, state: RecurrentState) -> RecurrentState:
    x_reset, x_update, x_candidate = jnp.split(input_gates, 3, 1)
    h_reset, h_update, h_candidate = jnp.split(hidden_gates, 3, 1)
    reset = _apply_sigmoid(x_reset + h_reset)
    update = _apply_sigmoid(x_update + h_update)
    return (update * state[0] + (1 - update) * jnp.tanh(x_candidate + reset * h_candidate),)


class Cell(NamedTuple):
    """A cell's step function, and how many hidden-size vectors its gates and its state have."""

    step: CellFunction
    gate_count: int
    state_count: int


CELLS = {
    "rnn": Cell(_step_rnn, gate_count=1, state_count=1),
    "lstm": Cell(_step_lstm, gate_count=4, state_count=2),
    "gru": Cell(_step_gru, gate_count=3, state_count=1),
}


class Recurrent(TunedLayer):
    """One recurrent layer. Each gate is a slice of x W + b + h U, and s is the sigmoid.

        rnn    h = tanh(x W + b + h U) (Elman, 1990)
        lstm   c = s(f) c + s(i) tanh(g) and h = s(o) tanh(c), for the gates i, f, g and o
               (Hochreiter and Schmidhuber, 1997; Gers et al., 2000)
        gru    h = s(z) h + (1 - s(z)) tanh(x W_n + b_n + s(r) (h U_n)), for the gates r, z and n
               (Cho et al., 2014)

    Args:
        kind: The cell.
        in_features: The size of x.
        hidden_features: The size of h, which is the output.
    """

    def __init__(
        self, kind: CellKind, in_features: int, hidden_features: int, *, rngs: nnx.Rngs
    ) -> None:
        self.kind = kind
        self.hidden_features = hidden_features
        gate_features = CELLS[kind].gate_count * hidden_features
        kernel_init = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        self.inputs = Dense(in_features, gate_features, kernel_init=kernel_init, rngs=rngs)
        self.kernel = nnx.Param(kernel_init(rngs.params(), (hidden_features, gate_features)))

    def create_initial_state(self, batch_size: SupportsInt) -> RecurrentState:
        """Return zeros for `batch_size` sequences. The size is symbolic during export."""
        return (jnp.zeros((batch_size, self.hidden_features)),) * CELLS[self.kind].state_count

    def __call__(
        self,
        x: Float[Array, "batch time in_features"],
        state: RecurrentState | None = None,
        *,
        carry_mask: Bool[Array, "batch time"] | None = None,
        start_states: tuple[Float[Array, "batch time hidden"], ...] | None = None,
        reverse: bool = False,
    ) -> tuple[Float[Array, "batch time hidden"], RecurrentState]:
        """Return the output at each step, and the final state.

        Args:
            x: The input sequences.
            state: The state before the first step, by default zeros.
            carry_mask: False at each step where a new packed text starts, and the state is reset.
            start_states: The state that each such step is reset to, by default zeros.
            reverse: Whether to run from the last step to the first.
        """
        order = slice(None, None, -1 if reverse else 1)
        inputs = StepInputs(self.inputs(x.swapaxes(0, 1)[order]), None, None)
        if state is None:
            state = self.create_initial_state(x.shape[0])
        if carry_mask is not None:
            mask = carry_mask.T[order, :, None].astype(jnp.float32)
            if start_states is not None:
                start_states = tuple(
                    array.swapaxes(0, 1)[order] * (1 - mask) for array in start_states
                )
            inputs = StepInputs(inputs.input_gates, mask, start_states)
        kernel = jnp.asarray(self.kernel[...])
        outputs, final_state = scan_cell(CELLS[self.kind].step, self.compute, kernel, inputs, state)
        return outputs[order].swapaxes(0, 1), final_state
