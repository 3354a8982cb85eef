"""torchvision's GoogLeNet."""

from typing import ClassVar, override

from ...common.errors import ExemplaxError
from ..checkpoint_files import Config
from ..layouts import FlattenedKernelLayout
from ..libraries.image_cards import IMAGENET_CLASS_COUNT
from ..libraries.torchvision import StateHeader, TorchvisionConverter
from ..names import NameRule

# torchvision's name for each convolution with its BatchNorm.
_CONV_BLOCKS = {
    r"conv1.layers.\d": "conv1",
    "conv2.layers.0": "conv2",
    "conv2.layers.1": "conv3",
    r"(inception\w+).layers.\d.branch1": r"\1.branch1",
    r"(inception\w+).layers.\d.(branch\d).layers.(\d)": r"\1.\2.\3",
    "auxiliary.inception4a.conv": "aux1.conv",
    "auxiliary.inception4d.conv": "aux2.conv",
}


class TorchvisionGoogLeNet(TorchvisionConverter):
    name_rules = (
        *(NameRule(f"{path}.layers.0", f"{name}.conv") for path, name in _CONV_BLOCKS.items()),
        *(NameRule(f"{path}.layers.0.norm", f"{name}.bn") for path, name in _CONV_BLOCKS.items()),
        NameRule("auxiliary.inception4a.fc1", "aux1.fc1", FlattenedKernelLayout(128)),
        NameRule("auxiliary.inception4a.fc2", "aux1.fc2"),
        NameRule("auxiliary.inception4d.fc1", "aux2.fc1", FlattenedKernelLayout(128)),
        NameRule("auxiliary.inception4d.fc2", "aux2.fc2"),
        NameRule("head", "fc"),
    )
    architecture = "googlenet-torchvision"
    classifier_tensor = "fc.weight"
    example_config: ClassVar = {"auxiliary": True, "transform_input": True}

    @override
    def import_options(self, header: StateHeader) -> Config:
        # torchvision enables `transform_input` for its ImageNet weights, but not for a new model.
        default = "true" if header.class_count == IMAGENET_CLASS_COUNT else ""
        transform_input = header.metadata.get("transform_input", default).lower()
        if transform_input not in ("true", "false"):
            raise ExemplaxError(
                f"{header.file} does not record whether this GoogLeNet rescales its input. Save it "
                "with metadata={'transform_input': str(model.transform_input)}."
            )
        return super().import_options(header) | {
            "auxiliary": "aux1.fc1.weight" in header.tensor_names,
            "transform_input": transform_input == "true",
        }


CONVERTERS = {"torchvision": TorchvisionGoogLeNet}
