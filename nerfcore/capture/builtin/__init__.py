"""The built-in scene: a ray-traced still life, photographed from known cameras.

It shares no code with the trainers, so a mistake in their conventions cannot cancel out here.
"""

from nerfcore.capture.builtin.cameras import TrueCamera, true_cameras
from nerfcore.capture.builtin.photos import photograph, surface_points, write_photos

__all__ = ["TrueCamera", "photograph", "surface_points", "true_cameras", "write_photos"]
