"""Array types and integer arithmetic that kernels and layers share."""

import numpy as np
from jaxtyping import Array, Float

HostOrDeviceArray = Array | np.ndarray
FeatureMaps = Float[Array, "batch height width channels"]


def divide_ceil(dividend: int, divisor: int) -> int:
    """Return `dividend / divisor`, rounded up."""
    return -(-dividend // divisor)
