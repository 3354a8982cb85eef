# pyright: reportMissingImports=false
"""The PyTorch side of the image fine-tuning and inference benchmarks."""

import tempfile
from pathlib import Path

import torch
from rates import measure_rate
from torch.nn import functional
from torch.utils.data import DataLoader
from torch_device import DEVICE, FASTEST_DTYPE, autocast, move_to_device
from torchvision import datasets, transforms

FINETUNE_EPOCHS = 5
FINETUNE_BATCH_SIZE = 32


def finetune_classifier(
    source: str, train: str, test: str, seed: int, tuned: bool
) -> dict[str, float]:
    """Tune all layers of the timm checkpoint `source` on `train`, and score it on `test`.

    It uses AdamW with a one-cycle schedule to 1e-3, random resized crops and flips.
    """
    import timm

    torch.manual_seed(seed)
    model_name = source.removeprefix("timm/")
    pretrained_config = timm.get_pretrained_cfg(model_name).to_dict()
    data_config = timm.data.resolve_data_config(pretrained_cfg=pretrained_config)
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(224, scale=(0.35, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(data_config["mean"], data_config["std"]),
        ]
    )
    train_set = datasets.ImageFolder(train, augment)
    test_set = datasets.ImageFolder(test, timm.data.create_transform(**data_config))
    worker_count = 8 if DEVICE == "cuda" else 0
    batches = DataLoader(train_set, FINETUNE_BATCH_SIZE, shuffle=True, num_workers=worker_count)
    model = timm.create_model(model_name, pretrained=True, num_classes=len(train_set.classes))
    model = move_to_device(model, tuned)
    optimizer = torch.optim.AdamW(model.parameters(), fused=tuned)
    step_count = FINETUNE_EPOCHS * len(batches)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=step_count)
    for _ in range(FINETUNE_EPOCHS):
        for images, labels in batches:
            with autocast(tuned):
                logits = model(move_to_device(images, tuned))
                loss = functional.cross_entropy(logits, labels.to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    model.eval()
    correct_count = 0
    with torch.inference_mode(), autocast(tuned):
        for images, labels in DataLoader(test_set, FINETUNE_BATCH_SIZE, num_workers=worker_count):
            predictions = model(move_to_device(images, tuned)).argmax(1).cpu()
            correct_count += int((predictions == labels).sum())
    return {"accuracy": correct_count / len(test_set)}


def fit_probe(source: str, directory: str) -> dict[str, float]:
    """Fit and save a linear probe on the DINOv2 `source`. A fifth of `directory` validates it."""
    from transformers import AutoModel

    resize = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)
    preprocess = transforms.Compose([resize, transforms.CenterCrop(224), transforms.PILToTensor()])
    photos = datasets.ImageFolder(directory, preprocess)
    worker_count = 12 if DEVICE == "cuda" else 0
    # The workers start decoding while the model loads.
    batches = iter(DataLoader(photos, 100, num_workers=worker_count))
    model = AutoModel.from_pretrained(source, dtype=FASTEST_DTYPE).to(DEVICE).eval()
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        inputs = (normalize(pixels.to(DEVICE) / 255).to(FASTEST_DTYPE) for pixels, _ in batches)
        features = torch.cat([model(batch).pooler_output.float() for batch in inputs])
    labels = torch.tensor(photos.targets, device=DEVICE)
    is_validation = torch.arange(len(labels), device=DEVICE) % 5 == 0
    train_features, train_labels = features[~is_validation], labels[~is_validation]
    head = torch.nn.Linear(features.shape[1], len(photos.classes), device=DEVICE)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(head(train_features), train_labels)
        loss = loss + 1e-3 * head.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    with tempfile.TemporaryDirectory() as output_directory:
        torch.save([model.state_dict(), head.state_dict()], Path(output_directory, "model.pt"))
    is_correct = head(features[is_validation]).argmax(1) == labels[is_validation]
    return {"accuracy": is_correct.float().mean().item()}


def measure_inference(source: str, batch_size: int, repeats: int, tuned: bool) -> dict[str, float]:
    """Time the timm checkpoint `source` from images to logits, both in host memory."""
    import timm

    model = timm.create_model(source.removeprefix("timm/"), pretrained=True).eval()
    model = move_to_device(model, tuned)
    if tuned and DEVICE == "cuda":
        model = torch.compile(model)
    images = torch.randn(batch_size, 3, 224, 224)
    with torch.inference_mode(), autocast(tuned):
        return measure_rate(
            lambda _: model(move_to_device(images, tuned)).cpu(), batch_size, repeats
        )
