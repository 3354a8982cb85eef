import shutil

import pytest


@pytest.fixture
def checkpoint_copy(checkpoint, tmp_path):
    """A copy of the tiny transformers ResNet that the test may change."""
    return shutil.copytree(checkpoint, tmp_path / "copy")
