"""Target encodings: how labels become arrays, and how logits are scored against them and decoded.

Training, evaluation and prediction ask the encoding, and never test which one they have.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int

from ..data.examples import Example
from ..data.labels import Targets, encode_example_targets

if TYPE_CHECKING:
    from jaxtyping import Array

type Logits = Float[np.ndarray, "*examples classes"]
type Probabilities = Float[np.ndarray, "*examples classes"]
type ClassMask = Bool[np.ndarray, "examples classes"]
type Labels = Int[np.ndarray, "examples"]


class DecodedLabels(NamedTuple):
    class_indices: list[int]
    probability: float  # that exactly these classes are correct
    class_probabilities: Float[np.ndarray, "classes"]


class Outcomes(NamedTuple):
    """Predictions compared with targets. The classes past the last logit are unknown ones."""

    is_correct: Bool[np.ndarray, "examples"]
    has_unknown_label: Bool[np.ndarray, "examples"]
    target_counts: Int[np.ndarray, "names"]
    predicted_counts: Int[np.ndarray, "names"]
    true_positive_counts: Int[np.ndarray, "names"]
    majority_count: int  # of the most frequent target
    specific_metrics: dict[str, float]  # those that only this encoding defines


class Forecasts(NamedTuple):
    """The predicted probabilities of binary events and their outcomes, for calibration."""

    probabilities: Float[np.ndarray, "events"]
    outcomes: Bool[np.ndarray, "events"]


class TargetEncoding(ABC):
    """The arithmetic that depends on how many labels an example can have.

    A method that takes `xp` also runs in traced code, with `jax.numpy` as that array namespace.
    """

    is_multi_label: bool

    def encode_targets(
        self, examples: Sequence[Example], classes: Sequence[str]
    ) -> tuple[Targets, list[str]]:
        """Return the targets of `examples`, and `classes` followed by any labels that it lacks."""
        return encode_example_targets(examples, classes, is_multi_label=self.is_multi_label)

    @abstractmethod
    def to_matrix(self, targets: Targets, class_count: int, xp: ModuleType = np) -> Probabilities:
        """Return `targets` as float32 ones and zeros, for the first `class_count` classes."""

    @abstractmethod
    def get_outcome_count(self, class_count: int) -> int:
        """Return the number of outcomes over which each probability is normalized."""

    @abstractmethod
    def compute_probabilities(self, logits: Logits, xp: ModuleType = np) -> Probabilities:
        """Return the probability of each class under `logits`."""

    @abstractmethod
    def compute_loss(
        self, logits: Logits, target_matrix: Probabilities, xp: ModuleType = np
    ) -> Float[np.ndarray, "*examples"]:
        """Return each example's cross-entropy with the probabilities in `target_matrix`."""

    @abstractmethod
    def find_scorable(self, targets: Targets, class_count: int) -> Bool[np.ndarray, "examples"]:
        """Return which examples have a loss under a model of `class_count` classes."""

    @abstractmethod
    def compare_predictions(self, logits: Logits, targets: Targets, name_count: int) -> Outcomes:
        """Compare the predictions from `logits` with `targets`, which have `name_count` labels."""

    @abstractmethod
    def compute_forecasts(self, logits: Logits, targets: Targets) -> Forecasts:
        """Return the probabilities from `logits` that are calibrated against `targets`."""

    @abstractmethod
    def find_predicted_classes(self, probabilities: Probabilities) -> ClassMask:
        """Return which classes each row of `probabilities` predicts."""

    @abstractmethod
    def compute_residuals(
        self, probabilities: Probabilities, is_target: ClassMask
    ) -> Float[np.ndarray, "examples"]:
        """Return how far each row of `probabilities` is from `is_target`, from 0 to 1."""

    @abstractmethod
    def list_confusion_pairs(self, logits: Logits, targets: Targets) -> Int[np.ndarray, "pairs 2"]:
        """Return each example's (label, predicted class), or no rows if those are not defined."""

    @abstractmethod
    def decode_target(self, target: np.ndarray) -> list[int]:
        """Return the class indices of one example's `target`."""

    @abstractmethod
    def decode_prediction(self, logits: Float[np.ndarray, "classes"]) -> DecodedLabels:
        """Return the classes that the calibrated `logits` of one example predict."""

    def smooth_targets(
        self, targets: Targets | Array, class_count: int, smoothing: float, xp: ModuleType = np
    ) -> Probabilities:
        """Return `targets` as probabilities, with `smoothing` of their mass spread uniformly."""
        matrix = self.to_matrix(cast(Targets, targets), class_count, xp)
        return matrix + smoothing * (1 / self.get_outcome_count(class_count) - matrix)


