"""ONNX and StableHLO exports, run in their own runtimes."""

from itertools import product

import numpy as np
import pytest
from export_cases import (
    IMAGE_SIZE,
    LABELS,
    PAIRS,
    TEXTS,
    export_graph,
    load_float32,
    predict_probabilities,
    tokenize_texts,
)
from PIL import Image
from sentences import write_bert

from exemplax.train import export

FORMATS = ["onnx", "stablehlo"]
TEXT_NAMES = ["bert-mean", "bert-tagger", "text-cnn", "text-lstm", "text-fasttext"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["resnet", "convnext", "dinov2", "lenet"])
def test_image_graph_takes_any_batch_size(get_image_model, image_files, tmp_path, name, format):
    path = get_image_model(name, test_flip=True) if name == "lenet" else get_image_model(name)
    run_graph, metadata = export_graph(path, format, tmp_path / "out")
    assert metadata["labels"] == list(LABELS)
    assert metadata["preprocessing"]["size"] == IMAGE_SIZE
    pixels = np.array([np.array(Image.open(file)) for file in image_files])
    expected = predict_probabilities(load_float32(path), image_files)
    for batch_size in (1, 5):
        actual = run_graph({"pixels": pixels[:batch_size]})
        np.testing.assert_allclose(actual, expected[:batch_size], atol=1e-4)


def test_verification_of_large_images_spans_several_batches(get_image_model, tmp_path):
    assert export(
        get_image_model("vit", size=224), format="stablehlo", out=tmp_path / "out"
    ).exists()


# The test of an imported BERT covers pairs in StableHLO.
@pytest.mark.parametrize(
    ("name", "format"), [*product(TEXT_NAMES, FORMATS), ("bert-pairs", "onnx")]
)
def test_text_graph_takes_any_batch_size_and_length(get_text_model, tmp_path, name, format):
    run_graph, metadata = export_graph(get_text_model(name), format, tmp_path / "out")
    model = load_float32(get_text_model(name))
    texts = PAIRS if model.card.pairs else [text.upper() for text in TEXTS]
    is_tagger = model.card.task == "tagging"
    for batch in [texts[2:]] if is_tagger else [texts, texts[1:2]]:
        actual = run_graph(tokenize_texts(metadata, batch))
        if is_tagger:
            actual = actual[:, 1:-1]
        np.testing.assert_allclose(actual, predict_probabilities(model, batch), atol=1e-4)


def test_imported_bert_graph_takes_pairs_and_truncates(tmp_path):
    path = write_bert(tmp_path / "bert", "ForSequenceClassification")
    run_graph, metadata = export_graph(path, "stablehlo", tmp_path / "out")
    expected = predict_probabilities(load_float32(path), PAIRS)
    np.testing.assert_allclose(run_graph(tokenize_texts(metadata, PAIRS)), expected, atol=1e-4)
    assert tokenize_texts(metadata, ["the " * 99])["input_ids"].shape == (1, metadata["max_length"])
