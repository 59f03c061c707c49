"""Similarity transforms, as matrices (3, 4)."""

import numpy as np

from nerfcore.geometry.camera import Float64


def similarity(source: Float64, target: Float64) -> Float64:
    """The least-squares one from `source` to `target`, by Umeyama's method."""
    a, b = source - source.mean(axis=0), target - target.mean(axis=0)
    left, lengths, right = np.linalg.svd(b.T @ a)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    linear = (left * signs @ right) * (lengths @ signs / (np.square(a).sum() or 1))
    return np.column_stack([linear, target.mean(axis=0) - linear @ source.mean(axis=0)])


def upright_similarity(source: Float64, target: Float64) -> Float64:
    """The least-squares one that rotates about z alone."""
    a, b = ((points - points.mean(axis=0))[:, :2] @ [1, 1j] for points in (source, target))
    z = np.vdot(a, b) / (np.vdot(a, a) or 1)
    linear = np.array([[z.real, -z.imag, 0], [z.imag, z.real, 0], [0, 0, abs(z)]])
    return np.column_stack([linear, target.mean(axis=0) - linear @ source.mean(axis=0)])


def transformed(matrix: Float64, points: Float64) -> Float64:
    """By any affine matrix, of three or four rows."""
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])
