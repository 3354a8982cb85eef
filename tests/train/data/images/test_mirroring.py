"""The default of `augment.flip`."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import create_scene
from PIL import Image, ImageDraw

from exemplax.models.registry import get_family_spec
from exemplax.train import check
from exemplax.train.config.settings import Augment, Settings
from exemplax.train.data.images.mirroring import find_mirrored_labels, find_opposite_names
from exemplax.train.tasks.images.defaults import resolve_training_settings

ARROW = [(-1, -0.2), (0.2, -0.2), (0.2, -0.6), (1, 0), (0.2, 0.6), (0.2, 0.2), (-1, 0.2)]
DIAGONAL = [(-1, -0.8), (-0.8, -1), (1, 0.8), (0.8, 1)]


def draw_shape(points, quarter_turns, seed):
    """Draw `points` with a random color, size and position, on noise."""
    rng = np.random.default_rng([quarter_turns, seed])
    noise = rng.integers(0, 60, 3) + rng.integers(0, 40, (64, 64, 3))
    image, radius = Image.fromarray(noise.astype(np.uint8)), rng.uniform(10, 18)
    vertices = np.array(points) @ [1, 1j] * 1j**quarter_turns * radius
    vertices += rng.uniform(radius, 64 - radius, 2) @ [1, 1j]
    color = tuple(rng.integers(110, 256, 3).tolist())
    ImageDraw.Draw(image).polygon([(vertex.real, vertex.imag) for vertex in vertices], color)
    return np.asarray(image)


@pytest.mark.parametrize(
    ("points", "quarter_turns", "expected"),
    [
        (ARROW, (0, 2), (0, 1)),
        (ARROW, (0, 1, 2, 3), (0, 2)),
        (DIAGONAL, (0, 1), (0, 1)),
        (ARROW, (1, 3), None),
        (ARROW, (0, 1), None),
    ],
)
def test_mirrored_classes_are_found_from_pixels(points, quarter_turns, expected):
    images = [draw_shape(points, turns, seed) for turns in quarter_turns for seed in range(12)]
    assert find_mirrored_labels(images, np.arange(len(images)) // 12) == expected


def test_random_images_have_no_mirrored_classes():
    assert find_mirrored_labels(map(create_scene, range(240)), np.arange(240) % 12) is None


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["stop", "TurnLeft", "TurnRight"], ("TurnLeft", "TurnRight")),
        (["left_hand", "right_hand"], ("left_hand", "right_hand")),
        (["right whale", "leftovers", "left"], None),
    ],
)
def test_opposite_class_names_are_found(names, expected):
    assert find_opposite_names(names) == expected


@pytest.mark.parametrize(
    ("quarter_turns", "requested", "expected"),
    [((0, 2), None, False), ((1, 3), None, True), ((0, 2), True, True)],
)
def test_flip_is_off_by_default_only_for_mirrored_classes(quarter_turns, requested, expected):
    pairs = [
        (draw_shape(ARROW, turns, seed), turns) for turns in quarter_turns for seed in range(20)
    ]
    runtime = SimpleNamespace(devices=[0], is_cpu=True)
    settings = Settings(augment=Augment(flip=requested))
    data = check(pairs, image_size=64)
    settings = resolve_training_settings(settings, data, runtime, get_family_spec("ResNet"))
    assert (settings.augment.flip, settings.test_flip) == (expected, False)
