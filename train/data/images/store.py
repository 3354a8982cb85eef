"""A cache of decoded images, so that an epoch need not decode them again."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from jaxtyping import Bool, Int, UInt8

from ..splits import Indices
from .decode import Pixels, Preprocessing, Source, decode_image, is_prescaled, is_stored
from .records import RawRecord
from .spool import Spool

# Above this size, only large originals are cached, since they are slow to decode.
MAX_IMAGE_CACHE_BYTES = 2 * 2**30
MIN_ALWAYS_CACHED_PIXELS = 1_000_000


class ImageStore:
    """The `sources` of images and, for some, a cached copy at `preprocessing.resize` in a spool.

    With `streamed`, training images are not cached, and random crops come from the originals.
    """

    def __init__(
        self, sources: Sequence[Source], preprocessing: Preprocessing, is_streamed: bool = False
    ) -> None:
        self.preprocessing = preprocessing
        self.is_streamed = is_streamed
        # Random crops of a padded image include padding, which the original lacks.
        self.crops_originals = is_streamed and preprocessing.resize_mode != "pad"
        self.shapes = np.zeros((len(sources), 2), np.int64)  # after scaling; 0 if not yet decoded
        self._sources = list(sources)
        self._offsets = np.full(len(sources), -1)  # in the spool; -1 if not kept
        self._spool = Spool()

    def add_decoded(
        self,
        indices: Indices,
        pixels: UInt8[np.ndarray, "bytes"],
        shapes: Int[np.ndarray, "images 2"],
        original_areas: Int[np.ndarray, "images"],
        should_keep: Bool[np.ndarray, "images"],
    ) -> None:
        """Record the shapes of decoded images, and cache their pixels where that saves time.

        Args:
            indices: The index of each image in the store.
            pixels: The scaled images, flattened and concatenated.
            shapes: Their heights and widths after scaling.
            original_areas: Their pixel counts before scaling.
            should_keep: The images that may be cached.
        """
        self.shapes[indices] = shapes
        byte_counts = 3 * shapes.prod(1)
        starts = byte_counts.cumsum() - byte_counts
        is_within_limit = self._spool.size + starts < MAX_IMAGE_CACHE_BYTES
        is_large = original_areas >= MIN_ALWAYS_CACHED_PIXELS
        needs_scaling = [
            not is_prescaled(self._sources[index], self.preprocessing) for index in indices.tolist()
        ]
        is_kept = should_keep & (is_within_limit | is_large) & np.array(needs_scaling, bool)
        if not is_kept.any():
            return
        if not is_kept.all():
            pixels = np.concatenate(list(compress(np.split(pixels, starts[1:]), is_kept)))
        byte_counts = byte_counts[is_kept]
        offset = self._spool.append(pixels)
        self._offsets[indices[is_kept]] = offset + byte_counts.cumsum() - byte_counts

    def drop_images(self, is_dropped: Bool[np.ndarray, "images"]) -> None:
        """Remove the images in the mask `is_dropped`, and renumber the rest."""
        self._sources = list(compress(self._sources, ~is_dropped))
        self.shapes, self._offsets = self.shapes[~is_dropped], self._offsets[~is_dropped]

    def __getitem__(self, index: int) -> Pixels:
        return decode_image(self.get_sources(np.array([index]))[0], self.preprocessing)[0]

    def get_sources(self, indices: Indices) -> list[Source]:
        """Return the cached copy of each image at `indices`, or else its original."""
        offsets, shapes = self._offsets[indices].tolist(), self.shapes[indices].tolist()
        return [
            self._sources[index] if offset < 0 else RawRecord(self._spool, offset, *shape)
            for index, offset, shape in zip(indices.tolist(), offsets, shapes, strict=True)
        ]

    def get_crop_shapes(self) -> Int[np.ndarray, "images 2"] | None:
        """Return the shape that each random crop is cut from, or None if that takes decoding."""
        if not self.is_streamed:
            return self.shapes
        records = [source for source in self._sources if isinstance(source, RawRecord)]
        if len(records) < len(self._sources):
            return None
        if not self.crops_originals:
            return np.full((len(records), 2), self.preprocessing.resize)
        return np.array([record.shape for record in records])

    def needs_decoding(self, indices: Indices) -> bool:
        """Return whether any image at `indices` is decoded or scaled each time that it is read."""
        uncached_indices = indices[self._offsets[indices] < 0].tolist()
        return not all(
            is_prescaled(self._sources[index], self.preprocessing) for index in uncached_indices
        )

    def can_use_workers(self, indices: Indices) -> bool:
        """Return whether another process can read all images at `indices` from files."""
        is_kept = self._offsets[indices] >= 0
        if is_kept.any() and not self._spool.is_shareable:
            return False
        return all(is_stored(self._sources[index]) for index in indices[~is_kept].tolist())

    def map_crops(self, indices: Indices) -> tuple[np.ndarray, Indices] | None:
        """Return a memory map of center crops, and the row of each image in the store.

        Returns None unless all `indices` are kept, and every kept image is its own center crop.
        """
        size = self.preprocessing.size
        is_kept = self._offsets >= 0
        if not is_kept[indices].all() or (self.shapes[is_kept] != size).any():
            return None
        return self._spool.map_rows((size, size, 3)), self._offsets // (3 * size * size)
