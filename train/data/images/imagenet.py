"""ImageNet's 1,000 classes, in the order that checkpoints use: sorted by synset.

`imagenet.tsv` holds the ILSVRC-2012 synset ids (Russakovsky et al., 2015) and their WordNet names.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path


@cache
def load_classes() -> list[tuple[str, str]]:
    """Return each class's synset and its comma-separated names."""
    lines = Path(__file__).with_name("imagenet.tsv").read_text(encoding="utf-8").splitlines()
    return [(line[:9], line[10:]) for line in lines]


def deduplicate_names(names: Sequence[str]) -> tuple[str, ...]:
    """Append its synset or index to each repeated one of `names`, such as ImageNet's "crane"."""
    counts = Counter(names)
    keys = get_synsets(names) or range(len(names))
    return tuple(
        f"{name} ({key})" if counts[name] > 1 else name
        for name, key in zip(names, keys, strict=True)
    )


def get_short_names() -> tuple[str, ...]:
    """Return the first name of each class, made unique."""
    return deduplicate_names([names.split(",")[0] for _, names in load_classes()])


def get_synsets(labels: Sequence[str]) -> list[str]:
    """Return the synset of each of `labels` if they are ImageNet's classes, or an empty list."""
    is_imagenet = len(labels) == len(load_classes()) and all(
        label.startswith(names.split(",")[0])
        for label, (_, names) in zip(labels, load_classes(), strict=True)
    )
    return [synset for synset, _ in load_classes()] if is_imagenet else []
