"""Image augmentation after cropping: parameters are sampled on the host and applied in the step."""

from .batch import augment_pixels, mix_images
from .parameters import AugmentParameters, sample_parameters

__all__ = ["AugmentParameters", "augment_pixels", "mix_images", "sample_parameters"]
