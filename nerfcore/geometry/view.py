"""A photo with its camera."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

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

    def reduced(self, factor: int) -> "View":
        """With each square of pixels averaged into one."""
        factor = min(factor, self.camera.width, self.camera.height)
        if factor == 1:
            return self
        camera = self.camera.reduced(factor)
        width, height = camera.width, camera.height

        def averaged(picture: torch.Tensor) -> torch.Tensor:
            whole = 0, 0, width * factor, height * factor
            return torch.from_numpy(
                np.array(Image.fromarray(picture.numpy()).reduce(factor, whole))
            )

        valid = None if self.valid is None else (averaged(255 * self.valid) == 255).byte()
        count = round(self.valid_count * width * height / self.pixels[..., 0].numel())
        return View(self.name, camera, averaged(self.pixels), valid, count)

    def cropped(self, rows: range) -> "View":
        own = slice(rows.start, rows.stop)
        valid = None if self.valid is None else self.valid[own]
        return replace(self, pixels=self.pixels[own], valid=valid)
