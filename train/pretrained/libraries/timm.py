"""The base converter for timm, whose config.json names an architecture and its changes."""

import re
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, override

from ...data.images.decode import Preprocessing
from ...data.text.subwords import Subwords
from ...storage.card import get_full_options
from ...storage.image_card import ImageCard
from ..checkpoint_files import CONFIG_FILE, Config, read_json
from ..converter import Arrays, Converter, ExternalCheckpoint
from ..errors import UnsupportedConfigError, require_values
from .image_cards import create_image_card, get_default_labels

_DROPOUT_ARGUMENT = re.compile(r"(\w+_)?drop_(\w+_)?rate")  # these do not affect prediction


class TimmConverter(Converter[ImageCard]):
    """Converts a family of timm architectures.

    Attributes:
        argument_names: For each constructor option that timm can change, its key in `model_args`.
        export_architectures: The architectures that an export may name.
        ignored_options: Constructor options that need not equal the architecture's in an export.
        global_pool: The only supported value of timm's `global_pool`.
        classifier_layer: The layer that timm replaces for `num_classes=`.
        first_conv_layer: The layer that timm adapts for `in_chans=`.
    """

    library = "timm"
    argument_names: ClassVar[Mapping[str, str]]
    export_architectures: ClassVar[Sequence[str]]
    ignored_options: ClassVar[tuple[str, ...]] = ("dropout", "stochastic_depth", "head_inputs")
    global_pool: ClassVar[str] = "avg"
    classifier_layer: ClassVar[str]
    first_conv_layer: ClassVar[str]

    @abstractmethod
    def get_architecture_options(self, architecture: str) -> Config:
        """Return the constructor options for `architecture`, which matches `spec.timm_pattern`."""

    def import_options(self, config: Config) -> Config:
        """Return the constructor options for the config.json `config`."""
        require_values(config, global_pool=[self.global_pool])
        options = dict(self.get_architecture_options(config["architecture"]))
        arguments = dict(config.get("model_args", {}))
        for option, key in self.argument_names.items():
            if key in arguments:
                options[option] = arguments.pop(key)
        # timm also writes arguments that have their default values.
        default_arguments = {"global_pool": [self.global_pool], "in_chans": [3]}
        for key, value in arguments.items():
            if not _DROPOUT_ARGUMENT.fullmatch(key) and value not in default_arguments.get(key, []):
                raise UnsupportedConfigError(f"{key}={value!r}")
        return options

    def export_arguments(self, changes: Config, options: Config) -> Config:
        """Return the `model_args` for `changes`, the `options` that the architecture lacks."""
        return {self.argument_names[option]: value for option, value in changes.items()}

    @override
    def import_config(self, path: Path, tensor_names: Collection[str] = ()) -> ImageCard:
        config = read_json(path / CONFIG_FILE)
        pretrained_config = config.get("pretrained_cfg", config)
        options = self.import_options(config)
        class_count = config.get("num_classes", pretrained_config.get("num_classes"))
        labels = config.get("label_names") or pretrained_config.get("label_names")
        if isinstance(labels, dict):
            labels = [labels.get(str(index), index) for index in range(class_count)]
        return create_image_card(
            self.spec.model_family,
            options,
            labels or get_default_labels(class_count),
            _import_preprocessing(pretrained_config),
        )

    @override
    def export_checkpoint(
        self, card: ImageCard, weights: Arrays, tokenizer: Subwords | None = None
    ) -> ExternalCheckpoint | None:
        # timm has no multi-label flag, and no option for how a crop's margin is rounded.
        if card.label_separator or card.preprocessing.crop_rounding != "nearest":
            return None
        network = self.adapt_network(card, weights)
        config = self.export_config(card, network.options) if network else None
        if not network or not config:
            return None
        tensors = self.export_tensors(network.weights)
        return ExternalCheckpoint(tensors, {CONFIG_FILE: config}, {}, network.note)

    def export_config(self, card: ImageCard, options: Config) -> Config | None:
        """Return the config.json for `card` with the complete constructor `options`.

        It names the architecture that needs the fewest `model_args`. Returns None if no
        architecture's `model_args` can express `options`.
        """
        candidates = {}
        for architecture in self.export_architectures:
            changes = self._find_changes(architecture, options)
            if changes is not None:
                candidates[architecture] = changes
        if not candidates:
            return None
        architecture = min(candidates, key=lambda name: len(candidates[name]))
        labels = {"num_classes": len(card.labels), "label_names": card.labels}
        layers = {"classifier": self.classifier_layer, "first_conv": self.first_conv_layer}
        return {
            "architecture": architecture,
            **labels,
            "model_args": self.export_arguments(candidates[architecture], options),
            "pretrained_cfg": _export_preprocessing(card.preprocessing) | labels | layers,
        }

    def _find_changes(self, architecture: str, options: Config) -> Config | None:
        """Return the `options` that differ from `architecture`, or None if timm cannot set one."""
        defaults = get_full_options(
            self.spec.model_family, self.get_architecture_options(architecture)
        )
        changes = {}
        for option, default in defaults.items():
            value = options[option]
            if option in self.ignored_options:
                continue
            if isinstance(default, tuple | list) and isinstance(value, tuple | list):
                if len(value) != len(default):  # an architecture's stage count is fixed
                    return None
                is_changed = list(value) != list(default)
            else:
                is_changed = value != default
            if is_changed:
                changes[option] = value
        return changes if changes.keys() <= self.argument_names.keys() else None


def _import_preprocessing(config: Config) -> Config:
    channel_count, height, width = config["input_size"]
    require_values(config, crop_mode=["center", "squash"])
    if channel_count != 3 or height != width:
        raise UnsupportedConfigError(f"input_size={config['input_size']}")
    return {
        "size": height,
        "resize": int(height / config.get("crop_pct", 0.875)),
        "squash": config.get("crop_mode") == "squash",
        **{key: config[key] for key in ("interpolation", "mean", "std")},
    }


def _export_preprocessing(preprocessing: Preprocessing) -> Config:
    return {
        "input_size": [3, preprocessing.size, preprocessing.size],
        # timm divides the size by `crop_pct`, and rounds down.
        "crop_pct": preprocessing.size / (preprocessing.resize + 0.25),
        "crop_mode": "squash" if preprocessing.squash else "center",
        "interpolation": preprocessing.interpolation,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
    }
