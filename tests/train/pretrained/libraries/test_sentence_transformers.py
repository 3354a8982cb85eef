import numpy as np
import pytest
from safetensors.numpy import load_file
from sentences import compute_reference_bert_states
from text_checkpoints import write_sentence_checkpoint

from exemplax.train import ExemplaxError, export, load
from exemplax.train.storage.fingerprints import format_record
from exemplax.train.tasks.text.loading import read_text_model

DENSE = {"in_features": 16, "out_features": 8}


def test_embed_applies_every_option_after_export(tmp_path, capsys):
    source = write_sentence_checkpoint(
        tmp_path / "source",
        {"pooling_mode": "mean", "include_prompt": False},
        [DENSE, "Normalize"],
        {"do_lower_case": True},
        prompts={"query": "we saw "},
        default_prompt_name="query",
        truncate_dim=5,
    )
    vocabulary = (source / "vocab.txt").read_text().split()
    ids = [vocabulary.index(token) for token in ["[CLS]", "we", "saw", *["anna"] * 8, "[SEP]"]]
    pooled = compute_reference_bert_states(load_file(source / "model.safetensors"), ids)[3:].mean(0)
    dense = load_file(source / "2_Dense/model.safetensors")
    expected = np.tanh(dense["linear.weight"] @ pooled + dense["linear.bias"])
    expected = (expected / np.linalg.norm(expected))[:5]

    exported = export(source, format="exemplax", out=tmp_path / "copy")
    vectors = load(exported, precision="float32").embed(["ANNA " * 30, ""])
    np.testing.assert_allclose(vectors, [expected, np.full(5, np.nan)], atol=1e-5)
    assert "12 tokens" in capsys.readouterr().err  # the first text is truncated


def test_sentence_options_do_not_change_fingerprint(tmp_path):
    card = read_text_model(write_sentence_checkpoint(tmp_path / "source")).card
    assert card.sentence_embedding
    assert "sentence_embedding" not in format_record(card)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"modules": ["LayerNorm"]}, "LayerNorm"),
        ({"modules": [DENSE | {"use_residual": True}]}, "use_residual"),
        ({"modules": [DENSE | {"activation_function": "my.Swish"}]}, "activation_function"),
        ({"modules": [DENSE | {"in_features": 3}]}, "2_Dense"),
        ({"pooling": {"pooling_mode": "median"}}, "pooling_mode"),
        ({"transformer": {"processing_kwargs": {"text": {"max_length": 4}}}}, "processing_kwargs"),
        ({"default_prompt_name": "absent"}, "default_prompt_name"),
        ({"truncate_dim": 0}, "truncate_dim"),
        ({"model_type": "SparseEncoder"}, "model_type"),
    ],
)
def test_unsupported_option_is_refused(tmp_path, options, name):
    with pytest.raises(ExemplaxError, match=name):
        read_text_model(write_sentence_checkpoint(tmp_path / "source", **options))
