# pyright: reportMissingImports=false
"""The outputs of exported checkpoints, loaded as the docs describe and without Exemplax."""

import json
from pathlib import Path

import torch
import transformers
from PIL import Image

Outputs = tuple[torch.Tensor, list[str]]  # logits or log probabilities, and labels


def compute_outputs(inputs: dict[str, list]) -> dict[str, dict[str, list]]:
    """Return the `logits` and `labels` for each checkpoint directory in `inputs`.

    Each directory maps to image files, texts or pairs of texts. The `logits` of a language model
    are the log probability of each text, and those of a translator that of each pair's target.
    """
    results = {}
    for name, examples in inputs.items():
        directory = Path(name)
        config = json.loads((directory / "config.json").read_text())
        with torch.inference_mode():
            if "architecture" in config:
                logits, labels = _run_timm(directory, examples)
            else:
                model = _load_transformers(directory, config["architectures"][0])
                run_model = _run_text_model if "vocab_size" in config else _run_image_model
                logits, labels = run_model(model, directory, examples)
        results[name] = {"logits": logits.tolist(), "labels": labels}
    return results


def _load_transformers(directory: Path, class_name: str) -> transformers.PreTrainedModel:
    model_class = getattr(transformers, class_name)
    model, loading_info = model_class.from_pretrained(directory, output_loading_info=True)
    if any(loading_info.values()):  # missing, unexpected or mismatched tensors
        raise ValueError(f"{directory}: {loading_info}")
    return model.eval()


def _read_images(files: list[str]) -> list[Image.Image]:
    return [Image.open(file).convert("RGB") for file in files]


def _run_timm(directory: Path, files: list[str]) -> Outputs:
    import timm

    model = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(image) for image in _read_images(files)])
    return model(pixels), model.pretrained_cfg["label_names"]


def _run_image_model(
    model: transformers.PreTrainedModel, directory: Path, files: list[str]
) -> Outputs:
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    inputs = processor(_read_images(files), return_tensors="pt")
    return model(**inputs).logits, list(model.config.id2label.values())


def _run_text_model(model: transformers.PreTrainedModel, directory: Path, texts: list) -> Outputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    if not model.can_generate():
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        return model(**inputs).logits, list(model.config.id2label.values())
    log_probabilities = []
    for text in texts:
        if model.config.is_encoder_decoder:
            source, target = (tokenizer(side, return_tensors="pt").input_ids for side in text)
            predicted_count = target.shape[1]
        else:
            source = target = tokenizer(f"<|endoftext|>{text}\n", return_tensors="pt").input_ids
            predicted_count = target.shape[1] - 1
        log_probabilities.append(-model(source, labels=target).loss * predicted_count)
    return torch.stack(log_probabilities), []
