"""Scores of 8-bit images, in float64 and apart from the training loss."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from nerfcore.geometry.camera import Float64

Pixels = NDArray[np.uint8]  # (H, W, 3), black where not valid
Valid = NDArray[np.bool_]  # (H, W)

MAX_PSNR = 100.0  # for equal images, as JSON has no infinity
SSIM_METHOD = "11x11 Gaussian window, sigma 1.5, zero padding"


def psnr(render: Pixels, truth: Pixels, valid: Valid) -> float:
    error = np.square((render[valid].astype(np.float64) - truth[valid]) / 255).mean()
    return min(MAX_PSNR, -10 * math.log10(error)) if error else MAX_PSNR


def ssim(render: Pixels, truth: Pixels, valid: Valid) -> float:
    def blur(plane: Float64) -> Float64:
        return np.asarray(gaussian_filter(plane, sigma=1.5, radius=5, mode="constant"))

    scores = []
    for channel in range(3):
        x, y = render[..., channel] / 255, truth[..., channel] / 255
        mean_x, mean_y = blur(x), blur(y)
        product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
        light = (2 * product + 0.01**2) / (squares + 0.01**2)
        structure = (2 * (blur(x * y) - product) + 0.03**2) / (
            blur(x**2 + y**2) - squares + 0.03**2
        )
        scores.append((light * structure)[valid].mean())
    return float(np.mean(scores))


def with_fitted_exposure(render: Pixels, truth: Pixels, valid: Valid) -> Pixels:
    """Each channel times the gain that fits it best. That looks at the truth, so it flatters."""
    ours, theirs = render[valid].astype(np.float64), truth[valid]
    gains = (ours * theirs).sum(axis=0) / np.square(ours).sum(axis=0).clip(min=1)
    return np.asarray(np.rint(render * gains).clip(0, 255), np.uint8)
