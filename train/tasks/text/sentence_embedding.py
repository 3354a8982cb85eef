"""A text's vector as `SentenceTransformer.encode` computes it: pooling, Dense and Normalize."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ....models.layers.packing import Packed, PerText
from ....models.text.encoder import Encoder
from ...storage.sentence_options import DenseWeights, PoolingMode, SentenceEmbedding

_ACTIVATIONS = {
    "dense-identity": lambda vector: vector,
    "dense-tanh": np.tanh,
    "dense-relu": lambda vector: vector.clip(0),
}


def pool_tokens(
    modes: tuple[PoolingMode, ...], first_position: int, module: Encoder, packed: Packed
) -> PerText:
    """Return the output of `module` for each text in `packed`, pooled by each of `modes`.

    Tokens before `first_position` are attended to, but are not pooled.
    """
    tokens = module.encode_tokens(packed).astype(jnp.float32)
    positions = jnp.asarray(packed.positions)
    ranks = positions[..., None] + 1.0

    def select_tokens(mask: jnp.ndarray) -> Packed:
        return packed._replace(segment_ids=jnp.where(mask, packed.segment_ids, -1))

    included = select_tokens(positions >= first_position)

    def pool_mode(mode: PoolingMode) -> PerText:
        match mode:
            case "cls":
                return select_tokens(positions == first_position).mean(tokens)
            case "lasttoken":
                return select_tokens(~packed.has_neighbor(1)).mean(tokens)
            case "max":
                return included.max(tokens)
            case "mean":
                return included.mean(tokens)
            case "mean_sqrt_len_tokens":
                return included.mean(tokens) * jnp.sqrt(included.max(ranks - first_position))
            case "weightedmean":
                return included.mean(tokens * ranks) / included.mean(ranks).clip(1)

    return jnp.concatenate([pool_mode(mode) for mode in modes], -1)


def transform_vector(
    vector: Float[np.ndarray, "pooled_features"], options: SentenceEmbedding, weights: DenseWeights
) -> Float[np.ndarray, "features"]:
    """Return `vector` after the transforms of `options`, with the Dense `weights`, truncated."""
    for index, transform in enumerate(options.transforms):
        if transform == "normalize":
            vector = vector / max(float(np.linalg.norm(vector)), 1e-12)
        else:
            vector = weights[f"{index}.weight"] @ vector + weights[f"{index}.bias"]
            vector = _ACTIVATIONS[transform](vector)
    return vector[: options.truncate_dim]
