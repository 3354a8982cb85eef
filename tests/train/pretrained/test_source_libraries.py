"""Comparisons with sentence-transformers, transformers and timm, which share one peer process."""

import json
import subprocess

import numpy as np
import pytest
from text_checkpoints import write_json, write_sentence_checkpoint
from torch_style import write_timm_checkpoint

from exemplax.train import load
from exemplax.train.pretrained.converter import get_converter
from exemplax.train.pretrained.image_checkpoints import read_image_checkpoint
from exemplax.train.storage.card import get_full_options

pytestmark = pytest.mark.slow

TAGGER = "dslim/bert-base-NER"
SENTENCES = [
    "Angela Merkel's aide met a New York-based lawyer.",
    "  O'Brien (AT&T) left the U.S.\r\nfor Zürich/東京 , says @Reuters .",
]
TEXTS = ["The FILM was great", "anna", "we saw a very dull plot and " * 5]
POOLING_MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
LINEAR = {"activation_function": "torch.nn.modules.linear.Identity", "bias": False}
SENTENCE_CHECKPOINTS = {
    "prompt excluded": {
        "pooling": {"pooling_mode": POOLING_MODES, "include_prompt": False},
        "prompts": {"query": "we saw "},
        "default_prompt_name": "query",
    },
    "dense": {
        "pooling": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True},
        "modules": [
            {"in_features": 32, "out_features": 12},
            "Normalize",
            {"in_features": 12, "out_features": 8} | LINEAR,
        ],
        "transformer": {"do_lower_case": True, "max_seq_length": 20},
        "prompts": {"query": "IT was"},
        "default_prompt_name": "query",
        "truncate_dim": 5,
    },
}
PEER_SCRIPT = """
import json, sys, sentence_transformers, timm, transformers
job = json.load(sys.stdin)
tagger = transformers.pipeline("ner", job["tagger"], aggregation_strategy="first")
vectors = [
    sentence_transformers.SentenceTransformer(path, device="cpu").encode(job["texts"]).tolist()
    for path in job["encoders"]
]
resnet = timm.create_model("local-dir:" + job["timm"], pretrained=True, num_classes=7, in_chans=1)
shapes = [resnet.fc.out_features, resnet.conv1.in_channels]
result = {"entities": tagger(job["sentences"]), "vectors": vectors, "shapes": shapes}
print(json.dumps(result, default=float))
"""


def test_outputs_equal_source_libraries(real_data, peer_python, tmp_path):
    encoders = [
        str(write_sentence_checkpoint(tmp_path / name, **options))
        for name, options in SENTENCE_CHECKPOINTS.items()
    ]
    resnet = write_timm_checkpoint(tmp_path / "timm")[0]
    job = {"tagger": TAGGER, "sentences": SENTENCES, "encoders": encoders, "texts": TEXTS}
    card = read_image_checkpoint(resnet).card
    options = get_full_options(card.family, card.options)
    write_json(resnet / "config.json", get_converter("timm/resnet").export_config(card, options))
    job["timm"] = str(resnet)
    process = subprocess.run(
        [peer_python, "-c", PEER_SCRIPT], input=json.dumps(job), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    expected = json.loads(process.stdout)

    assert expected["shapes"] == [7, 1]
    for path, vectors in zip(encoders, expected["vectors"], strict=True):
        np.testing.assert_allclose(load(path, precision="float32").embed(TEXTS), vectors, atol=1e-4)
    predictions = load(TAGGER, precision="float32").predict(SENTENCES)
    for text, prediction, entities in zip(
        SENTENCES, predictions, expected["entities"], strict=True
    ):
        assert list(prediction.spans) == [
            (start, end, text[start:end], label, pytest.approx(score, abs=1e-4))
            for start, end, label, score in (
                map(entity.get, ("start", "end", "entity_group", "score")) for entity in entities
            )
        ]
