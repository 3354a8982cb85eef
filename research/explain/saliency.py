"""Which regions of an image drive its class: Grad-CAM, occlusion and a ViT's attention."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ...models.vision.simple_vit import SimpleViT
from ...models.vision.staged import StagedClassifier
from ...train.data.images.decode import Pixels
from ...train.tasks.images.predictor import ImageClassifier, normalize_pixels
from .hooks import add_output_hook, compile_with_module, record_attention_weights

type SaliencyMap = Float[np.ndarray, "rows columns"]


def create_input_batch(
    model: ImageClassifier, pixels: Pixels | Array
) -> Float[Array, "1 height width 3"]:
    """Return the crop `pixels` as a normalized float32 batch of one image for `model`."""
    return normalize_pixels(jnp.asarray(pixels)[None], model.card.preprocessing, jnp.float32)


def list_spatial_stages(model: ImageClassifier) -> list[str]:
    """Return the stages of `model` whose feature maps are larger than 1 x 1."""
    sides = model.module.get_stage_sizes(model.card.preprocessing.size)
    return [name for name in model.stages if sides[name] > 1]


def compile_grad_cam(model: ImageClassifier, layer: str) -> Callable[[Pixels, int], SaliencyMap]:
    """Return a function from a crop and a class index to its Grad-CAM at the stage `layer`.

    That is relu(sum over the feature maps A of mean(d logit / d A) * A) (Selvaraju et al., 2017).
    """

    def compute_saliency(module: StagedClassifier, pixels: Array, label: Array) -> Array:
        images = create_input_batch(model, pixels)

        def compute_logit(perturbation: Array) -> tuple[Array, Array]:
            recorded = []

            def record_and_perturb(maps: Array) -> Array:
                recorded.append(maps)
                return maps + perturbation

            hooked = nnx.clone(module)
            add_output_hook(hooked, layer, record_and_perturb)
            logit = hooked(images)[0, label]
            return logit, recorded[0]

        # The gradient for a perturbation that all positions share is the sum over the positions.
        perturbation = jnp.zeros(model.get_embedding_width(layer))
        gradient, maps = jax.grad(compute_logit, has_aux=True)(perturbation)
        return jax.nn.relu((maps[0] * gradient).sum(-1)) / maps[0, ..., 0].size

    compiled = compile_with_module(compute_saliency, model.module, model.runtime)
    return lambda pixels, label: _reshape_to_grid(compiled(pixels, np.int32(label)))


def compute_occlusion(
    model: ImageClassifier, pixels: Pixels, label: int, window: int, stride: int
) -> SaliencyMap:
    """Return each pixel's mean drop in the logit when it is occluded (Zeiler and Fergus, 2014).

    Args:
        model: The classifier.
        pixels: A square crop.
        label: The index of the class.
        window: The side of the occluding square, which has the model's mean color.
        stride: The distance between the positions of that square.
    """
    starts = range(0, len(pixels) - window + stride, stride)
    squares = [np.s_[y : y + window, x : x + window] for y, x in product(starts, starts)]
    mean_color = np.rint(255 * np.array(model.card.preprocessing.mean)).astype(np.uint8)

    def iter_images() -> Iterator[Pixels]:
        yield pixels
        for square in squares:
            occluded = pixels.copy()
            occluded[square] = mean_color
            yield occluded

    original_logit, *occluded_logits = np.concatenate(
        [batch["logits"][:, label] for batch in model.iter_outputs(iter_images())]
    )
    totals = np.zeros(pixels.shape[:2])
    counts = np.zeros(pixels.shape[:2])
    for square, logit in zip(squares, occluded_logits, strict=True):
        totals[square] += original_logit - logit
        counts[square] += 1
    return totals / counts


def compile_class_attention(
    model: ImageClassifier,
) -> Callable[[Pixels], Float[np.ndarray, "layers heads rows columns"]]:
    """Return a function from a crop to the attention of the class token of `model` on each patch.

    For a ViT without a class token, it is the mean over the query patches.
    """

    def compute_attention(module: StagedClassifier, pixels: Array) -> Array:
        forward = partial(module.activations, create_input_batch(model, pixels))
        weights = record_attention_weights(module, forward)
        return weights.mean(2) if isinstance(module, SimpleViT) else weights[:, :, 0]

    compiled = compile_with_module(compute_attention, model.module, model.runtime)
    return lambda pixels: np.array(
        [[_reshape_to_grid(head) for head in layer] for layer in compiled(pixels)]
    )


def _reshape_to_grid(values: np.ndarray) -> SaliencyMap:
    """A ViT's tokens are its class token, if it has one, and then its patches, row by row."""
    if values.ndim == 2:
        return values
    side = math.isqrt(len(values))
    return values[-(side**2) :].reshape(side, side)
