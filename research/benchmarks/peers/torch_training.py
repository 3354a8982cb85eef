# pyright: reportMissingImports=false
"""The PyTorch side of the image step, loader and Fashion-MNIST benchmarks."""

import gzip
from pathlib import Path

import numpy as np
import torch
import torchvision
from rates import measure_rate
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR
from torch.utils.data import DataLoader, RandomSampler
from torch_device import DEVICE, autocast, move_to_device
from torchvision import transforms
from torchvision.transforms import v2

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
FASHION_MNIST_MEAN = 0.286
FASHION_MNIST_STD = 0.353
FASHION_MNIST_BATCH_SIZE = 128


def measure_step(model: str, batch_size: int, repeats: int, tuned: bool) -> dict[str, float]:
    """Time one step of SGD with momentum on torchvision's architecture `model`."""
    network = move_to_device(torchvision.models.get_model(model), tuned)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=tuned)
    if tuned and DEVICE == "cuda":
        torch.backends.cudnn.benchmark = True
        network = torch.compile(network)
    images = move_to_device(torch.randn(batch_size, 3, 224, 224), tuned)
    labels = torch.randint(1000, (batch_size,), device=DEVICE)

    def run_step(_: int) -> None:
        with autocast(tuned):
            loss = nn.functional.cross_entropy(network(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the device

    return measure_rate(run_step, batch_size, repeats)


def measure_loader(directory: str, batch_size: int, repeats: int, tuned: bool) -> dict[str, float]:
    """Time random resized crops of the images in `directory`, on one thread.

    With `tuned`, images stay uint8, and flips and normalization are left to the device.
    """
    torch.set_num_threads(1)
    if tuned:
        dataset = torchvision.datasets.ImageFolder(
            directory,
            v2.RandomResizedCrop(224),
            loader=lambda path: torchvision.io.decode_image(path, "RGB"),
        )
    else:
        augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
            ]
        )
        dataset = torchvision.datasets.ImageFolder(directory, augment)
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
    batches = iter(DataLoader(dataset, batch_size, sampler=sampler, pin_memory=DEVICE == "cuda"))
    return measure_rate(lambda _: next(batches), batch_size, repeats)


class Muon(torch.optim.Optimizer):
    """Optax's Muon for convolution kernels, which `torch.optim.Muon` does not accept."""

    def __init__(self, params: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 0.1)
            nesterov = kernel.grad.lerp(momentum, 0.9).flatten(1)
            is_tall = nesterov.shape[0] > nesterov.shape[1]
            x = (nesterov.T if is_tall else nesterov) / (nesterov.norm() + 1e-8)
            for _ in range(5):  # Newton-Schulz iterations
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            direction = (x.T if is_tall else x).reshape(kernel.shape) * 0.2 * max(x.shape) ** 0.5
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])


def create_resnet18_recipe(step_count: int) -> tuple[nn.Module, list[LRScheduler]]:
    """Return a CIFAR-style ResNet-18, and SGD's one-cycle schedule over `step_count` steps."""
    model = torchvision.models.resnet18(num_classes=10, zero_init_residual=True)
    model.conv1 = nn.Conv2d(1, 64, 3, padding=1, bias=False)
    model.maxpool = nn.Identity()
    model = move_to_device(model, tuned=True)
    sgd = torch.optim.SGD(
        model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True
    )
    return model, [OneCycleLR(sgd, 0.15, step_count, anneal_strategy="linear")]


def create_small_cnn_recipe(step_count: int) -> tuple[nn.Module, list[LRScheduler]]:
    """Return the model of Exemplax's recipe fashion-mnist, and a schedule for each optimizer."""
    layers = []
    in_channels = 1
    for width in (32, 64, 128):
        if layers:
            layers.append(nn.MaxPool2d(2))
        for _ in range(2):
            conv = nn.Conv2d(in_channels, width, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            layers += [conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            in_channels = width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, 10)]
    model = move_to_device(nn.Sequential(*layers), tuned=True)

    def select_parameters(rank: int) -> list[Tensor]:
        return [parameter for parameter in model.parameters() if parameter.ndim == rank]

    adamw_groups = [
        {"params": select_parameters(1), "weight_decay": 0},
        {"params": select_parameters(2), "weight_decay": 0.05},
    ]
    optimizers = [
        Muon(select_parameters(4), lr=0.01, weight_decay=0.05),
        torch.optim.AdamW(adamw_groups, 0.01, fused=True),
    ]

    def get_rate_scale(step: int) -> float:
        return min((step + 1) / (0.1 * step_count), (step_count - step) / (0.9 * step_count))

    return model, [LambdaLR(optimizer, get_rate_scale) for optimizer in optimizers]


def read_fashion_mnist(directory: str, split: str) -> tuple[Tensor, Tensor]:
    """Return the normalized images and the labels of `split`, "train" or "t10k", on the device."""

    def read_idx(name: str, header_bytes: int) -> Tensor:
        content = gzip.decompress(Path(directory, name).read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_bytes), device=DEVICE)

    pixels = read_idx(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = read_idx(f"{split}-labels-idx1-ubyte.gz", 8).long()
    return (pixels / 255 - FASHION_MNIST_MEAN) / FASHION_MNIST_STD, labels


def flip_randomly(images: Tensor) -> Tensor:
    is_flipped = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(is_flipped, images.flip(3), images)


def train_fashion_mnist(directory: str, recipe: str, epochs: int, seed: int) -> dict[str, float]:
    """Train `recipe`, "small-cnn" or "resnet18", on the IDX files in `directory`.

    Both get Exemplax's augmentation, applied to whole batches, label smoothing and test-time flip.
    """
    torch.manual_seed(seed)
    batch_size = FASHION_MNIST_BATCH_SIZE
    images, labels = read_fashion_mnist(directory, "train")
    images = nn.functional.pad(images, [1] * 4, "replicate")
    steps_per_epoch = len(images) // batch_size
    create_recipe = {"resnet18": create_resnet18_recipe, "small-cnn": create_small_cnn_recipe}
    model, schedules = create_recipe[recipe](epochs * steps_per_epoch)
    for _ in range(epochs):
        for indices in torch.randperm(len(images)).split(batch_size)[:steps_per_epoch]:
            windows = images[indices].unfold(2, 28, 1).unfold(3, 28, 1)
            top, left = torch.randint(3, (2, batch_size))
            crops = windows[torch.arange(batch_size), :, top, left]
            with autocast(tuned=True):
                logits = model(move_to_device(flip_randomly(crops), tuned=True))
                loss = nn.functional.cross_entropy(logits, labels[indices], label_smoothing=0.1)
            model.zero_grad()
            loss.backward()
            for schedule in schedules:
                schedule.optimizer.step()
                schedule.step()

    images, labels = read_fashion_mnist(directory, "t10k")
    model.eval()
    with torch.inference_mode(), autocast(tuned=True):
        logits = [
            model(move_to_device(batch, tuned=True))
            + model(move_to_device(batch.flip(3), tuned=True))
            for batch in images.split(batch_size)
        ]
    return {"accuracy": (torch.cat(logits).argmax(1) == labels).float().mean().item()}
