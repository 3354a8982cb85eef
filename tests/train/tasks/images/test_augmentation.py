"""Augmentation on the device, against Pillow, NumPy, timm and torchvision."""

import subprocess
from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy import stats

from exemplax.train import Augment
from exemplax.train.tasks.images.augmentation import (
    AugmentParameters,
    augment_pixels,
    mix_images,
    sample_parameters,
)
from exemplax.train.tasks.images.augmentation.parameters import RandAugmentLayers
from exemplax.train.tasks.images.augmentation.policies import POLICIES, Operation

SIZE = 40
TIMM = Augment(randaugment=9)
BIG_VISION = Augment(randaugment=10, randaugment_policy="big-vision")
ARGUMENTS = {
    **dict.fromkeys(Operation, (0.19, 1.0, 1.81)),
    Operation.ROTATE: (-27.3, 0, 11),
    Operation.SHEAR_X: (-0.271, 0, 0.113),
    Operation.SHEAR_Y: (-0.271, 0, 0.113),
    Operation.TRANSLATE_X: (-16.2, 0, 5),
    Operation.TRANSLATE_Y: (-16.2, 0, 5),
    Operation.POSTERIZE: (1, 3, 4),
    Operation.SOLARIZE: (0, 26, 255),
    Operation.SOLARIZE_ADD: (0, 50, 110),
    Operation.CUTOUT: (0, 3, 30),
}
CUTOUT_CENTER = 2, 25
MIN_P_VALUE = 1e-4

augment_batch = jax.jit(augment_pixels, static_argnums=2)


