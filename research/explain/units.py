"""What a network's units (channels) respond to: filters, feature maps, and the deconvnet."""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from ...models.layers.activations import Activation
from ...models.vision.staged import StagedClassifier
from ...train.data.images.decode import Pixels
from ...train.engine.weights import get_weights
from ...train.tasks.images.predictor import ImageClassifier
from .hooks import compile_with_module
from .saliency import create_input_batch

type FeatureMaps = Float[np.ndarray, "rows columns units"]
type Reconstruction = Float[np.ndarray, "height width 3"]

ENERGY_QUANTILES = np.array([0.005, 0.995])


class Peak(NamedTuple):
    """The highest activation of one unit on one image."""

    value: float
    image_index: int
    row: int
    column: int


def get_first_layer_filters(
    model: ImageClassifier,
) -> Float[np.ndarray, "filters size size 3"] | None:
    """Return the kernels of the first convolution or the patch embedding of `model`, if any."""
    weights = get_weights(model.module)
    if "stem.project.kernel" in weights:
        patch_size = model.module.stem.patch
        return np.asarray(weights["stem.project.kernel"]).T.reshape(-1, patch_size, patch_size, 3)
    for kernel in weights.values():
        if kernel.ndim == 4 and kernel.shape[2] == 3:
            return np.asarray(kernel).transpose(3, 0, 1, 2)
    return None


def compile_feature_maps(model: ImageClassifier, layer: str) -> Callable[[Pixels], FeatureMaps]:
    """Return a function from a crop to the output of the stage `layer` of `model`."""

    def compute_maps(module: StagedClassifier, pixels: Array) -> Array:
        return module.activations(create_input_batch(model, pixels))[layer][0]

    return compile_with_module(compute_maps, model.module, model.runtime)


def find_top_peaks(maps_by_image: Iterable[FeatureMaps], peak_count: int) -> list[list[Peak]]:
    """Return, for each unit, its `peak_count` highest peaks in `maps_by_image`, highest first."""
    heaps: list[list[Peak]] = []
    for image_index, maps in enumerate(maps_by_image):
        _, column_count, unit_count = maps.shape
        if not heaps:
            heaps = [[] for _ in range(unit_count)]
        flat = maps.reshape(-1, unit_count)
        maxima = zip(heaps, flat.max(0).tolist(), flat.argmax(0).tolist(), strict=True)
        for heap, value, position in maxima:
            push = heapq.heappush if len(heap) < peak_count else heapq.heappushpop
            push(heap, Peak(value, image_index, *divmod(position, column_count)))
    return [sorted(heap, reverse=True) for heap in heaps]


@jax.custom_vjp
def _deconvnet_relu(x: Array) -> Array:
    return jax.nn.relu(x)


_deconvnet_relu.defvjp(
    lambda x: (jax.nn.relu(x), None), lambda _, cotangent: (jax.nn.relu(cotangent),)
)


class DeconvnetReLU(nnx.Module):
    """A ReLU whose backward pass rectifies the cotangent, instead of masking it by the input."""

    name = "deconvnet-relu"  # a ResNet stem moves an activation named "relu" after its pooling

    def __call__(self, x: Array) -> Array:
        return _deconvnet_relu(x)


def compile_deconvnet(
    model: ImageClassifier, layer: str
) -> Callable[[Pixels, int, int, int], Reconstruction]:
    """Return a function that projects one activation of `layer` back to the pixels.

    It takes a crop, and the activation's row, column and unit. The deconvnet (Zeiler and Fergus,
    2014) uses transposed filters and the pooling switches, as the gradient does. It differs from
    the gradient only in `DeconvnetReLU`.
    """

    def replace_relu[Node](_path: object, node: Node) -> Node | DeconvnetReLU:
        is_relu = isinstance(node, Activation) and node.name == "relu"
        return DeconvnetReLU() if is_relu else node

    def reconstruct_input(module: StagedClassifier, pixels: Array, *position: Array) -> Array:
        module = nnx.recursive_map(replace_relu, module)

        def compute_activation(images: Array) -> Array:
            return module.activations(images)[layer][0][position]

        activation, gradient = jax.value_and_grad(compute_activation)(
            create_input_batch(model, pixels)
        )
        return jnp.abs(activation) * gradient[0]

    compiled = compile_with_module(
        reconstruct_input, model.module, model.runtime, use_tuned_kernels=False
    )
    return lambda pixels, *position: compiled(pixels, *map(np.int32, position))


def find_receptive_field(reconstruction: Reconstruction) -> tuple[slice, slice]:
    """Return the rows and the columns that each hold 99% of the energy of `reconstruction`."""

    def find_interval(energy: np.ndarray) -> slice:
        if not energy.any():
            return slice(None)
        first, last = energy.cumsum().searchsorted(energy.sum() * ENERGY_QUANTILES).tolist()
        return slice(first, last + 1)

    energy = (reconstruction.astype(np.float64) ** 2).sum(2)
    return find_interval(energy.sum(1)), find_interval(energy.sum(0))
