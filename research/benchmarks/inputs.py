"""The checkpoints, text files and generated images that several benchmarks share."""

from pathlib import Path

import numpy as np
from PIL import Image

from ...train.config.settings import ReadOptions
from ...train.data.images.discovery import list_input_images
from ...train.data.text.conll import Sentence, read_conll
from ...train.data.text_file import TextFile, iter_lines

RESNET18 = "timm/resnet18.a1_in1k"
DISTILBERT = "distilbert/distilbert-base-uncased"
DISTILBERT_SST2 = f"{DISTILBERT}-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
T5_SMALL = "google-t5/t5-small"
GERMAN_PREFIX = "translate English to German:"

CROP_SIZE = (320, 240)
CROP_CLASS_COUNT = 4


def get_sst2_path(text_directory: Path, split: str) -> Path:
    """Return the file of `split`, "train" or "dev". Each line is a digit, a space and a text."""
    return text_directory / "sst2" / f"stsa.binary.{split}"


def read_sst2_sentences(text_directory: Path, split: str) -> list[str]:
    """Return the sentences of SST-2's `split`, without their labels."""
    return [line[2:] for line in iter_lines(get_sst2_path(text_directory, split))]


def read_tagged_sentences(path: Path) -> list[Sentence]:
    """Return the sentences of the CoNLL file at `path`."""
    return read_conll(TextFile(path), ReadOptions())


def list_image_files(directory: Path) -> list[Path]:
    """Return the images under `directory`, in the order in which `predict` reads them."""
    return [Path(example.name) for example in list_input_images(directory, ReadOptions()).examples]


def write_photos(output_directory: Path, count: int, source_directory: Path | None = None) -> Path:
    """Write two classes of JPEG files of ImageNet's usual size: 500 x 375 pixels, about 110 kB.

    Args:
        output_directory: Where the class directories are created. It is returned.
        count: The number of files.
        source_directory: Photos to resize. By default the images are random.
    """
    rng = np.random.default_rng(0)
    source_files = list_image_files(source_directory) if source_directory else []
    for index in range(count):
        if source_files:
            image = Image.open(source_files[index % len(source_files)]).convert("RGB")
        else:
            image = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        pixels = np.asarray(image.resize((500, 375), Image.Resampling.BICUBIC))
        noisy_pixels = (pixels + rng.normal(0, 4, (375, 500, 1))).clip(0, 255).astype(np.uint8)
        class_directory = output_directory / str(index % 2)
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noisy_pixels).save(class_directory / f"{index}.jpg", quality=96)
    return output_directory


def write_crops(output_directory: Path, count: int, source_directory: Path) -> None:
    """Write `count` random crops of the photos in `source_directory` to `output_directory`.

    Each is resized to `CROP_SIZE`, and its class is a function of its source photo.
    """
    source_files = list_image_files(source_directory)
    rng = np.random.default_rng(count)
    for index in range(count):
        source_index = rng.integers(len(source_files))
        class_directory = output_directory / f"class-{source_index % CROP_CLASS_COUNT}"
        class_directory.mkdir(parents=True, exist_ok=True)
        with Image.open(source_files[source_index]) as image:
            image.draft("RGB", CROP_SIZE)
            relative_box = rng.uniform(0, 0.25, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]
            left, top, right, bottom = relative_box * np.tile(image.size, 2)
            crop = image.convert("RGB").resize(CROP_SIZE, box=(left, top, right, bottom))
        crop.save(class_directory / f"{index}.jpg")
