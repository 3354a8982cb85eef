import pytest
from random_models import create_random_weights

from exemplax.train.data.images.decode import Preprocessing
from exemplax.train.pretrained.converter import get_converter
from exemplax.train.pretrained.errors import UnsupportedConfigError
from exemplax.train.storage.image_card import ImageCard

VIT_CONFIG = {"architecture": "vit_tiny_patch16_224"}


def test_dropout_rates_are_ignored():
    import_options = get_converter("timm/vit").import_options
    rates = dict.fromkeys(("drop_rate", "drop_path_rate", "attn_drop_rate", "drop_block_rate"), 0.1)
    assert import_options(VIT_CONFIG | {"model_args": rates}) == import_options(VIT_CONFIG)


def test_unknown_argument_is_refused():
    with pytest.raises(UnsupportedConfigError, match="mlp_ratio=2"):
        get_converter("timm/vit").import_options(VIT_CONFIG | {"model_args": {"mlp_ratio": 2}})


@pytest.mark.parametrize(("hidden", "is_exported"), [(None, True), (32, True), (12, False)])
def test_vit_export_requires_default_mlp_ratio(hidden, is_exported):
    options = {"image_size": 32, "width": 8, "depth": 1, "heads": 2, "hidden": hidden}
    card = ImageCard("ViT", options, ("a", "b"), Preprocessing(32, 32))
    checkpoint = get_converter("timm/vit").export_checkpoint(card, create_random_weights(card))
    assert (checkpoint is not None) == is_exported
