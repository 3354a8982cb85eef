"""3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

    Y = A' [(G g G') * (B' d B)] A

maps a 6x6 input tile d and a kernel g to 4x4 outputs. Over flattened tiles each transform is one
matrix product, and the elementwise product becomes 36 matrix products over the channels. The
algorithm needs float32 to stay accurate.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .arrays import FeatureMaps, HostOrDeviceArray, divide_ceil
from .windows import gather_pixels, get_window_indices

MIN_CHANNEL_COUNT = 64
MIN_PIXEL_COUNT = 128  # in the whole batch


def _create_transforms() -> list[np.ndarray]:
    """Return B', G and A' for flattened tiles, by Toom-Cook interpolation."""
    points = np.array([0, 1, -1, 2, -0.5])  # and infinity, the last row of each matrix

    def create_vandermonde(term_count: int) -> np.ndarray:
        return np.vstack([np.vander(points, term_count, increasing=True), np.eye(term_count)[-1]])

    matrices = (
        np.linalg.inv(create_vandermonde(6)).T,
        create_vandermonde(3),
        create_vandermonde(4).T,
    )
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in matrices]


_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM = _create_transforms()


def supports_kernel(kernel: HostOrDeviceArray, stride: int, padding: int) -> bool:
    """Return whether the algorithm applies to `kernel` at this `stride` and `padding`."""
    return (
        kernel.shape[:2] == (3, 3)
        and stride == 1
        and padding == 1
        and kernel.dtype == jnp.float32
        and min(kernel.shape[2:]) >= MIN_CHANNEL_COUNT
    )


def has_enough_tiles(x: FeatureMaps) -> bool:
    """Return whether `x` has enough whole tiles to amortize reading a 4 times larger kernel."""
    return min(x.shape[1:3]) >= 4 and x.size // x.shape[3] >= MIN_PIXEL_COUNT


def transform_kernel(
    kernel: Float[HostOrDeviceArray, "3 3 channels out_channels"],
) -> Float[HostOrDeviceArray, "36 channels out_channels"]:
    """Return G g G' for each pair of channels of `kernel`. A NumPy array stays on the host."""
    return (_KERNEL_TRANSFORM @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def convolve(
    x: FeatureMaps, transformed_kernel: Float[HostOrDeviceArray, "36 channels out_channels"]
) -> Float[Array, "batch height width out_channels"]:
    """Convolve `x`, at stride 1 and padding 1, with a result of `transform_kernel`."""
    batch_size, height, width, _ = x.shape
    products = _transform_tiles(x, _INPUT_TRANSFORM, margin=1) @ transformed_kernel
    tiles = jnp.asarray(_OUTPUT_TRANSFORM) @ products.reshape(36, -1)
    row = jnp.arange(height)[:, None]
    column = jnp.arange(width)
    return gather_pixels(
        tiles.reshape(16 * batch_size, divide_ceil(height, 4), divide_ceil(width, 4), -1),
        (row % 4 * 4 + column % 4) * batch_size + jnp.arange(batch_size)[:, None, None],
        row // 4,
        column // 4,
    )


def compute_kernel_grad(
    x: FeatureMaps, output_grad: Float[Array, "batch height width out_channels"]
) -> Float[Array, "3 3 channels out_channels"]:
    """Return the gradient of the untransformed kernel, given the input `x` and `output_grad`."""
    input_tiles = _transform_tiles(x, _INPUT_TRANSFORM, margin=1)
    grad_tiles = _transform_tiles(output_grad, _OUTPUT_TRANSFORM.T, margin=0)
    products = jnp.einsum("ati,ato->aio", input_tiles, grad_tiles)
    kernel_grad = jnp.asarray(_KERNEL_TRANSFORM.T) @ products.reshape(36, -1)
    return kernel_grad.reshape(3, 3, *products.shape[1:])


def _transform_tiles(
    x: FeatureMaps, transform: np.ndarray, margin: int
) -> Float[Array, "36 tiles channels"]:
    """Split `x` into 4x4 tiles with `margin` pixels around each, and apply `transform` to each."""
    batch_size, height, width, channel_count = x.shape
    size = 4 + 2 * margin
    rows, columns = (
        get_window_indices(divide_ceil(length, 4), size, 4) - margin for length in (height, width)
    )
    tiles = gather_pixels(
        x,
        jnp.arange(batch_size)[:, None, None],
        rows[:, None, None, :, None],
        columns[:, None, None, :],
        padded=True,
    )
    return (jnp.asarray(transform) @ tiles.reshape(size * size, -1)).reshape(36, -1, channel_count)
