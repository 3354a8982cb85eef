import numpy as np

from exemplax.models.layers.characters import CharacterCNN

from ..utilities import compile_call, create_random_module


def test_character_filters_are_max_pooled_within_word():
    cnn, weights = create_random_module(CharacterCNN, 3, (1, 3), 2, 0)
    word = [254, *b"cat", 255]
    embedded = np.pad(weights["letters.embedding"][word], [(0, 2), (0, 0)])
    expected = []
    for index, size in enumerate((1, 3)):
        windows = np.array([embedded[start : start + size].ravel() for start in range(len(word))])
        responses = windows @ weights[f"kernels.{index}.kernel"] + weights[f"kernels.{index}.bias"]
        expected.append(np.tanh(responses.max(0)))
    actual = compile_call(cnn)(np.uint8([word + [0] * 7]))
    np.testing.assert_allclose(actual[0], np.hstack(expected), atol=1e-5)
