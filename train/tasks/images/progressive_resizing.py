"""Progressive resizing: the side of the training images at each step."""

from ...config.settings import Settings


def get_image_size(settings: Settings, image_size: int, step: int, step_count: int) -> int:
    """Return the side of the training images at `step` of `step_count`.

    It is `settings.start_size` before `settings.growth_interval` and `settings.end_size` after it.
    Both default to `image_size`. Each half of the interval has only one intermediate size, since
    each distinct size is another compilation.
    """
    end_size = settings.end_size or image_size
    start_size = settings.start_size or end_size
    start_fraction, end_fraction = settings.growth_interval
    first_step, last_step = start_fraction * step_count, end_fraction * step_count
    boundaries = (first_step, (first_step + last_step) / 2, last_step)
    stage = sum(int(step >= boundary) for boundary in boundaries)
    if stage == 0:
        return start_size
    if stage == len(boundaries):
        return end_size
    multiple = 16 if min(start_size, end_size) >= 64 else 4
    size = start_size + (end_size - start_size) * stage / len(boundaries)
    min_size, max_size = sorted((start_size, end_size))
    return min(max(multiple * round(size / multiple), min_size), max_size)