def create_images():
    """Return a noisy gradient, an image with a constant channel, and uniform noise."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((SIZE, SIZE))
    gradient = np.stack([4 * rows, 5 * columns, 2 * (rows + columns) + 30], 2)
    gradient += rng.integers(50, size=gradient.shape)
    return np.uint8([gradient, gradient * [1, 0, 0.3] + 9, rng.integers(256, size=gradient.shape)])


IMAGES = create_images()


def sample_rows(augment, row_count, size=SIZE, seed=0, step=0, epoch=0):
    epochs = np.full(row_count, epoch)
    return sample_parameters(augment, np.arange(row_count), epochs, size, seed, step)


def apply_pillow_operation(pixels, operation, argument, policy_name):
    image = Image.fromarray(pixels)
    is_timm = policy_name == "timm"
    fill = (124, 116, 104) if is_timm else (128, 128, 128)
    resample = Image.Resampling.BICUBIC if is_timm else Image.Resampling.NEAREST
    shear_offset = 0 if is_timm else -argument / 2  # TensorFlow's origin is a pixel's center

    def transform_image(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill)

    match operation:
        case Operation.ROTATE:
            image = image.rotate(argument, resample, fillcolor=fill)
        case Operation.SHEAR_X:
            image = transform_image(1, argument, shear_offset, 0, 1, 0)
        case Operation.SHEAR_Y:
            image = transform_image(1, 0, 0, argument, 1, shear_offset)
        case Operation.TRANSLATE_X:
            image = transform_image(1, 0, argument, 0, 1, 0)
        case Operation.TRANSLATE_Y:
            image = transform_image(1, 0, 0, 0, 1, argument)
        case Operation.AUTOCONTRAST | Operation.EQUALIZE | Operation.INVERT:
            image = getattr(ImageOps, operation.name.lower())(image)
        case Operation.POSTERIZE | Operation.SOLARIZE:
            image = getattr(ImageOps, operation.name.lower())(image, int(argument))
        case Operation.SOLARIZE_ADD:
            image = image.point(lambda value: min(255, value + argument) if value < 128 else value)
        case Operation.CONTRAST if not is_timm:
            image = Image.blend(Image.new("RGB", image.size, (196,) * 3), image, argument)
        case Operation.BRIGHTNESS | Operation.CONTRAST | Operation.COLOR | Operation.SHARPNESS:
            image = getattr(ImageEnhance, operation.name.title())(image).enhance(argument)
        case Operation.CUTOUT if argument:
            y, x = CUTOUT_CENTER
            corners = x - argument, y - argument, x + argument - 1, y + argument - 1
            ImageDraw.Draw(image).rectangle(corners, fill)
    return np.asarray(image)


def create_layers(operations, arguments):
    operations = np.int32(operations).reshape(len(operations), -1)
    centers = np.broadcast_to(np.int32(CUTOUT_CENTER), (*operations.shape, 2))
    layers = RandAugmentLayers(operations, np.float32(arguments).reshape(operations.shape), centers)
    return AugmentParameters(randaugment=layers)


def assert_pixels_close(actual, expected, label=""):
    """Allow a difference of 1 where float32 truncates a value that is close to an integer."""
    differences = np.abs(np.int32(actual) - expected)
    assert differences.max() <= 1, label
    assert differences.mean() < 0.05, label


@pytest.mark.parametrize("augment", [TIMM, BIG_VISION], ids=["timm", "big-vision"])
def test_randaugment_operations_match_pillow(augment):
    policy_name = augment.randaugment_policy
    cases = [
        (image, operation, argument)
        for operation in (Operation.IDENTITY, *POLICIES[policy_name].ranges)
        for argument in ARGUMENTS[operation]
        for image in IMAGES
    ]
    images, operations, arguments = zip(*cases, strict=True)
    inputs = np.stack(images), create_layers(operations, arguments)
    sequential = augment_batch(*inputs, augment)
    # Under `vmap` every branch is computed and one is selected, as on an accelerator.
    groups = jax.tree.map(lambda x: x.reshape(3, -1, *x.shape[1:]), inputs)
    vectorized = jax.jit(jax.vmap(partial(augment_pixels, augment=augment)))(*groups)
    for results in (np.asarray(sequential), np.concatenate(vectorized)):
        for actual, case in zip(results, cases, strict=True):
            assert_pixels_close(actual, apply_pillow_operation(*case, policy_name), case[1:])


def test_randaugment_applies_layers_in_order():
    operations = [[Operation.TRANSLATE_X, Operation.INVERT], [Operation.INVERT, Operation.CUTOUT]]
    actual = augment_batch(IMAGES[:2], create_layers(operations, [[5, 5]] * 2), BIG_VISION)
    for result, expected, sequence in zip(actual, IMAGES[:2], operations, strict=True):
        for operation in sequence:
            expected = apply_pillow_operation(expected, operation, 5, "big-vision")
        np.testing.assert_array_equal(result, expected)


def test_rotation_matches_pillow_with_median_border_fill():
    augment = Augment(rotation=170)
    parameters = sample_rows(augment, len(IMAGES))
    results = augment_batch(IMAGES, parameters, augment)
    for actual, image, angle in zip(results, IMAGES, parameters.angles.tolist(), strict=True):
        border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        fill = tuple(np.sort(border, axis=0)[len(border) // 2].tolist())
        expected = Image.fromarray(image).rotate(angle, Image.Resampling.BILINEAR, fillcolor=fill)
        assert_pixels_close(actual, np.asarray(expected))


def test_brightness_and_contrast_match_pillow():
    augment = Augment(brightness=0.4, contrast=0.4)
    parameters = sample_rows(augment, len(IMAGES))
    for row, actual in enumerate(augment_batch(IMAGES, parameters, augment)):
        image = Image.fromarray(IMAGES[row])
        image = ImageEnhance.Brightness(image).enhance(parameters.brightness_factors[row])
        image = ImageEnhance.Contrast(image).enhance(parameters.contrast_factors[row])
        assert_pixels_close(actual, np.asarray(image))


def test_angles_and_factors_are_uniform():
    parameters = sample_rows(Augment(rotation=30, brightness=0.2, contrast=0.4), 2000)
    assert stats.kstest(parameters.angles, "uniform", (-30, 60)).pvalue > MIN_P_VALUE
    assert stats.kstest(parameters.brightness_factors, "uniform", (0.8, 0.4)).pvalue > MIN_P_VALUE
    assert stats.kstest(parameters.contrast_factors, "uniform", (0.6, 0.8)).pvalue > MIN_P_VALUE


@pytest.mark.parametrize(
    ("translation", "padding"), [(0, "edge"), (0.3, "edge"), (0.3, "reflect"), (0.999, "reflect")]
)
def test_flip_and_shift_match_numpy_pad(translation, padding):
    augment = Augment(flip=True, translation=translation, translation_padding=padding)
    images = np.tile(IMAGES, (60, 1, 1, 1))
    parameters = sample_rows(augment, 180)
    for row, actual in enumerate(np.asarray(augment_batch(images, parameters, augment))):
        image = images[row, :, ::-1] if parameters.is_flipped[row] else images[row]
        padded = np.pad(image, [(SIZE, SIZE), (SIZE, SIZE), (0, 0)], padding)
        top, left = SIZE - parameters.shifts[row] if translation else (SIZE, SIZE)
        np.testing.assert_array_equal(actual, padded[top : top + SIZE, left : left + SIZE])


def test_disabled_augmentation_has_no_parameters_and_is_identity():
    augment = Augment(flip=False, alternate_flip=True)
    parameters = sample_rows(augment, len(IMAGES))
    assert jax.tree.leaves(parameters) == []
    assert augment_pixels(IMAGES, parameters, augment) is IMAGES
    assert mix_images(IMAGES, None, parameters, augment)[0] is IMAGES


@pytest.mark.parametrize("flip", [True, False])
def test_flips_and_shifts_keep_the_random_stream_of_saved_runs(flip):
    parameters = sample_rows(Augment(flip=flip, translation=0.1, mixup=1), 64, seed=3, step=7)
    rng = np.random.default_rng([3, 7, 2])
    is_flipped = rng.random(64) < 0.5
    np.testing.assert_array_equal(parameters.is_flipped, is_flipped if flip else None)
    np.testing.assert_array_equal(parameters.shifts, np.rint(rng.uniform(-1, 1, (64, 2)) * 4))


def test_reflected_shifts_are_uniform_integers():
    augment = Augment(translation=0.0625, translation_padding="reflect")
    values, counts = np.unique(sample_rows(augment, 5000, size=32).shifts, return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert stats.chisquare(counts).pvalue > MIN_P_VALUE


def test_alternate_flip_depends_on_seed_index_and_epoch_parity_only():
    augment = Augment(flip=True, alternate_flip=True)
    indices = np.arange(4000)
    first_epoch = sample_rows(augment, 4000).is_flipped
    order = np.random.default_rng(0).permutation(indices)
    epochs = indices % 5
    actual = sample_parameters(augment, order, epochs, SIZE, 0, 17).is_flipped
    np.testing.assert_array_equal(actual, first_epoch[order] ^ (epochs % 2 == 1))
    other_seed = sample_rows(augment, 4000, seed=2**31 - 1).is_flipped
    for bits in (first_epoch, first_epoch ^ other_seed, first_epoch[1:] ^ first_epoch[:-1]):
        assert bits.mean() == pytest.approx(0.5, abs=0.03)


def test_timm_policy_applies_one_operation_per_image_on_average():
    operations = sample_rows(TIMM, 10_000).randaugment.operations
    assert (operations != Operation.IDENTITY).sum(1).mean() == pytest.approx(1, abs=0.03)
    assert len(np.unique(operations)) == 1 + 15


def test_big_vision_policy_has_the_arguments_of_randaug_2_10():
    operations, arguments, _ = sample_rows(BIG_VISION, 4000, size=224).randaugment
    actual = {
        Operation(value).name: sorted(
            {round(a, 5) for a in arguments[operations == value].tolist()}
        )
        for value in np.unique(operations)
    }
    assert actual == {
        **{name: [0] for name in ("AUTOCONTRAST", "EQUALIZE", "INVERT")},
        **{name: [1.9] for name in ("BRIGHTNESS", "CONTRAST", "COLOR", "SHARPNESS")},
        **{f"SHEAR_{axis}": [-0.3, 0.3] for axis in "XY"},
        **{f"TRANSLATE_{axis}": [-100, 100] for axis in "XY"},
        "ROTATE": [-30, 30],
        "POSTERIZE": [4],
        "SOLARIZE": [0],  # 256 as uint8
        "SOLARIZE_ADD": [110],
        "CUTOUT": [40],
    }
    assert stats.chisquare(np.unique(operations, return_counts=True)[1]).pvalue > MIN_P_VALUE


def mix_constant_images(augment):
    """Return images whose value is their class plus 1, then the mixed images and targets."""
    images = np.zeros((200, 16, 16, 3), np.float32) + np.arange(1, 201, dtype="f").reshape(
        -1, 1, 1, 1
    )
    inputs = images, np.eye(200, dtype=np.float32), sample_rows(augment, 200, size=16)
    mixed_images, mixed_targets = jax.jit(partial(mix_images, augment=augment))(*inputs)
    return images, np.asarray(mixed_images), np.asarray(mixed_targets)


@pytest.mark.parametrize(
    ("settings", "expected_cutmix_fraction"),
    [({"mixup": 1}, 0), ({"cutmix": 1}, 1), ({"mixup": 1, "cutmix": 1}, 0.5)],
)
def test_mixed_targets_equal_pixel_fractions(settings, expected_cutmix_fraction):
    _, images, targets = mix_constant_images(Augment(**settings))
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(images.mean((1, 2, 3)), targets @ np.arange(1, 201), rtol=1e-4)
    assert 0.15 < 1 - np.diag(targets).mean() < 0.6
    cutmix_fraction = np.mean(np.ptp(images, axis=(1, 2, 3)) > 0)
    assert cutmix_fraction == pytest.approx(expected_cutmix_fraction, abs=0.12)


def test_erasing_zeroes_one_box_with_the_given_probability():
    original, erased, targets = mix_constant_images(Augment(erasing=0.5))
    mask = erased[..., 0] == 0
    np.testing.assert_array_equal(erased[~mask], original[~mask])
    np.testing.assert_array_equal(mask, mask.any(2)[:, :, None] & mask.any(1)[:, None])
    assert mask.any((1, 2)).mean() == pytest.approx(0.5, abs=0.1)
    assert mask.mean((1, 2)).max() < 0.4
    np.testing.assert_array_equal(targets, np.eye(200))


PEER_SCRIPT = """
import random, sys
import numpy as np, torch
from PIL import Image
from timm.data import create_transform
from timm.data.mixup import rand_bbox
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import InterpolationMode, functional

