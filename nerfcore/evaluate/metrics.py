"""Scores of 8-bit images, in float64 and apart from the training loss.

They go strip by strip, as a large photo's planes would take gigabytes.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from nerfcore.geometry.camera import Float64, strips

Pixels = NDArray[np.uint8]  # (H, W, 3), black where not valid
Valid = NDArray[np.bool_]  # (H, W)

MAX_PSNR = 100.0  # for equal images, as JSON has no infinity
SSIM_METHOD = "11x11 Gaussian window, sigma 1.5, zero padding"
_RADIUS = 5


def psnr(render: Pixels, truth: Pixels, valid: Valid) -> float:
    squares = sum(np.square(x - y).sum() for x, y in _valid_values(render, truth, valid))
    error = squares / (255**2 * 3 * np.count_nonzero(valid))
    return min(MAX_PSNR, -10 * math.log10(error)) if error else MAX_PSNR


def ssim(render: Pixels, truth: Pixels, valid: Valid) -> float:
    total = 0.0
    for rows in strips(*valid.shape):
        top = max(0, rows.start - _RADIUS)
        held, own = slice(top, rows.stop + _RADIUS), slice(rows.start - top, rows.stop - top)
        for channel in range(3):
            scores = _ssim_map(render[held, :, channel] / 255, truth[held, :, channel] / 255)
            total += scores[own][valid[rows]].sum()
    return float(total / (3 * np.count_nonzero(valid)))


def _ssim_map(x: Float64, y: Float64) -> Float64:
    def blur(plane: Float64) -> Float64:
        return np.asarray(gaussian_filter(plane, sigma=1.5, radius=_RADIUS, mode="constant"))

    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (blur(x * y) - product) + 0.03**2) / (blur(x**2 + y**2) - squares + 0.03**2)
    return np.asarray(light * structure)


def with_fitted_exposure(render: Pixels, truth: Pixels, valid: Valid) -> Pixels:
    """Each channel times the gain that fits it best. That looks at the truth, so it flatters."""
    sums = [[(x * y).sum(0), (x * x).sum(0)] for x, y in _valid_values(render, truth, valid)]
    products, squares = np.sum(sums, axis=0)
    fitted = np.empty_like(render)
    for rows in strips(*valid.shape):
        fitted[rows] = np.rint(render[rows] * (products / squares.clip(min=1))).clip(0, 255)
    return fitted


def _valid_values(render: Pixels, truth: Pixels, valid: Valid) -> Iterator[tuple[Float64, Pixels]]:
    """(pixels, 3) each, for one strip after another."""
    for rows in strips(*valid.shape):
        yield render[rows][valid[rows]].astype(np.float64), truth[rows][valid[rows]]
