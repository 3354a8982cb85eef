import pytest

from exemplax.train import ExemplaxError, load
from exemplax.train.pretrained import hub


def test_mistyped_names_are_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(hub, "_download_checkpoint")
    (tmp_path / "runs").mkdir()
    with pytest.raises(ExemplaxError, match="runs/typo"):
        load("runs/typo")
    with pytest.raises(ExemplaxError, match=r"timm/resnet18\.a1_in1k"):
        load("resnet18.a1_in1k")


def test_unrecognized_weights_file_is_refused(checkpoint_copy):
    file = (checkpoint_copy / "model.safetensors").rename(checkpoint_copy / "other.safetensors")
    with pytest.raises(ExemplaxError, match=r"other\.safetensors.*torchvision.*config\.json"):
        load(file)
    with pytest.raises(ExemplaxError, match=r"alexnet\.pth.*pickle"):
        load(file.rename(checkpoint_copy / "alexnet.pth"))
