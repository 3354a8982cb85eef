"""Invertible conversions between the axes of an Exemplax weight and those of a PyTorch tensor."""

import math
from dataclasses import dataclass
from typing import override

import numpy as np

type Shape = tuple[int, ...]


class Layout:
    """The identity conversion, and the base class of the others."""

    def get_external_shape(self, shape: Shape) -> Shape:
        """Return the shape of the checkpoint tensor for a weight of `shape`."""
        return shape

    def import_tensor(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        """Return the checkpoint's `tensor` as a weight of `shape`."""
        return tensor.reshape(shape)

    def export_tensor(self, weight: np.ndarray) -> np.ndarray:
        """Return `weight` as a checkpoint tensor."""
        return weight.reshape(self.get_external_shape(weight.shape))


class TokenLayout(Layout):
    """One token or a sequence of tokens, which the checkpoint stores as [1, tokens, features]."""

    @override
    def get_external_shape(self, shape: Shape) -> Shape:
        return 1, math.prod(shape[:-1]), shape[-1]


class KernelLayout(Layout):
    """A kernel of shape [*window, in, out], which PyTorch stores as [out, in, *window]."""

    @override
    def get_external_shape(self, shape: Shape) -> Shape:
        *window, in_features, out_features = shape
        return out_features, in_features, *window

    @override
    def import_tensor(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        return np.moveaxis(tensor, (0, 1), (-1, -2))

    @override
    def export_tensor(self, weight: np.ndarray) -> np.ndarray:
        return np.moveaxis(weight, (-1, -2), (0, 1))


@dataclass(frozen=True)
class FlattenedKernelLayout(Layout):
    """A dense kernel whose input is a flattened feature map with `channel_count` channels.

    Exemplax flattens [height, width, channels], and PyTorch [channels, height, width].
    """

    channel_count: int

    @override
    def get_external_shape(self, shape: Shape) -> Shape:
        return shape[::-1]

    @override
    def import_tensor(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        channels_last = tensor.reshape(len(tensor), self.channel_count, -1).mT
        return channels_last.reshape(shape[::-1]).T

    @override
    def export_tensor(self, weight: np.ndarray) -> np.ndarray:
        channels_first = weight.T.reshape(weight.shape[1], -1, self.channel_count).mT
        return channels_first.reshape(self.get_external_shape(weight.shape))


class PatchKernelLayout(FlattenedKernelLayout):
    """A dense kernel over flattened square patches, which PyTorch stores as a convolution."""

    @override
    def get_external_shape(self, shape: Shape) -> Shape:
        in_features, out_features = shape
        patch_size = math.isqrt(in_features // self.channel_count)
        return out_features, self.channel_count, patch_size, patch_size
