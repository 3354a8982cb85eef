"""Exported checkpoints, loaded by timm and transformers. Each test starts one peer process."""

import shutil

import numpy as np
import pytest
from export_cases import (
    CHECKPOINT_TYPES,
    PAIRS,
    TEXTS,
    export_graph,
    load_float32,
    predict_probabilities,
    tokenize_texts,
)
from guide_example import load_guide_functions
from scipy.special import softmax
from sentences import create_reviews

from exemplax.research.benchmarks.processes import run_peer_job
from exemplax.train import finetune
from exemplax.train.exporting.checkpoints import export_checkpoint
from exemplax.train.exporting.exports import write_export

pytestmark = pytest.mark.slow

REVIEWS = ["A Warm, funny film.", "It drags, and the café scene is dire."]
DISTILBERT = "distilbert/distilbert-base-uncased"


def compute_peer_outputs(peer_python, inputs):
    """Return the `logits` and `labels` for each checkpoint directory in `inputs`, in order."""
    inputs = {str(directory): examples for directory, examples in inputs.items()}
    return list(
        run_peer_job(peer_python, "torch_exports.compute_outputs", inputs=inputs).result.values()
    )


def test_random_models_have_same_outputs(
    get_image_model, get_text_model, image_files, peer_python, tmp_path
):
    text_inputs = dict.fromkeys(
        ("bert-mean", "bert-first", "bert-masked", "distilbert-mean"), TEXTS
    )
    text_inputs |= {"bert-pairs": PAIRS, "bert-tagger": TEXTS[2:]}
    text_inputs["gpt2"] = ["two three four", "six one"]
    inputs = {get_image_model(name): image_files for name in CHECKPOINT_TYPES}
    inputs |= {get_text_model(name): texts for name, texts in text_inputs.items()}
    models = {path: load_float32(path) for path in inputs}
    for path, model in models.items():
        export_checkpoint(model, tmp_path / path.name)
    results = compute_peer_outputs(
        peer_python, {tmp_path / path.name: inputs[path] for path in inputs}
    )

    for (path, model), result in zip(models.items(), results, strict=True):
        logits = np.array(result["logits"])
        if model.card.task == "lm":
            np.testing.assert_allclose(logits, model.log_probabilities(inputs[path]), atol=1e-3)
        elif model.labels:
            if model.card.task == "tagging":
                logits = logits[:, 1:-1]
            assert tuple(result["labels"]) == model.labels
            expected = predict_probabilities(model, inputs[path])
            np.testing.assert_allclose(
                softmax(logits, -1), expected, rtol=0, atol=1e-3, err_msg=path.name
            )


def assert_same_predictions(actual, expected, tolerance):
    np.testing.assert_array_equal(actual.argmax(1), expected.argmax(1))
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_pretrained_models_have_same_outputs(real_data, peer_python, tmp_path):
    files = sorted(real_data.glob("animals4/*/*"))
    labeled_images = [(file, file.parent.name) for file in files[::30]]
    preprocess_image = load_guide_functions()["preprocess_image"]
    classifier_cases = [
        (labeled_images, files[7::100], {"source": "timm/resnet18.a1_in1k"}),
        (labeled_images, files[7::100], {}),
        (create_reviews(40), REVIEWS, {"source": DISTILBERT, "strategy": "head"}),
        (create_reviews(40), REVIEWS, {"source": DISTILBERT, "strategy": "last", "steps": 2}),
    ]
    peer_inputs = {}
    expectations = []
    for index, (data, examples, settings) in enumerate(classifier_cases):
        run = finetune(data, out=tmp_path / "run", **settings)
        model = load_float32(run)
        expected = predict_probabilities(model, examples)
        directory = tmp_path / f"classifier-{index}"
        write_export(model, "safetensors", directory, load_float32)
        run_graph, metadata = export_graph(run, "onnx", tmp_path / f"{index}.onnx")
        shutil.rmtree(run.path)
        if examples is REVIEWS:
            graph_inputs = tokenize_texts(metadata, examples)
            tolerance = 1e-3
        else:
            pixels = [preprocess_image(file, metadata["preprocessing"]) for file in examples]
            graph_inputs = {"pixels": np.array(pixels)}
            tolerance = 0.02
        assert_same_predictions(run_graph(graph_inputs), expected, tolerance)
        peer_inputs[directory] = examples
        expectations.append((expected, tolerance))

    source_text = "translate English to German: The house is small."
    target_text = "Das Haus ist klein."
    log_probabilities = []
    for name in ("google-t5/t5-small", "google/flan-t5-small"):
        model = load_float32(name)
        write_export(model, "safetensors", tmp_path / name.replace("/", "-"), load_float32)
        peer_inputs[tmp_path / name.replace("/", "-")] = [(source_text, target_text)]
        log_probabilities.append(model.log_probabilities([source_text], [target_text], ""))

    logits = [result["logits"] for result in compute_peer_outputs(peer_python, peer_inputs)]
    for actual, (expected, tolerance) in zip(logits, expectations, strict=False):
        assert_same_predictions(softmax(actual, 1), expected, tolerance)
    np.testing.assert_allclose(logits[len(expectations) :], log_probabilities, atol=1e-3)
