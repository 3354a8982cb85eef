"""The batches of an image task, each a function of the seed and the step.

On an accelerator, decoded images and raw packs are copied whole onto canvases, and cropped by the
device. Otherwise the host crops: on a CPU that is faster, and for streamed images it is part of
decoding.
"""

import math
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, Shaped, UInt8

from ...common.errors import ExemplaxError
from ...common.progress import log_info
from ...config.settings import Settings, get_total_steps
from ...data.images.canvas import choose_canvas_shape, fill_canvases, map_boxes_to_canvas
from ...data.images.cropping import (
    DRAW_COUNT,
    CropDraws,
    apply_custom_augment,
    compute_crop_boxes,
    fill_center_crops,
    fill_random_crops,
)
from ...data.images.dataset import ImageDataset
from ...data.images.store import Indices
from ...data.images.workers import Failures, FillFunction, WorkerPool, get_worker_pool
from ...data.sampling import Sampler
from ...engine.resident import LazyRows, ResidentData, RowIndices
from .augmentation import AugmentParameters, sample_parameters
from .augmentation.parameters import BatchArray
from .device_crop import DeviceCrop
from .progressive_resizing import get_image_size

MAX_REPLACEMENT_ATTEMPTS = 100
MIN_IMAGES_FOR_WORKERS = 4096  # a shorter run does not amortize their startup


class Batch(NamedTuple):
    pixels: UInt8[BatchArray, "batch height width 3"]  # canvases if there is a `crop`, else squares
    targets: Shaped[BatchArray, "batch *classes"]
    parameters: AugmentParameters
    crop: DeviceCrop | None = None


class _Sample(NamedTuple):
    """The random choices for some rows of a batch, whose images have the side `size`."""

    size: int
    positions: Int[np.ndarray, "rows"]  # in the sampler's stream
    indices: Indices  # in the data set
    crop_draws: CropDraws | None
    parameters: AugmentParameters


