"""A photo with its camera."""

from dataclasses import dataclass

import torch

from nerfcore.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class View:
    name: str
    camera: Camera
    # (rows, width, 3 or 4) uint8 sRGB. Alpha is straight, and zero means that nothing is there.
    pixels: torch.Tensor
    # (rows, width) uint8. Zero means that the pixel is unknown and must be ignored.
    valid: torch.Tensor | None
    valid_count: int  # of pixels, in the whole image
