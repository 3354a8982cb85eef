import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from exemplax.train import ExemplaxError, load

VARIANCE_NAME = "encoder.stages.1.layers.0.shortcut.normalization.running_var"


def test_half_precision_tensors_load_as_float32(checkpoint_copy):
    file = checkpoint_copy / "model.safetensors"
    tensors = load_file(file)
    save_file({name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in tensors.items()}, file)
    kernel = load(checkpoint_copy).module.head.kernel[...]
    assert kernel.dtype == np.float32
    np.testing.assert_allclose(kernel, tensors["classifier.1.weight"].T, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        (f"resnet.{VARIANCE_NAME}", None),
        ("extra.weight", np.ones(1)),
        ("classifier.1.bias", np.ones(9)),
    ],
    ids=["missing", "unexpected", "wrong shape"],
)
def test_mismatched_tensor_is_named(checkpoint_copy, name, tensor):
    file = checkpoint_copy / "model.safetensors"
    tensors = load_file(file) | {name: tensor}
    if tensor is None:
        del tensors[name]
    save_file(tensors, file)
    with pytest.raises(ExemplaxError, match=name.removeprefix("resnet.")):
        load(checkpoint_copy)


def test_truncated_and_pickled_weights_are_refused(checkpoint_copy):
    file = checkpoint_copy / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ExemplaxError, match=r"model\.safetensors.*damaged"):
        load(checkpoint_copy)
    file.rename(checkpoint_copy / "pytorch_model.bin")
    with pytest.raises(ExemplaxError, match=r"model\.safetensors.*Pickle"):
        load(checkpoint_copy)
