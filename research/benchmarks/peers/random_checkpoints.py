# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""Checkpoints of transformers with random weights, which take as long to train as real ones."""

import json
from pathlib import Path

import tokenizers
import transformers

DINOV2_PREPROCESSING = {
    "image_processor_type": "BitImageProcessor",
    "do_resize": True,
    "size": {"shortest_edge": 256},
    "resample": 3,
    "do_center_crop": True,
    "crop_size": {"height": 224, "width": 224},
    "do_normalize": True,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


def write_checkpoint(name: str, corpus: str, out: str, tiny: bool) -> dict[str, float]:
    """Save `name`, which is bert (base), gpt2 or dinov2 (small), in the directory `out`.

    A tokenizer is trained on the file `corpus`. `tiny` shrinks the model to two narrow layers.
    """
    Path(out).mkdir(parents=True, exist_ok=True)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2} if tiny else {}
    if name == "dinov2":
        sizes = sizes or {"hidden_size": 384, "num_attention_heads": 6}
        model = transformers.Dinov2Model(
            transformers.Dinov2Config(image_size=518, patch_size=14, **sizes)
        )
        Path(out, "preprocessor_config.json").write_text(json.dumps(DINOV2_PREPROCESSING))
    else:
        if name == "bert":
            model = transformers.BertModel(transformers.BertConfig(**sizes))
            tokenizer = tokenizers.BertWordPieceTokenizer()
            special_tokens = {}
        else:
            model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
            tokenizer = tokenizers.ByteLevelBPETokenizer()
            special_tokens = {"special_tokens": ["<|endoftext|>"]}
        tokenizer.train([corpus], 30_000, min_frequency=1, show_progress=False, **special_tokens)
        tokenizer.save_model(out)
    model.save_pretrained(out)
    return {}
