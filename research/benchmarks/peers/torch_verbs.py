# pyright: reportMissingImports=false
"""The transformers side of the `verbs` benchmark."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch_device import DEVICE, FASTEST_DTYPE
from torch_text import IGNORED_LABEL, load_pretrained

IMAGE_BATCH_SIZE = 8
CLASS_COUNT = 4
WINDOW_LENGTH = 1024
WINDOW_STRIDE = WINDOW_LENGTH // 2

torch.set_grad_enabled(False)  # L-BFGS enables it for its closure


def run_image_model(model_class: Any, source: str, files: list[Path]) -> list[Any]:
    """Return the output of `source`, loaded as `model_class`, for each batch of `files`."""
    model = model_class.from_pretrained(source, dtype=FASTEST_DTYPE).to(DEVICE)
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    outputs = []
    for start in range(0, len(files), IMAGE_BATCH_SIZE):
        batch_files = files[start : start + IMAGE_BATCH_SIZE]
        images = [Image.open(file).convert("RGB") for file in batch_files]
        pixels = processor(images, return_tensors="pt").pixel_values
        outputs.append(model(pixels.to(DEVICE, model.dtype)))
    return outputs


def classify_images(source: str, photos: str) -> dict[str, int]:
    """Predict a class with `source` for each JPEG file under `photos`."""
    files = sorted(Path(photos).rglob("*.jpg"))
    outputs = run_image_model(transformers.AutoModelForImageClassification, source, files)
    predictions = torch.cat([output.logits for output in outputs]).argmax(1)
    return {"prediction_count": len(predictions)}


def fit_probe(source: str, photos: str) -> dict[str, float]:
    """Fit a linear probe on the features of `source` for `photos`, by L-BFGS with one penalty."""
    files = sorted(Path(photos).rglob("*.jpg"))
    feature_batches = []
    for output in run_image_model(transformers.AutoModel, source, files):
        tokens = output.last_hidden_state.float()
        feature_batches.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    features = torch.cat(feature_batches)
    labels = torch.tensor([int(file.parent.name[-1]) for file in files], device=DEVICE)
    head = torch.nn.Linear(features.shape[1], CLASS_COUNT, device=DEVICE)

    def compute_loss() -> torch.Tensor:
        head.zero_grad()
        loss = torch.nn.functional.cross_entropy(head(features), labels)
        loss = loss + 0.01 * head.weight.square().sum()
        loss.backward()
        return loss

    torch.optim.LBFGS(head.parameters(), max_iter=100).step(compute_loss)
    return {}


def evaluate_language_model(source: str, texts: str) -> dict[str, float]:
    """Return the loss of `source` on the file `texts`. Windows overlap by half, as in Exemplax."""
    tokenizer, model = load_pretrained(source, "ForCausalLM", dtype=FASTEST_DTYPE)
    token_ids = tokenizer(Path(texts).read_text("utf-8"), return_tensors="pt").input_ids
    token_count = token_ids.shape[1]
    loss_sum = 0.0
    for start in range(0, max(1, token_count - WINDOW_STRIDE), WINDOW_STRIDE):
        window = token_ids[:, start : start + WINDOW_LENGTH].to(DEVICE)
        labels = window.clone()
        if start:
            labels[:, :WINDOW_STRIDE] = IGNORED_LABEL  # the previous window scored these
        loss_sum += float(model(window, labels=labels).loss * (labels[:, 1:] >= 0).sum())
    return {"loss": loss_sum / (token_count - 1)}


def generate_text(source: str, prompt: str, token_count: int) -> dict[str, str]:
    """Sample up to `token_count` tokens from `source` after `prompt`."""
    tokenizer, model = load_pretrained(source, "ForCausalLM", dtype=FASTEST_DTYPE)
    inputs = tokenizer(prompt, return_tensors="pt").to(DEVICE)
    token_ids = model.generate(**inputs, do_sample=True, max_new_tokens=token_count)[0]
    return {"text": tokenizer.decode(token_ids)}
