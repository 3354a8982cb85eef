"""The settings that replace parts of a model's default preprocessing."""

from dataclasses import replace

from ...common.errors import ExemplaxError
from ...common.progress import log_info
from ...config.settings import Settings
from ...data.images.decode import WHITE, Preprocessing


def override_preprocessing(preprocessing: Preprocessing, settings: Settings) -> Preprocessing:
    """Return `preprocessing` with the values that `settings` gives, checked against its size."""
    size = preprocessing.size
    if settings.resize_size and settings.resize_size < size:
        raise ExemplaxError(
            f"resize_size must be at least image_size ({size}); got {settings.resize_size}."
        )
    if settings.test_translation >= size:
        raise ExemplaxError(
            f"test_translation must be less than image_size ({size}); "
            f"got {settings.test_translation}."
        )
    return replace(
        preprocessing,
        resize=settings.resize_size or preprocessing.resize,
        interpolation=settings.interpolation or preprocessing.interpolation,
        mean=settings.pixel_mean or preprocessing.mean,
        std=settings.pixel_std or preprocessing.std,
    )


def record_preprocessing(settings: Settings, preprocessing: Preprocessing) -> Settings:
    """Log the fitted values of `preprocessing`, and return `settings` with them for config.toml."""
    mode = preprocessing.get_resize_mode()
    bounds = preprocessing.intensity_range
    assignments = []
    if mode != "crop":
        assignments.append(f"resize_mode={mode}")
    if bounds:
        assignments.append(f"intensity_range={bounds[0]:g},{bounds[1]:g}")
    if preprocessing.background != WHITE:
        assignments.append(f"background={','.join(map(str, preprocessing.background))}")
    if assignments:
        log_info(f"Preprocessing, saved with the model: {' '.join(assignments)}.")
    return replace(
        settings, resize_mode=mode, intensity_range=bounds, background=preprocessing.background
    )
