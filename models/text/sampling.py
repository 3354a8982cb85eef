"""Sampling the next token from its logits."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


@dataclass(frozen=True)
class Sampling:
    """p(token) is proportional to exp(logit / temperature), over the tokens that the filters keep.

    Attributes:
        temperature: The divisor of the logits. With 0, the most probable token is chosen.
        top_k: Keep only this many of the most probable tokens, or all with 0.
        top_p: Keep only the smallest set of the most probable tokens whose probabilities sum to at
            least this. This is nucleus sampling (Holtzman et al., 2020).
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    @partial(jax.jit, static_argnums=0)
    def sample_token(self, key: PRNGKeyArray, logits: Float[Array, "vocabulary"]) -> Int[Array, ""]:
        """Sample one token from `logits` with `key`, by inverting the cumulative distribution."""
        if self.temperature == 0:
            return logits.argmax()
        tokens = jnp.arange(len(logits))
        if self.top_k or self.top_p < 1:
            logits, tokens = jax.lax.top_k(logits, min(self.top_k or len(logits), len(logits)))
        cumulative = jnp.exp((logits - logits.max()) / self.temperature).cumsum()
        nucleus_mass = cumulative[(cumulative >= self.top_p * cumulative[-1]).argmax()]
        return tokens[(cumulative > jax.random.uniform(key) * nucleus_mass).argmax()]
