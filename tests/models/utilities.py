"""Inputs, modules and comparisons that the model tests share.

Every eager JAX operation compiles once per shape, so these helpers use NumPy or one `jax.jit`.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from exemplax.models.kernels.compute import Compute, set_compute
from exemplax.models.layers.packing import Packed
from exemplax.train.engine.weights import (
    ModuleGraph,
    create_initial_weights,
    get_weights,
    load_weights,
)

CPU_KERNELS = Compute(cpu_kernels=True)
ACCELERATOR_KERNELS = Compute(accelerator=True)
STATISTICS = (".mean", ".var")  # the suffixes of weights that are not parameters

# For programs that run once on tiny inputs. XLA's own passes still run; only LLVM's are skipped.
jit_unoptimized = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def sample_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def create_abstract_module(module_class, *arguments, **options):
    return nnx.eval_shape(lambda: module_class(*arguments, **options, rngs=nnx.Rngs(0)))


def create_random_module(module_class, *arguments, stddev=0.5, **options):
    """Return a module in evaluation mode, and its weights, which let each input matter."""
    abstract = create_abstract_module(module_class, *arguments, **options)
    weights = {
        name: stddev * sample_normal(*array.shape, seed=index)
        for index, (name, array) in enumerate(get_weights(abstract).items())
    }
    return load_weights(abstract, weights, module_class.__name__), weights


def create_initialized_module(module_class, *arguments, **options):
    """Return a module in evaluation mode, and the weights that its constructor draws."""
    abstract = create_abstract_module(module_class, *arguments, **options)
    weights = create_initial_weights(
        lambda rngs: module_class(*arguments, **options, rngs=rngs), 0, get_weights(abstract)
    )
    return load_weights(abstract, weights, module_class.__name__), jax.device_get(weights)


def copy_with_compute(module, compute):
    module = nnx.clone(module)
    set_compute(module, compute)
    return module


def count_parameters(module):
    return sum(array.size for array in jax.tree.leaves(nnx.state(module, nnx.Param)))


def compile_call(module, function=lambda module, *inputs: module(*inputs)):
    """Return `function(module, *inputs)` as a compiled function of `inputs` with NumPy results."""
    graph = ModuleGraph(module)
    weights = get_weights(module)
    program = jit_unoptimized(lambda weights, *inputs: function(graph.bind(weights), *inputs))
    return lambda *inputs: jax.device_get(program(weights, *inputs))


def trace_vjp(function, *arguments):
    """Return the output of `function`, then the gradient of each array for a fixed cotangent."""
    output, vjp = jax.vjp(function, *arguments)
    return jax.tree.leaves((output, vjp(jnp.asarray(sample_normal(*output.shape), output.dtype))))


def compute_vjps(functions, *arguments):
    """Return `trace_vjp` of each of `functions` as float32 NumPy arrays, from one program."""
    program = jit_unoptimized(lambda *arrays: [trace_vjp(f, *arrays) for f in functions])
    with jax.default_matmul_precision("highest"):
        return jax.tree.map(lambda array: np.asarray(array, np.float32), program(*arguments))


def compute_layer_vjps(layer, computes, x):
    """Return the output, and the gradients of `x` and the parameters, under each of `computes`."""
    weights = get_weights(layer)
    statistics = {name: weights.pop(name) for name in list(weights) if name.endswith(STATISTICS)}

    def bind_compute(compute):
        graph = ModuleGraph(copy_with_compute(layer, compute))
        return lambda x, parameters: graph.bind(parameters | statistics)(x)

    return compute_vjps([bind_compute(compute) for compute in computes], x, weights)


def assert_all_close(actual_arrays, expected_arrays, tolerance=2e-5):
    """Compare arrays pairwise, with `tolerance` relative to the largest expected magnitude."""
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=tolerance * np.abs(expected).max()
        )


def assert_tuned_layer_matches_plain(layer, x):
    """Check the output and every gradient of the CPU and accelerator paths, in both precisions."""
    tolerances = {
        Compute(dtype, **{path: True}): tolerance
        for dtype, tolerance in ((jnp.float32, 1e-4), (jnp.bfloat16, 0.05))
        for path in ("cpu_kernels", "accelerator")
    }
    expected, *results = compute_layer_vjps(layer, [Compute(), *tolerances], x)
    for actual, tolerance in zip(results, tolerances.values(), strict=True):
        assert_all_close(actual, expected, tolerance)


def assert_tuned_loss_matches_plain(module, compute_loss, dtypes):
    """Check `compute_loss(module)` and its gradients on the CPU path, in each of `dtypes`."""

    def bind_compute(compute):
        graph = ModuleGraph(copy_with_compute(module, compute))
        return lambda weights: compute_loss(graph.bind(weights))

    computes = [Compute(), *(Compute(dtype, cpu_kernels=True) for dtype in dtypes)]
    expected_arrays, *results = compute_vjps(list(map(bind_compute, computes)), get_weights(module))
    for dtype, actual_arrays in zip(dtypes, results, strict=True):
        for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
            error = np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-3)
            assert error < (1e-4 if dtype == jnp.float32 else 0.04)


def extract_windows(x, size, stride=1, padding=0, fill_value=0.0):
    pad_widths = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    padded = np.pad(x, pad_widths, constant_values=fill_value)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def convolve_in_numpy(x, kernel, stride=1, padding=None):
    padding = len(kernel) // 2 if padding is None else padding
    return np.tensordot(
        extract_windows(x, len(kernel), stride, padding), kernel, ((4, 5, 3), (0, 1, 2))
    )


def blur_in_scipy(x):
    for axis in (1, 2):
        x = ndimage.correlate1d(x, [0.25, 0.5, 0.25], axis, mode="constant")
    return x


def encode_word_bytes(tokens):
    """Return distinct bytes for each of `tokens`: 2 to 8 of them, followed by zero padding."""
    indices = np.arange(10)
    tokens = np.asarray(tokens)[..., None]
    return np.where(indices < 2 + tokens % 7, 1 + tokens + 20 * indices, 0).astype(np.uint8)


def pack_texts(rows, length, slot_count=3):
    """Return a batch from `rows`, each a list of texts. Padding has the arbitrary token 2."""
    tokens = np.full((len(rows), length), 2, np.int32)
    slots = np.full_like(tokens, -1)
    positions = np.zeros_like(tokens)
    first_indices = np.zeros((len(rows), slot_count), np.int32)
    for row, texts in enumerate(rows):
        start = 0
        for slot, text in enumerate(texts):
            span = np.s_[row, start : start + len(text)]
            tokens[span] = text
            slots[span] = slot
            positions[span] = range(len(text))
            first_indices[row, slot] = start
            start += len(text)
    token_types = np.zeros_like(tokens)
    return Packed(tokens, slots, positions, token_types, first_indices, encode_word_bytes(tokens))
