"""Skipping empty and hidden space with a cached occupancy grid."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.cuda.draws import draws_of
from nerfcore.kernels.draws import Cells, random_keys
from nerfcore.kernels.fields import Samples
from nerfcore.volume.marching import MarchRules, march
from nerfcore.volume.rendering import SigmaFn

_EXCLUDED = -1.0
_OCCUPIED_THICKNESS = 0.01
# Cells above this share of the mean are occupied, however thin. That keeps a young field, which is
# faint everywhere, from being skipped altogether.
_SHARE_OF_MEAN = 0.99
_POINTS_AT_ONCE = 1 << 16


class OccupancyGrid(nn.Module):
    """Nested binary grids: level l is `box` grown 2^l times about its centre.

    A box is its lowest x, y and z, and then its highest. Until the first `update`, all is occupied.
    """

    thickness: Tensor  # (levels, z, y, x): a fading maximum of density times step
    occupied: Tensor
    mean_thickness: Tensor
    gpu_points_at_once = 1 << 19  # the most that `update` gives its `density_fn` on a GPU

    def __init__(self, box: Sequence[float], resolution: int = 128, levels: int = 1) -> None:
        super().__init__()
        if len(box) != 6 or not all(box[i] < box[3 + i] for i in range(3)):
            raise ValueError(f"a box is three lower bounds and then three higher ones, not {box}")
        self.box, self.resolution, self.levels = tuple(map(float, box)), resolution, levels
        shape = levels, resolution, resolution, resolution
        self.register_buffer("thickness", torch.zeros(shape))
        self.register_buffer("occupied", torch.ones(shape, dtype=torch.bool))
        self.register_buffer("mean_thickness", torch.zeros(()))
        inner = slice(-(-resolution // 4), 3 * resolution // 4)
        self.thickness[1:, inner, inner, inner] = _EXCLUDED  # a finer level answers for these

    @property
    def outer_box(self) -> tuple[float, ...]:
        growth = (2 ** (self.levels - 1) - 1) / 2
        return tuple(side + growth * (side - self.box[i - 3]) for i, side in enumerate(self.box))

    @torch.no_grad()
    def update(
        self,
        density_fn: Callable[[Tensor], Tensor],
        step_size: float,
        *,
        seed: int,
        everywhere: bool = False,
        decay: float = 0.95,
    ) -> None:
        """Refresh cells from `density_fn`, which takes points (N, 3) and gives densities (N,).

        Unless `everywhere`, it visits a quarter of the cells and at most as many occupied ones.
        `seed` decides which, and where in each: give another every time, such as the step.
        """
        random, thickness = np.random.default_rng(seed), self.thickness.view(-1)
        if thickness.dtype == torch.float32 and (gpu := draws_of(kernels_for(thickness))):
            grid = Cells(self.thickness, self.occupied, self.mean_thickness, self.box)
            key, *axis_keys = random_keys(random, 4)
            chosen = gpu.choose_cells(grid, None if everywhere else key)
            for cells in torch.split(chosen, self.gpu_points_at_once):
                found = density_fn(gpu.points_in_cells(grid, cells, axis_keys))
                gpu.fade_cells(grid, cells, found.float().expand_as(cells), step_size, decay)
            gpu.threshold_cells(grid, _SHARE_OF_MEAN, _OCCUPIED_THICKNESS)
            return
        allowed = thickness >= 0
        chosen = allowed
        if not everywhere:
            occupied = self.occupied.view(-1) & allowed
            odds = min(1.0, int(allowed.sum()) / 4 / max(int(occupied.sum()), 1))
            draws = torch.from_numpy(random.random(len(thickness), np.float32)).to(thickness)
            chosen = (allowed & (draws >= 0.75)) | (occupied & (draws < odds))
        for cells in torch.split(chosen.nonzero()[:, 0], _POINTS_AT_ONCE):
            within = torch.from_numpy(random.random((len(cells), 3), np.float32)).to(thickness)
            points, growth = self._points_in(cells, within)
            found = density_fn(points).float() * (step_size * growth)
            thickness[cells] = torch.fmax(decay * thickness[cells], found)
        self.mean_thickness.copy_(thickness.clamp(min=0).sum() / allowed.sum().clamp(min=1))
        threshold = (_SHARE_OF_MEAN * self.mean_thickness).clamp(max=_OCCUPIED_THICKNESS)
        torch.gt(self.thickness, threshold, out=self.occupied)

    @torch.no_grad()
    def keep_only(self, wanted_fn: Callable[[Tensor, Tensor], Tensor], across: int = 32) -> None:
        """Empty for good the places that `wanted_fn` rejects, such as those that no camera sees.

        It takes the centres (N, 3) and radii (N,) of balls, and says which may hold something.
        There are up to `across` of them along each side of a level.
        """
        block = -(-self.resolution // across)  # cells a side that are judged together
        numbers = torch.arange(self.thickness.numel(), device=self.thickness.device)
        firsts = numbers.view_as(self.thickness)[:, ::block, ::block, ::block]
        centers, growth = self._points_in(firsts.flatten(), self.thickness.new_tensor(block / 2))
        diagonal = float(np.linalg.norm(np.subtract(self.box[3:], self.box[:3])))
        wanted = wanted_fn(centers, growth * (diagonal * block / self.resolution / 2))
        wanted = wanted.view_as(firsts)
        for axis in (1, 2, 3):
            wanted = wanted.repeat_interleave(block, axis).narrow(axis, 0, self.resolution)
        self.thickness[~wanted] = _EXCLUDED
        self.occupied &= wanted

    @torch.no_grad()
    def sample(
        self,
        origins: Tensor,
        directions: Tensor,
        sigma_fn: SigmaFn | None = None,
        *,
        step_size: float,
        cone_angle: float = 0.0,
        near: float = 0.0,
        far: float = float("inf"),
        early_stop: float = 1e-4,
        alpha_threshold: float = 0.0,
        jitter: Tensor | None = None,
        span: Tensor | None = None,
        light: Tensor | None = None,
    ) -> Samples:
        """March rays (R, 3), whose directions have unit length, through the occupied cells.

        A step is `step_size`, or `cone_angle` times the distance if that is longer. `jitter` (R,)
        in [0, 1) shifts each ray's steps. With `sigma_fn`, a ray stops once its transmittance is
        below `early_stop`, and samples whose alpha is below `alpha_threshold` are dropped. Rays
        advance in short waves, so the field is hardly asked about what lies behind a surface.

        To march a ray in parts, give each part's `span` (2, R), which takes the steps whose middles
        are from its start up to its end, and the `light` (R,) that the parts before it have left.
        That is lowered in place.
        """
        rules = MarchRules(step_size, cone_angle, near, far, early_stop, alpha_threshold)
        return march(self, origins, directions, sigma_fn, rules, jitter, span, light)

    def _points_in(self, cells: Tensor, within: Tensor) -> tuple[Tensor, Tensor]:
        """Points at `within` cell widths from the cells' low corners, and their levels' growth."""
        side = self.resolution
        corner = torch.stack([cells % side, cells // side % side, cells // side**2 % side], 1)
        growth = (cells // side**3).to(within.dtype).exp2()
        low, high = within.new_tensor(self.box).view(2, 3)
        offsets = ((corner + within) / side - 0.5) * growth[:, None]
        return (low + high) / 2 + offsets * (high - low), growth
