"""Explanations against direct implementations of their definitions, and against Captum."""

import subprocess
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bs4 import BeautifulSoup
from flax import nnx
from scipy.special import softmax
from sentences import create_counting_lines, create_numeral_pairs, create_reviews, write_bert

from exemplax import models
from exemplax.research.explain import explain, saliency, tokens, units
from exemplax.train import ExemplaxError, fit, load
from exemplax.train.data.images.decode import Preprocessing, crop_center, decode_image
from exemplax.train.data.partition import ExampleDigests
from exemplax.train.engine.devices import Runtime
from exemplax.train.engine.weights import get_weights
from exemplax.train.storage.image_card import ImageCard
from exemplax.train.tasks.images.predictor import ImageClassifier

IMAGES = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)
IMAGE = IMAGES[0]
LABELS = ("a", "<b>", "c")
MODEL_OPTIONS = {
    "ResNet": {"depths": (1, 1), "widths": (4, 8), "stem_width": 4, "small": True},
    "ViT": {"image_size": 16, "patch": 4, "width": 8, "depth": 3, "heads": 2},
}

PEERS_DIRECTORY = Path(__file__).parents[2] / "research" / "benchmarks" / "peers"
IMAGE_SOURCE = "timm/resnet18.a1_in1k"
TEXT_SOURCE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CAPTUM_PROGRAM = """
import sys
import torch_explanations
directory, image_source, text_source, *lines = sys.argv[1:]
for method in ("grad-cam", "occlusion"):
    output_path = f"{directory}/{method}"
    torch_explanations.explain_images(image_source, method, f"{directory}/inputs.npz", output_path)
output_path = f"{directory}/integrated-gradients"
torch_explanations.explain_texts(text_source, lines, [1] * len(lines), output_path)
"""


@cache
def create_classifier(family, seed=0):
    """Return a tiny classifier with random weights. Do not modify it."""
    options = MODEL_OPTIONS[family]
    model_class = getattr(models, family)
    graph, state = nnx.split(nnx.eval_shape(lambda: model_class(3, **options, rngs=nnx.Rngs(0))))
    rng = np.random.default_rng(seed)

    def sample_array(path, abstract_array):
        values = rng.normal(0, 0.4, abstract_array.shape).astype(np.float32)
        is_variance = "var'" in jax.tree_util.keystr(path)
        return jax.device_put(1 + abs(values) if is_variance else values)

    module = nnx.merge(graph, jax.tree.map_with_path(sample_array, state))
    module.eval()
    card = ImageCard(family, options, LABELS, Preprocessing(16, 16))
    return ImageClassifier(card, module, Runtime.select(precision="float32"), ExampleDigests())


def apply_jitted(function, module, *arguments):
    """Return `function(module, *arguments)` as NumPy arrays, from a single compilation."""
    return jax.device_get(nnx.jit(function)(module, *arguments))


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.fixture
def resnet():
    return create_classifier("ResNet")


@pytest.fixture
def vit():
    return create_classifier("ViT")


@pytest.fixture
def run_explain(exemplax):
    """A function that runs the `explain` command, and returns its arrays."""

    def run_command(*arguments):
        exemplax("explain", *arguments, "--out", "explanation")
        with np.load("explanation/arrays.npz") as arrays:
            return dict(arrays)

    return run_command


def test_grad_cam_at_last_stage_equals_class_activation_map(resnet):
    maps = apply_jitted(
        lambda module: module.activations(saliency.create_input_batch(resnet, IMAGE))["stage2"][0],
        resnet.module,
    )
    head_kernel = np.asarray(resnet.module.head.kernel[...])
    compute_grad_cam = saliency.compile_grad_cam(resnet, "stage2")
    for label in range(3):
        expected = np.maximum(maps @ head_kernel[:, label], 0) / 64
        np.testing.assert_allclose(compute_grad_cam(IMAGE, label), expected, atol=1e-5)


def test_grad_cam_at_earlier_stage_follows_gradient(resnet):
    def compute_maps_and_gradient(module):
        maps = module.activations(saliency.create_input_batch(resnet, IMAGE))["stage1"]
        gradient = jax.grad(lambda x: module.head(module.stage2(x).mean((1, 2)))[0, 1])(maps)
        return maps[0], gradient[0]

    maps, gradient = apply_jitted(compute_maps_and_gradient, resnet.module)
    expected = np.maximum(maps @ gradient.mean((0, 1)), 0)
    assert expected.any()
    np.testing.assert_allclose(
        saliency.compile_grad_cam(resnet, "stage1")(IMAGE, 1), expected, atol=1e-5
    )


def test_occlusion_is_mean_logit_drop(resnet):
    images = np.stack([IMAGE] * 3)
    images[1, :8, 0:8] = images[2, :8, 4:12] = (124, 116, 104)  # the mean color
    logits = apply_jitted(
        lambda module: module(
            jnp.concatenate([saliency.create_input_batch(resnet, x) for x in images])
        ),
        resnet.module,
    )
    drops = logits[0, 2] - logits[1:, 2]
    heat_map = saliency.compute_occlusion(resnet, IMAGE, 2, 8, 4)
    np.testing.assert_allclose(heat_map[0, [0, 5]], [drops[0], drops.mean()], atol=1e-4)


