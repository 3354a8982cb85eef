"""A model to train from scratch: a built-in architecture, or the user's class."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float

from ....models import ARCHITECTURES
from ....models.registry import SMALL_IMAGE_SIZE
from ....models.vision.airbench import AirbenchNet, compute_whitening_kernel
from ...common.errors import ExemplaxError
from ...config.custom_functions import compute_code_fingerprint
from ...config.settings import Settings
from ...data.images.dataset import ImageDataset
from ...data.images.decode import Preprocessing
from ...data.partition import ExampleDigests
from ...engine.devices import Runtime
from ...engine.weights import create_initial_weights, get_weights, load_weights
from ...storage.card import import_constructor
from ...storage.image_card import ImageCard
from .predictor import ImageClassifier, normalize_pixels

# The settings that are passed to a model's class. Only the second group changes its weights.
REGULARIZER_KEYS = ("dropout", "stochastic_depth")
STRUCTURE_KEYS = ("activation", "pooling", "widths", "depths", "blur_pool", "initialization")

DEFAULT_IMAGE_SIZE = 224  # of a custom model
MIN_DEFAULT_IMAGE_SIZE = 8
SAMPLE_PIXEL_COUNT = 5000 * 32**2  # for data-dependent initialization
SAMPLE_BATCH_COUNT = 50

type ModelConstructor = Callable[..., nnx.Module]


class NewModel:
    """An architecture whose classes are not yet known.

    Args:
        settings: Gives the model's name, options, image size and seed.
        constructor: The user's class, if one was passed from Python.
        typical_side: The side of the data's images. Small ones are not enlarged by default.
    """

    def __init__(
        self,
        settings: Settings,
        constructor: ModelConstructor | None,
        typical_side: int = SMALL_IMAGE_SIZE,
    ) -> None:
        assert settings.model
        architecture = ARCHITECTURES.get(settings.model)
        family = architecture.family if architecture else settings.model
        default_size = architecture.image_size if architecture else DEFAULT_IMAGE_SIZE
        if typical_side < SMALL_IMAGE_SIZE:
            default_size = min(default_size, max(typical_side, MIN_DEFAULT_IMAGE_SIZE))
        size = settings.image_size or default_size
        resize = size if size < SMALL_IMAGE_SIZE else size * 256 // 224

        self.constructor = constructor or import_constructor(family, trust_code=True)
        options = architecture.get_options(size) if architecture else {}
        options |= get_model_options(settings, self.constructor)
        self.card = ImageCard(family, options, (), Preprocessing(size, resize))
        self._seed = settings.seed
        self._uses_binary_cross_entropy = settings.binary_cross_entropy

    def compute_fingerprint(self) -> str:
        """Return the name of a built-in family, or a digest of a custom model's code."""
        if _is_custom_model(self.card):
            return compute_code_fingerprint(self.constructor)
        return self.card.family

    def initialize(
        self, card: ImageCard, runtime: Runtime, data: ImageDataset | None = None
    ) -> ImageClassifier:
        """Return a randomly initialized model for the classes of `card`, on `runtime`.

        Without `data`, weights that depend on the training images keep their random values.
        """
        abstract_module = create_abstract_module(card, self.constructor, [card.preprocessing.size])
        build_module = partial(card.build_module, constructor=self.constructor)
        weights = create_initial_weights(build_module, self._seed, get_weights(abstract_module))
        if data is not None and isinstance(abstract_module, AirbenchNet):
            weights["stem.kernel"] = compute_whitening_kernel(_iter_sample_batches(data))
        if self._uses_binary_cross_entropy and "head.bias" in weights:
            # Each sigmoid then starts near 1 / class_count.
            bias = weights["head.bias"]
            weights["head.bias"] = np.full(bias.shape, -np.log(len(card.labels)), bias.dtype)
        module = load_weights(abstract_module, weights, card.family)
        return ImageClassifier(card, module, runtime, ExampleDigests())


def get_model_options(settings: Settings, constructor: ModelConstructor) -> dict[str, object]:
    """Return the values in `settings` that are keywords for `constructor`.

    Raises:
        ExemplaxError: If `constructor` lacks such a keyword, or it would change the structure of
            `settings.source`.
    """
    values = {key: getattr(settings, key) for key in (*REGULARIZER_KEYS, *STRUCTURE_KEYS)}
    options = {key: value for key, value in values.items() if value is not None}
    function = constructor.__init__ if isinstance(constructor, type) else constructor
    parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    accepts_any_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    for key, value in options.items():
        if settings.source and key in STRUCTURE_KEYS:
            raise ExemplaxError(
                f"{key} cannot change in a pretrained network; got {value!r}. Remove that setting."
            )
        if key not in parameters and not accepts_any_keyword:
            raise ExemplaxError(
                f"{settings.model or settings.source} has no option {key}; got {value!r}. "
                "Remove that setting."
            )
    return options


def create_abstract_module(
    card: ImageCard, constructor: ModelConstructor, image_sizes: Iterable[int]
) -> nnx.Module:
    """Return the module that `constructor` builds for `card`, with shapes in place of weights.

    Raises:
        ExemplaxError: Unless it returns one logit for each class at each of `image_sizes`.
    """
    try:
        abstract_module = nnx.eval_shape(lambda: card.build_module(nnx.Rngs(0), constructor))
    except (TypeError, ValueError, AttributeError) as error:
        message = f"Cannot build {card.family}: {error}."
        if _is_custom_model(card):
            message += " It must be built as Class(num_classes, rngs=...)."
        raise ExemplaxError(message) from error
    expected_shape = (2, len(card.labels))
    for size in image_sizes:
        images = jax.ShapeDtypeStruct((2, size, size, 3), jnp.float32)
        try:
            shape = nnx.eval_shape(lambda module, x: module(x), abstract_module, images).shape
        except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            raise ExemplaxError(
                f"{card.family} cannot take images of shape {images.shape}: {error}. "
                "Choose another size, as in --set image_size=224."
            ) from error
        if shape != expected_shape:
            raise ExemplaxError(
                f"{card.family} must return logits of shape {expected_shape}; got {shape}."
            )
    return abstract_module


def _is_custom_model(card: ImageCard) -> bool:
    return ":" in card.family  # as in `module:Class`


def _iter_sample_batches(data: ImageDataset) -> Iterator[Float[np.ndarray, "_ size size 3"]]:
    """Yield batches of normalized training images, evenly spaced, and so from every class."""
    preprocessing = data.images.preprocessing
    verified_indices = data.train[data.is_verified[data.train]]
    image_count = max(1, SAMPLE_PIXEL_COUNT // preprocessing.size**2)
    indices = verified_indices[:: math.ceil(len(verified_indices) / image_count)]
    batch_size = math.ceil(image_count / SAMPLE_BATCH_COUNT)
    for crops in batched(data.iter_crops(indices), batch_size, strict=False):
        yield np.asarray(normalize_pixels(np.stack(crops), preprocessing, np.float32))
