"""The rows of the GPU benchmark, and what each side of each one runs."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from ...train.config.recipes import load_recipe
from .gpu_jobs import get_logged_intervals
from .gpu_runner import Job, Measure, Metric, MetricValues, Prepare, Row
from .gpu_workspace import CLASS_COUNT, Launch, Workspace
from .processes import JsonObject, format_settings, limit_cores
from .text import PEER_MATCHING_OPTIONS

IMAGE_RATE = Metric("images/s", ",.0f", 1)
TOKEN_RATE = Metric("tokens/s", ",.0f", 1)
WORD_RATE = Metric("training words/s", ",.0f", 1)
COLD_SECONDS = Metric("cold process, s", ".1f", -1)
WARM_SECONDS = Metric("warm process, s", ".1f", -1)
TRAINING_SECONDS = Metric("training steps, s", ".2f", -1)
RECORD_SECONDS = Metric("whitening, steps and test, s", ".2f", -1)
ACCURACY = Metric("test accuracy", ".2%")
BLEU = Metric("greedy validation BLEU", ".1f")
BARE_RATE = Metric("bare step, images/s", ",.0f")
LOADER_RATE = Metric("loader only, images/s", ",.0f")
BARE_FRACTION = Metric("fraction of the bare step", ".1%")

STEP_SETTINGS = {"valid_fraction": 0, "clip_norm": 0, "steps": 1000}
TINY_STAGES = {"depths": [1] * 4, "widths": [8] * 4}
SST2_EPOCHS = 2
SHORT_MULTI30K_EPOCHS = 4
VECTOR_EPOCHS = 5


class RunPair(NamedTuple):
    """One command with an empty compilation cache, and then with the cache that it left."""

    seconds: MetricValues
    run_directories: list[Path]

    def get_mean_metric(self, split: str, name: str) -> float:
        files = (directory / "metrics.json" for directory in self.run_directories)
        return mean(json.loads(file.read_text())[split][name] for file in files)

    def get_training_seconds(self) -> float:
        return sum(seconds for _, seconds in get_logged_intervals(self.run_directories[-1]))


def run_cold_and_warm(workspace: Workspace, job: Job, *arguments: object) -> RunPair:
    """Run `exemplax` with `arguments` twice, with one compilation cache that starts empty."""
    directory = workspace.create_directory()
    pair = RunPair({}, [])
    for metric, name in ((COLD_SECONDS, "cold"), (WARM_SECONDS, "warm")):
        launch = workspace.get_cli_launch(
            directory / "cache", *arguments, "--out", directory / name
        )
        _, pair.seconds[metric] = job.run_process(*launch)
        pair.run_directories.append(directory / name)
    return pair


def run_eager_peer(job: Job, launch: Launch) -> tuple[JsonObject, MetricValues]:
    """Return the result and durations of `launch`, which compiles nothing and so runs once."""
    result, seconds = job.run_process(*launch)
    return result, {COLD_SECONDS: seconds, WARM_SECONDS: seconds}


def start_step(job: Job, launch: Launch, metric: Metric) -> Measure:
    """Let `launch` compile, and return a function that measures its rate as `metric`."""
    finish_process = job.start_process(*launch, wait_ready=True)
    return lambda: {metric: finish_process()["per_second"]}


def start_peer_step(job: Job, launch: Launch, metric: Metric) -> Measure:
    command, environment = launch
    return start_step(job, (command, environment | {"TORCHINDUCTOR_COMPILE_THREADS": "4"}), metric)


def skip_preparation(measure: Callable[[Job], MetricValues]) -> Prepare:
    """Return a `Prepare` that leaves all of its work to `measure`."""
    return lambda job: partial(measure, job)


def create_cifar10_row(workspace: Workspace) -> Row:
    sizes = {"epochs": 4, "batch_size": 20} if workspace.tiny else {"epochs": 8, "batch_size": 2000}

    def measure_ours(job: Job) -> MetricValues:
        overrides = sizes | {"micro_batch_size": 20, "widths": [24] * 3} if workspace.tiny else {}
        options = ["--recipe=cifar10-fast", *format_settings(overrides)]
        pair = run_cold_and_warm(workspace, job, "train", workspace.prepare_cifar10(), *options)
        accuracy = pair.get_mean_metric("test", "accuracy")
        return {ACCURACY: accuracy, TRAINING_SECONDS: pair.get_training_seconds()} | pair.seconds

    def measure_peer(job: Job) -> MetricValues:
        options = {
            "directory": workspace.prepare_cifar10(),
            "warm_runs": 1 if workspace.tiny else 3,
        }
        launch = workspace.get_peer_launch("torch_airbench.train_cifar10", **options, **sizes)
        result, seconds = job.run_process(*launch)
        return {
            ACCURACY: result["accuracy"],
            TRAINING_SECONDS: result["training_seconds"],
            COLD_SECONDS: seconds - result["extra_seconds"],
            RECORD_SECONDS: result["record_seconds"],
        }

    return Row(
        "cifar10",
        {"ours": skip_preparation(measure_ours), "peer": skip_preparation(measure_peer)},
        "`cifar10-fast` against airbench. Training steps include augmentation, and exclude "
        "loading, compilation, whitening and evaluation: ours are summed from the warm run's "
        "log, and the peer's are the median of 3 runs after a warm-up run. airbench's own figure "
        "adds whitening and the six-view test. A cold process reads the JPEG files, compiles, "
        "trains and tests once.",
    )


def create_image_step_rows(workspace: Workspace) -> list[Row]:
    sizes = {"batch_size": 8, "size": 64} if workspace.tiny else {"batch_size": 256, "size": 224}
    batch_size = sizes["batch_size"]

    def prepare_ours(model: str, optimizer: str, group_size: int, job: Job) -> Measure:
        settings = STEP_SETTINGS | sizes | {"model": model, "optimizer": optimizer}
        settings |= {"micro_batch_size": group_size}
        settings |= {"class_count": batch_size if workspace.tiny else CLASS_COUNT}
        if workspace.tiny:
            settings |= {"model": "vit-tiny"} if model == "vit-small" else TINY_STAGES
        return start_step(
            job, workspace.get_job_launch("measure_image_step", **settings), IMAGE_RATE
        )

    def prepare_peer(name: str, optimizer: str, job: Job) -> Measure:
        options = sizes | {"name": name, "optimizer": optimizer}
        launch = workspace.get_peer_launch("torch_steps.measure_image_step", **options)
        return start_peer_step(job, launch, IMAGE_RATE)

    rows = []
    for model, timm_name, optimizer in (
        ("resnet50", "resnet50", "sgd"),
        ("vit-small", "vit_small_patch16_224", "adamw"),
        ("convnext-tiny", "convnext_tiny", "adamw"),
    ):
        peer = partial(prepare_peer, timm_name, optimizer)
        group_sizes = {model: batch_size}
        if model == "resnet50":
            group_sizes["resnet50-groups"] = batch_size // 8
        for name, group_size in group_sizes.items():
            sides = {"ours": partial(prepare_ours, model, optimizer, group_size), "peer": peer}
            description = f"A step of {batch_size} images of {sizes['size']} px with {optimizer}."
            if group_size < batch_size:
                description += f" Only ours has BatchNorm groups of {group_size}."
            rows.append(Row(name, sides, description, compiles_ahead=True))
    return rows


def create_text_step_row(workspace: Workspace, model: str, dropout: float) -> Row:
    batch_size, length = (
        (2, 64) if workspace.tiny else {"bert": (32, 512), "gpt2": (16, 1024)}[model]
    )

    def get_options(job: Job) -> JsonObject:
        source = workspace.prepare_checkpoint(job, model)
        return {"source": source, "batch_size": batch_size, "length": length, "dropout": dropout}

    def prepare_ours(job: Job) -> Measure:
        options = get_options(job) | STEP_SETTINGS | {"is_classifier": model == "bert"}
        return start_step(job, workspace.get_job_launch("measure_text_step", **options), TOKEN_RATE)

    def prepare_peer(job: Job) -> Measure:
        launch = workspace.get_peer_launch("torch_steps.measure_text_step", **get_options(job))
        return start_peer_step(job, launch, TOKEN_RATE)

    return Row(
        f"{model}-dropout" if dropout else model,
        {"ours": prepare_ours, "peer": prepare_peer},
        f"A step of {batch_size} x {length} tokens with adamw and dropout {dropout:g}.",
        compiles_ahead=True,
        is_default=not dropout,
    )


def create_pack_row(workspace: Workspace, *, raw: bool, at_start: bool) -> Row:
    """Each size of the recipe is a separate compilation, so a row stays at its first or last."""

    def prepare_ours(job: Job) -> Measure:
        recipe = load_recipe("resnet50-mild")
        size = recipe["start_size" if at_start else "end_size"]
        settings = {"start_size": size, "end_size": size, "steps": 60}
        if workspace.tiny:
            settings = {
                "start_size": 64,
                "end_size": 64,
                "image_size": 64,
                "resize_size": 64,
                "steps": 6,
            }
            settings |= {"batch_size": 4, "micro_batch_size": 2} | TINY_STAGES
        launch = workspace.get_job_launch(
            "measure_pack",
            photos=workspace.prepare_imagenet(8 if workspace.tiny else 10 * recipe["batch_size"]),
            out=workspace.create_directory(),
            raw=raw,
            recipe="resnet50-mild",
            stream=True,
            valid_fraction=0,
            **settings,
        )
        finish_process = job.start_process(*launch, wait_ready=True)

        def measure_ours() -> MetricValues:
            rates = finish_process()
            return {
                IMAGE_RATE: rates["streamed"],
                BARE_RATE: rates["bare"],
                LOADER_RATE: rates["loader"],
                BARE_FRACTION: rates["streamed"] / rates["bare"],
            }

        return measure_ours

    return Row(
        ("pack-raw" if raw else "pack-jpeg") + ("-start" if at_start else ""),
        {"ours": prepare_ours},
        f"`resnet50-mild` at its {'first' if at_start else 'last'} image size, streamed from a "
        "pack in the page cache. The rate is from the log of the last two thirds of the steps.",
        compiles_ahead=True,
        is_default=not at_start,
    )


def create_finetune_row(workspace: Workspace) -> Row:
    photo_count = 40 if workspace.tiny else 2000

    def prepare_inputs(job: Job) -> tuple[Path, Path]:
        return workspace.prepare_checkpoint(job, "dinov2"), workspace.prepare_crops(photo_count)

    def prepare_ours(job: Job) -> Measure:
        source, photos = prepare_inputs(job)
        arguments = [
            "finetune",
            photos,
            "--from",
            source,
            "--strategy=head",
            "--set=image_size=224",
        ]
        return lambda: run_cold_and_warm(workspace, job, *arguments).seconds

    def prepare_peer(job: Job) -> Measure:
        source, photos = prepare_inputs(job)
        launch = workspace.get_peer_launch(
            "torch_images.fit_probe", source=source, directory=photos
        )
        return lambda: run_eager_peer(job, launch)[1]

    return Row(
        "finetune",
        {"ours": prepare_ours, "peer": prepare_peer},
        f"DINOv2-small features of {photo_count:,} photos at 224 px, and a linear probe. The "
        "weights are random, so the strategy is fixed. The peer is eager, and fits one penalty.",
    )


def create_sst2_row(workspace: Workspace) -> Row:
    def prepare_inputs(job: Job) -> dict[str, Path]:
        train = workspace.prepare_text("sst2/stsa.binary.train")
        test = workspace.prepare_text("sst2/stsa.binary.dev")
        return {"source": workspace.prepare_checkpoint(job, "bert"), "train": train, "test": test}

    def prepare_ours(job: Job) -> Measure:
        source, train, test = prepare_inputs(job).values()
        arguments = ["finetune", train, "--test", test, "--from", source, "--strategy=all"]
        arguments += [f"--epochs={SST2_EPOCHS}", "--batch-size=32", *PEER_MATCHING_OPTIONS]
        return lambda: run_cold_and_warm(workspace, job, *arguments).seconds

    def prepare_peer(job: Job) -> Measure:
        options = prepare_inputs(job) | {"epochs": SST2_EPOCHS, "seed": 0}
        launch = workspace.get_peer_launch("torch_text.finetune_classifier", **options)
        return lambda: run_eager_peer(job, launch)[1]

    return Row(
        "sst2",
        {"ours": prepare_ours, "peer": prepare_peer},
        f"BERT-base with random weights. Both sides tune every layer for {SST2_EPOCHS} epochs in "
        "batches of 32, save and test. The peer is eager.",
    )


def create_multi30k_row(workspace: Workspace, *, is_full: bool) -> Row:
    recipe = load_recipe("multi30k-transformer")
    overrides: JsonObject = {"label_smoothing": 0.1, "weight_decay": 0.1, "weight_average": 0.998}
    overrides["epochs"] = recipe["epochs"] if is_full else SHORT_MULTI30K_EPOCHS
    if workspace.tiny:
        overrides |= {"epochs": 1, "dim": 16, "hidden": 16, "layers": 1, "vocabulary_size": 500}

    def prepare_files() -> list[Path]:
        names = ("train.de", "train.en", "val.de", "val.en")
        return [workspace.prepare_text(f"multi30k/{name}") for name in names]

    def measure_ours(job: Job) -> MetricValues:
        files = prepare_files()
        options = ["--recipe=multi30k-transformer", "--set=beam=1", *format_settings(overrides)]
        pair = run_cold_and_warm(
            workspace, job, "train", *files[:2], "--valid", *files[2:], *options
        )
        return pair.seconds | {BLEU: pair.get_mean_metric("valid", "bleu")}

    def measure_peer(job: Job) -> MetricValues:
        options = {"files": prepare_files(), "settings": recipe | overrides, "vocabulary": None}
        launch = workspace.get_peer_launch("torch_translation.train_transformer", **options, seed=0)
        result, seconds = run_eager_peer(job, launch)
        return seconds | {BLEU: result["curve"][-1][1]}

    return Row(
        "multi30k-full" if is_full else "multi30k",
        {"ours": skip_preparation(measure_ours), "peer": skip_preparation(measure_peer)},
        f"`multi30k-transformer` with epochs={overrides['epochs']}. Both sides learn a vocabulary, "
        "train with Muon, and decode the validation set after each epoch. The peer is eager.",
        is_default=not is_full,
    )


def create_vectors_row(workspace: Workspace) -> Row:
    settings = {"epochs": VECTOR_EPOCHS, "window": 5, "min_count": 5, "sample": 1e-3}

    def prepare_corpus() -> tuple[Path, int]:
        corpus = workspace.prepare_text("ptb/ptb.train.txt", copy_count=5)
        return corpus, VECTOR_EPOCHS * len(corpus.read_bytes().split())

    def measure_ours(job: Job) -> MetricValues:
        corpus, word_count = prepare_corpus()
        options = format_settings(settings | {"model": "skipgram", "dim": 100, "negatives": 5})
        pair = run_cold_and_warm(workspace, job, "train", corpus, *options)
        return {WORD_RATE: word_count / pair.get_training_seconds()} | pair.seconds

    def measure_peer(job: Job) -> MetricValues:
        corpus, word_count = prepare_corpus()
        options = {"corpus": corpus, "out": workspace.create_directory() / "vectors", "seed": 0}
        command, environment = workspace.get_peer_launch(
            "gensim_vectors.train_vectors", model="skipgram", **options, **settings
        )
        result, seconds = run_eager_peer(job, (limit_cores(command, 2), environment))
        return {WORD_RATE: word_count / result["training_seconds"]} | seconds

    return Row(
        "vectors",
        {"ours": skip_preparation(measure_ours), "peer": skip_preparation(measure_peer)},
        f"Skip-gram for {VECTOR_EPOCHS} epochs on five copies of the Penn Treebank. Words are "
        "counted before subsampling. The peer is gensim on two cores, where it is installed.",
    )


def create_rows(workspace: Workspace) -> Sequence[Row]:
    """Return every row, the most important first. Packs follow the steps, to get their memory."""
    return [
        create_cifar10_row(workspace),
        *create_image_step_rows(workspace),
        *(
            create_text_step_row(workspace, model, dropout)
            for dropout in (0.0, 0.1)
            for model in ("bert", "gpt2")
        ),
        *(
            create_pack_row(workspace, raw=raw, at_start=at_start)
            for at_start in (False, True)
            for raw in (False, True)
        ),
        create_finetune_row(workspace),
        create_sst2_row(workspace),
        *(create_multi30k_row(workspace, is_full=is_full) for is_full in (False, True)),
        create_vectors_row(workspace),
    ]