class SingleLabel(TargetEncoding):
    """One class for each example. A target is a class index, and probabilities are a softmax."""

    is_multi_label = False

    def to_matrix(self, targets: Targets, class_count: int, xp: ModuleType = np) -> Probabilities:
        return (targets[..., None] == xp.arange(class_count)).astype(np.float32)

    def get_outcome_count(self, class_count: int) -> int:
        return class_count

    def compute_probabilities(self, logits: Logits, xp: ModuleType = np) -> Probabilities:
        return xp.exp(_log_softmax(logits, xp))

    def compute_loss(
        self, logits: Logits, target_matrix: Probabilities, xp: ModuleType = np
    ) -> Float[np.ndarray, "*examples"]:
        return -(target_matrix * _log_softmax(logits, xp)).sum(-1)

    def find_scorable(self, targets: Targets, class_count: int) -> Bool[np.ndarray, "examples"]:
        return targets < class_count

    def compare_predictions(self, logits: Logits, targets: Targets, name_count: int) -> Outcomes:
        predicted = logits.argmax(-1)
        is_correct = predicted == targets
        is_known = self.find_scorable(targets, logits.shape[1])
        target_counts = np.bincount(targets, minlength=name_count)
        target_ranks = (logits[is_known] > logits[is_known, targets[is_known], None]).sum(-1)
        return Outcomes(
            is_correct=is_correct,
            has_unknown_label=~is_known,
            target_counts=target_counts,
            predicted_counts=np.bincount(predicted, minlength=name_count),
            true_positive_counts=np.bincount(targets[is_correct], minlength=name_count),
            majority_count=int(target_counts.max()),
            specific_metrics={"top5": float((target_ranks < 5).sum() / len(targets))},
        )

    def compute_forecasts(self, logits: Logits, targets: Targets) -> Forecasts:
        confidences = self.compute_probabilities(logits.astype(np.float64)).max(-1)
        return Forecasts(confidences, logits.argmax(-1) == targets)

    def find_predicted_classes(self, probabilities: Probabilities) -> ClassMask:
        return probabilities.argmax(1)[:, None] == np.arange(probabilities.shape[1])

    def compute_residuals(
        self, probabilities: Probabilities, is_target: ClassMask
    ) -> Float[np.ndarray, "examples"]:
        return 1 - (probabilities * is_target).sum(1)

    def list_confusion_pairs(self, logits: Logits, targets: Targets) -> Int[np.ndarray, "pairs 2"]:
        return np.column_stack([targets, logits.argmax(1)])

    def decode_target(self, target: np.ndarray) -> list[int]:
        return [int(target)]

    def decode_prediction(self, logits: Float[np.ndarray, "classes"]) -> DecodedLabels:
        probabilities = self.compute_probabilities(logits)
        return DecodedLabels([int(logits.argmax())], float(probabilities.max()), probabilities)


