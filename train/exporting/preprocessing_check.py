"""Checking from a raw image that exported preprocessing options give the source's input pixels.

This follows timm's and transformers' formulas in Pillow, and uses no code of the importer.
"""

from dataclasses import replace

import numpy as np
from PIL import Image

from ..data.images.decode import Preprocessing, crop_center, decode_image
from ..pretrained.checkpoint_files import CONFIG_FILE, PREPROCESSOR_FILE, Config
from ..pretrained.converter import CHECKPOINT_FORMAT
from ..pretrained.errors import OTHER_FORMATS_REMEDY, UnsupportedExportError


def check_exported_preprocessing(preprocessing: Preprocessing, configs: dict[str, Config]) -> None:
    """Raise `UnsupportedExportError` unless `configs` resize and crop like `preprocessing`."""
    if PREPROCESSOR_FILE in configs:
        config = configs[PREPROCESSOR_FILE]
        resize = max(config["size"].values())
        is_squashed = "height" in config["size"]
        size = config["crop_size"]["height"]
        resampling = config["resample"]
    else:
        config = configs[CONFIG_FILE]["pretrained_cfg"]
        size = config["input_size"][1]
        is_squashed = config["crop_mode"] == "squash"
        resize = int(size / config["crop_pct"])
        resampling = Image.Resampling[config["interpolation"].upper()]

    height, width = resize + 7, 3 * resize // 2 + 7
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    resized_width = resize if is_squashed else resize * width // height
    resized = np.asarray(Image.fromarray(pixels).resize((resized_width, resize), resampling))
    # The libraries round an odd margin differently, and no option of theirs changes that.
    actual = crop_center(resized, replace(preprocessing, size=size))
    expected = crop_center(decode_image(pixels, preprocessing)[0], preprocessing)
    if not np.array_equal(actual, expected):
        raise UnsupportedExportError(CHECKPOINT_FORMAT, str(preprocessing), OTHER_FORMATS_REMEDY)
