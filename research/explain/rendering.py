"""Rendering arrays as RGB images."""

import numpy as np
from jaxtyping import Float
from PIL import Image

from ...train.data.images.decode import Pixels

POSITIVE_COLOR = np.array([255, 64, 0])  # orange
NEGATIVE_COLOR = np.array([0, 110, 255])  # blue


def overlay_heat_map(pixels: Pixels, heat_map: Float[np.ndarray, "rows columns"]) -> Pixels:
    """Return `pixels` in grayscale, tinted orange where `heat_map` is positive and blue if not."""
    normalized = (heat_map / (np.abs(heat_map).max() or 1)).astype(np.float32)
    height, width = pixels.shape[:2]
    resized = Image.fromarray(normalized).resize((width, height), Image.Resampling.BILINEAR)
    values = np.asarray(resized)[..., None]
    opacity = 0.75 * np.abs(values)
    gray = 0.8 * pixels.mean(2, keepdims=True)
    color = np.where(values > 0, POSITIVE_COLOR, NEGATIVE_COLOR)
    return ((1 - opacity) * gray + opacity * color).astype(np.uint8)


def render_signed(values: Float[np.ndarray, "height width 3"]) -> Pixels:
    """Return `values` with zero as mid-gray, saturating at three times their root mean square."""
    rms = np.sqrt((values.astype(np.float64) ** 2).mean()) or 1
    return (127.5 + 127.5 * (values / (3 * rms)).clip(-1, 1)).astype(np.uint8)


def render_grayscale(values: Float[np.ndarray, "rows columns"]) -> Pixels:
    """Return `values` with their minimum as black and their maximum as white."""
    levels = 255 * (values - values.min()) / (np.ptp(values) or 1)
    return levels.astype(np.uint8)[..., None].repeat(3, 2)


def resize_to_square(pixels: Pixels, side: int = 96) -> Pixels:
    """Return `pixels` resized to `side` x `side`."""
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC))
