"""Which way is up, from how cameras were held."""

import numpy as np

from nerfcore.geometry.camera import Float64

_ROLL_VARIANCE = 0.01  # of a hand-held camera, generously, in squared radians


def up_direction(rotations: Float64, travel: Float64 | None = None) -> Float64:
    """From (cameras, 3, 3) rotations, world to camera, and any other level direction.

    People keep the horizon level, so up is across all the cameras' x axes. Where those leave it
    open, it is the top of the photos; and where the tops cancel, the cameras look down.
    """
    right, down, forward = rotations.transpose(1, 0, 2)
    level = right.T @ right / len(right)
    if travel is not None:
        level += np.outer(travel, travel)
    top = -down.mean(axis=0)
    guess = top - (1.01 - np.linalg.norm(top)) * forward.mean(axis=0)
    if travel is not None:
        guess -= abs(top @ travel) * forward.mean(axis=0)
    up = np.linalg.solve(level + _ROLL_VARIANCE * np.eye(3), guess)
    length = np.linalg.norm(up)
    return up / length if length > 1e-9 else np.array([0.0, 0.0, 1.0])


def levelling(up: Float64) -> Float64:
    """A rotation that takes `up` to +z, and keeps x where it can."""
    x = np.eye(3)[int(abs(up[0]) > 0.9)]
    x = x - (x @ up) * up
    x /= np.linalg.norm(x)
    return np.array([x, np.cross(up, x), up])
