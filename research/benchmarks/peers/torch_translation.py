# pyright: reportMissingImports=false, reportAttributeAccessIssue=false, reportArgumentType=false
"""The PyTorch, transformers and CTranslate2 side of the translation benchmarks.

Each job imports its own libraries, since the imports are part of the measured time.
"""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

START_TIME = time.perf_counter()
DECODING_BATCH_SIZE = 128  # hypotheses


def read_lines(path: str) -> list[str]:
    return Path(path).read_text("utf-8").splitlines()


def iter_length_batches(rows: Sequence[Sequence[int]], batch_size: int) -> Iterator[list[int]]:
    """Yield the indices of `rows`, shortest first, in batches of `batch_size`."""
    order = np.argsort([len(row) for row in rows], kind="stable").tolist()
    for start in range(0, len(order), batch_size):
        yield order[start : start + batch_size]


def write_references(
    source: str, sources: list[str], targets: list[str], out: str
) -> dict[str, float]:
    """Save to `out` the token ids and float32 logits of the checkpoint `source`.

    Each pair of `sources` and `targets` runs in a batch of its own.
    """
    import torch
    from torch_device import DEVICE
    from torch_text import load_pretrained

    tokenizer, model = load_pretrained(source, "ForSeq2SeqLM", dtype=torch.float32)
    tensors = {}
    for index, (source_text, target_text) in enumerate(zip(sources, targets, strict=True)):
        inputs = tokenizer(source_text, text_target=target_text, return_tensors="pt").to(DEVICE)
        with torch.inference_mode():
            tensors[f"logits{index}"] = model.eval()(**inputs).logits[0]
        tensors[f"source{index}"] = inputs.input_ids[0]
        tensors[f"target{index}"] = inputs.labels[0]
    np.savez(out, **{name: tensor.cpu().numpy() for name, tensor in tensors.items()})
    return {}


