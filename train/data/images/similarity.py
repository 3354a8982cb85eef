"""Grouping near-duplicate images, and shots of one scene, by their pixels alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from ..disjoint_sets import DisjointSets
from ..splits import Indices
from .decode import Pixels

MIN_DUPLICATE_CORRELATION = 0.99  # of thumbnails
MIN_SCENE_SIMILARITY = 0.8  # the Bhattacharyya coefficient of color histograms
MIN_THUMBNAIL_NORM = 20  # keeps blank images from correlating with each other
MAX_DUPLICATE_GROUP_SIZE = 500  # simple images, such as digits, form unbounded similarity chains
MAX_SCENE_SIZE = 100
# The maximum size of a scene, as a fraction of its class. A class that color alone separates from
# all others is fully connected, and must still form groups that are small enough to hold out.
MAX_SCENE_FRACTION = 0.5
MAX_SEPARABLE_SCENE_FRACTION = 0.2
MAX_NEIGHBOR_COUNT = 24
BLOCK_SIZE = 2048
SEARCH_WINDOW = 6000  # images are compared this far along the brightness order, for linear time

Thumbnails = UInt8[np.ndarray, "images 16 16 3"]
Edges = list[tuple[float, int, int]]  # a similarity, and the indices of two images


class Signature(NamedTuple):
    """The features by which images are compared."""

    thumbnail: UInt8[np.ndarray, "16 16 3"]
    colors: Float[np.ndarray, "512"]  # the square root of the color histogram, so of unit norm


def compute_signature(pixels: Pixels) -> Signature:
    """Return the signature of the image `pixels`."""
    # Pillow's box filter takes whole pixels, so it aliases unless the factor is an integer.
    square = Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC, reducing_gap=2.0)
    thumbnail = np.asarray(square.reduce(4))
    step = max(1, min(pixels.shape[:2]) // 64)
    red, green, blue = (pixels[::step, ::step].reshape(-1, 3) >> 5).T.astype(np.int16)
    histogram = np.bincount(red * 64 + green * 8 + blue, minlength=512)
    return Signature(thumbnail, np.sqrt(histogram / histogram.sum()).astype(np.float16))


def join_near_duplicates(groups: DisjointSets, signatures: Sequence[Signature]) -> None:
    """Merge the `groups` of images whose `signatures` have highly correlated thumbnails."""
    thumbnails = np.stack([signature.thumbnail for signature in signatures])
    edges: Edges = []
    for rows, columns in _iter_blocks(thumbnails):
        correlations = (
            _standardize_thumbnails(thumbnails[rows])
            @ _standardize_thumbnails(thumbnails[columns]).T
        )
        edges += _find_edges(correlations, MIN_DUPLICATE_CORRELATION, rows, columns)
    for _, first, second in sorted(edges, reverse=True):
        groups.join(first, second, MAX_DUPLICATE_GROUP_SIZE)


def join_scenes(
    groups: DisjointSets, signatures: Sequence[Signature], labels: Int[np.ndarray, "images"]
) -> None:
    """Merge the `groups` of images that have equal `labels` and show one scene.

    Two images show one scene if the colors in their `signatures` are closer to each other than
    either is to any image of another class. That needs no threshold fitted to the data. The
    closest pairs merge first, and a scene is limited to a fraction of its class, so that chains
    break at their weakest edge.
    """
    colors = np.stack([signature.colors for signature in signatures])
    thumbnails = np.stack([signature.thumbnail for signature in signatures])
    # An image that is filed under two classes would be the nearest negative of its whole burst.
    has_two_labels = np.isin(groups.ids, groups.ids[labels != labels[groups.ids]])
    thresholds = np.zeros(len(labels), np.float32)  # the similarity to the nearest negative
    edges: Edges = []
    for rows, columns in _iter_blocks(thumbnails):
        similarities = colors[rows].astype(np.float32) @ colors[columns].astype(np.float32).T
        is_other_class = labels[rows, None] != labels[columns]
        is_negative = is_other_class & ~has_two_labels[columns]
        thresholds[rows] = similarities.max(1, where=is_negative, initial=MIN_SCENE_SIMILARITY)
        within_class = np.where(is_other_class, 0, similarities)
        edges += _find_edges(within_class, thresholds[rows, None], rows, columns)
    has_close_negative = np.bincount(labels, thresholds > np.float32(MIN_SCENE_SIMILARITY)) > 0
    fractions = np.where(has_close_negative, MAX_SCENE_FRACTION, MAX_SEPARABLE_SCENE_FRACTION)
    max_sizes = np.minimum(MAX_SCENE_SIZE, fractions * np.bincount(labels)).tolist()
    for similarity, first, second in sorted(edges, reverse=True):
        if similarity > thresholds[second]:
            groups.join(first, second, max_sizes[labels[first]])


def _iter_blocks(thumbnails: Thumbnails) -> Iterator[tuple[Indices, Indices]]:
    """Yield each block of images, and the images within `SEARCH_WINDOW` of it by brightness."""
    order = np.argsort(thumbnails.mean((1, 2, 3)), kind="stable")
    for start in range(0, len(order), BLOCK_SIZE):
        stop = start + BLOCK_SIZE
        yield order[start:stop], order[max(0, start - SEARCH_WINDOW) : stop + SEARCH_WINDOW]


def _standardize_thumbnails(thumbnails: Thumbnails) -> Float[np.ndarray, "images 768"]:
    planes = thumbnails.reshape(len(thumbnails), -1, 3).transpose(0, 2, 1).astype(np.float32, "C")
    centered = (planes - planes.mean(2, keepdims=True)).reshape(len(planes), -1)
    norms = np.linalg.norm(centered, axis=1, keepdims=True)
    return centered / np.maximum(norms, MIN_THUMBNAIL_NORM)


def _find_edges(
    similarities: Float[np.ndarray, "rows columns"],
    threshold: float | Float[np.ndarray, "rows 1"],
    rows: Indices,
    columns: Indices,
) -> Edges:
    """Return the edges from each of `rows` to its nearest `columns` above `threshold`."""
    edges = []
    is_above = similarities > threshold
    for row, values, is_neighbor in zip(rows.tolist(), similarities, is_above, strict=True):
        neighbors = np.flatnonzero(is_neighbor)
        neighbors = neighbors[np.argsort(-values[neighbors], kind="stable")[:MAX_NEIGHBOR_COUNT]]
        pairs = zip(values[neighbors].tolist(), columns[neighbors].tolist(), strict=True)
        edges += [(value, row, column) for value, column in pairs if column != row]
    return edges
