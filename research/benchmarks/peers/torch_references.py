# pyright: reportMissingImports=false
"""Reference outputs of torchvision, timm and transformers, in float32."""

from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import numpy as np
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
Network = Callable[[torch.Tensor], Tensors]  # outputs, by the names of Exemplax's stages
Transform = Callable[[Image.Image], torch.Tensor]


class ReferenceJob(TypedDict):
    source: str  # a Hub name or a path
    files: list[str]  # images
    out: str  # the .npz file to write


def write_random_checkpoints(out: str) -> dict[str, list[str]]:
    """Save in `out` a random checkpoint of each family that has no small pretrained one."""
    torch.manual_seed(0)
    vision = torchvision.models
    paths = []
    for name, model in {
        "alexnet": vision.alexnet(),
        "googlenet": vision.googlenet(aux_logits=False, init_weights=False),
        "googlenet-auxiliary": vision.googlenet(aux_logits=True, init_weights=False),
    }.items():
        paths.append(Path(out, f"{name}.safetensors"))
        save_file(_randomize_weights(model).state_dict(), paths[-1])

    tiny = {"num_labels": 7, "num_attention_heads": 2, "hidden_size": 32}
    convnext = transformers.ConvNextConfig(
        num_labels=7, depths=[1, 2, 1, 1], hidden_sizes=[8, 16, 24, 32]
    )
    vit = transformers.ViTConfig(
        **tiny, num_hidden_layers=2, intermediate_size=48, hidden_act="gelu_new"
    )
    dinov2 = transformers.Dinov2Config(
        **tiny, num_hidden_layers=5, image_size=140, layer_norm_eps=1e-3
    )
    for config, processor in (
        (convnext, transformers.ConvNextImageProcessor(size={"shortest_edge": 224})),
        (vit, transformers.ViTImageProcessor()),
        (dinov2, transformers.BitImageProcessor()),
    ):
        paths.append(Path(out, f"transformers-{config.model_type}"))
        model = transformers.AutoModelForImageClassification.from_config(config)
        _randomize_weights(model).save_pretrained(paths[-1])
        processor.save_pretrained(paths[-1])

    paths.append(Path(out, "timm-dinov2"))
    model = _randomize_weights(timm.create_model("vit_small_patch14_dinov2", num_classes=7))
    timm.models._hub.save_for_hf(model, paths[-1], safe_serialization=True)
    return {"paths": list(map(str, paths))}


def _randomize_weights(model: torch.nn.Module) -> torch.nn.Module:
    """Replace the initialization, whose zero biases and equal scales would hide mapping errors."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, (1.8 / tensor[0].numel()) ** 0.5)
        elif tensor.is_floating_point():
            low, high = (-0.2, 0.2) if name.endswith(("bias", "mean")) else (0.5, 1.5)
            tensor.uniform_(low, high)
    return model


def _load_torchvision(file: str) -> tuple[Transform, Network]:
    tensors = load_file(file)
    vision = torchvision.models
    auxiliary = "aux1.fc1.weight" in tensors
    if "fc.weight" in tensors:
        model = vision.googlenet(transform_input=True, aux_logits=auxiliary, init_weights=False)
        weights = vision.GoogLeNet_Weights.DEFAULT
    else:
        model = vision.alexnet()
        weights = vision.AlexNet_Weights.DEFAULT
    model.eval().load_state_dict(tensors)

    def compute_outputs(images: torch.Tensor) -> Tensors:
        outputs = {"logits": model(images)}
        if auxiliary:
            model.training = True  # only for the top module, which then runs its auxiliary heads
            _, outputs["auxiliary2"], outputs["auxiliary1"] = model(images)
            model.training = False
        return outputs

    return weights.transforms(), compute_outputs


def _load_timm(source: str) -> tuple[Transform, Network]:
    name = f"local-dir:{source}" if Path(source).exists() else source.removeprefix("timm/")
    model = timm.create_model(name, pretrained=True).eval()

    def compute_outputs(images: torch.Tensor) -> Tensors:
        if "vit" in source or "dinov2" in source:
            return {"logits": model(images)}
        stages = model.forward_intermediates(images, intermediates_only=True)[-4:]
        return {"logits": model(images)} | {f"stage{n}": maps for n, maps in enumerate(stages, 1)}

    return timm.data.create_transform(**timm.data.resolve_data_config(model=model)), compute_outputs


def _load_transformers(source: str) -> tuple[Transform, Network]:
    config = transformers.AutoConfig.from_pretrained(source)
    is_backbone = config.architectures[0].endswith("Model")
    model_class = (
        transformers.AutoModel if is_backbone else transformers.AutoModelForImageClassification
    )
    model = model_class.from_pretrained(source).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(source)

    def compute_outputs(images: torch.Tensor) -> Tensors:
        options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}
        outputs = model(images, output_hidden_states=True, **options)
        if is_backbone:
            return {"token": outputs.last_hidden_state[:, 0, :, None, None]}
        stages = [maps for maps in outputs.hidden_states[1:] if maps.ndim == 4]
        return {"logits": outputs.logits} | {f"stage{n}": maps for n, maps in enumerate(stages, 1)}

    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0], compute_outputs


def _load_network(source: str) -> tuple[Transform, Network]:
    if "timm" in source:
        return _load_timm(source)
    if source.endswith(".safetensors"):
        return _load_torchvision(source)
    return _load_transformers(source)


def _write_reference(source: str, files: list[str], out: str) -> None:
    """Save inputs and outputs, channels last: for `files`, and for the first at other sizes."""
    transform, network = _load_network(source)
    inputs = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    with torch.inference_mode():
        results = [next(iter(network(batch).values())) for batch in inputs.split(8)]
        tensors = {"inputs": inputs, "outputs": torch.cat(results).flatten(1)}
        has_fixed_size = "timm" in source and ("vit" in source or "dinov2" in source)
        other_sizes = [] if has_fixed_size else [(225, 225), (224, 320)]
        for height, width in [inputs.shape[2:], *other_sizes]:
            images = torch.nn.functional.interpolate(inputs[:1], (height, width))
            outputs = network(images) | {"input": images}
            tensors |= {f"{height}x{width}/{name}": value for name, value in outputs.items()}
    arrays = {name: tensor.movedim(1, -1).numpy() for name, tensor in tensors.items()}
    np.savez(out, **arrays, allow_pickle=False)


def write_references(jobs: list[ReferenceJob]) -> dict[str, int]:
    """Run all `jobs` in one process, since the libraries take seconds to import."""
    for job in jobs:
        _write_reference(**job)
    return {"images": sum(len(job["files"]) for job in jobs)}
