"""Small runs of every task, whose results must not depend on the devices or hosts."""

import signal
from contextlib import contextmanager
from unittest import mock

import numpy as np
from helpers import LinearRegressionTask, TinyNet, create_points, create_topic_lines
from sentences import create_counting_lines, create_numeral_pairs, create_reviews

from exemplax.train import fit
from exemplax.train.engine.step import Step

TRAIN_COUNT = 64
VALID_COUNT = 101  # not a multiple of any device count
EXAMPLE_COUNT = TRAIN_COUNT + VALID_COUNT

RNG = np.random.default_rng(0)
IMAGES = [
    (RNG.integers(199 if index % 2 else 100, size=(8, 8, 3), dtype="u1"), index % 2)
    for index in range(EXAMPLE_COUNT)
]
REVIEWS = create_reviews(EXAMPLE_COUNT)
TAGGED = [(text.split(), [word[0] for word in text.split()]) for text, _ in REVIEWS]
# The last line is long, so that the hosts' shards of the validation data have different shapes.
LINES = [*create_counting_lines(EXAMPLE_COUNT - 1), "one two " * 40]
PAIRS = [*create_numeral_pairs(EXAMPLE_COUNT - 1), ("eins " * 40, "one " * 40)]

SGD = {"optimizer": "sgd", "learning_rate": 0.05, "precision": "float32"}
# Dropout keys follow the micro-batches, whose default size depends on the device count.
SMALL_NETWORK = {"dim": 8, "hidden": 8, "layers": 1, "dropout": 0}
TASKS = {
    "images": (IMAGES, {"model": TinyNet, "dropout": 0, "batch_size": 8, "micro_batch_size": 2}),
    "text": (
        REVIEWS,
        {"model": "text-cnn", "dim": 8, "filters": 2, "dropout": 0, "batch_size": 50},
    ),
    "tagging": (TAGGED, SMALL_NETWORK | {"model": "text-lstm", "batch_size": 50}),
    "lm": (LINES, SMALL_NETWORK | {"model": "lstm-lm", "batch_size": 4, "context": 8}),
    "masked-lm": (LINES, SMALL_NETWORK | {"model": "bert", "task": "masked-lm", "batch_size": 4}),
    "translation": (PAIRS, SMALL_NETWORK | {"model": "transformer", "batch_size": 320}),
    "custom": (create_points(EXAMPLE_COUNT), {"task": LinearRegressionTask, "batch_size": 8}),
}
TASK_NAMES = [*TASKS, "vectors"]


def train_task(name, output_directory):
    """Train the task `name` of `TASK_NAMES` for three steps."""
    if name == "vectors":
        options = {"model": "skipgram", "dim": 8, "batch_size": 256}
        return fit(create_topic_lines(), steps=3, out=output_directory, **options)
    examples, options = TASKS[name]
    train, valid = examples[:TRAIN_COUNT], examples[TRAIN_COUNT:]
    return fit(train, valid=valid, steps=3, out=output_directory, **SGD, **options)


def get_train_command(photos, output_directory):
    """Return the arguments of a 30-step run on `photos`, with dropout and BatchNorm."""
    arguments = ["train", str(photos), "--model=helpers:TinyNet", f"--out={output_directory}"]
    arguments += ["--batch-size=8", "--steps=30", "--precision=float32"]
    settings = ["optimizer=sgd", "micro_batch_size=2", "image_size=16", "learning_rate=0.01"]
    return arguments + [f"--set={setting}" for setting in settings]


def get_evaluate_command(run_path, photos):
    """Return the arguments that print the metrics of the task "images" on `photos`, as JSON."""
    return ["evaluate", str(run_path), str(photos), "--json", "--trust-code"]


@contextmanager
def raise_signal_at_step(signal_number, step_index):
    """Send this process `signal_number` when the dense step `step_index` is dispatched."""
    run_call = Step.__call__

    def run_call_with_signal(self, state, first_step, *arguments):
        if first_step == step_index:
            signal.raise_signal(signal_number)
        return run_call(self, state, first_step, *arguments)

    with mock.patch.object(Step, "__call__", run_call_with_signal):
        yield
