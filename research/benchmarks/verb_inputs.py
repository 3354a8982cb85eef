"""Inputs of any size for the `verbs` benchmark, from data on which no default was tuned."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ...train import export, finetune, fit
from ...train.data.text.conll import Sentence
from ...train.data.text_file import iter_lines
from .inputs import T5_SMALL, read_tagged_sentences, write_crops
from .processes import run_peer_job

VECTOR_DIM = 100


@dataclass
class VerbInputs:
    """Each `prepare_` method writes an input of `count` items unless it exists, and returns it.

    Attributes:
        directory: Where the inputs are written.
        photo_directory: The photos from which images are cropped.
        text_directory: The directory that holds conll2000/, multi30k/ and word_eval/.
        peer_python: A Python with ctranslate2, for converting T5.
    """

    directory: Path
    photo_directory: Path
    text_directory: Path
    peer_python: Path

    def __post_init__(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)

    @property
    def peer_output_path(self) -> Path:
        return self.directory / "peer-output"

    @property
    def analogy_path(self) -> Path:
        return self.text_directory / "word_eval" / "questions-words.txt"

    def prepare_photos(self, count: int) -> Path:
        return self._create_once(
            f"photos-{count}", lambda path: write_crops(path, count, self.photo_directory)
        )

    def prepare_lines(self, count: int) -> Path:
        lines = (" ".join(sentence.words) for sentence in self._sentences)
        return self._prepare_text_file(f"lines-{count}.txt", lines, count)

    def prepare_labeled_texts(self, count: int) -> Path:
        """The label is whether the sentence has a comma."""
        lines = (
            f"{int(',' in sentence.words)} {' '.join(sentence.words)}"
            for sentence in self._sentences
        )
        return self._prepare_text_file(f"labeled-{count}.txt", lines, count)

    def prepare_tagged_sentences(self, count: int) -> Path:
        blocks = (
            "".join(map("{} {}\n".format, sentence.words, sentence.tags, strict=True))
            for sentence in self._sentences
        )
        return self._prepare_text_file(f"tagged-{count}.conll", blocks, count)

    def prepare_pairs(self, count: int) -> tuple[Path, ...]:
        """Return an English and a German file, from the end of Multi30k's training split."""
        return tuple(
            self._prepare_text_file(
                f"pairs-{count}.{language}", reversed(self._read_multi30k(language)), count
            )
            for language in ("en", "de")
        )

    def prepare_corpus(self, count: int) -> Path:
        lines = self._read_multi30k("en") + self._read_multi30k("de")
        tokenized_lines = (line.replace(".", " .") for line in lines)
        return self._prepare_text_file(f"corpus-{count}.txt", tokenized_lines, count)

    def prepare_vectors(self, count: int) -> Path:
        """Return a binary word2vec file of random vectors, which covers the analogies' words."""

        def write_vectors(path: Path) -> None:
            words = list(dict.fromkeys(self.analogy_path.read_text().lower().split()))
            words += [f"w{index}" for index in range(count - len(words))]
            vectors = np.random.default_rng(0).normal(size=(count, VECTOR_DIM)).astype("<f4")
            with path.open("wb") as file:
                file.write(b"%d %d\n" % (count, VECTOR_DIM))
                for word, vector in zip(words, vectors, strict=True):
                    file.write(b"%b %b\n" % (word.encode(), vector.tobytes()))

        return self._create_once(f"vectors-{count}.bin", write_vectors)

    def prepare_image_run(self) -> Path:
        return self._create_once(
            "photo-run", lambda path: finetune(self.prepare_photos(50), out=path)
        )

    def prepare_image_export(self) -> Path:
        return self._create_once(
            "export", lambda path: export(self.prepare_image_run(), format="safetensors", out=path)
        )

    def prepare_tagger(self) -> Path:
        def train_tagger(path: Path) -> None:
            fit(self.prepare_tagged_sentences(200), model="text-lstm", epochs=1, out=path)

        return self._create_once("tagger", train_tagger)

    def prepare_converted_t5(self) -> Path:
        job = "torch_translation.convert_to_ctranslate2"
        return self._create_once(
            "t5", lambda path: run_peer_job(self.peer_python, job, source=T5_SMALL, out=path)
        )

    @cached_property
    def _sentences(self) -> list[Sentence]:
        return read_tagged_sentences(self.text_directory / "conll2000" / "train.txt")

    def _read_multi30k(self, language: str) -> list[str]:
        return list(iter_lines(self.text_directory / "multi30k" / f"train.{language}"))

    def _create_once(self, name: str, write: Callable[[Path], object]) -> Path:
        path = self.directory / name
        if not path.exists():
            write(path)
        return path

    def _prepare_text_file(self, name: str, lines: Iterable[str], count: int) -> Path:
        """`lines` are repeated if there are fewer than `count`."""
        selected_lines = (f"{line}\n" for line in islice(cycle(lines), count))
        return self._create_once(
            name, lambda path: path.write_text("".join(selected_lines), "utf-8")
        )