@pytest.mark.parametrize("method", ["grad-cam", "occlusion", "maps", "attention"])
def test_explanation_depends_on_weights(method):
    """The randomization test: an edge detector would give the same map for any weights."""

    def compute_maps(seed):
        model = create_classifier("ViT" if method == "attention" else "ResNet", seed)
        if method == "grad-cam":
            compute_grad_cam = saliency.compile_grad_cam(model, "stage2")
            return [compute_grad_cam(IMAGE, label) for label in range(3)]
        if method == "occlusion":
            return [saliency.compute_occlusion(model, IMAGE, label, 2, 1) for label in range(3)]
        return explain(model, [IMAGE], methods=[method]).arrays[f"{method}/0"]

    assert compute_correlation(compute_maps(0), compute_maps(1)) < 0.8


def test_deconvnet_of_first_layer_unit_equals_its_filter(resnet):
    maps = units.compile_feature_maps(resnet, "stem")(IMAGE)
    peaks = [peak for (peak,) in units.find_top_peaks([maps], 1)]
    peak = max(peaks)
    unit = peaks.index(peak)
    reconstruction = units.compile_deconvnet(resnet, "stem")(IMAGE, peak.row, peak.column, unit)

    norm = resnet.module.stem.conv.norm
    gain = np.asarray(norm.scale[...])[unit] / np.sqrt(np.asarray(norm.var[...])[unit] + 1e-5)
    padded = np.zeros((18, 18, 3))
    box = np.s_[peak.row : peak.row + 3, peak.column : peak.column + 3]
    padded[box] = peak.value * gain * units.get_first_layer_filters(resnet)[unit]
    np.testing.assert_allclose(reconstruction, padded[1:-1, 1:-1], atol=1e-5)


def test_deconvnet_relu_rectifies_cotangent():
    _, pullback = jax.vjp(units.DeconvnetReLU(), jnp.array([-1.0, -1, 1, 1]))
    assert pullback(jnp.array([2.0, -2, 2, -2]))[0].tolist() == [2, 0, 2, 0]


def test_explain_images_writes_page_and_arrays(resnet, tmp_path):
    explanation = explain(
        resnet, list(IMAGES), out=tmp_path, label="<b>", units=[1], layer="stage1"
    )
    page = BeautifulSoup((tmp_path / "index.html").read_text(), "html.parser")
    assert "Why <b> (" in page.text
    with np.load(tmp_path / "arrays.npz") as arrays:
        maps = np.stack([arrays[f"maps/{index}"][..., 1] for index in range(4)])
        np.testing.assert_allclose(arrays["peaks/1"][:, 0], np.sort(maps.max((1, 2)))[::-1])
        assert set(arrays) == set(explanation.arrays)
    with pytest.raises(ExemplaxError, match="--overwrite"):
        explain(resnet, list(IMAGES), out=tmp_path)


def test_vit_class_attention_matches_formula(vit):
    def project_tokens(module):
        block = module.stage1.layers[0]
        return block.attention.qkv(
            block.norm1(module.stem(saliency.create_input_batch(vit, IMAGE)))
        )[0]

    query, key, _ = apply_jitted(project_tokens, vit.module).reshape(17, 3, 2, 4).swapaxes(0, 1)
    expected = softmax(np.einsum("hd,khd->hk", query[0], key) / 2, axis=1)[:, 1:]
    explanation = explain(vit, [IMAGE], methods=["attention", "grad-cam", "filters"])
    arrays = explanation.arrays
    np.testing.assert_allclose(arrays["attention/0"][0].reshape(2, 16), expected, atol=1e-5)
    assert (arrays["grad-cam/0"].shape, arrays["filters"].shape) == ((4, 4), (8, 4, 4, 3))
    assert "Where the class token attends in block 3:" in explanation.sections[0].blocks


