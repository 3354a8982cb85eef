"""The throughput of the image loader, and its start-up on a data set of ImageNet's size."""

import os
import tempfile
from functools import partial
from pathlib import Path

from ...train import pack
from ...train.data.images import imagenet
from .inputs import list_image_files, write_photos
from .processes import (
    CURRENT_PYTHON,
    PeerPython,
    get_cli_command,
    print_table,
    run_exemplax_job,
    run_peer_job,
    time_process,
)
from .summaries import TimedJob, compare_rates

PHOTOS_PER_SPLIT = 199  # distinct files behind the hard links of `benchmark_index`


def benchmark_loader(
    photos: Path, *, peer_python: PeerPython, images: int = 1000, rounds: int = 3
) -> None:
    """Compare the rate of random resized crops of 224 pixels with torchvision's, on one core.

    Args:
        photos: A directory of photos, which are resized to ImageNet's usual size.
        images: The number of files to load from.
        rounds: The number of runs of each side.
    """
    options = {"core_count": 1, "batch_size": 64, "repeats": 25}
    with tempfile.TemporaryDirectory() as work_directory:
        file_directory = write_photos(Path(work_directory, "files"), images, photos)
        pack_directory = Path(work_directory, "pack")
        pack_command = get_cli_command(
            CURRENT_PYTHON, "pack", file_directory, "--out", pack_directory
        )
        pack_run = time_process(pack_command, core_count=1)
        kilobytes_per_image = [
            sum(file.stat().st_size for file in directory.rglob("*.*")) / images / 1000
            for directory in (file_directory, pack_directory)
        ]
        run_torchvision = partial(
            run_peer_job,
            peer_python,
            "torch_training.measure_loader",
            directory=file_directory,
            **options,
        )
        run_loader = partial(
            run_exemplax_job, CURRENT_PYTHON, "loader_jobs.measure_loader", **options
        )
        jobs: dict[str, TimedJob] = {
            "torchvision, stock": partial(run_torchvision, tuned=False),
            "torchvision, tuned": partial(run_torchvision, tuned=True),
            "Exemplax, files": partial(run_loader, directory=file_directory),
            "Exemplax, packed": partial(run_loader, directory=pack_directory),
            "Exemplax, packed, flipped and normalized": partial(
                run_loader, directory=pack_directory, include_device_work=True
            ),
        }
        compare_rates("One core", jobs, rounds)
    print_table(
        ["Packing, images/s on one core", "Size per file", "Size per packed image"],
        [[f"{images / pack_run.seconds:.0f}", *(f"{size:.0f} kB" for size in kilobytes_per_image)]],
    )


def benchmark_lock_time(
    photos: Path | None = None,
    *,
    images: int = 1000,
    batch_size: int = 256,
    size: int = 224,
    steps: int = 40,
) -> None:
    """Measure the main process's CPU time per streamed image, and the loader's rate on all cores.

    The CPU time is an upper bound on the time for which the global interpreter lock is held.

    Args:
        photos: A directory of photos to resize. By default the images are random.
        images: The number of files to load from.
        batch_size: The number of images in a batch.
        size: The side of a crop, in pixels.
        steps: The number of timed batches.
    """
    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        file_directory = write_photos(Path(work_directory, "files"), images, photos)
        jpeg_pack = pack(file_directory, out=Path(work_directory, "pack"))
        raw_pack = pack(file_directory, out=Path(work_directory, "raw-pack"), raw=True)
        cases = {
            "JPEG files": (file_directory, "resnet50-90", False),
            "JPEG files, RandAugment": (file_directory, "vit-small", False),
            "A pack": (jpeg_pack, "resnet50-90", False),
            "A raw pack, cropped on the host": (raw_pack, "resnet50-90", False),
            "A raw pack, copied for an accelerator": (raw_pack, "resnet50-90", True),
        }
        for title, (directory, recipe, on_accelerator) in cases.items():
            result = run_exemplax_job(
                CURRENT_PYTHON,
                "loader_jobs.measure_lock_time",
                directory=directory,
                recipe=recipe,
                batch_size=batch_size,
                image_size=size,
                step_count=steps,
                on_accelerator=on_accelerator,
            ).result
            rows.append(
                [title, f"{result['cpu_microseconds']:.1f}", f"{result['per_second']:,.0f}"]
            )
    print_table(["Input", "CPU time per image, µs", "Images/s"], rows)


def benchmark_index(*, entries: int = 1_281_167, steps: int = 20) -> None:
    """Load a few batches from a directory in ImageNet's layout, of links to generated photos.

    Args:
        entries: The number of training files.
        steps: The number of timed batches.
    """
    with tempfile.TemporaryDirectory() as work_directory:
        photo_directory = write_photos(Path(work_directory, "photos"), 2 * PHOTOS_PER_SPLIT)
        photos = list_image_files(photo_directory)
        train_photos, valid_photos = photos[:PHOTOS_PER_SPLIT], photos[PHOTOS_PER_SPLIT:]
        root = Path(work_directory, "imagenet")
        classes = imagenet.load_classes()
        for class_index, (synset, _) in enumerate(classes):
            for split in ("train", "val"):
                (root / split / synset).mkdir(parents=True)
            os.link(valid_photos[class_index % PHOTOS_PER_SPLIT], root / "val" / synset / "1.JPEG")
            for index in range(class_index, entries, len(classes)):
                link = f"{root}/train/{synset}/{synset}_{index}.JPEG"
                os.link(train_photos[index % PHOTOS_PER_SPLIT], link)
        run = run_exemplax_job(
            CURRENT_PYTHON, "loader_jobs.measure_large_index", directory=root, step_count=steps
        )
    cells = {
        "Entries": f"{entries:,}",
        "Listed after": f"{run.result['listing_seconds']:,.0f} s",
        "First batch after": f"{run.result['first_batch_seconds']:,.0f} s",
        "Images/s": f"{run.result['per_second']:,.0f}",
        "Peak memory": f"{run.peak_gigabytes:.1f} GB",
    }
    print_table(list(cells), [list(cells.values())])
