"""Converting between the preprocessor_config.json of transformers and `Preprocessing`."""

from typing import NamedTuple

from ...data.images.decode import Preprocessing
from ..checkpoint_files import Config
from ..errors import UnsupportedConfigError, require_values

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_MIN_UNCROPPED_SIZE = 384  # from this size on, a processor with `crop_pct` squashes instead


class _Processor(NamedTuple):
    defaults: Config
    has_square_size: bool = False  # whether an integer `size` is both sides, or the shorter one
    has_crop_pct: bool = False


_PROCESSORS = {
    "ConvNextImageProcessor": _Processor({"resample": 3}, has_crop_pct=True),
    "ViTImageProcessor": _Processor({"resample": 2, "size": 224}, has_square_size=True),
    "DeiTImageProcessor": _Processor({"resample": 3, "do_center_crop": True}, has_square_size=True),
    "BitImageProcessor": _Processor({"resample": 3, "do_center_crop": True}),
}


def import_preprocessing(config: Config, default_processor: str) -> Config:
    """Return the fields of `Preprocessing` for the preprocessor_config.json `config`.

    `default_processor` is the class that applies if `config` names none.
    """
    processor = _select_processor(config, default_processor)
    config = processor.defaults | {key: value for key, value in config.items() if value is not None}
    require_values(
        config,
        do_resize=[True],
        do_rescale=[True],
        do_pad=[False],
        rescale_factor=[1 / 255],
        resample=list(_PILLOW_FILTERS),
    )
    resize, squash = _parse_size(config["size"], is_integer_square=processor.has_square_size)
    size = resize
    if processor.has_crop_pct:
        require_values(config, do_center_crop=[False])
        squash = size >= _MIN_UNCROPPED_SIZE
        resize = size if squash else int(size / config.get("crop_pct", 0.875))
    elif config.get("do_center_crop"):
        size, _ = _parse_size(config["crop_size"], is_integer_square=True)
    elif not squash:
        raise UnsupportedConfigError("do_center_crop=False")
    normalizes = config.get("do_normalize", True)
    return {
        "size": size,
        "resize": resize,
        "squash": squash,
        "interpolation": _PILLOW_FILTERS[config["resample"]],
        "crop_rounding": "down",
        "mean": config["image_mean"] if normalizes else (0, 0, 0),
        "std": config["image_std"] if normalizes else (1, 1, 1),
    }


def export_preprocessing(preprocessing: Preprocessing) -> Config:
    """Return the preprocessor_config.json for `preprocessing`."""
    size_keys = ("height", "width") if preprocessing.squash else ("shortest_edge",)
    filter_codes = {name: code for code, name in _PILLOW_FILTERS.items()}
    return {
        "image_processor_type": "BitImageProcessor",  # it supports every resize and crop size
        "size": dict.fromkeys(size_keys, preprocessing.resize),
        "crop_size": {"height": preprocessing.size, "width": preprocessing.size},
        "resample": filter_codes[preprocessing.interpolation],
        "image_mean": preprocessing.mean,
        "image_std": preprocessing.std,
    }


def _select_processor(config: Config, default_processor: str) -> _Processor:
    class_name = config.get("image_processor_type") or config.get("feature_extractor_type")
    # XFeatureExtractor and XImageProcessorFast are equivalent to XImageProcessor.
    prefix = (class_name or "").partition("ImageProcessor")[0].removesuffix("FeatureExtractor")
    processor = _PROCESSORS.get(f"{prefix}ImageProcessor" if prefix else default_processor)
    if not processor:
        raise UnsupportedConfigError(f"image_processor_type={class_name!r}")
    return processor


def _parse_size(size: int | Config, *, is_integer_square: bool) -> tuple[int, bool]:
    """Return the length in `size`, and whether it applies to both sides."""
    if isinstance(size, int):
        return size, is_integer_square
    lengths = {key: value for key, value in size.items() if value is not None}
    if lengths.keys() == {"shortest_edge"}:
        return lengths["shortest_edge"], False
    if lengths.keys() == {"height", "width"} and lengths["height"] == lengths["width"]:
        return lengths["height"], True
    raise UnsupportedConfigError(f"size={lengths}")
