"""The `demo` command, on the handwritten digits that come with scikit-learn.

They are the UCI "Optical Recognition of Handwritten Digits" test set (Alpaydin and Kaynak, 1998).
"""

from pathlib import Path
from typing import TYPE_CHECKING

from ...train import api
from ...train.common.progress import log_info
from ..output.summaries import format_run_summary

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import UInt8

type LabeledImages = list[tuple[UInt8[np.ndarray, "8 8"], int]]


def demo(*, out: Path = Path("runs/demo")) -> None:
    """Train on handwritten digits, then fine-tune on unseen digit classes. Works offline.

    Args:
        out: The output directory.
    """
    examples = _load_digits()

    log_info("1. Train a small CNN from scratch on the digits 0 to 4.\n")
    train, test = _split_examples(examples, range(5))
    pretrained = api.fit(
        train, model="small-cnn", test=test, out=out / "pretrained", image_size=8, epochs=8
    )
    print(format_run_summary(pretrained), flush=True)

    log_info("\n2. Fine-tune its checkpoint on the digits 5 to 9, which it has not seen.\n")
    train, test = _split_examples(examples, range(5, 10))
    finetuned = api.finetune(
        train, source=pretrained, test=test, out=out / "finetuned", strategy="all"
    )
    print(format_run_summary(finetuned))
    print("\nNow try your own photos, with one directory per class:  exemplax finetune photos/")


def _load_digits() -> LabeledImages:
    import numpy as np
    from sklearn.datasets import load_digits

    values, labels = load_digits(return_X_y=True)
    images = np.rint(np.reshape(values, (-1, 8, 8)) * 255 / 16).astype(np.uint8)
    return list(zip(images, np.asarray(labels).tolist(), strict=True))


def _split_examples(examples: LabeledImages, labels: range) -> tuple[LabeledImages, LabeledImages]:
    """Return the training and test examples that have one of `labels`.

    The data is ordered by writer, so its last quarter is mostly by other writers.
    """
    selected = [(image, label) for image, label in examples if label in labels]
    train_count = len(selected) * 3 // 4
    return selected[:train_count], selected[train_count:]
