"""Loading imported BERT checkpoints, and models in saved format 1."""

import json
from pathlib import Path

import numpy as np
import pytest
from sentences import create_reviews, write_bert

from exemplax.train import ExemplaxError, load
from exemplax.train.tasks.text.loading import read_text_model

FORMAT_1_DIRECTORY = Path(__file__).with_name("format-1")


def embed_sentence(directory):
    return load(directory, precision="float32").embed("we saw it")


def encode_text(directory, text):
    return read_text_model(directory).lexicon.encode([text]).tokens.items.tolist()


@pytest.fixture(scope="module")
def default_embedding(tmp_path_factory):
    return embed_sentence(write_bert(tmp_path_factory.mktemp("checkpoints") / "bert"))


def test_legacy_tensor_names_give_same_output(default_embedding, tmp_path):
    embedding = embed_sentence(write_bert(tmp_path / "bert", legacy_names=True))
    np.testing.assert_array_equal(embedding, default_embedding)


@pytest.mark.parametrize("config", [{"hidden_act": "gelu_new"}, {"layer_norm_eps": 1e-5}])
def test_config_changes_output(default_embedding, tmp_path, config):
    embedding = embed_sentence(write_bert(tmp_path / "bert", **config))
    assert not np.array_equal(embedding, default_embedding)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"omitted_tensor": "bert.encoder.layer.1.output.LayerNorm.bias"}, "layer.1.output"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"head": "ForQuestionAnswering"}, "BertForQuestionAnswering"),
        ({"vocab_size": 9}, r"\(26\).*\(9\)"),
    ],
)
def test_load_rejects_unsupported_checkpoint(tmp_path, options, pattern):
    with pytest.raises(ExemplaxError, match=pattern):
        load(write_bert(tmp_path / "bert", **options))


def test_cased_vocabulary_is_detected_without_config(tmp_path):
    directory = write_bert(tmp_path / "bert")
    assert encode_text(directory, "The the") == [7, 7]
    vocabulary_path = directory / "vocab.txt"
    vocabulary_path.write_text(vocabulary_path.read_text().replace("##s", "The"))
    assert encode_text(directory, "The the") == [5, 7]


@pytest.mark.parametrize("has_tokenizer_json", [False, True])
@pytest.mark.parametrize("lowercase", [True, False, None])
def test_do_lower_case_controls_case_and_accents(tmp_path, lowercase, has_tokenizer_json):
    directory = write_bert(tmp_path / "bert")
    tokens = (directory / "vocab.txt").read_text().split()
    tokens[7:13] = ["Émile", "emile", "US", "us", "東", "京"]
    (directory / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    if has_tokenizer_json:  # a cased one, which the config overrides
        description = read_text_model(directory).lexicon.description
        (directory / "tokenizer.json").write_text(json.dumps(description))
    if lowercase is not None:
        (directory / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowercase}))
    ids = encode_text(directory, "Émile US 東京 🙂")
    expected_words = ["emile", "us"] if lowercase else ["Émile", "US"]
    assert [tokens[token_id] for token_id in ids] == [*expected_words, "東", "京", "[UNK]"]


@pytest.mark.parametrize(
    ("name", "data"), [("text-cnn", create_reviews(20, 1)), ("lstm-lm", ["one two three", "six"])]
)
def test_format_1_model_has_recorded_loss(name, data):
    model = load(FORMAT_1_DIRECTORY / name, precision="float32")
    expected = json.loads((FORMAT_1_DIRECTORY / "losses.json").read_text())[name]
    assert model.evaluate(data)["loss"] == pytest.approx(expected, rel=1e-4)
