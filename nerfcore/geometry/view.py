"""A photo with its camera."""

from dataclasses import dataclass, replace

import numpy as np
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

    def sampled(self, stride: int, phase: int = 0) -> "View":
        """One pixel of each square. Unlike their mean, it is what the finished model must show."""
        stride = min(stride, self.camera.width, self.camera.height)
        if stride == 1:
            return self
        camera = self.camera.sampled(stride, phase)
        row, column = divmod(phase % stride**2, stride)

        def picked(image: torch.Tensor) -> torch.Tensor:
            chosen = image[row::stride, column::stride][: camera.height, : camera.width]
            if not image.is_cpu:
                return chosen.contiguous()
            grid = chosen.numpy()
            whole_pixels = f"V{grid[0, 0].size}"  # copied several times as fast as their bytes
            copied = np.atleast_3d(grid).view(whole_pixels).copy()
            return torch.from_numpy(copied.view(np.uint8).reshape(grid.shape))

        valid = None if self.valid is None else picked(self.valid)
        # In proportion, as a segment counts pixels that its mask leaves out.
        share = camera.width * camera.height / (self.camera.width * self.camera.height)
        return View(self.name, camera, picked(self.pixels), valid, round(share * self.valid_count))

    def cropped(self, rows: range) -> "View":
        own = slice(rows.start, rows.stop)
        valid = None if self.valid is None else self.valid[own]
        return replace(self, pixels=self.pixels[own], valid=valid)
