"""Reading the tokenizer files of a transformers checkpoint, and the tokens that they declare."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...common.files import require_file_size
from ...common.progress import log_info
from ...data.text.special_tokens import Template, read_template
from ...data.text.subwords import (
    Subwords,
    describe_added_token,
    describe_byte_pairs,
    describe_wordpiece,
    parse_tokenizer,
)
from ..checkpoint_files import Config, read_json, read_optional_json
from ..errors import UnsupportedConfigError
from ..registry import BYTE_PAIR_FILES, WORDPIECE_FILES

_WORDPIECE_CLASSES = (
    "BertTokenizer",
    "BertTokenizerFast",
    "DistilBertTokenizer",
    "DistilBertTokenizerFast",
)
# The defaults of those classes, for roles that the files do not name.
_WORDPIECE_TOKENS = {role: f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_ROLES = (*_WORDPIECE_TOKENS, "bos", "eos")
# For each key of tokenizer_config.json, the option of BertNormalizer that it overrides.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class TokenizerFiles(NamedTuple):
    """The tokenizer of a checkpoint, before its family assigns the start and end tokens.

    Attributes:
        description: The equivalent tokenizer.json.
        config: The contents of tokenizer_config.json.
        vocabulary: The id of each token.
        token_ids: The ids of the declared special tokens, by role, such as "eos".
        template: The tokens that the post-processor adds.
    """

    description: Config
    config: Config
    vocabulary: dict[str, int]
    token_ids: dict[str, int]
    template: Template


def read_tokenizer_files(
    directory: Path,
    config: Config,
    class_name: str | None,
    vocabulary_files: tuple[str, ...],
    default_tokens: Mapping[str, str],
    *,
    lowercase: bool,
) -> TokenizerFiles:
    """Read the tokenizer in `directory` as transformers does.

    Args:
        directory: The checkpoint.
        config: Its tokenizer_config.json.
        class_name: Its `tokenizer_class`, if it names one.
        vocabulary_files: The family's alternative to tokenizer.json.
        default_tokens: By role, the special tokens of a tokenizer that is built from vocab.json.
        lowercase: Lowercase text before the tokenizer's own normalizer runs.
    """
    if class_name:
        is_wordpiece = class_name in _WORDPIECE_CLASSES
    else:
        is_wordpiece = vocabulary_files == WORDPIECE_FILES
    tokens = _read_declared_tokens(directory, config)
    if is_wordpiece:
        tokens = _WORDPIECE_TOKENS | tokens

    if (directory / Subwords.FILE).exists() or not vocabulary_files:
        description = read_json(directory / Subwords.FILE)
    elif is_wordpiece:
        description = _read_wordpiece(directory, config, tokens)
    elif vocabulary_files == BYTE_PAIR_FILES:
        description = _read_byte_pairs(directory, {**default_tokens, **tokens})
    else:
        raise UnsupportedConfigError(f"tokenizer_class={class_name!r} without {Subwords.FILE}")
    _add_declared_tokens(description, directory, config)
    normalizer = description.get("normalizer") or {}
    if normalizer.get("type") == "BertNormalizer" and (not class_name or "Bert" in class_name):
        # As in transformers, tokenizer_config.json overrides tokenizer.json.
        normalizer |= {name: config[key] for key, name in _NORMALIZER_KEYS.items() if key in config}
    if lowercase:
        steps = [{"type": "Lowercase"}, normalizer] if normalizer else [{"type": "Lowercase"}]
        description["normalizer"] = {"type": "Sequence", "normalizers": steps}

    tokenizer = parse_tokenizer(description)
    vocabulary = tokenizer.compile().get_vocab()  # before `read_template` adds its probe token
    template = read_template(tokenizer)
    token_ids = {role: vocabulary[token] for role, token in tokens.items() if token in vocabulary}
    if is_wordpiece and not (template.prefix or template.suffix):
        # BertTokenizer builds the post-processor from cls_token and sep_token.
        for role in ("cls", "sep"):
            if role not in token_ids:
                raise KeyError(f"{role}_token: {tokens[role]} is not in the vocabulary")
        template = Template([token_ids["cls"]], [token_ids["sep"]], 1, has_pair_type_ids=True)
        description["post_processor"] = None
    return TokenizerFiles(description, config, vocabulary, token_ids, template)


def create_template_error(template: Template) -> UnsupportedConfigError:
    """Return the error for a post-processor whose `template` does not suit the model."""
    return UnsupportedConfigError(
        f"a post_processor that adds the token ids {template.prefix} before a text and "
        f"{template.suffix} after it"
    )


def _read_declared_tokens(directory: Path, config: Config) -> dict[str, str]:
    """Return the special tokens that the files in `directory` name, by role."""
    if "added_tokens_decoder" not in config:  # transformers reads the older file only then
        config = config | read_optional_json(directory / "special_tokens_map.json")
    values = {role: config.get(f"{role}_token") for role in _ROLES}
    return {
        role: value["content"] if isinstance(value, dict) else value
        for role, value in values.items()
        if value
    }


def _add_declared_tokens(description: Config, directory: Path, config: Config) -> None:
    """Append to `description` the added tokens that only the other files list."""
    listed_tokens = [
        describe_added_token(content, token_id, special=False)
        for content, token_id in read_optional_json(directory / "added_tokens.json").items()
    ]
    for token_id, token in config.get("added_tokens_decoder", {}).items():
        defaults = describe_added_token(token["content"], int(token_id), special=False)
        listed_tokens.append({key: token.get(key, value) for key, value in defaults.items()})
    listed_tokens += description.get("added_tokens") or []
    tokens = {token["content"]: token for token in listed_tokens}
    description["added_tokens"] = sorted(tokens.values(), key=lambda token: token["id"])


def _read_wordpiece(directory: Path, config: Config, tokens: dict[str, str]) -> Config:
    pieces = _read_lines(directory / "vocab.txt")
    is_cased = any(piece.isascii() and piece.isalpha() and not piece.islower() for piece in pieces)
    if is_cased and "do_lower_case" not in config:
        log_info(f"The vocabulary in {directory} is cased, so text is not lowercased.")
    normalizer = {"lowercase": not is_cased, "strip_accents": None, "handle_chinese_chars": True}
    return describe_wordpiece(pieces, normalizer, tokens.values(), tokens["unk"])


def _read_byte_pairs(directory: Path, tokens: dict[str, str]) -> Config:
    merges = [line.split(" ") for line in _read_lines(directory / "merges.txt")[1:]]
    return describe_byte_pairs(read_json(directory / "vocab.json"), merges, tokens.values())


def _read_lines(file: Path) -> list[str]:
    if not file.exists():
        raise KeyError(f"tokenizer: neither {Subwords.FILE} nor {file.name} exists")
    return require_file_size(file).read_text("utf-8").removesuffix("\n").split("\n")
