"""ResNet checkpoints in PyTorch's layouts, and a NumPy reference of the network."""

import json

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

TIMM_NAMES = {
    "stem": ("conv1", "bn1"),
    "conv": ("layer{stage}.{block}.conv{number}", "layer{stage}.{block}.bn{number}"),
    "shortcut": ("layer{stage}.{block}.downsample.0", "layer{stage}.{block}.downsample.1"),
    "head": "fc",
}
_BLOCK = "resnet.encoder.stages.{stage0}.layers.{block}."
TRANSFORMERS_NAMES = {
    part: (f"{prefix}.convolution", f"{prefix}.normalization")
    for part, prefix in {
        "stem": "resnet.embedder.embedder",
        "conv": _BLOCK + "layer.{number0}",
        "shortcut": _BLOCK + "shortcut",
    }.items()
} | {"head": "classifier.1"}


def convolve(x, weight, stride):
    """Convolve NHWC `x` with OIHW `weight`, padding by half the kernel size."""
    size = weight.shape[-1]
    return np.einsum(
        "nhwcij,ocij->nhwo", extract_windows(x, size, stride, 0), weight, optimize=True
    )


def extract_windows(x, size, stride, fill_value):
    margin = (size // 2, size // 2)
    padded = np.pad(x, [(0, 0), margin, margin, (0, 0)], constant_values=fill_value)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


class ReferenceResNet:
    """Creates each tensor on first use, with random values and distinct BatchNorm statistics."""

    def __init__(self, names, depths, widths, bottleneck, stem_width, class_count):
        self.names = names
        self.depths = depths
        self.widths = widths
        self.bottleneck = bottleneck
        self.stem_width = stem_width
        self.class_count = class_count
        self.tensors = {}
        self.rng = np.random.default_rng(0)
        self(np.zeros((1, 32, 32, 3)))

    def get_tensor(self, name, shape, low, high):
        if name not in self.tensors:
            self.tensors[name] = self.rng.uniform(low, high, shape).astype(np.float32)
        return self.tensors[name]

    def apply_conv_norm(self, x, part, width, size, stride, stage=0, block=0, number=0):
        indices = {"stage": stage, "block": block, "number": number}
        indices |= {"stage0": stage - 1, "number0": number - 1}
        kernel, norm = (name.format(**indices) for name in self.names[part])
        bound = (4 / (x.shape[3] * size * size)) ** 0.5
        weight = self.get_tensor(f"{kernel}.weight", (width, x.shape[3], size, size), -bound, bound)
        self.tensors[f"{norm}.num_batches_tracked"] = np.array(7)
        x = convolve(x, weight, stride) - self.get_tensor(f"{norm}.running_mean", width, -0.2, 0.2)
        x = x / np.sqrt(self.get_tensor(f"{norm}.running_var", width, 0.5, 2) + 1e-5)
        x = x * self.get_tensor(f"{norm}.weight", width, 0.5, 1.5)
        return x + self.get_tensor(f"{norm}.bias", width, -0.2, 0.2)

    def __call__(self, x):
        x = np.maximum(self.apply_conv_norm(x, "stem", self.stem_width, 7, 2), 0)
        x = extract_windows(x, 3, 2, -np.inf).max((4, 5))
        outputs = {"stem": x}
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True), 1):
            for block in range(depth):
                stride = 2 if stage > 1 and block == 0 else 1
                conv_shapes = [(width, 3, stride), (width, 3, 1)]
                if self.bottleneck:
                    conv_shapes = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
                y = x
                for number, shape in enumerate(conv_shapes, 1):
                    y = self.apply_conv_norm(y, "conv", *shape, stage, block, number)
                    y = y if number == len(conv_shapes) else np.maximum(y, 0)
                if y.shape[3] != x.shape[3] or stride > 1:
                    x = self.apply_conv_norm(x, "shortcut", width, 1, stride, stage, block)
                x = np.maximum(x + y, 0)
            outputs[f"stage{stage}"] = x
        weight = self.get_tensor(
            self.names["head"] + ".weight", (self.class_count, x.shape[3]), -0.1, 0.1
        )
        bias = self.get_tensor(self.names["head"] + ".bias", self.class_count, -1, 1)
        return outputs | {"logits": x.mean((1, 2)) @ weight.T + bias}


def create_tiny_reference():
    return ReferenceResNet(TRANSFORMERS_NAMES, (2, 1), (16, 32), True, 8, 4)


def write_transformers_checkpoint(directory):
    config = {
        "model_type": "resnet",
        "depths": [2, 1],
        "hidden_sizes": [16, 32],
        "embedding_size": 8,
        "layer_type": "bottleneck",
        "id2label": {"0": "north", "1": "east", "2": "south", "3": "west"},
    }
    preprocessor = {
        "size": {"shortest_edge": 32},
        "crop_pct": 0.875,
        "resample": 2,
        "image_mean": [0.5, 0.4, 0.3],
        "image_std": [0.2, 0.25, 0.3],
    }
    return _write_checkpoint(
        directory, create_tiny_reference(), config=config, preprocessor_config=preprocessor
    )


def write_timm_checkpoint(directory):
    reference = ReferenceResNet(TIMM_NAMES, (2, 2, 2, 2), (64, 128, 256, 512), False, 64, 1000)
    preprocessing = {
        "input_size": [3, 224, 224],
        "crop_pct": 0.95,
        "interpolation": "bicubic",
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": preprocessing}
    return _write_checkpoint(directory, reference, config=config), reference


def _write_checkpoint(directory, reference, **files):
    directory.mkdir(parents=True)
    save_file(reference.tensors, directory / "model.safetensors")
    for name, content in files.items():
        (directory / f"{name}.json").write_text(json.dumps(content))
    return directory
