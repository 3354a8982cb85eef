"""The contracts of the text networks in the registry, by base class. A new family needs no edit.

Each family is built with the `SMALL_OPTIONS` that its constructor accepts. `VARIANTS` adds
configurations that reach other code.
"""

import inspect
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from exemplax.models import FAMILIES, import_family_class
from exemplax.models.kernels.compute import Compute
from exemplax.models.registry import IMAGE_TASKS, VECTOR_TASKS
from exemplax.models.text.encoder import Encoder
from exemplax.models.text.language import LanguageModel
from exemplax.models.text.translator import Translator
from exemplax.train.engine.optimizer import get_trainable_roles
from exemplax.train.engine.weights import ModuleGraph, get_weights

from ..models.utilities import (
    CPU_KERNELS,
    compile_call,
    copy_with_compute,
    create_abstract_module,
    create_random_module,
    encode_word_bytes,
    jit_unoptimized,
    pack_texts,
)

VOCABULARY_SIZE = 20
CLASS_COUNT = 3
SMALL_OPTIONS = {
    "num_classes": CLASS_COUNT,
    "context": 12,
    "dim": 8,
    "hidden": 12,
    "layers": 2,
    "heads": 2,
    "kernel_sizes": (2, 3),
    "filters": 2,
    "buckets": 8,
    "dropout": 0.1,
}
SMALL_ELMO = {"dim": 4, "hidden": 6, "layers": 1, "kernel_sizes": (2,), "filters": 1}
# Options that replace a family's defaults. "Family-name" is an additional case.
VARIANTS = {
    "BERT": {"pooling": "first", "pooler": "tanh"},
    "TextLSTM": {"elmo": SMALL_ELMO},
    "FeedForwardLM": {"direct_connections": True},
    "RecurrentLM": {"tie_weights": True},
    "Seq2Seq-additive": {"attention": "additive", "cell": "gru", "layers": 1},
    "Seq2Seq-dot": {"attention": "dot", "tie_weights": False},
    "Transformer-post-norm": {"norm_first": False, "layers": 1},
    "T5": {"heads": 3, "head_size": 4, "gated": True, "farthest": 6},
}

TOKENS = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=(2, 9), dtype=np.int32)
TEXT = [3, 4, 5, 6]
ENCODER_BATCH = pack_texts([[TEXT], [[7, 8], TEXT, [9, 10, 11]]], 50)
SOURCES = [[3, 4, 1], [9, 8, 7, 6, 5, 4, 3, 1]]
TARGETS = [[0, 5, 6, 7, 2, 2, 3], [0, 4]]
BEAM_COUNT = 3


def get_family_class(case):
    return import_family_class(case.partition("-")[0])


def list_cases(base_class):
    return [case for case in FAMILIES | VARIANTS if issubclass(get_family_class(case), base_class)]


ENCODERS = list_cases(Encoder)
LANGUAGE_MODELS = list_cases(LanguageModel)
TRANSLATORS = list_cases(Translator)
ALL_CASES = [*ENCODERS, *LANGUAGE_MODELS, *TRANSLATORS]


def get_options(case):
    parameters = inspect.signature(get_family_class(case).__init__).parameters
    options = {name: value for name, value in SMALL_OPTIONS.items() if name in parameters}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        options["dropout"] = SMALL_OPTIONS["dropout"]
    return options | VARIANTS.get(case, {})


@cache
def create_module(case):
    return create_random_module(get_family_class(case), VOCABULARY_SIZE, **get_options(case))[0]


def encode_inputs(module, tokens):
    return encode_word_bytes(tokens) if module.reads_characters else tokens


def pack_pairs(source_rows, target_rows):
    """Pad to one shape, so that the tests of a translator share a compiled program."""
    padding_rows = [[]] * (len(SOURCES) * BEAM_COUNT - len(source_rows))
    return pack_texts(source_rows + padding_rows, 12), pack_texts(target_rows + padding_rows, 10)


@cache
def compile_forward(case):
    return compile_call(create_module(case))


