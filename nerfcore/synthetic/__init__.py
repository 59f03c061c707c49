"""The built-in scene: a ray-traced still life, photographed from known cameras.

A variant in which objects move is written in the format of the D-NeRF data set.
The package shares no code with the trainers, so a mistake in their conventions cannot cancel out.
"""

from nerfcore.synthetic.cameras import TrueCamera, true_cameras
from nerfcore.synthetic.moving_capture import write_moving_capture
from nerfcore.synthetic.photos import photograph, surface_points, write_photos

__all__ = [
    "TrueCamera",
    "photograph",
    "surface_points",
    "true_cameras",
    "write_moving_capture",
    "write_photos",
]
