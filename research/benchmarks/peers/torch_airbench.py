# pyright: reportMissingImports=false
"""The recipe of airbench94_muon (KellerJordan/cifar10-airbench), on JPEG files."""

import os
import time
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch_device import DEVICE, FASTEST_DTYPE, compile_on_gpu, read_clock

MEAN = (0.4914, 0.4822, 0.4465)
STD = (0.2470, 0.2435, 0.2616)
HALF_DTYPE = torch.float16 if DEVICE == "cuda" else torch.float32  # a CPU emulates float16
WHITENING_EPOCHS = 3  # the stem's bias is frozen afterwards
WHITENING_IMAGE_COUNT = 5000


def decode_files(files: list[Path]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(Image.open(f).convert("RGB")) for f in files]))


def read_split(directory: Path) -> tuple[Tensor, Tensor]:
    """Return shuffled uint8 images (count, 32, 32, 3) and labels, decoded by worker processes."""
    files = sorted(directory.glob("*/*"))
    np.random.default_rng(0).shuffle(files)  # whitening uses the first images
    classes = sorted({file.parent.name for file in files})
    worker_count = min(16, os.cpu_count() or 1) if DEVICE == "cuda" else 0
    batches = torch.utils.data.DataLoader(
        files, 500, num_workers=worker_count, collate_fn=decode_files
    )
    return torch.cat(list(batches)), torch.tensor([classes.index(f.parent.name) for f in files])


def normalize_images(pixels: Tensor) -> Tensor:
    offset, scale = (torch.tensor(values, device=DEVICE).to(HALF_DTYPE) for values in (MEAN, STD))
    return ((pixels.to(HALF_DTYPE) / 255 - offset) / scale).permute(0, 3, 1, 2)


def to_channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def create_block(in_channels: int, out_channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for is_first in (True, False):
        conv = nn.Conv2d(
            in_channels if is_first else out_channels, out_channels, 3, 1, 1, bias=False
        )
        norm = nn.BatchNorm2d(out_channels, eps=1e-12, momentum=0.4)
        norm.weight.requires_grad = False
        layers.append(conv.to(HALF_DTYPE))
        if is_first:
            layers.append(nn.MaxPool2d(2))
        layers += [norm, nn.GELU()]
    return layers


class Network(nn.Module):
    """Weights are float16, except BatchNorm's."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 24, 2).to(HALF_DTYPE)
        self.stem.weight.requires_grad = False
        blocks = [*create_block(24, 64), *create_block(64, 256), *create_block(256, 256)]
        self.body = nn.Sequential(nn.GELU(), *blocks, nn.MaxPool2d(3), nn.Flatten())
        self.head = nn.Linear(256, 10, bias=False).to(HALF_DTYPE)

    def forward(self, images: Tensor, train_stem_bias: bool = True) -> Tensor:
        bias = self.stem.bias if train_stem_bias else self.stem.bias.detach()
        return self.head(self.body(functional.conv2d(images, self.stem.weight, bias))) / 256

    @torch.no_grad()
    def reset_weights(self) -> None:
        for layer in (self.stem, *self.body, self.head):
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
                layer.reset_parameters()
            if isinstance(layer, nn.Conv2d) and layer is not self.stem:
                nn.init.dirac_(layer.weight[: layer.in_channels])
        self.head.weight /= self.head.weight.std()

    @torch.no_grad()
    def fit_whitening(self, images: Tensor) -> None:
        patches = images.unfold(2, 2, 1).unfold(3, 2, 1).movedim(1, 3).reshape(-1, 12).float()
        values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (vectors / (values + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
        self.stem.weight.copy_(torch.cat([filters, -filters]))


@compile_on_gpu
def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Three Newton-Schulz iterations. `matrix` has no more rows than columns."""
    x = matrix.to(FASTEST_DTYPE)
    x = x / (x.norm() + 1e-7)
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


@torch.no_grad()
def apply_muon(kernels: list[Tensor], momenta: list[Tensor], learning_rate: float) -> None:
    for kernel, momentum in zip(kernels, momenta, strict=True):
        momentum.mul_(0.6).add_(kernel.grad)
        direction = orthogonalize_matrix(kernel.grad.add(momentum, alpha=0.6).flatten(1))
        kernel.mul_(len(kernel) ** 0.5 / kernel.norm())
        kernel.sub_(direction.reshape(kernel.shape), alpha=learning_rate)


def run_epochs(
    model: Network, images: Tensor, labels: Tensor, epochs: int, batch_size: int
) -> None:
    kernels = [layer.weight for layer in model.body if isinstance(layer, nn.Conv2d)]
    momenta = [torch.zeros_like(kernel) for kernel in kernels]
    biases = [layer.bias for layer in model.body if isinstance(layer, nn.BatchNorm2d)]
    image_count = len(images)
    steps_per_epoch = image_count // batch_size
    stem_steps = WHITENING_EPOCHS * steps_per_epoch
    total_steps = epochs * steps_per_epoch
    schedules = [
        ([model.stem.bias], 0.053, stem_steps),
        (biases, 0.053, total_steps),
        ([model.head.weight], 0.67, total_steps),
    ]
    groups = [
        {"params": parameters, "lr": peak_rate, "weight_decay": 2e-6 * batch_size / peak_rate}
        for parameters, peak_rate, _ in schedules
    ]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)

    is_flipped = torch.rand(image_count, 1, 1, 1, device=DEVICE) < 0.5
    padded = functional.pad(torch.where(is_flipped, images.flip(3), images), [2] * 4, "reflect")
    windows = padded.unfold(2, 32, 1).unfold(3, 32, 1)
    indices = torch.arange(image_count).to(DEVICE)
    model.train()
    for epoch in range(epochs):
        top, left = torch.randint(5, (2, image_count), device=DEVICE)
        crops = windows[indices, :, top, left]
        crops = to_channels_last(crops.flip(3) if epoch % 2 else crops)
        batches = torch.randperm(image_count, device=DEVICE).split(batch_size)[:steps_per_epoch]
        for step, rows in enumerate(batches, epoch * steps_per_epoch):
            logits = model(to_channels_last(crops[rows]), step < stem_steps)
            loss = functional.cross_entropy(
                logits, labels[rows], label_smoothing=0.2, reduction="sum"
            )
            loss.backward()
            for group, (_, peak_rate, step_count) in zip(sgd.param_groups, schedules, strict=True):
                group["lr"] = peak_rate * max(0.0, 1 - step / step_count)
            sgd.step()
            apply_muon(kernels, momenta, 0.24 * (1 - step / total_steps))
            model.zero_grad()


