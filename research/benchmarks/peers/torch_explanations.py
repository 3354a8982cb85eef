# pyright: reportMissingImports=false
"""Captum's side of the explanation benchmark, and the reference for the explanation tests."""

import time
from collections.abc import Callable

import numpy as np
import torch
from captum import attr

OCCLUSION_WINDOW = 32
OCCLUSION_STRIDE = 16


def time_attributions(
    attribute: Callable[[int], torch.Tensor], input_count: int, out: str
) -> dict[str, float]:
    """Save `attribute(index)` for `input_count` inputs in the .npz file `out`.

    Returns:
        The seconds for the `first` input, and the median for the `later` ones.
    """
    attributions = []
    seconds = []
    for index in range(input_count):
        start_time = time.perf_counter()
        attributions.append(attribute(index).detach().numpy())
        seconds.append(time.perf_counter() - start_time)
    np.savez(out, *attributions)
    return {"first": seconds[0], "later": float(np.median(seconds[1:]))}


def explain_images(source: str, method: str, inputs_path: str, out: str) -> dict[str, float]:
    """Time an attribution method for a ResNet, as `time_attributions` does.

    Args:
        source: The Hub name of a timm checkpoint.
        method: "grad-cam", at the last stage, or "occlusion".
        inputs_path: An .npz file with normalized `images`, channels last, and their `labels`.
        out: The .npz file for the attributions.
    """
    import timm

    model = timm.create_model(f"hf-hub:{source}", pretrained=True).eval()
    model = model.to(memory_format=torch.channels_last)
    with np.load(inputs_path) as arrays:
        inputs = torch.tensor(arrays["images"]).permute(0, 3, 1, 2)
        labels = arrays["labels"].tolist()

    def attribute_image(index: int) -> torch.Tensor:
        batch = inputs[index : index + 1]
        if method == "grad-cam":
            grad_cam = attr.LayerGradCam(model, model.layer4)
            return grad_cam.attribute(batch, labels[index], relu_attributions=True)[0, 0]
        return attr.Occlusion(model).attribute(
            batch,
            (3, OCCLUSION_WINDOW, OCCLUSION_WINDOW),
            strides=(3, OCCLUSION_STRIDE, OCCLUSION_STRIDE),
            target=labels[index],
            perturbations_per_eval=8,
        )[0, 0]

    return time_attributions(attribute_image, len(labels), out)


def explain_texts(source: str, lines: list[str], labels: list[int], out: str) -> dict[str, float]:
    """Time integrated gradients for a text classifier, as `time_attributions` does.

    Args:
        source: The Hub name or directory of a transformers checkpoint.
        lines: The texts.
        labels: The index of the class to explain for each text.
        out: The .npz file for the attributions.
    """
    from torch_text import load_pretrained

    tokenizer, model = load_pretrained(source, "ForSequenceClassification")
    embeddings = model.eval().get_input_embeddings()
    integrated_gradients = attr.LayerIntegratedGradients(lambda ids: model(ids).logits, embeddings)

    def attribute_text(index: int) -> torch.Tensor:
        token_ids = tokenizer(lines[index], return_tensors="pt").input_ids
        baseline = token_ids.clone()
        baseline[:, 1:-1] = tokenizer.pad_token_id
        return integrated_gradients.attribute(token_ids, baseline, labels[index])[0].sum(1)

    return time_attributions(attribute_text, len(lines), out)
