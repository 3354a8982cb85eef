"""Splitting a module into a static graph and a flat dictionary of arrays, and merging them."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Int, PyTree

from ..common.errors import ExemplaxError, format_names

# NumPy, JAX or abstract arrays by dotted path, such as `stage1.layers.0.convs.0.kernel`.
Weights = dict[str, Any]


def flatten_by_path(tree: PyTree, is_leaf: Callable[[object], bool] | None = None) -> Weights:
    """Return the leaves of `tree` by dotted path. `is_leaf` is as for `jax.tree.leaves`."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def get_variables(module: nnx.Module) -> dict[str, nnx.Variable]:
    """Return the variables of `module` by dotted path, in sorted order."""
    return flatten_by_path(nnx.state(module), lambda node: isinstance(node, nnx.Variable))


def get_submodules(module: nnx.Module) -> dict[str, nnx.Module]:
    """Return `module`, under the empty path, and its descendants by dotted path."""
    return {".".join(map(str, path)): child for path, child in nnx.iter_modules(module)}


def get_weights(module: nnx.Module) -> Weights:
    """Return the parameters and statistics of `module`. RNG state is reseeded by each step."""
    return {
        name: variable.get_value()
        for name, variable in get_variables(module).items()
        if not isinstance(variable, nnx.RngState)
    }


class ModuleGraph:
    """The structure of `module` without its arrays, from which pure functions rebuild it."""

    def __init__(self, module: nnx.Module) -> None:
        self._graph_definition, state = nnx.split(module)
        self._structure = jax.tree.structure(state)
        self._types_and_shapes = {
            name: (type(variable), np.shape(variable.get_value()))
            for name, variable in get_variables(module).items()
        }

    def bind(self, weights: Weights, key: jax.Array | None = None) -> Any:
        """Return the module with `weights`. Its RNG streams are seeded from `key`, or constant."""
        leaves = []
        for index, (name, (variable_type, shape)) in enumerate(self._types_and_shapes.items()):
            if issubclass(variable_type, nnx.RngKey):
                leaves.append(_derive_stream_key(key, index, shape))
            elif issubclass(variable_type, nnx.RngCount):
                leaves.append(jax.device_put(np.zeros(shape, np.uint32)))
            else:
                leaves.append(weights[name])
        return nnx.merge(self._graph_definition, jax.tree.unflatten(self._structure, leaves))


def _derive_stream_key(key: jax.Array | None, index: int, shape: tuple[int, ...]) -> jax.Array:
    if key is not None:
        return jax.random.split(jax.random.fold_in(key, index), shape)
    return wrap_key_data(np.arange(2 * math.prod(shape)).reshape(*shape, 2) + (index << 16))


def wrap_key_data(bits: Int[np.ndarray, "*keys 2"]) -> jax.Array:
    """Return the Threefry keys that consist of `bits`. Unlike `jax.random.key`, compile nothing."""
    return jax.random.wrap_key_data(jax.device_put(bits.astype(np.uint32)), impl="threefry2x32")


def create_initial_weights(
    build: Callable[[nnx.Rngs], nnx.Module], seed: int, names: Collection[str]
) -> Weights:
    """Return the weights `names` of the module that `build` initializes from `seed`."""

    def initialize_weights(seed: jax.Array) -> Weights:
        # One program compiles much faster than one for each shape, and faster still with RBG keys.
        weights = get_weights(build(nnx.Rngs(jax.random.key(seed, impl="unsafe_rbg"))))
        return {name: weights[name] for name in names}

    return jax.jit(initialize_weights)(seed) if names else {}


def load_weights[Module: nnx.Module](
    abstract_module: Module, weights: Weights, origin: object
) -> Module:
    """Return `abstract_module`, from `nnx.eval_shape`, with `weights` loaded, in evaluation mode.

    Raises:
        ExemplaxError: A name, shape or dtype differs. The message names `origin`.
    """
    require_same_tensors(get_weights(abstract_module), weights, origin)
    module = ModuleGraph(abstract_module).bind(jax.device_put(weights))
    module.eval()
    return module


def require_same_tensors(
    expected: Mapping[str, PyTree], actual: Mapping[str, PyTree], origin: object
) -> None:
    """Raise `ExemplaxError`, naming `origin`, unless `actual` has exactly the `expected` tensors.

    Names, shapes and dtypes are compared.
    """
    mismatches = {
        "lacks": [name for name in expected if name not in actual],
        "has the unexpected": [name for name in actual if name not in expected],
        "has the wrong size for": [
            f"{name} ({_format_array_type(actual[name])}, not {_format_array_type(array)})"
            for name, array in expected.items()
            if name in actual and _format_array_type(actual[name]) != _format_array_type(array)
        ],
    }
    problems = [f"{verb} {format_names(names)}" for verb, names in mismatches.items() if names]
    if problems:
        raise ExemplaxError(
            f"{origin} does not fit its architecture: it {'; and it '.join(problems)}. "
            "Download or save the checkpoint again."
        )


def _format_array_type(array: np.ndarray | jax.Array | jax.ShapeDtypeStruct) -> str:
    return f"{array.dtype}{list(array.shape)}"
