"""Direction, centre, disc and turning, defined once.

Angles are degrees, counter-clockwise as seen on screen, like Pillow's `rotate`. Images are
[batch, height, width, channels] and turn about the middle of the frame. A *warp* is a 2×2 matrix
that takes an output pixel's (x, y) offset from the middle, y pointing down, to the offset it is
read from. So warping by A and then by B is the warp A @ B, and a warp's transpose undoes it.
"""

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .base import Shape, Tensor


def rotation(angle_degrees: ArrayLike) -> np.ndarray:
    """The warps, [..., 2, 2], that turn by these angles. Quarter turns come out exact."""
    radians = np.deg2rad(np.asarray(angle_degrees, "float64"))
    cos, sin = np.round(np.cos(radians), 12), np.round(np.sin(radians), 12)
    return np.stack([cos, -sin, sin, cos], -1).reshape(*radians.shape, 2, 2).astype("float32")


MIRROR = np.diag([-1, 1]).astype("float32")


def symmetries(mirror: bool, square: bool = True) -> np.ndarray:
    """The warps that map a frame's pixels onto each other.

    A square has four turns and an oblong two, and mirrors double that.
    """
    turns = rotation(np.arange(0, 360, 90 if square else 180))
    return np.concatenate([turns, MIRROR @ turns]) if mirror else turns


def offsets(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Every pixel's x and y offset from the middle, flattened row by row."""
    y, x = np.mgrid[:height, :width].reshape(2, -1).astype("float32")
    return x - (width - 1) / 2, y - (height - 1) / 2


def disc(size: int) -> np.ndarray:
    """A [size, size, 1] mask of the inscribed disc.

    It stops a pixel and a half short of the frame, as far as the resize reaches when it shrinks,
    so that nothing from outside the original's disc shows inside it.
    """
    return (np.hypot(*offsets(size, size)) <= size / 2 - 1.5).reshape(size, size, 1)


def turning_matrices(height: int, width: int, angles_degrees: ArrayLike) -> np.ndarray:
    """Bilinear turning of a small map as constant matrices, [angles, output, input] positions.

    The map keeps its size, and what comes in from outside is zero.
    """
    x, y = offsets(height, width)
    read = rotation(angles_degrees) @ np.stack([x, y])
    near_x = np.maximum(0, 1 - np.abs(read[:, 0, :, None] - x))
    near_y = np.maximum(0, 1 - np.abs(read[:, 1, :, None] - y))
    return (near_x * near_y).astype("float32")


def _read_positions(shape: Shape, warps: Tensor) -> tuple[Tensor, Tensor]:
    # Products and sums, not a matmul: a GPU's reduced-precision matmul would misplace pixels.
    y, x = (ops.convert_to_tensor(offsets(1, side)[0]) for side in shape)
    x, y = x[None, None, :], y[None, :, None]
    entries = ops.unstack(ops.reshape(warps, (-1, 4, 1, 1)), 4, axis=1)
    down, across = ((side - 1) / 2 for side in shape)
    return entries[0] * x + (entries[1] * y + across), entries[2] * x + (entries[3] * y + down)


def _pixels_at(images: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    _, height, width, channels = images.shape
    starts = ops.arange(ops.shape(images)[0], dtype="int32")[:, None, None] * (height * width)
    flat = ops.cast(rows * width + columns, "int32") + starts
    return ops.take(ops.reshape(images, (-1, channels)), flat, axis=0)


def permute(images: Tensor, warps: Tensor) -> Tensor:
    """Applies one of its `symmetries` to each image. Values move and do not change."""
    return _pixels_at(images, *_read_positions(images.shape[1:3], warps))


def warp(images: Tensor, warps: Tensor, shifts: Tensor | None = None) -> Tensor:
    """Warps each square image bilinearly by its own matrix, filling corners by reflection.

    `shifts`, [batch, size, size, 2], moves the place that each pixel is read from, in x and y.
    """
    last = images.shape[1] - 1
    x, y = _read_positions(images.shape[1:3], warps)
    if shifts is not None:
        x, y = x + shifts[..., 0], y + shifts[..., 1]
    x, y = (last - ops.abs(last - ops.abs(p)) for p in (x, y))
    left, top = ops.minimum(ops.floor(x), last - 1), ops.minimum(ops.floor(y), last - 1)
    across, down = (x - left)[..., None], (y - top)[..., None]
    upper, lower = (
        _pixels_at(images, left, row) * (1 - across) + _pixels_at(images, left + 1, row) * across
        for row in (top, top + 1)
    )
    return upper * (1 - down) + lower * down


def inside_frame(shape: Shape, warps: Tensor) -> Tensor:
    """[batch, height, width, 1]: one where a warp reads from within the frame, and else zero."""
    middles = ((side - 1) / 2 for side in shape[::-1])
    x, y = (
        ops.clip(middle + 1 - ops.abs(p - middle), 0, 1)
        for p, middle in zip(_read_positions(shape, warps), middles, strict=True)
    )
    return (x * y)[..., None]


def cells_in_disc(grid: int) -> np.ndarray:
    """The numbers, row by row, of a square grid's cells whose middle is in the inscribed disc."""
    return np.flatnonzero(np.hypot(*offsets(grid, grid)) <= grid / 2)


def compose(first: Tensor, second: Tensor) -> Tensor:
    """The warp that does `first` and then `second`."""
    return ops.sum(ops.expand_dims(first, -1) * ops.expand_dims(second, -3), -2)


def repeat(batch: Tensor, count: int) -> Tensor:
    """Each item `count` times in a row, in a form that every export takes."""
    return ops.take(batch, ops.arange(ops.shape(batch)[0] * count, dtype="int32") // count, axis=0)


def circle(bins: int) -> np.ndarray:
    """The angles, in degrees from 0, that a distribution over the circle gives values for."""
    return np.arange(bins, dtype="float32") * np.float32(360 / bins)


def turns_by(angles_degrees: Tensor) -> Tensor:
    """`rotation` for a tensor of angles, [batch]."""
    cos, sin = (wave(angles_degrees * (np.pi / 180)) for wave in (ops.cos, ops.sin))
    return ops.reshape(ops.stack([cos, -sin, sin, cos], -1), (-1, 2, 2))


def warp_frames(images: Tensor, warps: Tensor) -> Tensor:
    """`warp` for frames of any shape, and several times as fast. ONNX and LiteRT cannot run it."""
    _, height, width, _ = ops.shape(images)
    middle = (ops.cast(ops.stack([width, height]), "float32") - 1) / 2
    shift = (middle - ops.sum(warps * middle, -1))[..., None]
    affine = ops.pad(ops.reshape(ops.concatenate([warps, shift], -1), (-1, 6)), ((0, 0), (0, 2)))
    return ops.image.affine_transform(
        images, affine, "bilinear", "reflect", data_format="channels_last"
    )
