"""torchvision's AlexNet."""

from typing import ClassVar

from ..layouts import FlattenedKernelLayout
from ..libraries.torchvision import TorchvisionConverter
from ..names import NameRule

_CONV_INDICES = (0, 3, 6, 8, 10)  # in torchvision's `features`


class TorchvisionAlexNet(TorchvisionConverter):
    name_rules = (
        NameRule(r"conv(\d).layers.0", lambda number: f"features.{_CONV_INDICES[number - 1]}"),
        NameRule("dense6.layers.3", "classifier.1", FlattenedKernelLayout(256)),
        NameRule("dense7.layers.1", "classifier.4"),
        NameRule("head", "classifier.6"),
    )
    architecture = "alexnet-torchvision"
    classifier_tensor = "classifier.6.weight"
    example_config: ClassVar = {}


CONVERTERS = {"torchvision": TorchvisionAlexNet}