def translate_with_transformers(
    source: str, texts: str, prefix: str, beam: int, out: str, dtype: str
) -> dict[str, float]:
    """Translate the lines of the file `texts` to `out`, in batches of similar length.

    `dtype` is the name of a PyTorch dtype, or "fastest".
    """
    import torch
    from torch_device import DEVICE, FASTEST_DTYPE
    from torch_text import load_pretrained

    torch_dtype = FASTEST_DTYPE if dtype == "fastest" else getattr(torch, dtype)
    tokenizer, model = load_pretrained(source, "ForSeq2SeqLM", dtype=torch_dtype)
    lines = [f"{prefix} {line}" for line in read_lines(texts)]
    translations = {}
    for indices in iter_length_batches(tokenizer(lines).input_ids, DECODING_BATCH_SIZE // beam):
        batch = [lines[index] for index in indices]
        inputs = tokenizer(batch, padding=True, return_tensors="pt").to(DEVICE)
        max_new_tokens = 3 * inputs.input_ids.shape[1] + 10
        token_ids = model.generate(
            **inputs, num_beams=beam, max_new_tokens=max_new_tokens, early_stopping=beam > 1
        )
        decoded = tokenizer.batch_decode(token_ids, skip_special_tokens=True)
        translations.update(zip(indices, decoded, strict=True))
    Path(out).write_text("".join(f"{translations[i]}\n" for i in range(len(lines))), "utf-8")
    return {}


def convert_to_ctranslate2(source: str, out: str) -> dict[str, float]:
    """Convert the checkpoint `source`, and save it with its tokenizer in the directory `out`."""
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer

    TransformersConverter(source).convert(out)
    AutoTokenizer.from_pretrained(source).save_pretrained(out)
    return {}


def translate_with_ctranslate2(
    source: str, texts: str, prefix: str, beam: int, out: str, dtype: str
) -> dict[str, float]:
    """Translate the lines of the file `texts` to `out`, with a worker for each core.

    `source` is the output of `convert_to_ctranslate2`, and `dtype` its compute type.
    """
    # ctranslate2 imports these if it can, which would slow its start-up.
    sys.modules["torch"] = sys.modules["transformers"] = None
    from ctranslate2 import Translator
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{source}/tokenizer.json")
    worker_count = os.process_cpu_count() or 1
    model = Translator(source, compute_type=dtype, inter_threads=worker_count, intra_threads=1)
    tokens = [tokenizer.encode(f"{prefix} {line}").tokens for line in read_lines(texts)]
    results = model.translate_batch(tokens, beam_size=beam, max_batch_size=32)
    id_rows = (list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in results)
    Path(out).write_text("".join(f"{tokenizer.decode(ids)}\n" for ids in id_rows), "utf-8")
    return {}


def sample_epoch_batches(
    lengths: np.ndarray, tokens_per_batch: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return shuffled batches of pairs of similar length, of about `tokens_per_batch` targets.

    `lengths` has a row for the sources and a row for the targets.
    """
    source_lengths, target_lengths = lengths
    order = np.lexsort((rng.random(len(source_lengths)), source_lengths, target_lengths))
    boundaries = np.diff(target_lengths[order].cumsum() // tokens_per_batch).nonzero()[0] + 1
    batches = np.split(order, boundaries)
    return [batches[index] for index in rng.permutation(len(batches))]


def get_rate_scale(progress: float) -> float:
    """Return a linear warmup over the first tenth of `progress`, and then a cosine decay."""
    return min(progress / 0.1, 0.5 + 0.5 * np.cos(np.pi * max(0, progress - 0.1) / 0.9))


def train_transformer(
    files: list[str], vocabulary: str | None, settings: dict[str, Any], seed: int
) -> dict[str, list[tuple[float, float]]]:
    """Return the seconds since start-up and the greedy validation BLEU after each epoch.

    Args:
        files: The training sources and targets, and then the validation sources and targets.
        vocabulary: A tokenizer.json. Without one, BPE is learned from the training files.
        settings: Exemplax's settings, by name.
        seed: The seed of the weights, dropout and batches.
    """
    import torch
    from sacrebleu import corpus_bleu
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from torch_device import autocast
    from torch_text import pad_rows
    from torch_transformer import END_TOKEN, PADDING_ID, Transformer

    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    if vocabulary:
        tokenizer = Tokenizer.from_file(vocabulary)
    else:
        tokenizer = ByteLevelBPETokenizer(add_prefix_space=True)
        tokenizer.train(
            files[:2], settings["vocabulary_size"], show_progress=False, special_tokens=["<start>"]
        )
    end_id = tokenizer.token_to_id(END_TOKEN)
    sources, targets, valid_sources = (
        [[*encoding.ids, end_id] for encoding in tokenizer.encode_batch(read_lines(path))]
        for path in files[:3]
    )
    references = read_lines(files[3])
    model = Transformer(tokenizer.get_vocab_size(), settings, np.concatenate(targets))
    averaged_model = torch.optim.swa_utils.AveragedModel(model).module.eval()
    lengths = np.array([list(map(len, sources)), list(map(len, targets))])
    epochs = [
        sample_epoch_batches(lengths, settings["batch_size"], rng)
        for _ in range(settings["epochs"])
    ]
    step_count = sum(map(len, epochs))
    optimizers = model.create_optimizers(settings)

    def gather_rows(rows: list[list[int]], indices: Sequence[int]) -> torch.Tensor:
        return pad_rows([rows[index] for index in indices], PADDING_ID)

    def run_step(step: int, indices: np.ndarray) -> None:
        with autocast(tuned=True):
            loss = model.compute_loss(gather_rows(sources, indices), gather_rows(targets, indices))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        learning_rate = float(settings["learning_rate"] * get_rate_scale(step / (step_count + 1)))
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()
        decay = min(settings["weight_average"], step / (9 + step))
        with torch.no_grad():
            torch._foreach_lerp_(
                list(averaged_model.parameters()), list(model.parameters()), 1 - decay
            )

    def compute_validation_bleu() -> float:
        translations = [""] * len(valid_sources)
        for indices in iter_length_batches(valid_sources, DECODING_BATCH_SIZE):
            with autocast(tuned=True):
                rows = averaged_model.decode_greedily(gather_rows(valid_sources, indices), end_id)
            for index, text in zip(indices, tokenizer.decode_batch(rows), strict=True):
                translations[index] = text.strip()
        return corpus_bleu(translations, [references]).score

    step = 0
    curve = []
    for batches in epochs:
        for indices in batches:
            step += 1
            run_step(step, indices)
        bleu = compute_validation_bleu()
        curve.append((time.perf_counter() - START_TIME, bleu))
        print(curve[-1], file=sys.stderr, flush=True)
    return {"curve": curve}
