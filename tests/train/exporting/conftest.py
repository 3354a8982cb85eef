from functools import cache

import pytest
from export_cases import IMAGE_SIZE, write_image_model, write_text_model
from helpers import create_photo
from PIL import Image


@pytest.fixture(scope="session")
def get_image_model(tmp_path_factory):
    """Returns the path of a model in `IMAGE_MODELS`. Do not change it."""
    return cache(
        lambda name, **options: write_image_model(tmp_path_factory.mktemp(name), name, **options)
    )


@pytest.fixture(scope="session")
def get_text_model(tmp_path_factory):
    """Returns the path of a model in `TEXT_MODELS`. Do not change it."""
    return cache(lambda name: write_text_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def image_files(tmp_path_factory):
    """Five square images that need no resizing."""
    directory = tmp_path_factory.mktemp("images")
    for index in range(5):
        image = Image.fromarray(create_photo(index, seed=index))
        image.resize((IMAGE_SIZE, IMAGE_SIZE)).save(directory / f"{index}.png")
    return sorted(directory.iterdir())
