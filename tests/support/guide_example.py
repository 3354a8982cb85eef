"""The ONNX example of the photos guide, read from the page itself."""

import re
from pathlib import Path

GUIDE_PATH = Path(__file__).parents[2] / "docs" / "guides" / "photos.md"


def read_guide_example():
    return re.search(r"```python\n(.*?)```", GUIDE_PATH.read_text("utf-8"), re.DOTALL)[1]


def load_guide_functions():
    """Return the example's definitions, without importing or running ONNX Runtime."""
    definitions = read_guide_example().partition("\nsession = ")[0]
    exec(definitions.replace("import onnxruntime\n", ""), namespace := {})
    return namespace
