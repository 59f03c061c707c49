"""Float32 helpers. Vectors and colours are (3, N), so that each component is contiguous."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Triple = tuple[float, float, float]


def column(*components: float) -> Floats:
    """One vector, shaped to broadcast against many."""
    return np.array(components, np.float32)[:, None]


def dot(a: Floats, b: Floats) -> Floats:
    product: Floats = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
    return product


def unit(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(dot(vectors, vectors) + 1e-20)
    return vectors / lengths


def pick(vectors: Floats, indices: NDArray[np.intp]) -> Floats:
    """The chosen columns; a single column stands for all of them."""
    return vectors if vectors.shape[1] == 1 else vectors.take(indices, axis=1)


def mix(start: Floats, end: Floats, amount: Floats | float) -> Floats:
    return start + (end - start) * amount


def ramp(values: Floats, low: float, high: float) -> Floats:
    """0 at `low`, 1 at `high` and smooth between: an edge that does not alias."""
    t: Floats = np.clip((values - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


def chart_grid(rows: int, columns: int) -> tuple[Floats, Floats]:
    """The (u, v) of every texel, row by row; the outer texels lie on the chart's edges."""
    u, v = np.meshgrid(
        np.linspace(0, 1, columns, dtype=np.float32), np.linspace(0, 1, rows, dtype=np.float32)
    )
    return u.ravel(), v.ravel()


def sample(texture: Floats, u: Floats, v: Floats) -> Floats:
    """Bilinear look-up in a (channels, rows, columns) texture laid out by `chart_grid`."""
    channels, rows, columns = texture.shape
    x = np.clip(u * (columns - 1), 0, columns - 1.001)
    y = np.clip(v * (rows - 1), 0, rows - 1.001)
    left, top = np.floor(x), np.floor(y)
    index = top.astype(np.intp) * columns + left.astype(np.intp)
    texels = texture.reshape(channels, -1)
    upper, lower = (
        mix(texels.take(row, axis=1), texels.take(row + 1, axis=1), x - left)
        for row in (index, index + columns)
    )
    return mix(upper, lower, y - top)
