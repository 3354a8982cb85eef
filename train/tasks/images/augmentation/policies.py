"""The RandAugment (Cubuk et al., 2020) policies of timm and big_vision, as data."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

Interpolation = Literal["nearest", "bilinear", "bicubic"]

MAX_MAGNITUDE = 10
REFERENCE_SIZE = 224  # the image size at which `ArgumentRange` states lengths


class Operation(IntEnum):
    """Each comment gives the meaning of the operation's argument."""

    IDENTITY = 0
    ROTATE = 1  # degrees, counterclockwise
    SHEAR_X = 2  # the shear factor
    SHEAR_Y = 3
    TRANSLATE_X = 4  # pixels, left or up
    TRANSLATE_Y = 5
    AUTOCONTRAST = 6
    EQUALIZE = 7
    INVERT = 8
    POSTERIZE = 9  # the number of bits kept
    SOLARIZE = 10  # the lowest value that is inverted
    SOLARIZE_ADD = 11  # the addend for values below 128
    BRIGHTNESS = 12  # Pillow's enhancement factor, of which 1 is the identity
    CONTRAST = 13
    COLOR = 14
    SHARPNESS = 15
    CUTOUT = 16  # half of the square's side, in pixels


class ArgumentRange(NamedTuple):
    """An operation's argument is `offset + scale * magnitude / MAX_MAGNITUDE`."""

    offset: float = 0.0
    scale: float = 0.0
    is_signed: bool = False  # the second term is negated with probability 0.5
    is_integer: bool = False  # the second term is truncated
    is_length: bool = False  # the second term is multiplied by `size / REFERENCE_SIZE`
    modulus: float = math.inf  # the argument wraps to 0 at this value


@dataclass(frozen=True)
class Policy:
    """The operations of one library's RandAugment, and its conventions for applying them."""

    ranges: dict[Operation, ArgumentRange]  # each layer samples one key uniformly
    probability: float  # that a layer applies its operation
    magnitude_std: float
    interpolation: Interpolation
    fill_color: tuple[int, int, int]
    shear_origin: float  # the fixed row or column, in pixels from the image's edge
    contrast_pivot: int | None  # the value that CONTRAST preserves; None is the mean luma


_SHARED_RANGES = {
    Operation.ROTATE: ArgumentRange(0, 30, is_signed=True),
    Operation.SHEAR_X: ArgumentRange(0, 0.3, is_signed=True),
    Operation.SHEAR_Y: ArgumentRange(0, 0.3, is_signed=True),
    Operation.AUTOCONTRAST: ArgumentRange(),
    Operation.EQUALIZE: ArgumentRange(),
    Operation.INVERT: ArgumentRange(),
    Operation.SOLARIZE_ADD: ArgumentRange(0, 110, is_integer=True),
}
_TRANSLATIONS = Operation.TRANSLATE_X, Operation.TRANSLATE_Y
_ENHANCEMENTS = Operation.BRIGHTNESS, Operation.CONTRAST, Operation.COLOR, Operation.SHARPNESS

POLICIES = {
    # `rand-mM-nN-mstd0.5-inc1`, with DeiT's interpolation and ImageNet's mean color.
    "timm": Policy(
        ranges={
            **_SHARED_RANGES,
            **dict.fromkeys(
                _TRANSLATIONS,
                ArgumentRange(0, 0.45 * REFERENCE_SIZE, is_signed=True, is_length=True),
            ),
            **dict.fromkeys(_ENHANCEMENTS, ArgumentRange(1, 0.9, is_signed=True)),
            Operation.POSTERIZE: ArgumentRange(4, -4, is_integer=True),
            Operation.SOLARIZE: ArgumentRange(256, -256, is_integer=True),
        },
        probability=0.5,
        magnitude_std=0.5,
        interpolation="bicubic",
        fill_color=(124, 116, 104),
        shear_origin=0.0,
        contrast_pivot=None,
    ),
    # `randaug(N,M)`
    "big-vision": Policy(
        ranges={
            **_SHARED_RANGES,
            **dict.fromkeys(_TRANSLATIONS, ArgumentRange(0, 100, is_signed=True, is_length=True)),
            **dict.fromkeys(_ENHANCEMENTS, ArgumentRange(0.1, 1.8)),
            Operation.POSTERIZE: ArgumentRange(0, 4, is_integer=True),
            # TensorFlow casts the threshold to uint8, so magnitude 10 inverts every value.
            Operation.SOLARIZE: ArgumentRange(0, 256, is_integer=True, modulus=256),
            Operation.CUTOUT: ArgumentRange(0, 40, is_integer=True, is_length=True),
        },
        probability=1.0,
        magnitude_std=0.0,
        interpolation="nearest",
        fill_color=(128, 128, 128),
        shear_origin=0.5,
        # big_vision takes the mean of the histogram's 256 counts, not of the pixel values.
        contrast_pivot=REFERENCE_SIZE**2 // 256,
    ),
}
