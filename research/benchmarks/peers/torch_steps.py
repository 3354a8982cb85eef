# pyright: reportMissingImports=false
"""Compiled training steps on one batch that stays on the device."""

from collections.abc import Callable
from contextlib import suppress

import torch
from rates import wait_for_start
from torch_device import DEVICE, autocast, compile_on_gpu, move_to_device, read_clock

MEASURED_SECONDS = 2.0


def measure_step_rate(
    model: torch.nn.Module,
    compute_loss: Callable[[], torch.Tensor],
    optimizer: torch.optim.Optimizer,
    item_count: int,
) -> dict[str, float]:
    """Return the rate at `item_count` items per step, synchronizing only after the last step."""
    compute_loss = compile_on_gpu(compute_loss)

    def time_steps(step_count: int) -> float:
        start_time = read_clock()
        for _ in range(step_count):
            with autocast(tuned=True):
                loss = compute_loss()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return (read_clock() - start_time) / step_count

    torch.backends.cudnn.benchmark = True
    model.train()
    # Other processes are compiling too. If they hold the memory, compilation ends after the wait.
    with suppress(torch.OutOfMemoryError):
        time_steps(1)
    optimizer.zero_grad()
    torch.cuda.empty_cache()
    wait_for_start()
    time_steps(2)
    step_count = max(1, round(MEASURED_SECONDS / time_steps(3)))
    return {"per_second": item_count / time_steps(step_count)}


def create_optimizer(name: str, model: torch.nn.Module) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=True)
    return torch.optim.AdamW(model.parameters(), 1e-4, fused=True)


def measure_image_step(name: str, optimizer: str, batch_size: int, size: int) -> dict[str, float]:
    """Time the timm architecture `name` on images of `size` pixels, with "sgd" or "adamw"."""
    import timm

    options = {"img_size": size} if name.startswith("vit") else {}
    model = move_to_device(timm.create_model(name, **options), tuned=True)
    images = move_to_device(torch.randn(batch_size, 3, size, size), tuned=True)
    labels = torch.randint(1000, (batch_size,), device=DEVICE)

    def compute_loss() -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(images), labels)

    return measure_step_rate(model, compute_loss, create_optimizer(optimizer, model), batch_size)


def measure_text_step(
    source: str, batch_size: int, length: int, dropout: float
) -> dict[str, float]:
    """Time `source`, a BERT classifier or a GPT-2, on rows of `length` tokens."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(source, use_cache=False)
    tokens = torch.randint(1, config.vocab_size, (batch_size, length), device=DEVICE)
    if config.model_type == "bert":
        config.update({"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout})
        model_class = transformers.AutoModelForSequenceClassification
        labels = tokens[:, 0] % 2
        config.problem_type = "single_label_classification"
    else:
        config.update({"resid_pdrop": dropout, "embd_pdrop": dropout, "attn_pdrop": dropout})
        model_class = transformers.AutoModelForCausalLM
        labels = tokens
    model = model_class.from_config(config, attn_implementation="sdpa").to(DEVICE)
    if config.model_type == "gpt2":
        model.loss_type = "ForCausalLM"  # the fallback logs a warning, which breaks the graph

    def compute_loss() -> torch.Tensor:
        return model(input_ids=tokens, labels=labels).loss

    return measure_step_rate(model, compute_loss, create_optimizer("adamw", model), tokens.numel())
