"""Rendering fields that each own a cell, as one."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nerfcore.formats.tensors import TensorFile
from nerfcore.geometry.camera import Camera, Float64
from nerfcore.geometry.rays import RayCaster, Rays
from nerfcore.geometry.space import Space
from nerfcore.kernels.interface import Color
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.field.files import field_from, field_settings
from nerfcore.methods.field.model import FieldModel
from nerfcore.segments.cells import front_to_back
from nerfcore.segments.plan import Plan
from nerfcore.volume import intersect_box

_RESIDENT = 4  # segments in memory at once
_FAR = 1e30
_SHIFTS = 4  # for each ray near a border
_NOTICEABLE = 0.01  # of a ray's colour


@dataclass(frozen=True, eq=False)
class _Composite:
    color: Tensor  # on black
    light: Tensor
    depth: Tensor  # in the scene's units, and not yet divided by opacity
    largest: Tensor  # opacity that one segment gave


class FusedField:
    """Cells are rendered front to back, each with the light that those before it have left.

    Neighbours never agree exactly, so a fixed border would show as a line. A ray that meets a
    border is therefore rendered several times, with all cuts shifted within the overlap.
    """

    def __init__(self, file: TensorFile, device: torch.device) -> None:
        self._file, self._device, self._records = file, device, file.record["segments"]
        self._plan = Plan.from_record(file.record["partition"])
        self._settings = [field_settings(record, file.path) for record in self._records]
        self._overlap = 0.8 * min(
            cell.margin for cell in self._plan.cells
        )  # its rim is ill-trained
        self._segment = lru_cache(_RESIDENT)(self._load)
        self.clock = Stopwatch(device)
        self.tallies: Counter[str] = (
            Counter()
        )  # of views, pixels, segments rendered, rays and loads

    @torch.no_grad()
    def render(self, camera: Camera, background: Color) -> Tensor:
        """(height, width, 3). The plan's backdrop, if it has one, hides the background."""
        background = self._plan.backdrop or self._settings[0][1].backdrop or background
        self.clock.restart(self.clock.phases)
        view, pixels = _View(camera, self._plan, self._device), camera.height * camera.width
        total = self._render(view, np.arange(pixels), np.zeros(pixels))
        color = total.color + total.light[:, None] * total.color.new_tensor(background)
        if self._overlap and len(near := self._near_borders(view, total)):
            jitter = np.random.default_rng(0).random((len(near), 1))
            shifts = self._overlap * (2 * (np.arange(_SHIFTS) + jitter) / _SHIFTS - 1)
            again = self._render(view, near.repeat(_SHIFTS), shifts.ravel())
            shown = again.color + again.light[:, None] * color.new_tensor(background)
            color[torch.from_numpy(near).to(self._device)] = shown.view(-1, _SHIFTS, 3).mean(1)
        self.tallies.update(views=1, pixels=pixels, segments=len(view.segments))
        self.clock.lap("compositing")
        return color.view(camera.height, camera.width, 3)

    @torch.no_grad()
    def distances(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """Each pixel's, along its ray, and its opacity."""
        view, pixels = _View(camera, self._plan, self._device), camera.height * camera.width
        total = self._render(view, np.arange(pixels), np.zeros(pixels))
        return total.depth / (1 - total.light).clamp(min=1e-10), 1 - total.light

    def _near_borders(self, view: "_View", total: _Composite) -> NDArray[np.intp]:
        opacity = 1 - total.light
        depth = (total.depth / opacity.clamp(min=1e-6)).cpu().numpy()
        places = view.eye + depth[:, None] * view.slopes
        owners = sum(cell.holds(places, self._overlap) * 1 for cell in self._plan.cells)
        return np.flatnonzero((owners > 1) | (opacity - total.largest > _NOTICEABLE).cpu().numpy())

    def _render(self, view: "_View", pixels: NDArray[np.intp], shifts: Float64) -> _Composite:
        """Each pixel's ray, with the cuts moved back by its shift along both axes."""
        cells, eyes = self._plan.cells, view.eye + shifts[:, None]
        light = torch.ones(len(pixels), device=self._device)
        total = _Composite(light.new_zeros(len(pixels), 3), light, 0 * light, 0 * light)
        marched = light.clone()  # early stopping also counts the faint samples that it drops
        # A shift can take the eye across a cut, which changes the order.
        passing = np.unique([at - view.eye[axis] for cell in cells for axis, at, _ in cell.cuts])
        orders = np.searchsorted(passing, shifts, side="right")
        for order in np.unique(orders):
            own = np.flatnonzero(orders == order)
            for number in front_to_back(cells, eyes[own[0]]):
                span = np.stack(cells[number].crossing(eyes[own], view.slopes[pixels[own]]))
                if (inside := span[0] < span[1]).any():
                    rays = own[inside]
                    self._add(view, number, pixels[rays], rays, span[:, inside], total, marched)
        return total

    def _add(
        self,
        view: "_View",
        number: int,
        pixels: NDArray[np.intp],
        places: NDArray[np.intp],
        crossing: Float64,
        total: _Composite,
        marched: Tensor,
    ) -> None:
        """Render one segment's part of the rays at `places`."""
        run, space = self._settings[number]
        at, own = (torch.from_numpy(numbers).to(self._device) for numbers in (places, pixels))
        rays = Rays(view.rays(space).table[own])
        span = marched.new_tensor((crossing / space.radius).clip(-_FAR, _FAR))
        enter, leave = intersect_box(rays.origins, rays.directions, space.outer_box)
        wanted = (enter.maximum(span[0]) < leave.minimum(span[1])) & (marched[at] >= run.early_stop)
        at = at[wanted]
        self.clock.lap("compositing")
        if not len(at):
            return
        model, left = self._segment(number), marched[at]
        self.clock.lap("loading")
        color, opacity, depth = model.render_rays(Rays(rays.table[wanted]), span[:, wanted], left)
        self.clock.lap("segments")
        light = total.light[at]
        total.color[at] += light[:, None] * color
        total.depth[at] += light * opacity * depth * space.radius
        total.largest[at] = total.largest[at].maximum(light * opacity)
        total.light[at], marched[at] = light * (1 - opacity), left
        view.segments.add(number)
        self.tallies.update(rays=len(at))

    def _load(self, number: int) -> FieldModel:
        self.tallies.update(loads=1)
        tensors = self._file.read(prefix=f"{number}.")
        return field_from(tensors, self._records[number], self._file.path).to(self._device)


class _View:
    """A camera's rays, over the ground and in each segment's space."""

    def __init__(self, camera: Camera, plan: Plan, device: torch.device) -> None:
        self.rays = cache(lambda space: RayCaster([camera], space).whole_view(0).to(device))
        directions = self.rays(Space((0, 0, 0), 1, 0, 1, 1)).directions.cpu().double().numpy()
        self.eye, self.slopes = (
            plan.ground.places(camera.center),
            directions @ plan.ground.axes[:2].T,
        )
        self.segments: set[int] = set()
