"""What a model card records of a sentence-transformers checkpoint."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Transform = Literal["normalize", "dense-identity", "dense-tanh", "dense-relu"]
DenseWeights = dict[str, np.ndarray]  # "N.weight" and "N.bias", for the transform at index N

DENSE_WEIGHTS_FILE = "dense.safetensors"


@dataclass(frozen=True)
class SentenceEmbedding:
    """The options of a sentence-transformers checkpoint that apply to `embed`."""

    pooling_modes: Annotated[
        tuple[PoolingMode, ...], Meta(min_length=1)
    ]  # outputs are concatenated
    transforms: tuple[Transform, ...] = ()
    prompt: str = ""  # prepended to each text
    include_prompt: bool = True  # whether the prompt's tokens are pooled
    truncate_dim: Annotated[int, Meta(gt=0)] | None = None
