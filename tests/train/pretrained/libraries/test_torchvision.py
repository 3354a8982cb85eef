import numpy as np
import pytest
from random_models import create_abstract_weights
from safetensors.numpy import save_file

from exemplax.models import ARCHITECTURES
from exemplax.train import ExemplaxError, load
from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.pretrained.converter import get_converter
from exemplax.train.pretrained.image_checkpoints import read_image_checkpoint
from exemplax.train.pretrained.tensors import import_weights
from exemplax.train.storage.image_card import ImageCard


def create_architecture_weights(architecture):
    entry = ARCHITECTURES[architecture]
    card = ImageCard(entry.family, entry.options, ("a", "b", "c"), Preprocessing())
    return create_abstract_weights(card)


@pytest.mark.parametrize("name", ["alexnet", "googlenet"])
def test_state_dictionary_loads_only_into_torchvision_variant(tmp_path, name):
    converter = get_converter(f"torchvision/{name}")
    weights = create_architecture_weights(f"{name}-torchvision")
    tensors = {
        tensor_name: np.zeros(layout.get_external_shape(weights[weight_name].shape), np.int8)
        for weight_name, ((tensor_name,), layout) in converter.map_weights(weights).items()
    }
    file = tmp_path / "weights.safetensors"
    save_file(tensors, file, {"transform_input": "False"})
    assert load(file).labels == ("0", "1", "2")
    with pytest.raises(ExemplaxError, match=file.name):
        import_weights(file, create_architecture_weights(name), converter)


def test_googlenet_requires_transform_input_unless_imagenet(tmp_path):
    file = tmp_path / "weights.safetensors"

    def read_transform_input(class_count, **metadata):
        tensors = {"inception5b.branch1.conv.weight": np.zeros(1)}
        save_file(tensors | {"fc.weight": np.zeros((class_count, 1))}, file, metadata or None)
        return read_image_checkpoint(file).card.options["transform_input"]

    assert read_transform_input(1000) is True
    assert read_transform_input(3, transform_input="False") is False
    with pytest.raises(ExemplaxError, match="transform_input"):
        read_transform_input(3)