def encode_texts(module, packed):
    """Return the logits of each text, or its pooled vector if `module` has no head."""
    return module.pooled(packed) if module.head is None else module(packed)


def compute_loss(module):
    if isinstance(module, Encoder):
        return jnp.sin(encode_texts(module, ENCODER_BATCH)).sum()
    if isinstance(module, LanguageModel):
        features, _ = module.features(encode_inputs(module, TOKENS))
        return module.softmax.compute_losses(features, TOKENS[:, ::-1]).sum()
    source, target = pack_texts([SOURCES], 12), pack_texts([TARGETS], 10)
    return module.softmax.compute_losses(
        module.features(source, target), target.tokens[:, ::-1], 0.2
    ).sum()


@cache
def compile_gradient(case, compute):
    """Return a function from a dropout seed to the training loss and its gradients."""
    module = copy_with_compute(create_module(case), compute)
    module.train()
    graph = ModuleGraph(module)
    program = jit_unoptimized(
        jax.value_and_grad(lambda weights, key: compute_loss(graph.bind(weights, key)))
    )
    return lambda seed: jax.device_get(program(get_weights(module), jax.random.key(seed)))


def test_every_text_network_has_a_contract():
    expected = {
        family
        for family, spec in FAMILIES.items()
        if spec.tasks not in (IMAGE_TASKS, VECTOR_TASKS) and not spec.is_count_based
    }
    assert expected <= set(ALL_CASES)


@pytest.mark.parametrize("case", ALL_CASES)
class TestEveryNetwork:
    def test_gradients_are_finite(self, case):
        loss, gradients = compile_gradient(case, Compute())(0)
        assert np.isfinite(loss)
        assert all(np.isfinite(gradient).all() for gradient in gradients.values())
        assert any(gradient.any() for gradient in gradients.values())

    def test_jitted_step_depends_only_on_weights_and_key(self, case):
        compute_gradient = compile_gradient(case, Compute())
        np.testing.assert_equal(compute_gradient(0), compute_gradient(0))
        if "dropout" in get_options(case):
            assert compute_gradient(0)[0] != compute_gradient(1)[0]

    def test_parameter_paths_do_not_depend_on_instance_mode_or_compute(self, case):
        def list_shapes(module):
            return [(path, array.shape) for path, array in get_weights(module).items()]

        rebuilt = create_abstract_module(
            get_family_class(case), VOCABULARY_SIZE, **get_options(case)
        )
        tuned = copy_with_compute(create_module(case), Compute(jnp.bfloat16, cpu_kernels=True))
        assert list_shapes(tuned) == list_shapes(rebuilt)

    def test_optimizer_roles_match_parameters(self, case):
        module = create_module(case)
        roles = get_trainable_roles(module, ())
        weights = get_weights(module)
        assert {"kernel", "embedding"} <= set(roles.values())
        for path, role in roles.items():
            assert (role == "norm") == ("norm" in path), path
            assert role not in ("kernel", "embedding") or weights[path].ndim == 2, path


@pytest.mark.parametrize("case", ENCODERS)
class TestEncoder:
    def test_output_shapes_match_declared_widths(self, case):
        module = create_module(case)

        def trace_outputs():
            activations = module.activations(ENCODER_BATCH)
            assert tuple(activations) == module.layer_names
            return activations, module.pooled(ENCODER_BATCH), encode_texts(module, ENCODER_BATCH)

        activations, pooled, outputs = jax.eval_shape(trace_outputs)
        for layer, activation in activations.items():
            assert activation.shape == (2, 50, module.get_layer_width(layer)), layer
        assert pooled.shape == (2, 3, module.get_layer_width())
        if module.head is not None:
            assert (outputs.shape, outputs.dtype) == ((2, 3, CLASS_COUNT), jnp.float32)

    def test_output_is_invariant_to_padding_and_packing(self, case):
        encode = compile_call(create_module(case), encode_texts)
        expected = encode(pack_texts([[TEXT]], len(TEXT)))[0, 0]
        outputs = encode(ENCODER_BATCH)
        np.testing.assert_allclose(outputs[0, 0], expected, atol=1e-5)
        np.testing.assert_allclose(outputs[1, 1], expected, atol=1e-5)
        assert not np.allclose(outputs[1, 0], expected, atol=1e-3)


