"""Reading the model card of a timm, transformers or torchvision image checkpoint."""

from pathlib import Path

from ..common.errors import ExemplaxError
from ..storage.image_card import StoredImageModel
from .checkpoint_files import CONFIG_FILE, Config, find_weights, is_timm_config, read_json
from .converter import Converter, create_converter
from .errors import UnsupportedConfigError, report_config_errors
from .registry import CONVERTER_SPECS, find_timm_spec, find_torchvision_spec, find_transformers_spec
from .tensors import read_tensor_names


def read_image_checkpoint(path: Path) -> StoredImageModel:
    """Return the unloaded model at `path`, a checkpoint directory or a torchvision weights file."""
    if path.is_file():
        converter = _select_torchvision_converter(path)
        return StoredImageModel(converter.import_config(path), path, naming_scheme=converter.scheme)
    config = read_json(path / CONFIG_FILE)
    with report_config_errors(path):
        converter = _select_converter(config)
        card = converter.import_config(path)
    return StoredImageModel(card, find_weights(path), naming_scheme=converter.scheme)


def _select_converter(config: Config) -> Converter:
    if is_timm_config(config):
        spec = find_timm_spec(config["architecture"])
        if not spec:
            raise UnsupportedConfigError(f"architecture={config['architecture']!r}")
        return create_converter(spec, "timm")
    spec = find_transformers_spec(config.get("model_type"))
    if not spec or spec.is_text:
        raise UnsupportedConfigError(f"model_type={config.get('model_type')!r}")
    return create_converter(spec, "transformers")


def _select_torchvision_converter(file: Path) -> Converter:
    spec = find_torchvision_spec(read_tensor_names(file))
    if not spec:
        families = [row.model_family for row in CONVERTER_SPECS if row.torchvision_tensors]
        raise ExemplaxError(
            f"{file} is not torchvision's {' or '.join(families)}, and its architecture cannot be "
            f"inferred. Give the directory that contains it and its {CONFIG_FILE}."
        )
    return create_converter(spec, "torchvision")
