"""Splats under a change of axes."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcore.formats.ply import SplatArrays
from nerfcore.geometry.camera import Float64
from nerfcore.kernels.torch_maths import harmonic_basis


def rotated(splats: SplatArrays, rotation: Float64) -> SplatArrays:
    if np.array_equal(rotation, np.eye(3)):
        return splats
    x, y, z, w = Rotation.from_matrix(rotation).as_quat()
    from_left = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    mixing = _harmonic_rotation(rotation, round(splats.harmonics.shape[1] ** 0.5) - 1)
    return replace(
        splats,
        means=(splats.means @ rotation.T).astype(np.float32),
        rotations=splats.rotations @ from_left.T.astype(np.float32),
        harmonics=mixing.astype(np.float32) @ splats.harmonics,
    )


def _harmonic_rotation(rotation: Float64, degree: int) -> Float64:
    """Exact, as rotation keeps each degree's span: enough directions pin the matrix down."""
    directions = np.random.default_rng(0).normal(size=(3, 100))
    directions /= np.linalg.norm(directions, axis=0)
    before, after = (
        harmonic_basis(torch.from_numpy(d), degree).numpy().T
        for d in (directions, rotation @ directions)
    )
    return np.asarray(np.linalg.lstsq(after, before)[0])
