"""Random splats and cameras."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcore.formats.splat_arrays import decoded_splats
from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout


def tilted_camera(width=61, height=47):
    """Looks at the origin from 4 away, with nothing about it symmetric."""
    rotation = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()
    focal = 0.9 * max(width, height)
    translation = np.array([0.1, -0.2, 4.0])
    return Camera(
        width, height, focal, 1.1 * focal, 0.47 * width, 0.52 * height, rotation, translation
    )


def random_splats(count, degree=3, seed=0, spread=1.5, log_scale=-2.3):
    generator = torch.Generator().manual_seed(seed)
    splats = torch.randn(count, layout.padded_columns(degree), generator=generator)
    splats[:, layout.MEAN] *= spread
    splats[:, layout.LOG_SCALE] = 0.7 * splats[:, layout.LOG_SCALE] + log_scale
    splats[:, layout.OPACITY_LOGIT] *= 3
    splats[:, layout.HARMONICS + 3 :] *= 0.3
    splats[:, layout.columns(degree) :] = 0
    return splats


def degenerate_splats(camera):
    """Each row but the last few is odd in one way."""
    splats = random_splats(20, seed=5, spread=0.5)
    splats[:, layout.OPACITY_LOGIT] = 0.3

    def place(row, local):
        splats[row, layout.MEAN] = torch.tensor(camera.rotation.T @ local + camera.center)

    splats[0, layout.ROTATION] = 0
    splats[1, layout.ROTATION] *= 1e4
    splats[2, layout.LOG_SCALE] = -40  # a point
    splats[3, layout.LOG_SCALE] = torch.tensor([1.5, -12, -12])  # a needle across the image
    splats[4, layout.LOG_SCALE] = torch.tensor([-1, -1, -30])  # a disc
    splats[5, layout.LOG_SCALE] = 5  # far larger than the view
    splats[6, layout.OPACITY_LOGIT] = 50
    splats[7, layout.OPACITY_LOGIT] = -50
    place(8, [0, 0, 0])  # in the camera
    place(9, [0.1, 0.1, -2])  # behind it
    place(10, [0.01, 0.02, 1.05 * camera.near])
    place(11, [4, 0.2, 2])  # far outside the view, but reaching in
    splats[11, layout.LOG_SCALE] = 0.3
    splats[12, layout.HARMONICS : layout.HARMONICS + 3] = -30  # clamped to black
    splats[14] = splats[13]  # at the same depth
    place(15, [0, 0, 1e6])
    return splats


def meadow(count, coefficients=16):
    """Flat splats that cover rolling ground, 10 across, in patches of colour."""
    random = np.random.default_rng(0)
    x, y = random.uniform(-5, 5, (2, count))
    harmonics = random.normal(0, 0.03, (count, coefficients, 3))
    harmonics[:, 0] += np.column_stack([np.sin(2 * x), np.cos(3 * y), np.sin(x + y)])
    harmonics[:, 1:2] += 0.3 * np.sin(x)[:, None, None]
    return decoded_splats(
        np.column_stack([x, y, 0.3 * np.sin(x) * np.cos(y)]),
        np.log(np.array([10, 7, 1]) / count**0.5) + random.normal(0, 0.2, (count, 3)),
        random.normal(0, (0.1, 0.1, 0.1, 1), (count, 4)) + np.array([1, 0, 0, 0]),
        random.normal(1, 1, count),
        harmonics,
    )
