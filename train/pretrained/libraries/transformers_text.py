"""The base converters for the text models of transformers."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal, override

from ...data.text.special_tokens import SpecialTokens
from ...data.text.subwords import Subwords
from ...storage.text_card import TextCard
from ..checkpoint_files import CONFIG_FILE, TOKENIZER_CONFIG_FILE, Config, read_optional_json
from ..converter import Arrays, ExternalCheckpoint
from ..errors import UnsupportedConfigError, require_values
from .tokenizer_configs import TokenizerFiles, create_template_error, read_tokenizer_files
from .transformers import (
    TransformersConverter,
    export_labels,
    import_label_separator,
    import_labels,
    read_model_config,
)

type EncoderTask = Literal["classification", "tagging", "masked-lm", "embedding"]

# By the suffix of the class name. Export uses the first suffix of a task.
_ENCODER_TASKS: dict[str, EncoderTask] = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "tagging",
    "ForMaskedLM": "masked-lm",
    "ForPreTraining": "masked-lm",
    "Model": "embedding",
}


class TextConverter(TransformersConverter[TextCard]):
    """Converts a transformers text model and its tokenizer.

    Attributes:
        tokenizer_options: The allowed values of keys in tokenizer_config.json.
        default_tokens: By role, the special tokens of a tokenizer that is built from vocab.json.
    """

    tokenizer_options: ClassVar[Mapping[str, Sequence[object]]] = {
        "add_prefix_space": [False],
        "add_bos_token": [False],
        "do_basic_tokenize": [True],
    }
    default_tokens: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def create_card(self, config: Config, tensor_names: Collection[str]) -> TextCard:
        """Return the card for the config.json `config` of a checkpoint with `tensor_names`."""

    @abstractmethod
    def import_special_tokens(self, files: TokenizerFiles, config: Config) -> SpecialTokens:
        """Return the special tokens for the tokenizer `files` and the config.json `config`."""

    @abstractmethod
    def export_config(self, card: TextCard, options: Config, tokenizer: Subwords) -> Config:
        """Return `architectures` and the other entries of config.json outside `config_keys`."""

    @abstractmethod
    def export_special_tokens(self, tokenizer: Subwords) -> dict[str, int | None]:
        """Return the token ids of `tokenizer` by transformers role, other than pad and mask."""

    def get_input_names(self, tokenizer: Subwords) -> list[str]:
        """Return the inputs that the exported `tokenizer` must pass to the model."""
        return ["input_ids", "attention_mask"]

    @override
    def import_config(self, path: Path, tensor_names: Collection[str] = ()) -> TextCard:
        return self.create_card(read_model_config(path), tensor_names)

    def import_tokenizer(
        self, directory: Path, config: Config, *, lowercase: bool = False
    ) -> Subwords:
        """Return the tokenizer in `directory`, for the model with the config.json `config`.

        With `lowercase`, text is lowercased before the tokenizer's own normalizer runs.
        """
        tokenizer_config = read_optional_json(directory / TOKENIZER_CONFIG_FILE)
        require_values(tokenizer_config, **self.tokenizer_options)
        files = read_tokenizer_files(
            directory,
            tokenizer_config,
            tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class"),
            self.spec.vocabulary_files,
            self.default_tokens,
            lowercase=lowercase,
        )
        tokens = self.import_special_tokens(files, config)
        pad_id = files.token_ids.get("pad", tokens.pad)
        tokens = replace(tokens, pad=pad_id, mask=files.token_ids.get("mask"))
        return Subwords(files.description, tokens)

    @override
    def export_checkpoint(
        self, card: TextCard, weights: Arrays, tokenizer: Subwords | None = None
    ) -> ExternalCheckpoint | None:
        assert tokenizer is not None
        network = self.adapt_network(card, weights)
        if not network:
            return None
        config = {
            "model_type": self.spec.model_type,
            **self.export_config(card, network.options, tokenizer),
            **self.export_config_keys(network.options),
        }
        return ExternalCheckpoint(
            self.export_tensors(network.weights),
            {CONFIG_FILE: config, TOKENIZER_CONFIG_FILE: self._export_tokenizer(card, tokenizer)},
            tokenizer.create_standalone_files(),
            network.note,
        )

    def _export_tokenizer(self, card: TextCard, tokenizer: Subwords) -> Config:
        token_ids = {"pad": tokenizer.special_tokens.pad, "mask": tokenizer.special_tokens.mask}
        token_ids |= self.export_special_tokens(tokenizer)
        return {
            "tokenizer_class": "PreTrainedTokenizerFast",  # it uses tokenizer.json unchanged
            "model_max_length": card.window,
            "model_input_names": self.get_input_names(tokenizer),
            **{
                f"{role}_token": tokenizer.get_token(token_id)
                for role, token_id in token_ids.items()
                if token_id is not None
            },
        }


class EncoderConverter(TextConverter):
    """Converts a bidirectional encoder, with any of the heads in `_ENCODER_TASKS`.

    Attributes:
        class_prefix: The start of its class names, such as "Bert" for `BertForMaskedLM`.
    """

    class_prefix: ClassVar[str]

    @abstractmethod
    def import_options(
        self, config: Config, task: EncoderTask, class_count: int, tensor_names: Collection[str]
    ) -> Config:
        """Return the constructor options for `config`, with a head for `task`."""

    def get_max_length(self, config: Config) -> int:
        """Return the maximum token count of an input, from the config.json `config`."""
        return config["max_position_embeddings"]

    def export_options(self, options: Config) -> Config:
        """Return the entries of config.json for the `options` outside `config_keys`."""
        return {}

    @override
    def create_card(self, config: Config, tensor_names: Collection[str]) -> TextCard:
        require_values(
            config, tie_word_embeddings=[True], add_cross_attention=[False], is_decoder=[False]
        )
        label_separator = import_label_separator(config)
        class_name = (config.get("architectures") or [f"{self.class_prefix}Model"])[0]
        task = _ENCODER_TASKS.get(class_name.removeprefix(self.class_prefix))
        if not task:
            raise UnsupportedConfigError(f"a {class_name} head")
        labels = import_labels(config) if task in ("classification", "tagging") else ()
        if len(labels) == 1:
            raise UnsupportedConfigError(f"a {class_name} head for regression")
        return TextCard(
            self.spec.model_family,
            self.import_options(config, task, len(labels), tensor_names),
            task,
            self.get_max_length(config),
            labels,
            label_separator=label_separator,
            numbered=True,
        )

    @override
    def import_special_tokens(self, files: TokenizerFiles, config: Config) -> SpecialTokens:
        template = files.template
        if len(template.prefix) != 1 or len(template.suffix) != 1:
            raise create_template_error(template)
        input_names = files.config.get("model_input_names", ["token_type_ids"])
        return SpecialTokens(
            template.prefix[0],
            template.suffix[0],
            encloses_text=True,
            pair_separator_count=template.pair_separator_count,
            has_pair_type_ids=template.has_pair_type_ids and "token_type_ids" in input_names,
        )

    @override
    def export_config(self, card: TextCard, options: Config, tokenizer: Subwords) -> Config:
        suffix = next(suffix for suffix, task in _ENCODER_TASKS.items() if task == card.task)
        return {
            "architectures": [self.class_prefix + suffix],
            **self.export_options(options),
            **export_labels(card),
        }

    @override
    def export_special_tokens(self, tokenizer: Subwords) -> dict[str, int | None]:
        return {"cls": tokenizer.start, "sep": tokenizer.end, "unk": tokenizer.get_unknown_id()}
