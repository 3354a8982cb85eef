"""A classifier's report sections: its errors on the validation data, and its calibration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt8

from ..data.labels import Targets
from ..metrics import Metrics
from ..metrics.calibration import compute_reliability_curve
from ..metrics.formatting import format_class_rows
from ..metrics.targets import ClassMask, Forecasts, Logits, Probabilities, infer_target_encoding
from .charts import Chart, Series
from .page import Block, Gallery, HeatMap, Picture, Section, Table

MAX_CONFUSION_CLASSES = 20
MIN_LABEL_ERROR_CONFIDENCE = 0.9
MAX_SECTION_EXAMPLES = 14
MAX_TEXT_LENGTH = 400  # characters of one example

type ExampleContent = UInt8[np.ndarray, "height width 3"] | str


@dataclass(frozen=True)
class ClassifierPredictions:
    """A classifier's outputs on the validation data.

    Attributes:
        logits: Calibrated logits, one row for each example.
        targets: The encoded labels.
        names: The model's classes, followed by any labels that are unknown to it.
        load_example: Returns the name and the pixels or text of the example at a row index.
    """

    logits: Logits
    targets: Targets
    names: Sequence[str]
    load_example: Callable[[int], tuple[str, ExampleContent]]

    def create_sections(self, metrics: Metrics) -> list[Section]:
        """Return the report's sections. `metrics` are those of these predictions."""
        encoding = infer_target_encoding(self.targets)
        confusion_pairs = encoding.list_confusion_pairs(self.logits, self.targets)
        forecasts = encoding.compute_forecasts(self.logits, self.targets)
        return [
            Section("Confusion matrix", _create_confusion_matrix(confusion_pairs, self.names)),
            Section("Per-class metrics", [_create_class_table(metrics)]),
            Section("Reliability diagram", [_create_reliability_diagram(forecasts)]),
            *self._create_error_sections(),
        ]

    def _create_error_sections(self) -> list[Section]:
        encoding = infer_target_encoding(self.targets)
        probabilities = encoding.compute_probabilities(self.logits)
        is_target = encoding.to_matrix(self.targets, self.logits.shape[1]) > 0
        is_predicted = encoding.find_predicted_classes(probabilities)
        residuals = encoding.compute_residuals(probabilities, is_target)
        errors = np.flatnonzero((is_predicted != is_target).any(1))
        errors = errors[np.argsort(-residuals[errors], kind="stable")]
        is_label_error = _find_label_errors(probabilities, is_predicted, is_target)[errors]
        label_errors, other_errors = errors[is_label_error], errors[~is_label_error]

        def create_blocks(note: str, indices: Int[np.ndarray, "errors"]) -> list[Block]:
            if not len(indices):
                return []
            return [note, self._create_example_block(indices, is_predicted, probabilities)]

        label_error_note = (
            f"For {len(label_errors):,} of the {len(self.targets):,} validation examples, another "
            f"class has a probability above {MIN_LABEL_ERROR_CONFIDENCE:.0%}, and above the mean "
            "for that class's own examples."
        )
        qualifier = "other " if len(label_errors) else ""
        other_error_note = (
            f"Of {len(other_errors):,} {qualifier}validation errors, these have the lowest "
            "probability for their label."
        )
        return [
            Section("Likely label errors", create_blocks(label_error_note, label_errors)),
            Section("Highest-loss errors", create_blocks(other_error_note, other_errors)),
        ]

    def _create_example_block(
        self,
        indices: Int[np.ndarray, "errors"],
        is_predicted: ClassMask,
        probabilities: Probabilities,
    ) -> Table | Gallery:
        encoding = infer_target_encoding(self.targets)
        text_rows, pictures = [], []
        for row in indices[:MAX_SECTION_EXAMPLES].tolist():
            label = _join_labels(
                [self.names[index] for index in encoding.decode_target(self.targets[row])]
            )
            predicted = _join_labels(
                [
                    f"{self.names[index]} ({probabilities[row, index]:.0%})"
                    for index in np.flatnonzero(is_predicted[row]).tolist()
                ]
            )
            name, content = self.load_example(row)
            if isinstance(content, str):
                text_rows.append((content[:MAX_TEXT_LENGTH], label, predicted, name))
            else:
                caption = f"Label: {label}\nPredicted: {predicted}\nValidation: {name}"
                pictures.append(Picture(content, caption))
        if pictures:
            return Gallery(pictures)
        header = ["Text", "Label", "Predicted", "Source"]
        return Table(header, text_rows, len(header), "Validation data")


def _join_labels(labels: Sequence[str]) -> str:
    return ", ".join(labels) or "(none)"


def _find_label_errors(
    probabilities: Probabilities, is_predicted: ClassMask, is_target: ClassMask
) -> Bool[np.ndarray, "examples"]:
    """Return the examples for which another class reaches its mean self-confidence.

    That is its mean probability on its own examples (Northcutt et al., 2021).
    """
    self_confidences = (probabilities * is_target).sum(0) / is_target.sum(0).clip(1)
    thresholds = np.where(is_target.any(0), self_confidences, np.inf)
    is_confident = probabilities >= thresholds.clip(MIN_LABEL_ERROR_CONFIDENCE)
    return (is_predicted & ~is_target & is_confident).any(1)


def _create_confusion_matrix(
    pairs: Int[np.ndarray, "pairs 2"], names: Sequence[str]
) -> list[Block]:
    if not len(pairs):
        return []
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    labels, predictions = pairs.T
    class_indices = np.unique(pairs)
    notes = []
    if len(class_indices) > MAX_CONFUSION_CLASSES:
        notes.append(
            f"The {MAX_CONFUSION_CLASSES} classes, of {len(class_indices):,}, in the most "
            "frequent confusions."
        )
        order = np.lexsort((-counts, labels == predictions))  # errors first, by descending count
        ranked_classes = list(dict.fromkeys(pairs[order].ravel().tolist()))
        class_indices = np.array(ranked_classes[:MAX_CONFUSION_CLASSES])
    is_in_row = labels[:, None] == class_indices
    is_in_column = predictions[:, None] == class_indices
    matrix = is_in_row.T @ (is_in_column * counts[:, None])
    row_fractions = matrix / (counts @ is_in_row).clip(1)[:, None]
    class_names = [names[int(index)] for index in class_indices]
    cells = [[count or "" for count in row] for row in matrix.tolist()]
    caption = "Validation data. Rows are labels, and columns are predictions."
    return [*notes, HeatMap(class_names, class_names, row_fractions, cells, caption)]


def _create_class_table(metrics: Metrics) -> Table:
    rows = sorted(format_class_rows(metrics), key=lambda row: metrics[f"f1/{row[0]}"])
    header = ["Class", "Examples", "Precision", "Recall", "F1"]
    return Table(header, rows, caption="Validation data, lowest F1 first")


def _create_reliability_diagram(forecasts: Forecasts) -> Chart:
    probabilities, frequencies = compute_reliability_curve(forecasts)
    series = [
        Series("model", probabilities, frequencies),
        Series("perfect calibration", [0, 1], [0, 1], dashed=True),
    ]
    return Chart("Validation accuracy by predicted probability", "probability", series)
