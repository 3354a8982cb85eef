"""Whether a horizontal flip turns the images of one class into those of another."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from .dataset import ImageDataset
from .decode import Pixels

MAX_CLASS_COUNT = 64
MAX_IMAGES_PER_CLASS = 48
MIN_IMAGES_PER_CLASS = 4
SIDE = 32
CENTERED_SIDE = 12
ORIENTATION_BIN_COUNT = 12
MIN_CONSISTENT_FRACTION = 0.7
FALSE_POSITIVE_RATE = 0.01
OPPOSITE_WORDS = (
    ("left", "right"),
    ("east", "west"),
    ("northeast", "northwest"),
    ("southeast", "southwest"),
    ("clockwise", "counterclockwise"),
    ("clockwise", "anticlockwise"),
    ("cw", "ccw"),
)

Images = Float[np.ndarray, "images side side 3"]
Features = Float[np.ndarray, "images features"]


def find_mirrored_classes(data: ImageDataset) -> tuple[str, str] | None:
    """Return two classes of `data` that mirror each other, by name or by their training images."""
    if pair := find_opposite_names(data.classes):
        return pair
    readable = data.train[data.is_verified[data.train]]
    readable = readable[np.argsort(data.digests[readable], kind="stable")]
    # One image per set of duplicates, since the test assumes independent images.
    readable = readable[np.sort(np.unique(data.duplicate_groups[readable], return_index=True)[1])]
    labels = data.strata[readable]
    counts = np.bincount(labels)
    samples = [
        readable[labels == label][:MAX_IMAGES_PER_CLASS]
        for label in np.argsort(-counts, kind="stable")[:MAX_CLASS_COUNT]
        if counts[label] >= MIN_IMAGES_PER_CLASS
    ]
    if len(samples) < 2:
        return None
    sample_labels = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    label_pair = find_mirrored_labels(data.iter_crops(np.concatenate(samples)), sample_labels)
    if label_pair is None:
        return None
    first, second = (data.examples[samples[label][0]].label for label in label_pair)
    return first, second


def find_opposite_names(names: Sequence[str]) -> tuple[str, str] | None:
    """Return two of `names` that differ only in a direction, such as TurnLeft and TurnRight."""
    names_by_words = {
        tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())): name
        for name in names
    }
    for words, name in names_by_words.items():
        for word, opposite in OPPOSITE_WORDS:
            swapped = tuple(opposite if name_word == word else name_word for name_word in words)
            if swapped != words and swapped in names_by_words:
                return name, names_by_words[swapped]
    return None


def find_mirrored_labels(
    images: Iterable[Pixels], labels: Int[np.ndarray, "images"]
) -> tuple[int, int] | None:
    """Return two of `labels`, which count from 0, whose `images` mirror each other.

    A descriptor f has a symmetric part f(x) + f(flip(x)) and an antisymmetric part
    f(x) - f(flip(x)). Two classes mirror each other if their means differ more in the second than
    in the first, and each one's antisymmetric parts point against the other's mean, by a t-test.
    """
    resized = [
        Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BOX) for image in images
    ]
    pixels = np.array(resized, np.float32)
    members = [labels == label for label in range(labels.max() + 1)]
    descriptors = _compute_layout, _compute_centered_shape, _compute_orientations
    test_count = len(descriptors) * math.comb(len(members), 2)
    min_statistic = math.sqrt(2 * math.log(test_count / FALSE_POSITIVE_RATE))
    for compute_features in descriptors:
        original = _normalize_rows(compute_features(pixels))
        flipped = _normalize_rows(compute_features(pixels[:, :, ::-1]))
        antisymmetric = original - flipped
        symmetric_means, antisymmetric_means = (
            np.array([part[rows].mean(0) for rows in members])
            for part in (original + flipped, antisymmetric)
        )
        projections = [-antisymmetric[rows] @ antisymmetric_means.T for rows in members]
        is_consistent = np.array(
            [(values > 0).mean(0) >= MIN_CONSISTENT_FRACTION for values in projections]
        )
        statistics = np.array(
            [values.mean(0) * len(values) ** 0.5 / (values.std(0) + 1e-6) for values in projections]
        )
        is_opposed = is_consistent & (statistics > min_statistic)
        for first, second in np.argwhere(is_opposed & is_opposed.T).tolist():
            symmetric_distance, antisymmetric_distance = (
                np.linalg.norm(means[first] - means[second])
                for means in (symmetric_means, antisymmetric_means)
            )
            if symmetric_distance < antisymmetric_distance:
                return first, second
    return None


def _normalize_rows(features: Features) -> Features:
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6)


def _compute_layout(images: Images) -> Features:
    """Return 8 x 8 thumbnails, less their mean color."""
    cells = images.reshape(-1, 8, SIDE // 8, 8, SIDE // 8, 3).mean((2, 4))
    return (cells - cells.mean((1, 2), keepdims=True)).reshape(len(images), -1)


def _compute_centered_shape(images: Images) -> Features:
    """Return each foreground mask, normalized for position, scale and color."""
    distances = np.linalg.norm(images - np.median(images, (1, 2), keepdims=True), axis=3)
    masks = np.clip(distances / (distances.max((1, 2), keepdims=True) + 1e-6) - 0.35, 0, 0.4)
    positions = np.arange(SIDE)
    offsets = np.linspace(-2.2, 2.2, CENTERED_SIDE)  # in standard deviations
    filters = []
    for profile in (masks.sum(2), masks.sum(1)):
        weights = profile / (profile.sum(1, keepdims=True) + 1e-6)
        centers = (weights @ positions)[:, None]
        deviations = np.sqrt((weights * (positions - centers) ** 2).sum(1, keepdims=True))
        sample_positions = (centers + deviations * offsets)[..., None]
        widths = np.maximum(1, deviations * (offsets[1] - offsets[0]))[..., None]
        filters.append(np.maximum(0, 1 - np.abs(sample_positions - positions) / widths))
    return (filters[0] @ masks @ filters[1].swapaxes(1, 2)).reshape(len(images), -1)


def _compute_orientations(images: Images) -> Features:
    """Return histograms of gradient directions, weighted by squared magnitude."""
    vertical, horizontal = np.gradient(images.mean(3), axis=(1, 2))
    bins = np.rint(np.arctan2(vertical, horizontal) * ORIENTATION_BIN_COUNT / (2 * np.pi))
    bins %= ORIENTATION_BIN_COUNT
    energies = vertical**2 + horizontal**2
    totals = [(energies * (bins == index)).sum((1, 2)) for index in range(ORIENTATION_BIN_COUNT)]
    return np.stack(totals, axis=1)
