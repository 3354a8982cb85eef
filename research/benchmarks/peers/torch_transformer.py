# pyright: reportMissingImports=false
"""Exemplax's translation Transformer in PyTorch, with cached decoding."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_device import DEVICE

PADDING_ID = -1
START_ID = 0
END_TOKEN = "\u010a"  # a line feed in byte-level BPE
MAX_POSITIONS = 1024

torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # this applies to a CPU too


def compute_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Return (batch, length, features). `options` are those of `scaled_dot_product_attention`."""
    # On a CPU, the fused kernel's backward pass in bfloat16 would triple the time of a step.
    with sdpa_kernel(SDPBackend.MATH) if DEVICE == "cpu" else nullcontext():
        outputs = functional.scaled_dot_product_attention(query, key, value, **options)
    return outputs.transpose(1, 2).flatten(2)


class Block(nn.Module):
    """A pre-norm block. With `is_decoder`, it also has cross-attention."""

    def __init__(self, settings: dict[str, Any], is_decoder: bool) -> None:
        super().__init__()
        dim, hidden = settings["dim"], settings["hidden"]
        self.head_count = settings["heads"]
        self.dropout = nn.Dropout(settings["dropout"])
        self.attention_norm = nn.LayerNorm(dim)
        self.mlp_norm = nn.LayerNorm(dim)
        if is_decoder:
            self.cross_norm = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.Linear(dim, hidden), nn.ReLU(True), nn.Linear(hidden, dim))
        if is_decoder:
            self.cross_query = nn.Linear(dim, dim)
            self.cross_key_value = nn.Linear(dim, 2 * dim)
            self.cross_out = nn.Linear(dim, dim)

    def split_heads(self, x: Tensor, projection_count: int) -> Tensor:
        """Return `x` as (projection_count, batch, heads, length, head_features)."""
        return x.unflatten(2, (projection_count, self.head_count, -1)).permute(2, 0, 3, 1, 4)

    def forward(
        self,
        x: Tensor,
        source_mask: Tensor,
        memory: Tensor | None = None,
        cache: list[Tensor] | None = None,
    ) -> Tensor:
        """`memory` has the source's keys and values. `cache` has earlier ones, and is updated."""
        query, key, value = self.split_heads(self.qkv(self.attention_norm(x)), 3)
        if cache is not None:
            if cache:
                key = torch.cat([cache[0], key], 2)
                value = torch.cat([cache[1], value], 2)
            cache[:] = key, value
        if memory is None:
            attended = compute_attention(query, key, value, attn_mask=source_mask)
        else:
            attended = compute_attention(query, key, value, is_causal=cache is None)
        x = x + self.dropout(self.out(attended))
        if memory is not None:
            (query,) = self.split_heads(self.cross_query(self.cross_norm(x)), 1)
            key, value = memory
            attended = compute_attention(query, key, value, attn_mask=source_mask)
            x = x + self.dropout(self.cross_out(attended))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class Transformer(nn.Module):
    """An encoder and a decoder whose inputs and outputs share one embedding table.

    Args:
        vocabulary_size: The number of tokens.
        settings: Exemplax's settings, by name.
        target_ids: All target tokens, whose log frequencies initialize the output bias.
    """

    def __init__(
        self, vocabulary_size: int, settings: dict[str, Any], target_ids: np.ndarray
    ) -> None:
        super().__init__()
        dim, layer_count = settings["dim"], settings["layers"]
        self.label_smoothing = settings["label_smoothing"]
        self.encoder = nn.ModuleList(Block(settings, is_decoder=False) for _ in range(layer_count))
        self.decoder = nn.ModuleList(Block(settings, is_decoder=True) for _ in range(layer_count))
        self.encoder_norm = nn.LayerNorm(dim)
        self.decoder_norm = nn.LayerNorm(dim)
        self.dropout = nn.Dropout(settings["dropout"])
        self.embedding = nn.Parameter(torch.randn(vocabulary_size, dim) * dim**-0.5)
        counts = 1 + np.bincount(target_ids, minlength=vocabulary_size)
        self.bias = nn.Parameter(torch.tensor(np.log(counts / counts.mean()), dtype=torch.float32))
        angles = torch.arange(MAX_POSITIONS)[:, None] * 1e4 ** (-torch.arange(0, dim, 2) / dim)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], 2).flatten(1))
        self.to(DEVICE)

    def create_optimizers(self, settings: dict[str, Any]) -> list[torch.optim.Optimizer]:
        """Return AdamW without decay for all but the kernels, and the optimizer for the kernels."""
        kernels = [layer.weight for layer in self.modules() if isinstance(layer, nn.Linear)]
        kernel_ids = set(map(id, kernels))
        others = [parameter for parameter in self.parameters() if id(parameter) not in kernel_ids]
        weight_decay = settings["weight_decay"]
        if settings["optimizer"] == "muon":
            kernel_optimizer = torch.optim.Muon(
                kernels, weight_decay=weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw"
            )
        else:
            kernel_optimizer = torch.optim.AdamW(
                kernels, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True
            )
        return [torch.optim.AdamW(others, weight_decay=0, fused=True), kernel_optimizer]

    def embed_tokens(self, tokens: Tensor, first_position: int = 0) -> Tensor:
        x = functional.embedding(tokens.clip(0), self.embedding) * self.embedding.shape[1] ** 0.5
        return self.dropout(x + self.positions[first_position : first_position + tokens.shape[1]])

    def encode_source(self, source: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the padding mask of `source`, and its keys and values for each decoder block."""
        x = self.embed_tokens(source)
        mask = (source != PADDING_ID)[:, None, None]
        for block in self.encoder:
            x = block(x, mask)
        x = self.encoder_norm(x)
        return mask, [block.split_heads(block.cross_key_value(x), 2) for block in self.decoder]

    def compute_logits(self, x: Tensor) -> Tensor:
        return functional.linear(self.decoder_norm(x), self.embedding, self.bias)

    def compute_loss(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the mean cross-entropy of the tokens of `target`, given `source`."""
        mask, memories = self.encode_source(source)
        x = self.embed_tokens(functional.pad(target[:, :-1], (1, 0), value=START_ID))
        for block, memory in zip(self.decoder, memories, strict=True):
            x = block(x, mask, memory)
        is_token = target != PADDING_ID
        return functional.cross_entropy(
            self.compute_logits(x[is_token]), target[is_token], label_smoothing=self.label_smoothing
        )

    @torch.no_grad()
    def decode_greedily(self, source: Tensor, end_id: int) -> list[list[int]]:
        """Return the translation of each row of `source`, without its start and end tokens."""
        mask, memories = self.encode_source(source)
        caches = [[] for _ in self.decoder]
        tokens = torch.full((len(source), 1), START_ID, device=source.device)
        max_length = 1.5 * source.shape[1] + 5
        while tokens.shape[1] < max_length and not (tokens == end_id).any(1).all():
            x = self.embed_tokens(tokens[:, -1:], tokens.shape[1] - 1)
            for block, memory, cache in zip(self.decoder, memories, caches, strict=True):
                x = block(x, mask, memory, cache)
            tokens = torch.cat([tokens, self.compute_logits(x).argmax(2)], 1)
        return [row[1 : row.index(end_id) if end_id in row else None] for row in tokens.tolist()]
