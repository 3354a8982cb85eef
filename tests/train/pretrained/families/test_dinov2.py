import numpy as np
import pytest
from helpers import create_scene, read_saved_weights
from safetensors.numpy import save_file
from scipy.special import softmax
from scipy.stats import norm
from text_checkpoints import write_json

from exemplax.train import ExemplaxError, finetune, load
from exemplax.train.engine.weights import get_weights
from exemplax.train.pretrained.converter import get_converter

LAYER_COUNT = 5  # so that one of the four stages has two blocks


def write_tiny_dinov2(directory, **config_changes):
    """Write random weights, and return a NumPy reference of the network for 12x12 images."""
    rng = np.random.default_rng(0)
    tensors = {}

    def get_tensor(name, *shape):
        return tensors.setdefault(name, rng.normal(0, 0.4, shape).astype(np.float32))

    def apply_dense(x, name, out_features):
        weight = get_tensor(f"{name}.weight", out_features, x.shape[-1])
        return x @ weight.T + get_tensor(f"{name}.bias", out_features)

    def apply_norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.01)
        return x * get_tensor(f"{name}.weight", 8) + get_tensor(f"{name}.bias", 8)

    def compute_logits(image):
        projection = "embeddings.patch_embeddings.projection"
        weight = get_tensor(f"{projection}.weight", 8, 3, 4, 4)
        x = np.einsum("riqjc,ocij->rqo", image.reshape(3, 4, 3, 4, 3), weight).reshape(9, 8)
        x = x + get_tensor(f"{projection}.bias", 8)
        x = np.vstack([get_tensor("embeddings.cls_token", 1, 1, 8)[0], x])
        x = x + get_tensor("embeddings.position_embeddings", 1, 10, 8)[0]
        for layer in (f"encoder.layer.{index}" for index in range(LAYER_COUNT)):
            query, key, value = (
                apply_dense(
                    apply_norm(x, f"{layer}.norm1"), f"{layer}.attention.attention.{name}", 8
                )
                for name in ("query", "key", "value")
            )
            heads = [
                softmax(query[:, head] @ key[:, head].T / 2, 1) @ value[:, head]
                for head in (slice(4), slice(4, 8))
            ]
            attended = apply_dense(np.hstack(heads), f"{layer}.attention.output.dense", 8)
            x = x + attended * get_tensor(f"{layer}.layer_scale1.lambda1", 8)
            hidden = apply_dense(apply_norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1", 32)
            mlp_output = apply_dense(hidden * norm.cdf(hidden), f"{layer}.mlp.fc2", 8)
            x = x + mlp_output * get_tensor(f"{layer}.layer_scale2.lambda1", 8)
        x = apply_norm(x, "layernorm")
        return apply_dense(np.concatenate([x[0], x[1:].mean(0)]), "classifier", 2)

    compute_logits(np.zeros((12, 12, 3)))  # creates the tensors
    config = {"model_type": "dinov2", "image_size": 12, "patch_size": 4, "layer_norm_eps": 0.01}
    config |= {"hidden_size": 8, "num_hidden_layers": LAYER_COUNT, "num_attention_heads": 2}
    processor = {"size": {"shortest_edge": 12}, "crop_size": 12, "do_normalize": False}
    save_file(tensors | {"embeddings.mask_token": np.zeros(8)}, directory / "model.safetensors")
    write_json(directory / "config.json", config | config_changes)
    write_json(directory / "preprocessor_config.json", processor)
    return compute_logits


@pytest.mark.parametrize("changes", [{}, {"hidden_act": "gelu_new"}, {"layer_norm_eps": 1e-6}])
def test_logits_depend_on_configured_activation_and_epsilon(tmp_path, changes):
    compute_logits = write_tiny_dinov2(tmp_path, **changes)
    image = create_scene(0, (12, 12))
    (outputs,) = load(tmp_path, precision="float32").iter_outputs([image])
    is_close = np.abs(outputs["logits"][0] - compute_logits(image / 255)).max() < 3e-6
    assert is_close == (not changes)


@pytest.mark.parametrize(
    ("key", "value"), [("use_swiglu_ffn", True), ("qkv_bias", False), ("hidden_act", "quick_gelu")]
)
def test_unsupported_option_is_refused(tmp_path, key, value):
    write_tiny_dinov2(tmp_path, **{key: value})
    with pytest.raises(ExemplaxError, match=f"{key}={value!r}"):
        load(tmp_path)


@pytest.mark.parametrize("scheme", ["transformers/vit", "transformers/dinov2"])
def test_dropout_rates_are_ignored(scheme):
    converter = get_converter(scheme)
    config = converter.example_config
    keys = ("hidden_dropout_prob", "attention_probs_dropout_prob", "drop_path_rate")
    rates = dict.fromkeys(keys, 0.1)
    assert converter.import_options(config | rates) == converter.import_options(config)


@pytest.mark.parametrize(
    ("strategy", "early_stages"), [("last", set()), ("all", {"stem", "stage1", "stage2"})]
)
def test_finetune_at_another_image_size(photos, tmp_path, strategy, early_stages):
    write_tiny_dinov2(tmp_path)
    settings = {"strategy": strategy, "steps": 2, "image_size": 16, "stochastic_depth": 0.1}
    tuned = read_saved_weights(finetune(photos, source=tmp_path, out=tmp_path / "run", **settings))
    source = get_weights(load(tmp_path).module)
    changed_stages = {
        name.split(".")[0] for name in tuned if not np.array_equal(tuned[name], source[name])
    }
    assert changed_stages == early_stages | {"stage3", "stage4", "norm", "head"}