class ImageBatches:
    """The training batches of `data`: calling it with a step and rows returns those rows.

    Args:
        data: The data set.
        settings: Resolved settings, which give the batch size, the seed and the augmentation.
        on_accelerator: Whether to leave cropping and resizing to the device where possible.
    """

    def __init__(
        self, data: ImageDataset, settings: Settings, *, on_accelerator: bool = False
    ) -> None:
        assert settings.batch_size
        self.data = data
        self.settings = settings
        self.batch_size = settings.batch_size
        self.steps_per_epoch = math.ceil(len(data.train) / self.batch_size)
        self.step_count = get_total_steps(settings, self.steps_per_epoch)
        balance = bool(settings.balance_classes)
        self._sampler = Sampler(data.strata[data.train], settings.seed, balance=balance)
        self._unreadable_messages: dict[int, str] = {}  # by example index
        self._all_rows = np.arange(self.batch_size)
        # Threads that make many small NumPy calls together mostly contend for the GIL.
        self._sampling_lock = threading.Lock()

        images = data.images
        self._min_area = settings.augment.crop or 1.0
        self._has_random_crop = self._min_area < 1
        self._shapes = images.shapes
        self._canvas_shape: tuple[int, int] | None = None  # set if the device crops
        if on_accelerator and not settings.own.augment:  # the user's function follows the crop
            if not self._has_random_crop and not images.is_streamed:
                self._canvas_shape = images.preprocessing.size, images.preprocessing.size
            elif self._has_random_crop and (shapes := images.get_crop_shapes()) is not None:
                self._shapes = shapes
                self._canvas_shape = choose_canvas_shape(shapes[data.train])
        uses_center_crops = not (self._has_random_crop or settings.own.augment)
        self._mapped_crops = images.map_crops(data.train) if uses_center_crops else None

    def get_image_size(self, step: int) -> int:
        """Return the side of the training images at `step`."""
        image_size = self.data.images.preprocessing.size
        return get_image_size(self.settings, image_size, step, self.step_count)

    def __call__(self, step: int, rows: RowIndices) -> Batch:
        sample = self._sample_rows(step, rows)
        pixels, failures = self._load_pixels(sample)
        if failures:
            self._replace_unreadable(sample, pixels, failures)
        return self._create_batch(sample, pixels)

    def get_resident_data(self) -> ResidentData | None:
        """Return the training canvases, unless the host crops."""
        if self._canvas_shape is None:
            return None
        train = self.data.train
        row_shape = (*self._canvas_shape, 3)

        def load_canvases(rows: slice) -> UInt8[np.ndarray, "images bytes"]:
            if self._mapped_crops:
                crops, crop_rows = self._mapped_crops
                canvases = crops.take(crop_rows[train[rows]], axis=0)
            else:
                canvases = self.data.load_array(self._get_fill_function(), row_shape, train[rows])
            return canvases.reshape(len(canvases), -1)  # flat rows need no padding or layout change

        def sample_batch(step: int, rows: RowIndices) -> Batch:
            """Return a batch whose `pixels` are row indices into the canvases."""
            sample = self._sample_rows(step, rows)
            return self._create_batch(sample, train_rows[sample.indices])

        def gather_batch(canvases: UInt8[Array, "images bytes"], batch: Batch) -> Batch:
            return batch._replace(pixels=canvases[batch.pixels].reshape(-1, *row_shape))

        train_rows = np.zeros(len(self.data.examples), np.int32)
        train_rows[train] = np.arange(len(train))
        byte_count = len(train) * math.prod(row_shape)
        canvases = LazyRows(len(train), load_canvases)
        return ResidentData(byte_count, lambda: canvases, sample_batch, gather_batch)

    def close(self) -> None:
        """Release the worker processes. A later batch starts them again."""
        vars(self).pop("_pool", None)

    def _sample_rows(self, step: int, rows: RowIndices) -> _Sample:
        """Sample the whole batch and then select `rows`, so that every host agrees."""
        settings, train = self.settings, self.data.train
        size = self.get_image_size(step)
        with self._sampling_lock:
            positions = self._all_rows + step * self.batch_size
            indices = train[self._sampler.take(positions)]
            parameters = sample_parameters(
                settings.augment, indices, positions // len(train), size, settings.seed, step
            )
            crop_draws = None
            if self._has_random_crop:
                rng = np.random.default_rng([settings.seed, step, 4])
                crop_draws = rng.random((self.batch_size, DRAW_COUNT), np.float32)
        if rows.tobytes() != self._all_rows.tobytes():
            positions, indices, crop_draws, parameters = jax.tree.map(
                lambda leaf: leaf[rows], (positions, indices, crop_draws, parameters)
            )
        return _Sample(size, positions, indices, crop_draws, parameters)

    def _create_batch(self, sample: _Sample, pixels: np.ndarray) -> Batch:
        targets = self.data.targets[sample.indices]
        if targets.ndim == 2:  # drop the columns of labels that occur only in other splits
            targets = targets[:, : len(self.data.classes)]
        crop = self._create_device_crop(sample)
        return Batch(pixels, targets.astype(np.int32), sample.parameters, crop)

    def _create_device_crop(self, sample: _Sample) -> DeviceCrop | None:
        if self._canvas_shape is None:
            return None
        if sample.crop_draws is not None:
            shapes = self._shapes[sample.indices]
            squash = self.data.images.preprocessing.resize_mode == "squash"
            boxes = compute_crop_boxes(shapes, sample.crop_draws, self._min_area, squash=squash)
            return DeviceCrop(*map_boxes_to_canvas(boxes, shapes, self._canvas_shape), sample.size)
        if sample.size == self._canvas_shape[0]:
            return None
        row_count = len(sample.indices)
        boxes = np.full((row_count, 4), (0, 0, *self._canvas_shape), np.int32)
        return DeviceCrop(boxes, np.zeros(row_count, bool), sample.size)

    def _get_fill_function(self) -> FillFunction:
        images = self.data.images
        if not self._has_random_crop:
            return partial(fill_center_crops, preprocessing=images.preprocessing)
        options = {"preprocessing": images.preprocessing, "from_originals": images.crops_originals}
        if self._canvas_shape:
            return partial(fill_canvases, **options)
        return partial(fill_random_crops, min_area=self._min_area, **options)

    def _load_pixels(self, sample: _Sample) -> tuple[np.ndarray, Failures]:
        shape = len(sample.indices), *(self._canvas_shape or (sample.size, sample.size)), 3
        if self._mapped_crops and self._mapped_crops[0].shape[1:] == shape[1:]:
            crops, crop_rows = self._mapped_crops
            return crops.take(crop_rows[sample.indices], axis=0), {}
        fill = self._get_fill_function()
        columns: list[Sequence[object] | np.ndarray] = [
            self.data.images.get_sources(sample.indices)
        ]
        if sample.crop_draws is not None and not self._canvas_shape:
            columns.append(sample.crop_draws)
        if self._pool is None:
            pixels = np.empty(shape, np.uint8)
            failures = fill(pixels, *columns)
        else:
            pixels, failures = self._pool.fill_rows(fill, shape, *columns)
        # Never in a worker, which would import its module afresh and miss what the user changed.
        if augment := self.settings.own.augment:
            apply_custom_augment(pixels, sample.positions, failures, augment, self.settings.seed)
        return pixels, failures

    @cached_property
    def _pool(self) -> WorkerPool | None:
        images, train = self.data.images, self.data.train
        is_gil_bound = images.is_streamed or images.needs_decoding(train)
        is_long_run = self.step_count * self.batch_size >= MIN_IMAGES_FOR_WORKERS
        if is_long_run and is_gil_bound and images.can_use_workers(train):
            return get_worker_pool(start=True)
        return None

    def _replace_unreadable(self, sample: _Sample, pixels: np.ndarray, failures: Failures) -> None:
        """Replace the rows in `failures` by random examples, in `sample.indices` and `pixels`."""
        message = ""
        for attempt in range(MAX_REPLACEMENT_ATTEMPTS):
            for row, reason in failures.items():
                index = int(sample.indices[row])
                message = f"{self.data.examples[index].name}: {reason}"
                # `setdefault` is atomic, so only one loader thread logs each image.
                if self._unreadable_messages.setdefault(index, message) is message:
                    unreadable_count = len(self._unreadable_messages)
                    log_info(f"Skipped unreadable image {unreadable_count:,}, {message}")
                rng = np.random.default_rng([self.settings.seed, sample.positions[row], 1, attempt])
                sample.indices[row] = rng.choice(self.data.train)
            rows = np.array(list(failures))
            retry = sample._replace(
                positions=sample.positions[rows],
                indices=sample.indices[rows],
                crop_draws=None if sample.crop_draws is None else sample.crop_draws[rows],
            )
            pixels[rows], retry_failures = self._load_pixels(retry)
            failures = {int(rows[row]): reason for row, reason in retry_failures.items()}
            if not failures:
                return
            if len(failures) >= MAX_REPLACEMENT_ATTEMPTS and len(failures) == len(rows):
                break  # the data is missing, and logging every file would hide the error
        raise ExemplaxError(
            f"No training image can be read ({message}). Restore the data and run this again."
        )