class MultiLabel(TargetEncoding):
    """Any number of classes. A target is a row of booleans, and each class has a sigmoid."""

    is_multi_label = True

    def to_matrix(self, targets: Targets, class_count: int, xp: ModuleType = np) -> Probabilities:
        return targets[..., :class_count].astype(np.float32)

    def get_outcome_count(self, class_count: int) -> int:
        return 2

    def compute_probabilities(self, logits: Logits, xp: ModuleType = np) -> Probabilities:
        return xp.exp(-xp.logaddexp(0, -logits))

    def compute_loss(
        self, logits: Logits, target_matrix: Probabilities, xp: ModuleType = np
    ) -> Float[np.ndarray, "*examples"]:
        return (xp.logaddexp(0, logits) - target_matrix * logits).sum(-1)

    def find_scorable(self, targets: Targets, class_count: int) -> Bool[np.ndarray, "examples"]:
        return np.ones(len(targets), bool)

    def compare_predictions(self, logits: Logits, targets: Targets, name_count: int) -> Outcomes:
        class_count = logits.shape[1]
        predicted = np.pad(logits > 0, [(0, 0), (0, name_count - class_count)])
        true_positives = targets & predicted
        micro_f1 = 2 * true_positives.sum() / max(targets.sum() + predicted.sum(), 1)
        return Outcomes(
            is_correct=(predicted == targets).all(1),
            has_unknown_label=targets[:, class_count:].any(1),
            target_counts=targets.sum(0),
            predicted_counts=predicted.sum(0),
            true_positive_counts=true_positives.sum(0),
            majority_count=int(np.unique(targets, axis=0, return_counts=True)[1].max()),
            specific_metrics={
                "micro_f1": float(micro_f1),
                "mean_average_precision": _compute_mean_average_precision(logits, targets),
            },
        )

    def compute_forecasts(self, logits: Logits, targets: Targets) -> Forecasts:
        probabilities = self.compute_probabilities(logits.astype(np.float64))
        return Forecasts(probabilities.ravel(), targets[:, : logits.shape[1]].ravel())

    def find_predicted_classes(self, probabilities: Probabilities) -> ClassMask:
        return probabilities > 0.5

    def compute_residuals(
        self, probabilities: Probabilities, is_target: ClassMask
    ) -> Float[np.ndarray, "examples"]:
        return np.where(is_target, 1 - probabilities, probabilities).max(1)

    def list_confusion_pairs(self, logits: Logits, targets: Targets) -> Int[np.ndarray, "pairs 2"]:
        return np.zeros((0, 2), int)

    def decode_target(self, target: np.ndarray) -> list[int]:
        return np.flatnonzero(target).tolist()

    def decode_prediction(self, logits: Float[np.ndarray, "classes"]) -> DecodedLabels:
        probabilities = self.compute_probabilities(logits)
        probability = float(np.maximum(probabilities, 1 - probabilities).prod())
        return DecodedLabels(np.flatnonzero(logits > 0).tolist(), probability, probabilities)


SINGLE_LABEL = SingleLabel()
MULTI_LABEL = MultiLabel()


def get_target_encoding(label_separator: str) -> TargetEncoding:
    """Return the encoding of a model whose card has this `label_separator`."""
    return MULTI_LABEL if label_separator else SINGLE_LABEL


def infer_target_encoding(targets: Targets) -> TargetEncoding:
    """Return the encoding that produced `targets`, which have one leading axis of examples."""
    return MULTI_LABEL if targets.ndim == 2 else SINGLE_LABEL


def _log_softmax(logits: Logits, xp: ModuleType) -> Logits:
    """SciPy's version is slow to import and cannot be traced."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


def _compute_mean_average_precision(
    logits: Logits, targets: Bool[np.ndarray, "examples names"]
) -> float:
    """Return the mean over the classes that occur. One that the model lacks scores 0."""
    from sklearn.metrics import average_precision_score

    present_classes = np.flatnonzero(targets.any(0))
    known_classes = present_classes[present_classes < logits.shape[1]]
    total = sum(
        float(average_precision_score(targets[:, index], logits[:, index]))
        for index in known_classes
    )
    return total / max(len(present_classes), 1)