def test_vit_explanation_follows_requested_layer(vit):
    (section,) = explain(vit, [IMAGE], methods=["attention"], layer="stage1").sections
    assert "Where the class token attends in block 1:" in section.blocks
    assert explain(vit, [IMAGE], layer="stem").arrays["grad-cam/0"].shape == (4, 4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"layer": "stage9"}, "stage9.*stem, stage1, stage2"),
        ({"methods": ["attention"]}, "method.*'attention'"),
        ({"label": "zzz"}, "label.*'zzz'"),
        ({"units": [9]}, "0 to 3.*unit=9"),
        ({"beam": 2}, "beam"),
    ],
)
def test_explain_rejects_invalid_options_and_writes_nothing(resnet, tmp_path, options, expected):
    with pytest.raises(ExemplaxError, match=expected):
        explain(resnet, list(IMAGES), out=tmp_path, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "text-fasttext", "buckets": 16},
        {"model": "bert", "task": "classification", "layers": 1, "dim": 16},
    ],
    ids=["fasttext", "bert"],
)
def test_integrated_gradients_sum_to_logit_change(settings, tmp_path):
    reviews = create_reviews()
    review, _ = reviews[0]
    run = fit(reviews, steps=100, learning_rate=0.01, valid_fraction=0, out=tmp_path, **settings)
    model = load(run, precision="float32")
    (text,) = model.read_inputs(review)
    tokenized = tokens.tokenize_text(model, text)
    values, logit_change = tokens.compile_integrated_gradients(model)(tokenized, 1)

    compute_logit = nnx.jit(lambda module, packed: module(packed)[0, 0, 1])
    packed = tokenized.packed
    if settings["model"] == "bert":
        is_special = np.isin(packed.tokens, [model.lexicon.start, model.lexicon.end])
        baseline = packed._replace(tokens=np.where(is_special, packed.tokens, 0))
        baseline_logit = float(compute_logit(model.module, baseline))
    else:
        baseline_logit = float(model.module.head.bias[1])
    expected_change = float(compute_logit(model.module, packed)) - baseline_logit
    assert logit_change == pytest.approx(expected_change, abs=1e-4)
    assert abs(logit_change) > 0.3
    assert values.sum() == pytest.approx(logit_change, rel=0.01)
    assert "".join(tokenized.tokens[1:-1]).split() == review.lower().split()
    assert len(explain(model, [review, ""]).sections) == 1

    random_weights = {
        name: np.random.default_rng(0).normal(size=array.shape).astype(np.float32)
        for name, array in get_weights(model.module).items()
    }
    randomized = tokens.compile_integrated_gradients(model.with_weights(random_weights))(
        tokenized, 1
    )
    assert compute_correlation(values, randomized.values) < 0.9


def test_explain_reads_text_pairs_as_predict_does(run_explain, tmp_path):
    model = write_bert(tmp_path / "bert", "ForSequenceClassification")
    Path("pairs.csv").write_text("a,b\ngreat film,dull plot\n")
    arrays = run_explain(model, "pairs.csv", "--text-column", "a", "b", "--method", "attention")
    assert {"great", "dull"} <= set("".join(arrays["tokens/0"]).split())


def test_language_model_attention_is_causal(run_explain):
    run = fit(
        create_counting_lines(), model="transformer-lm", dim=16, layers=1, steps=1, valid_fraction=0
    )
    weights = run_explain(run.path, "--text", "one two three")["attention/0"]
    np.testing.assert_allclose(np.tril(weights).sum(3), 1, atol=1e-5)


def test_translator_alignment_has_every_layer_and_head(run_explain):
    run = fit(
        create_numeral_pairs(), model="transformer", steps=1, valid_fraction=0, layers=2, dim=8
    )
    arrays = run_explain(run.path, "--text", "eins", "--layer", "block1", "--beam", 1)
    assert arrays["alignment/0"].shape == (2, 4, len(arrays["target/0"]), 2)


def test_word_map_preserves_nearest_neighbors(run_explain, vector_run):
    run = vector_run("skipgram")
    arrays = run_explain(run.path)
    distances = np.linalg.norm(arrays["map"][:, None] - arrays["map"], axis=2)
    nearest_words = arrays["words"][distances.argsort(1)[:, 1]]
    pairs = zip(arrays["words"].tolist(), nearest_words, strict=True)
    assert np.mean([nearest in dict(run.model.similar(word)) for word, nearest in pairs]) > 0.8


@pytest.mark.slow
def test_attributions_match_captum_on_real_weights(real_data, peer_python, tmp_path):
    classifier = load(IMAGE_SOURCE, precision="float32")
    preprocessing = Preprocessing(128, 128)  # 49 occlusions, where 224 pixels need 169
    paths = sorted(real_data.glob("animals4/*/*"))
    crops = [
        crop_center(decode_image(path, preprocessing)[0], preprocessing)
        for path in (paths[0], paths[-1])
    ]
    labels = classifier.compute_output(crops).argmax(1).tolist()
    images = np.concatenate([saliency.create_input_batch(classifier, crop) for crop in crops])
    np.savez(tmp_path / "inputs.npz", images=images, labels=labels)
    lines = ["A warm and funny film.", "Two very dull hours."]
    subprocess.run(
        [peer_python, "-c", CAPTUM_PROGRAM, tmp_path, IMAGE_SOURCE, TEXT_SOURCE, *lines],
        cwd=PEERS_DIRECTORY,
        check=True,
    )

    encoder = load(TEXT_SOURCE, precision="float32")
    compute_attributions = tokens.compile_integrated_gradients(encoder)
    examples = list(zip(crops, labels, strict=True))
    attributions = {
        "grad-cam": list(
            map(saliency.compile_grad_cam(classifier, "stage4"), crops, labels, strict=True)
        ),
        "occlusion": [
            saliency.compute_occlusion(classifier, *example, 32, 16) for example in examples
        ],
        "integrated-gradients": [
            compute_attributions(tokens.tokenize_text(encoder, text), 1).values
            for text in encoder.read_inputs(lines)
        ],
    }
    for method, actual_arrays in attributions.items():
        with np.load(tmp_path / f"{method}.npz") as expected_arrays:
            for actual, expected in zip(actual_arrays, expected_arrays.values(), strict=True):
                assert compute_correlation(actual, expected) >= 0.99, method
