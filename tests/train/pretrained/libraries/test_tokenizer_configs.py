import pytest
import tokenizers
from text_checkpoints import create_byte_pairs, create_template, write_json

from exemplax.train import ExemplaxError
from exemplax.train.data.ragged import RaggedArray
from exemplax.train.data.text.windows import create_pair_windows, truncate_to_window
from exemplax.train.pretrained.converter import get_converter
from exemplax.train.pretrained.errors import UnsupportedConfigError

ADDED_TOKENS = ["[CLS]", "[SEP]", "<pad>", "<s>", "</s>"]
TOKEN_IDS = {token: token_id for token_id, token in enumerate(ADDED_TOKENS, 257)}
POST_PROCESSORS = {
    "roberta template": create_template("<s> A </s>", "<s> A </s> </s> B </s>", TOKEN_IDS),
    "bert template": create_template("<s> A </s>", "<s> A </s> B:1 </s>:1", TOKEN_IDS),
    "bert processing": {"type": "BertProcessing", "cls": ["<s>", 260], "sep": ["</s>", 261]},
}


def read_tokenizer(directory, model_type, **model_config):
    return get_converter(f"transformers/{model_type}").import_tokenizer(directory, model_config)


def write_tokenizer(directory, post_processor=None, **config):
    description = create_byte_pairs(ADDED_TOKENS) | {"post_processor": post_processor}
    write_json(directory / "tokenizer.json", description)
    write_json(directory / "tokenizer_config.json", config)
    return tokenizers.Tokenizer.from_file(directory / "tokenizer.json").compile()


@pytest.mark.parametrize("name", POST_PROCESSORS)
def test_encoder_inputs_equal_post_processor_output(tmp_path, name):
    reference = write_tokenizer(tmp_path, POST_PROCESSORS[name])
    lexicon = read_tokenizer(tmp_path, "bert")
    windows = create_pair_windows(lexicon.encode(["ab", "cde"]).tokens, lexicon, 16)
    expected = reference.encode(("ab", "cde"))
    assert windows.tokens.items.tolist() == expected.ids
    assert windows.first_segment_lengths.tolist() == [expected.type_ids.count(0)]


@pytest.mark.parametrize("length", [10, 11])
def test_pair_truncation_equals_longest_first(tmp_path, length):
    reference = write_tokenizer(tmp_path, POST_PROCESSORS["bert template"])
    lexicon = read_tokenizer(tmp_path, "bert")
    for pair in [("a" * first, "b" * second) for first in range(1, 11) for second in range(1, 11)]:
        tokens = truncate_to_window(lexicon.encode(pair).tokens, lexicon, length, pairs=True)
        expected = reference.encode(pair, truncation=tokenizers.Truncation(max_length=length))
        assert create_pair_windows(tokens, lexicon, length).tokens.items.tolist() == expected.ids


def test_unsupported_templates_are_refused(tmp_path):
    write_tokenizer(tmp_path, tokenizer_class="PreTrainedTokenizerFast")
    with pytest.raises(UnsupportedConfigError, match="post_processor"):
        read_tokenizer(tmp_path, "bert")
    write_tokenizer(tmp_path, create_template("<s> A </s>", "<s> A <s> B </s>", TOKEN_IDS))
    lexicon = read_tokenizer(tmp_path, "bert")
    with pytest.raises(ExemplaxError, match="template"):
        create_pair_windows(RaggedArray.from_lists([[1], [2]]), lexicon, 16)


@pytest.mark.parametrize(
    ("tokenizer_config", "model_config", "expected"),
    [
        ({"cls_token": "[CLS]", "sep_token": "[SEP]"}, {}, (0, 0)),
        ({"bos_token": "<s>", "eos_token": {"content": "</s>"}}, {"bos_token_id": 0}, (260, 261)),
        ({}, {"bos_token_id": 260, "eos_token_id": 261}, (260, 261)),
    ],
)
def test_gpt2_tokens_come_from_configs(tmp_path, tokenizer_config, model_config, expected):
    reference = write_tokenizer(tmp_path, **tokenizer_config)
    lexicon = read_tokenizer(tmp_path, "gpt2", **model_config)
    assert (lexicon.start, lexicon.special_tokens.eos) == expected
    assert [lexicon.end] == reference.encode("\n").ids


def test_t5_ignores_bert_tokens_in_vocabulary(tmp_path):
    write_tokenizer(tmp_path)
    lexicon = read_tokenizer(tmp_path, "t5")
    assert (lexicon.start, lexicon.end) == (0, 1)
