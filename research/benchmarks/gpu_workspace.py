"""The inputs, commands and environments of the GPU benchmark."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...train.engine.devices import SIMULATE_ACCELERATOR
from .gpu_runner import Job
from .inputs import list_image_files, write_crops, write_photos
from .processes import CURRENT_PYTHON, get_cli_command, get_inherited_environment, get_peer_command

Launch = tuple[list[object], dict[str, str]]  # a command and its environment

CLASS_COUNT = 1000
DISTINCT_PHOTO_COUNT = 200
TINY_LINE_COUNT = 200


@dataclass(frozen=True)
class Workspace:
    """Each `prepare_` method writes an input in `work_directory` once, and returns its path."""

    data_directory: Path
    work_directory: Path
    peer_python: Path
    tiny: bool

    @property
    def device(self) -> str:
        return "cpu" if self.tiny else "gpu"

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work_directory))

    def get_cli_launch(self, cache_directory: Path, *arguments: object) -> Launch:
        """Return `exemplax` with `arguments`, and with its cache in `cache_directory`."""
        command = get_cli_command(CURRENT_PYTHON, *arguments, "--device", self.device)
        return command, self._get_environment(cache_directory)

    def get_job_launch(self, function: str, **arguments: Any) -> Launch:
        """`function` is in `gpu_jobs.py`."""
        encoded = json.dumps(arguments | {"device": self.device}, default=str)
        environment = self._get_environment(self.work_directory / "cache")
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        return [CURRENT_PYTHON, "-m", f"{__package__}.gpu_jobs", function, encoded], environment

    def get_peer_launch(self, function: str, **arguments: Any) -> Launch:
        """`function` is in `peers/`, as in `torch_images.fit_probe`. Its caches start empty."""
        environment = self._get_environment(self.create_directory())
        environment.pop("PYTHONPATH", None)
        return get_peer_command(self.peer_python, function, arguments), environment

    def _get_environment(self, cache_directory: Path) -> dict[str, str]:
        environment = get_inherited_environment() | {
            "EXEMPLAX_CACHE_DIR": str(cache_directory),
            "TORCHINDUCTOR_CACHE_DIR": str(cache_directory / "inductor"),
            "TRITON_CACHE_DIR": str(cache_directory / "triton"),
            "HF_HUB_OFFLINE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if self.tiny:
            environment |= {SIMULATE_ACCELERATOR: "1", "CUDA_VISIBLE_DEVICES": ""}
        return environment

    def prepare_checkpoint(self, job: Job, name: str) -> Path:
        def write_checkpoint(out: Path) -> None:
            corpus = self.data_directory / "text/sst2/stsa.binary.train"
            arguments = {"name": name, "corpus": corpus, "out": out, "tiny": self.tiny}
            job.run_process(
                *self.get_peer_launch("random_checkpoints.write_checkpoint", **arguments)
            )

        return self._create_once(name, write_checkpoint)

    def prepare_text(self, name: str, copy_count: int = 1) -> Path:
        def write_text(out: Path) -> None:
            lines = (self.data_directory / "text" / name).read_bytes().splitlines(keepends=True)
            out.write_bytes(b"".join(lines[: TINY_LINE_COUNT if self.tiny else None]) * copy_count)

        return self._create_once(Path(name).name, write_text)

    def prepare_cifar10(self) -> Path:
        original = self.data_directory / "cifar10_jpeg"

        def copy_sample(out: Path) -> None:
            for class_directory in original.glob("*/*/"):
                target = out / class_directory.relative_to(original)
                target.mkdir(parents=True)
                for file in sorted(class_directory.iterdir())[:4]:
                    shutil.copy(file, target)

        return self._create_once("cifar10", copy_sample) if self.tiny else original

    def prepare_crops(self, count: int) -> Path:
        originals = self.data_directory / "photos"
        return self._create_once(f"crops-{count}", lambda out: write_crops(out, count, originals))

    def prepare_imagenet(self, count: int) -> Path:
        """Return `count` hard links to a few JPEG files of ImageNet's usual size."""

        def write_links(out: Path) -> None:
            distinct_count = min(count, DISTINCT_PHOTO_COUNT)
            originals = self.data_directory / "photos"
            photos = write_photos(self.create_directory(), distinct_count, originals)
            files = list_image_files(photos)
            for index in range(count):
                directory = out / f"class-{index % CLASS_COUNT}"
                directory.mkdir(parents=True, exist_ok=True)
                os.link(files[index % len(files)], directory / f"{index}.jpg")

        return self._create_once(f"imagenet-{count}", write_links)

    def _create_once(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self.work_directory / name
        with FileLock(f"{path}.lock"):
            if not path.exists():
                partial_path = self.create_directory() / name
                write(partial_path)
                partial_path.rename(path)
        return path
