"""Rendering fields that each own a cell, as one."""

from collections import Counter
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from nerfcore.field.model import FieldModel
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.rays import RayCaster, Rays
from nerfcore.geometry.space import Space
from nerfcore.kernels.interface import Color
from nerfcore.kernels.timing import Stopwatch
from nerfcore.models import field_from, field_settings
from nerfcore.parallel.segments.cells import front_to_back
from nerfcore.parallel.segments.plan import Plan
from nerfcore.store.tensors import TensorFile
from nerfcore.volume import intersect_box

_RESIDENT = 4  # segments in memory at once
_FAR = 1e30


class FusedField:
    """Cells are drawn front to back, each with the light that those before it have left."""

    def __init__(self, file: TensorFile, device: torch.device) -> None:
        self._file, self._device, self._records = file, device, file.record["segments"]
        self._plan = Plan.from_record(file.record["partition"])
        self._segment = lru_cache(_RESIDENT)(self._load)
        self.clock = Stopwatch(device)
        self.tallies: Counter[str] = Counter()  # of views, pixels, segments drawn, rays and loads

    @torch.no_grad()
    def render(self, camera: Camera, background: Color) -> Tensor:
        """(height, width, 3)"""
        self.clock.restart(self.clock.phases)
        ground, pixels = self._plan.ground, camera.height * camera.width
        eye = ground.places(camera.center)
        directions = RayCaster([camera], Space((0, 0, 0), 1, 0, 1, 1)).whole_view(0).directions
        slopes = directions.double().numpy() @ ground.axes[:2].T
        color = torch.zeros(pixels, 3, device=self._device)
        # What early stopping goes by also counts the faint samples that are then dropped.
        light, marched_light = torch.ones_like(color[:, 0]), torch.ones_like(color[:, 0])
        self.tallies.update(views=1, pixels=pixels)
        for number in front_to_back(self._plan.cells, eye):
            run, space = field_settings(self._records[number], self._file.path)
            crossing = np.stack(self._plan.cells[number].crossing(eye, slopes)) / space.radius
            if not (crossing[0] < crossing[1]).any():
                continue
            span = color.new_tensor(crossing.clip(-_FAR, _FAR))
            rays = RayCaster([camera], space).whole_view(0).to(self._device)
            enter, leave = intersect_box(rays.origins, rays.directions, space.outer_box)
            inside = enter.maximum(span[0]) < leave.minimum(span[1])
            chosen = (inside & (marched_light >= run.early_stop)).nonzero()[:, 0]
            self.clock.lap("compositing")
            if not len(chosen):
                continue
            model, left = self._segment(number), marched_light[chosen]
            self.clock.lap("loading")
            own, opacity = model.render_rays(Rays(rays.table[chosen]), span[:, chosen], left)
            self.clock.lap("segments")
            color[chosen] += light[chosen, None] * own
            light[chosen] *= 1 - opacity
            marched_light[chosen] = left
            self.tallies.update(segments=1, rays=len(chosen))
        color += light[:, None] * color.new_tensor(background)
        self.clock.lap("compositing")
        return color.view(camera.height, camera.width, 3)

    def _load(self, number: int) -> FieldModel:
        self.tallies.update(loads=1)
        tensors = self._file.read(prefix=f"{number}.")
        return field_from(tensors, self._records[number], self._file.path).to(self._device)