random.seed(0), np.random.seed(0)
images = [Image.fromarray(pixels) for pixels in np.load(sys.argv[1])]
size = images[0].width
randaugment = create_transform(
    size, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic",
    separate=True,
)[1].transforms[0]

calls, results = [], []
def record_calls(operation):
    function = operation.aug_fn
    def apply_operation(image, *arguments, **options):
        argument = arguments[0] if arguments else 0
        calls.append((operation.name, argument * size if "Rel" in operation.name else argument))
        if len(results) == 300:
            return image
        results.append((image, function(image, *arguments, **options)))
        return results[-1][1]
    operation.aug_fn = apply_operation
for operation in randaugment.ops:
    record_calls(operation)
call_counts = [0]
for index in range(20_000):
    randaugment(images[index % len(images)])
    call_counts.append(len(calls))

erase = RandomErasing(1, device="cpu")
masks = np.stack([erase(torch.ones(1, size, size))[0].numpy() == 0 for _ in range(4000)])
rotated = functional.rotate(images[0], 20, InterpolationMode.BILINEAR, fill=(255, 0, 0))
jittered = functional.adjust_contrast(functional.adjust_brightness(images[0], 1.23), 0.77)
np.savez(
    sys.argv[2],
    names=[name for name, _ in calls],
    arguments=[argument for _, argument in calls],
    operation_counts=np.diff(call_counts),
    pixels=[[np.asarray(image) for image in pair] for pair in results],
    erased_boxes=[
        [np.flatnonzero(mask.any(axis))[[0, -1]] + [0, 1] for axis in (1, 0)] for mask in masks
    ],
    cutmix_boxes=[rand_bbox((size, size), np.random.beta(1, 1)) for _ in range(4000)],
    rotated=np.asarray(rotated),
    jittered=np.asarray(jittered),
)
"""


def get_box_statistics(boxes):
    heights, widths = np.diff(boxes)[..., 0].T
    return heights * widths, (heights + 1) / (widths + 1), *boxes.reshape(-1, 4).T


def assert_same_distribution(actual, expected, label=""):
    assert stats.ks_2samp(actual, expected, method="asymp").pvalue > MIN_P_VALUE, label


@pytest.mark.slow
def test_pixels_and_distributions_match_timm_and_torchvision(peer_python, tmp_path):
    images = IMAGES.copy()
    images[0, [0, -1]] = images[0, :, [0, -1]] = 255, 0, 0  # the fill color given to torchvision
    np.save(tmp_path / "images.npy", images)
    command = [peer_python, "-c", PEER_SCRIPT, tmp_path / "images.npy", tmp_path / "peer.npz"]
    subprocess.run(command, check=True)
    with np.load(tmp_path / "peer.npz") as archive:
        peer = dict(archive)
    operations_by_name = {operation.name.replace("_", ""): operation for operation in Operation}
    names = [name.removesuffix("Increasing").removesuffix("Rel") for name in peer["names"]]
    peer_operations = np.array([operations_by_name[name.upper()] for name in names])

    inputs, expected_pixels = peer["pixels"].swapaxes(0, 1)
    layers = create_layers(peer_operations[: len(inputs)], peer["arguments"][: len(inputs)])
    assert len(np.unique(layers.randaugment.operations)) == 15
    for index, actual in enumerate(np.asarray(augment_batch(inputs, layers, TIMM))):
        assert_pixels_close(actual, expected_pixels[index], names[index])

    parameters = AugmentParameters(angles=np.float32([20]))
    assert_pixels_close(
        augment_batch(images[:1], parameters, Augment(rotation=20)), peer["rotated"]
    )
    parameters = AugmentParameters(
        brightness_factors=np.float32([1.23]), contrast_factors=np.float32([0.77])
    )
    actual = augment_batch(images[:1], parameters, Augment(brightness=0.3, contrast=0.3))
    assert_pixels_close(actual, peer["jittered"])

    parameters = sample_rows(Augment(randaugment=9, erasing=1, cutmix=1), 20_000)
    operations, arguments, _ = parameters.randaugment
    is_applied = operations != Operation.IDENTITY
    assert_same_distribution(is_applied.sum(1), peer["operation_counts"])
    assert_same_distribution(operations[is_applied], peer_operations)
    for operation in np.unique(peer_operations):
        expected = np.float32(peer["arguments"][peer_operations == operation])
        assert_same_distribution(arguments[operations == operation], expected, Operation(operation))
    for name in ("erased_boxes", "cutmix_boxes"):
        boxes = getattr(parameters, name), peer[name].reshape(-1, 2, 2)
        for actual, expected in zip(*map(get_box_statistics, boxes), strict=True):
            assert_same_distribution(actual, expected, name)
