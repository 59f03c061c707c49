"""A field with its sampler: all that it takes to render."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from nerfcore import volume
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.rays import RayCaster, Rays
from nerfcore.geometry.space import Space
from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.cuda.fields import CudaFieldKernels
from nerfcore.kernels.cuda.hash_field import CudaHashField, sample_points
from nerfcore.kernels.fields import MarchGrid
from nerfcore.kernels.hash_field import MarchLimits
from nerfcore.kernels.interface import Color
from nerfcore.methods.field.base import Group
from nerfcore.methods.field.hashgrid import HashGridField, ProposalField
from nerfcore.methods.field.method import FieldMethod
from nerfcore.methods.field.plugin import PluginField
from nerfcore.volume.packing import within
from nerfcore.volume.rendering import RgbSigmaFn, SigmaFn

_INNER_BOX = (-1.0, -1.0, -1.0, 1.0, 1.0, 1.0)
_PROPOSAL_RATE = 1e-2
_CHECKPOINTED_SAMPLES = 1 << 13
_SAMPLES_AT_ONCE = 1 << 17
_FUSED_SAMPLES_AT_ONCE = 1 << 19


@dataclass(frozen=True, eq=False)
class Sampling:
    samples: volume.Samples
    histograms: list[volume.Histogram]
    queries: int  # of the field's density, to choose the samples


class FieldModel(nn.Module):
    def __init__(self, run: FieldMethod, space: Space) -> None:
        super().__init__()
        self.run, self.space = run, space
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(run.seed % 2**63)
            self.field = PluginField(run.make_field()) if run.source else run.make_field()
            finest = () if run.sampler != "proposal" else (128,) if space.bounded else (128, 256)
            self._proposals = [ProposalField(cells) for cells in finest]
        self.proposals = nn.ModuleList(self._proposals)
        # `dense` keeps a grid of one cell, which is never emptied.
        resolution, levels = (run.grid_resolution if run.sampler == "grid" else 1), space.levels
        self.grid = volume.OccupancyGrid(_INNER_BOX, resolution, levels)
        self._steps_across = float(run.march_steps)

    @property
    def step_size(self) -> float:
        return float(2 * 3**0.5 / self._steps_across)

    def coarsen(self, halvings: int) -> bool:
        """Work at the full resolution halved so often. Returns whether parameters were replaced."""
        self._steps_across = self.run.march_steps / min(2**halvings, 4)
        return self.field.coarsen(halvings)

    def groups(self) -> list[Group]:
        rates = (_PROPOSAL_RATE / self.run.lr,) * 16
        proposals = [Group(list(self.proposals.parameters()), rates, sparse=True)]
        return self.field.groups() + (proposals if self._proposals else [])

    def fused(self) -> CudaHashField | None:
        """The field in a GPU's fused kernels, if it has them."""
        return self.field.fused() if isinstance(self.field, HashGridField) else None

    def to_unit_cube(self, points: Tensor) -> Tensor:
        """From (N, 3) to the (3, N) that fields take."""
        points = points.T.contiguous()
        return points * 0.5 + 0.5 if self.space.bounded else volume.contract(points.T).T

    def sample(
        self,
        rays: Rays,
        jitter: Tensor | None = None,
        span: Tensor | None = None,
        light: Tensor | None = None,
    ) -> Sampling:
        """Gradients reach the proposals, if they are enabled, but never the field.

        `span` and `light` are as for `OccupancyGrid.sample`.
        """
        run, space = self.run, self.space
        if self._proposals:
            box = self.grid.outer_box
            near, far = volume.intersect_box(rays.origins, rays.directions, box, space.near)
            count = run.ray_samples
            samples, histograms = volume.sample_by_proposals(
                [self._sigma_fn(rays, proposal.density) for proposal in self._proposals],
                [16 * count // 3, 2 * count, count][-1 - len(self._proposals) :],
                near,
                far,
                disparity=not space.bounded,
                jitter=jitter,
            )
            return Sampling(samples if span is None else within(samples, span), histograms, 0)

        cone_angle = 0 if space.bounded else 4 / self._steps_across
        prunes = run.early_stop or run.alpha_threshold
        if fused := self.fused():
            grid, dropping = self.grid, (run.early_stop, run.alpha_threshold)
            cells = MarchGrid(grid.occupied, grid.box, self.step_size, cone_angle)
            limits = MarchLimits(grid.outer_box, space.near, *dropping, grid.mean_thickness)
            samples, asked = fused.march(
                rays.table, cells, limits, space.bounded, jitter, span, light
            )
            return Sampling(samples, [], asked if prunes else 0)

        queries = 0

        def counted_density(points: Tensor, times: Tensor) -> Tensor:
            nonlocal queries
            queries += len(times)
            return self.field.density(points, times)

        samples = self.grid.sample(
            rays.origins,
            rays.directions,
            self._sigma_fn(rays, counted_density) if prunes else None,
            step_size=self.step_size,
            cone_angle=cone_angle,
            near=space.near,
            early_stop=run.early_stop,
            alpha_threshold=run.alpha_threshold,
            jitter=jitter,
            span=span,
            light=light,
        )
        return Sampling(samples, [], queries)

    def shade(
        self, rays: Rays, samples: volume.Samples, background: Tensor | None
    ) -> volume.Rendering:
        if not torch.is_grad_enabled() and (fused := self.fused()):
            return volume.render(samples, self._fused_rgb_sigma_fn(fused, rays), background)
        views = self.field.encode_directions(rays.directions.T.contiguous())
        recomputed = self.run.gradient_checkpointing and torch.is_grad_enabled()

        def query(starts: Tensor, ends: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
            points, times = self._points(rays, starts, ends, indices)
            return self.field.forward(
                points, times, views.gather(1, indices.expand(len(views), -1))
            )

        def rgb_sigma_fn(*parts: Tensor) -> tuple[Tensor, Tensor]:
            size = _CHECKPOINTED_SAMPLES if recomputed else _SAMPLES_AT_ONCE
            results = [
                checkpoint(query, *chunk, use_reentrant=False) if recomputed else query(*chunk)
                for chunk in zip(*(torch.split(part, size) for part in parts), strict=True)
            ]
            rgb, sigma = (torch.cat(pieces, -1) for pieces in zip(*results, strict=True))
            if torch.is_grad_enabled() and not self.space.bounded:
                # A camera's rays crowd together near it, and would paint floaters there. So the
                # gradient is scaled by the square of the distance (Philip and Deschaintre, 2023).
                share = (parts[0] / self.space.depth).square().clamp(max=1)
                rgb, sigma = rgb.detach().lerp(rgb, share), sigma.detach().lerp(sigma, share)
            return rgb.T, sigma

        return volume.render(samples, rgb_sigma_fn, background)

    @torch.no_grad()
    def render(self, camera: Camera, background: Color) -> Tensor:
        """(height, width, 3)"""
        rays = RayCaster([camera], self.space).whole_view(0).to(self.grid.thickness.device)
        color, opacity, _ = self.render_rays(rays)
        color += (1 - opacity[:, None]) * color.new_tensor(self.space.backdrop or background)
        return color.view(camera.height, camera.width, 3)

    @torch.no_grad()
    def render_rays(
        self, rays: Rays, span: Tensor | None = None, light: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Colours (R, 3) on black, opacities and depths."""
        at_once, parts = 1024 if self.run.sampler == "dense" else 8192, []
        for first in range(0, len(rays), at_once):
            own = slice(first, first + at_once)
            limits = (None if part is None else part[..., own] for part in (span, light))
            part = self.shade(rays[own], self.sample(rays[own], None, *limits).samples, None)
            parts.append((part.color, part.opacity, part.depth))
        return tuple(torch.cat(pieces) for pieces in zip(*parts, strict=True))

    def _fused_rgb_sigma_fn(self, fused: CudaHashField, rays: Rays) -> RgbSigmaFn:
        def rgb_sigma_fn(*parts: Tensor) -> tuple[Tensor, Tensor]:
            chunks = zip(
                *(torch.split(part, _FUSED_SAMPLES_AT_ONCE) for part in parts), strict=True
            )
            shadings = (fused.shade(rays.table, chunk, self.space.bounded) for chunk in chunks)
            results = [(shading.rgb, shading.sigma) for shading in shadings]
            rgb, sigma = (torch.cat(pieces) for pieces in zip(*results, strict=True))
            return rgb, sigma

        return rgb_sigma_fn

    def _sigma_fn(self, rays: Rays, density: Callable[[Tensor, Tensor], Tensor]) -> SigmaFn:
        return lambda *parts: density(*self._points(rays, *parts))

    def _points(
        self, rays: Rays, starts: Tensor, ends: Tensor, indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The samples' middles in the unit cube, and their times."""
        if isinstance(kernels := kernels_for(starts), CudaFieldKernels):
            given, times = (rays.table, (starts, ends, indices)), torch.empty_like(starts)
            return sample_points(kernels.launch, *given, self.space.bounded, times), times
        chosen = rays.table.index_select(0, indices).T.contiguous()
        own = Rays(chosen.T)
        points = torch.addcmul(own.origins.T, own.directions.T, starts + ends, value=0.5)
        return self.to_unit_cube(points.T), own.times