@torch.no_grad()
def compute_accuracy(model: Network, images: Tensor, labels: Tensor) -> float:
    """Average six views: each image and two diagonal shifts of it, with their mirror images."""
    model.eval()
    predictions = []
    for batch in images.split(2000):
        padded = functional.pad(batch, [1] * 4, "reflect")
        logits = 0
        for offset, weight in ((1, 0.25), (0, 0.125), (2, 0.125)):
            view = padded[:, :, offset : offset + 32, offset : offset + 32]
            for inputs in (view, view.flip(3)):
                logits = logits + weight * model(to_channels_last(inputs))
        predictions.append(logits.argmax(1))
    return (torch.cat(predictions) == labels).float().mean().item()


def train_cifar10(directory: str, epochs: int, batch_size: int, warm_runs: int) -> dict[str, float]:
    """Train on `directory` once with compilation, and then `warm_runs` times for the timings.

    Returns:
        `accuracy` is the mean over the warm runs or, without any, that of the cold run.
        `extra_seconds` is the duration of the warm runs, which a cold process does not include.
        `training_seconds` and `record_seconds`, which adds whitening and the test, are medians
        over the warm runs, and are absent without any.
    """
    splits = [read_split(Path(directory, name)) for name in ("train", "test")]
    (pixels, labels), (test_pixels, test_labels) = ([t.to(DEVICE) for t in s] for s in splits)
    torch.backends.cudnn.benchmark = True
    model = Network().to(DEVICE, memory_format=torch.channels_last)
    if DEVICE == "cuda":
        model.compile(mode="max-autotune")

    def run_trial(seed: int) -> tuple[float, float, float]:
        torch.manual_seed(seed)
        model.reset_weights()
        start_time = read_clock()
        model.fit_whitening(normalize_images(pixels[:WHITENING_IMAGE_COUNT]))
        whitening_end_time = read_clock()
        run_epochs(model, normalize_images(pixels), labels, epochs, batch_size)
        training_end_time = read_clock()
        accuracy = compute_accuracy(model, normalize_images(test_pixels), test_labels)
        return accuracy, training_end_time - whitening_end_time, read_clock() - start_time

    cold_accuracy, _, _ = run_trial(0)
    if not warm_runs:
        return {"accuracy": cold_accuracy, "extra_seconds": 0.0}
    cold_end_time = time.perf_counter()
    trials = [run_trial(seed) for seed in range(1, 1 + warm_runs)]
    accuracies, training_durations, total_durations = zip(*trials, strict=True)
    return {
        "accuracy": mean(accuracies),
        "training_seconds": median(training_durations),
        "record_seconds": median(total_durations),
        "extra_seconds": time.perf_counter() - cold_end_time,
    }
