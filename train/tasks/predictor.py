"""The interface of a loaded model, which the command line and Python both use."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, ClassVar

from ..common.errors import UnsupportedOperationError
from ..common.files import wrap_scalar

if TYPE_CHECKING:  # `--help` imports this module
    import numpy as np
    from jaxtyping import Float

    from ..engine.checkpoints import CheckpointContents
    from ..metrics import Metrics
    from ..metrics.prediction import Embedding

# Paths, strings, images, arrays, tables or lists of them. Each predictor says which it reads.
type RawInputs = Any

PREVIEW_COUNT = 1000  # inputs from each file
TEXT_READING_KEYS = ("text_column", "data_format", "encoding")


class InputStream[Input]:
    """Inputs that are read as they are iterated, which can be done once.

    Args:
        *groups: The inputs of each file, in order: a list, or an iterator that has read nothing.
    """

    def __init__(self, *groups: Iterable[Input]) -> None:
        self._groups = list(groups)

    def __iter__(self) -> Iterator[Input]:
        return chain.from_iterable(self._groups)

    def get_listed(self) -> list[Input]:
        """Return the inputs of the groups that are lists, without reading any other."""
        return [item for group in self._groups if isinstance(group, list) for item in group]

    def read_preview(self) -> list[Input]:
        """Return enough of each group to show its table's columns. Iteration still yields them."""
        preview = self.get_listed()
        for index, group in enumerate(self._groups):
            if not isinstance(group, list):
                first_items = list(islice(group, PREVIEW_COUNT))  # a short file is then closed
                preview += first_items
                self._groups[index] = chain(first_items, group)
        return preview


class Predictor[Input, Output](ABC):
    """A trained model with its preprocessing, as `load` returns it.

    A subclass overrides what its task provides. The rest raises `UnsupportedOperationError`.

    Attributes:
        description: What kind of model this is, with its article, for error messages.
        reading_keys: The settings that `read_inputs` takes as keywords.
        evaluation_keys: The keywords that `evaluate` takes.
    """

    description: ClassVar[str]
    reading_keys: ClassVar[tuple[str, ...]] = ()
    evaluation_keys: ClassVar[tuple[str, ...]] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes in the order of the logits, or none if this is not a classifier."""
        return ()

    def as_type[P: Predictor](self, predictor_class: type[P]) -> P:
        """Return this model, typed as `predictor_class`. Raises if it is of another kind."""
        if not isinstance(self, predictor_class):
            raise self._create_unsupported_error(f"be used as {predictor_class.description}")
        return self

    def predict(self, inputs: RawInputs, **reading: Any) -> list[Output]:
        """Return one prediction for each of `inputs`, in order.

        Args:
            inputs: One input or many, in memory or in files.
            **reading: Settings in `reading_keys`, such as `encoding`.
        """
        return list(self.iter_predictions(self.read_inputs(inputs, **reading)))

    def embed(
        self, inputs: RawInputs, *, layer: str | None = None, **reading: Any
    ) -> Float[np.ndarray, "inputs features"]:
        """Return one vector for each of `inputs`, in order. An unreadable one gets NaN.

        Args:
            inputs: One input or many, in memory or in files.
            layer: The layer whose activations are pooled, by default the last.
            **reading: Settings in `reading_keys`, such as `encoding`.
        """
        import numpy as np

        embeddings = self.iter_embeddings(self.read_inputs(inputs, **reading), layer)
        vectors = np.array([embedding.vector for embedding in embeddings], np.float32)
        return vectors.reshape(-1, self.get_embedding_width(layer))

    @abstractmethod
    def evaluate(self, *arguments: Any, **options: Any) -> Metrics:
        """Return a flat dictionary of metrics on the data. `options` are `evaluation_keys`."""

    def generate(self, prompt: str = "", *, tokens: int = 50, **sampling: Any) -> str:
        """Return `prompt` and a continuation of up to `tokens` tokens."""
        raise self._create_unsupported_error("generate text")

    def read_inputs(self, inputs: RawInputs, **reading: Any) -> InputStream[Input]:
        """Return `inputs` in the form that `iter_predictions` and `iter_embeddings` take."""
        return InputStream(iter(wrap_scalar(inputs)))

    def iter_predictions(self, inputs: Iterable[Input]) -> Iterator[Output]:
        """Yield one prediction for each of `inputs`, in order."""
        raise self._create_unsupported_error("predict labels")

    def iter_embeddings(self, inputs: Iterable[Input], layer: str | None) -> Iterator[Embedding]:
        """Yield the embedding of each of `inputs` at `layer`, in order."""
        raise self._create_unsupported_error("embed")

    def iter_word_embeddings(
        self, inputs: Iterable[Input], layer: str | None
    ) -> Iterator[list[Embedding]]:
        """Yield, for each of `inputs`, the contextual embedding of each word at `layer`."""
        raise self._create_unsupported_error("embed words in context (--per-word)")

    def get_embedding_width(self, layer: str | None, *, per_word: bool = False) -> int:
        """Return the length of an embedding at `layer`."""
        raise self._create_unsupported_error("embed")

    @abstractmethod
    def get_contents(self) -> CheckpointContents:
        """Return the files and weights of a saved copy, by their names in its directory."""

    def _create_unsupported_error(self, operation: str) -> UnsupportedOperationError:
        return UnsupportedOperationError(
            f"This model is {self.description}, and cannot {operation}. "
            "`exemplax models` lists what each kind is for."
        )
