"""Properties of individual text networks. Those that all share are in `tests/contracts/`."""

import numpy as np
import pytest

from exemplax.models import T5, CharacterLM, ELMo, TextCNN, TransformerLM
from exemplax.models.text.transformer import encode_positions

from ..utilities import (
    compile_call,
    count_parameters,
    create_abstract_module,
    create_random_module,
    pack_texts,
)


def test_character_lm_has_five_million_parameters():
    assert round(count_parameters(create_abstract_module(CharacterLM, 10_000)) / 1e6) == 5


@pytest.mark.parametrize(
    ("family", "vocabulary_size", "expected"),
    [(TransformerLM, 50_257, 124_439_808), (T5, 32_128, 60_506_624)],
)
def test_default_parameter_count_matches_published_checkpoint(family, vocabulary_size, expected):
    assert count_parameters(create_abstract_module(family, vocabulary_size)) == expected


def test_baseline_layer_widths_exclude_pair_features():
    module = create_abstract_module(TextCNN, 20, 3, dim=4, filters=2, pairs=True)
    assert [module.get_layer_width(layer) for layer in ("embed", "encode", None)] == [4, 6, 24]


def test_elmo_directions_do_not_read_their_targets():
    def compute_outputs(module, packed):
        return module.activations(packed)["lstm2"], module.compute_neighbor_losses(packed)[1]

    module, _ = create_random_module(ELMo, 20, dim=4, hidden=6, kernel_sizes=(2,), filters=2)
    packed = pack_texts([[[1, 2, 3, 4, 5]], [[1, 2, 9, 4, 5]]], 7)
    outputs, targets = compile_call(module, compute_outputs)(packed)
    original, modified = outputs[:, :5].reshape(2, 5, 2, -1)
    is_changed = np.abs(original - modified).max(-1) > 1e-7
    assert is_changed.T.tolist() == [[0, 0, 1, 1, 1], [1, 1, 1, 0, 0]]
    assert targets[0].T.tolist() == [[2, 3, 4, 5, -1, -1, -1], [-1, 1, 2, 3, 4, -1, -1]]


def test_transformer_positions_match_sinusoid_formula():
    angles = np.arange(50)[:, None] / 10_000 ** (np.arange(0, 16, 2) / 16)
    actual = np.asarray(encode_positions(np.arange(50), 16))
    np.testing.assert_allclose(actual[:, ::2], np.sin(angles), atol=1e-5)
    np.testing.assert_allclose(actual[:, 1::2], np.cos(angles), atol=1e-5)