@pytest.mark.parametrize("case", LANGUAGE_MODELS)
class TestLanguageModel:
    def test_logits_do_not_depend_on_later_tokens(self, case):
        changed_tokens = TOKENS.copy()
        changed_tokens[:, 5] = (TOKENS[:, 5] + 1) % VOCABULARY_SIZE
        logits, changed_logits = (
            compile_forward(case)(encode_inputs(create_module(case), tokens))
            for tokens in (TOKENS, changed_tokens)
        )
        assert logits.shape == (*TOKENS.shape, VOCABULARY_SIZE)
        np.testing.assert_allclose(changed_logits[:, :5], logits[:, :5], atol=1e-6)
        assert not np.allclose(changed_logits[:, 5], logits[:, 5], atol=1e-3)

    def test_incremental_state_matches_full_pass(self, case):
        def read_chunks(module, chunks):
            def read_chunk(state, chunk):
                features, state = module.features(chunk, state)
                return state, module.softmax(features)

            return jax.lax.scan(read_chunk, module.create_initial_state(len(TOKENS)), chunks)[1]

        module = create_module(case)
        inputs = encode_inputs(module, TOKENS)
        chunk_logits = compile_call(module, read_chunks)(np.stack(np.split(inputs, 3, 1)))
        np.testing.assert_allclose(
            np.concatenate(chunk_logits, 1), compile_forward(case)(inputs), atol=1e-5
        )


@pytest.mark.parametrize("case", TRANSLATORS)
class TestTranslator:
    def test_logits_are_invariant_to_padding_and_packing(self, case):
        compute_logits = compile_forward(case)
        expected = compute_logits(pack_texts([SOURCES[:1]], 3), pack_texts([TARGETS[:1]], 7))[0]
        first, second, both, *_ = compute_logits(
            *pack_pairs([SOURCES[:1], SOURCES[1:], SOURCES], [TARGETS[:1], TARGETS[1:], TARGETS])
        )
        assert expected.shape == (7, VOCABULARY_SIZE)
        np.testing.assert_allclose(first[:7], expected, atol=1e-4)
        np.testing.assert_allclose(both[:9], np.concatenate([expected, second[:2]]), atol=1e-4)

    def test_decode_step_matches_teacher_forcing(self, case):
        step_count = 7
        shape = (step_count, len(SOURCES), BEAM_COUNT)
        tokens = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=shape, dtype=np.int32)

        def decode_tokens(module, source, tokens):
            def decode_step(state, step):
                position, step_tokens = step
                positions = jnp.full(len(SOURCES), position)
                features, state = module.decode_step(step_tokens, positions, state)
                return state, module.softmax(features)

            state = module.start_decoding(source, BEAM_COUNT, step_count + 1)
            return jax.lax.scan(decode_step, state, (jnp.arange(step_count), tokens))[1]

        source = pack_texts([[text] for text in SOURCES], 9, slot_count=1)
        logits = compile_call(create_module(case), decode_tokens)(source, tokens)
        source_rows = [[text] for text in SOURCES for _ in range(BEAM_COUNT)]
        target_rows = [[text] for text in tokens.reshape(step_count, -1).T]
        expected = compile_forward(case)(*pack_pairs(source_rows, target_rows))[:, :step_count]
        actual = logits.reshape(step_count, -1, VOCABULARY_SIZE).swapaxes(0, 1)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


# Between them, these reach each tuned path that the tests of single layers do not.
@pytest.mark.parametrize("case", ["Seq2Seq-dot", "Seq2Seq-additive", "T5"])
def test_tuned_gradients_match_plain_gradients(case):
    actual_arrays, expected_arrays = (
        jax.tree.leaves(compile_gradient(case, compute)(0)) for compute in (CPU_KERNELS, Compute())
    )
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-3)
