import numpy as np
import pytest

from exemplax.train.pretrained.families.bert import add_identity_pooler


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("class_count", [2, 12])
def test_identity_pooler_preserves_logits(activation, class_count):
    rng = np.random.default_rng(0)
    features, kernel, bias = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((5, 16), (16, class_count), class_count)
    )
    weights = add_identity_pooler({"head.kernel": kernel, "head.bias": bias}, activation)
    pooled = features @ weights["pooler.layers.0.kernel"] + weights["pooler.layers.0.bias"]
    pooled = np.tanh(pooled) if activation == "tanh" else pooled.clip(0)
    actual = pooled @ weights["head.kernel"] + weights["head.bias"]
    np.testing.assert_allclose(actual, features @ kernel + bias, atol=1e-3)
