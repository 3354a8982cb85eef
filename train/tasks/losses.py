"""Cross-entropy losses for training steps, which a custom loss function can replace."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from ..common.errors import ExemplaxError
from ..config.settings import Settings
from ..metrics.targets import SINGLE_LABEL, TargetEncoding

if TYPE_CHECKING:
    import numpy as np

    from ...models.layers.vocabulary import Softmax

type ClassValues = Float[Array | np.ndarray, "*examples classes"]
type LossFunction = Callable[[Float[Array, "rows classes"], ClassValues], Float[Array, "rows"]]


def compute_example_losses(
    logits: Float[Array, "*examples classes"],
    targets: ClassValues,
    encoding: TargetEncoding,
    custom_loss: LossFunction | None = None,
) -> Float[Array, "*examples"]:
    """Return the loss of each example, in float32.

    Args:
        logits: The model's outputs.
        targets: The target probabilities.
        encoding: Selects softmax or sigmoid cross-entropy.
        own: A custom loss to use instead. It receives matrices with one row for each example.
    """
    logits = logits.astype(jnp.float32)
    if custom_loss:
        rows = logits.reshape(-1, logits.shape[-1])
        losses = custom_loss(rows, targets.reshape(rows.shape))
        if jnp.shape(losses) != rows.shape[:1]:
            raise ExemplaxError(
                f"loss must return one value for each row of the logits and target probabilities, "
                f"whose shape is {rows.shape}; got shape {jnp.shape(losses)}."
            )
        return losses.reshape(logits.shape[:-1])
    # Optax's versions have stable gradients, whereas those of `encoding` also run in NumPy.
    if encoding.is_multi_label:
        return optax.sigmoid_binary_cross_entropy(logits, targets).sum(-1)
    return jnp.asarray(optax.softmax_cross_entropy(logits, targets))


def compute_token_losses(
    softmax: Softmax,
    features: Float[Array, "*tokens dim"],
    targets: Int[Array | np.ndarray, "*tokens"],
    settings: Settings,
) -> Float[Array, "*tokens"]:
    """Return the loss of each token in `targets`, and 0 where it is -1.

    `softmax` maps `features` to logits. `settings` gives the label smoothing and any custom loss.
    """
    smoothing = settings.label_smoothing or 0.0
    if not settings.own.loss:
        return softmax.compute_losses(features, targets, smoothing)
    logits = softmax(features)
    probabilities = SINGLE_LABEL.smooth_targets(targets.clip(0), logits.shape[-1], smoothing, jnp)
    losses = compute_example_losses(logits, probabilities, SINGLE_LABEL, settings.own.loss)
    return losses * (targets >= 0)
