"""The operations of radiance fields in plain torch: the oracle for their kernels."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from nerfcore.kernels.fields import (
    VOXEL_DEGREE,
    Composite,
    HashLevel,
    MarchGrid,
    MarchRays,
    Samples,
)
from nerfcore.kernels.layout import coefficients
from nerfcore.kernels.torch_maths import harmonic_basis, packed_mlp


class ReferenceFieldKernels:
    waves: Sequence[int] = (64,)

    def march(self, rays: MarchRays, grid: MarchGrid, limit: int) -> Samples:
        found: list[tuple[float, float, int]] = []
        offsets = [0]
        for ray in range(len(rays.near)):
            resume, rays.cursor[ray] = int(rays.cursor[ray]), -1
            for number, (start, end) in enumerate(_steps(rays, ray, grid) if resume >= 0 else ()):
                point = rays.origins[ray] + (start + end) / 2 * rays.directions[ray]
                if number >= resume and _is_occupied(grid, point.tolist()):
                    found.append((start, end, ray))
                if len(found) == offsets[-1] + limit:
                    rays.cursor[ray] = number + 1
                    break
            offsets.append(len(found))
        starts, ends, indices = rays.near.new_tensor(found).view(-1, 3).unbind(1)
        return Samples(starts, ends, indices.long(), torch.tensor(offsets))

    def composite(self, samples: Samples, sigma: Tensor, rgb: Tensor | None) -> Composite:
        counts = samples.offsets.diff()
        present = torch.arange(max([0, *counts.tolist()])) < counts[:, None]

        def dense(values: Tensor) -> Tensor:
            return sigma.new_zeros(present.shape).masked_scatter(present, values.to(sigma.dtype))

        starts, ends = dense(samples.t_starts), dense(samples.t_ends)
        thickness = dense(sigma) * (ends - starts)
        transmittance = (-pad(thickness, (1, 0)).cumsum(1)[:, :-1]).exp()
        weights = transmittance * -(-thickness).expm1()
        low, high = map(dense, samples.spaced) if samples.spaced else (starts, ends)
        gaps = ((low + high)[:, :, None] - (low + high)[:, None]).abs() / 2
        between = (weights[:, :, None] * weights[:, None] * gaps).sum((1, 2))
        colors = sigma.new_zeros(len(sigma), 3) if rgb is None else rgb
        sums = [
            *((weights * dense(channel)).sum(1) for channel in colors.unbind(1)),
            weights.sum(1),
            (weights * (starts + ends) / 2).sum(1),
            between + (weights.square() * (high - low)).sum(1) / 3,
        ]
        return Composite(weights[present], transmittance[present], torch.stack(sums, 1))

    def composite_backward(
        self,
        samples: Samples,
        sigma: Tensor,
        rgb: Tensor | None,
        result: Composite,
        d_sums: Tensor,
        d_weights: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        def loss(sigma: Tensor, rgb: Tensor) -> Tensor:
            weights, _, sums = self.composite(samples, sigma, rgb)
            return (sums * d_sums).sum() + (0 if d_weights is None else weights @ d_weights)

        d_sigma, d_rgb = _gradients(
            loss, sigma, sigma.new_zeros(len(sigma), 3) if rgb is None else rgb
        )
        return d_sigma, None if rgb is None else d_rgb

    def resample(self, edges: Tensor, weights: Tensor, jitter: Tensor, count: int) -> Tensor:
        cumulative = pad(weights, (1, 0)).cumsum(1)
        targets = (torch.arange(count + 1) + jitter[:, None]) / (count + 1) * cumulative[:, -1:]
        above = torch.searchsorted(cumulative, targets, right=True).clamp(1, weights.shape[1])
        low, high = cumulative.gather(1, above - 1), cumulative.gather(1, above)
        along = ((targets - low) / (high - low)).nan_to_num()
        return edges.gather(1, above - 1).lerp(edges.gather(1, above), along)

    def hash_encode(self, positions: Tensor, levels: Sequence[HashLevel], table: Tensor) -> Tensor:
        corners = torch.tensor(list(product((0, 1), repeat=3)))[:, :, None]
        indices, weights = [], []
        for cells, first, size in levels:
            place = positions.clamp(0, 1) * cells
            low = place.detach().floor().clamp(max=cells - 1)
            x, y, z = (low.long() + corners).unbind(1)
            if (cells + 1) ** 3 <= size:
                indices.append(first + x + (cells + 1) * (y + (cells + 1) * z))
            else:
                indices.append(first + (x ^ y * 2654435761 ^ z * 805459861) % size)
            along_x, along_y, along_z = torch.where(
                corners == 1, place - low, low + 1 - place
            ).unbind(1)
            weights.append(along_x * along_y * along_z)
        # One look-up for all levels, or autograd would make a table of gradients for each.
        index = torch.stack(indices)
        entries = table.index_select(0, index.flatten()).view(*index.shape, 2)
        return (torch.stack(weights)[..., None] * entries).sum(1).transpose(1, 2).flatten(0, 1)

    def hash_encode_backward(
        self,
        positions: Tensor,
        levels: Sequence[HashLevel],
        table: Tensor,
        d_features: Tensor,
        d_table: Tensor,
        wants_positions: bool,
    ) -> Tensor | None:
        d_positions, added = _gradients(
            lambda p, t: (self.hash_encode(p, levels, t) * d_features).sum(), positions, table
        )
        d_table += added
        return d_positions if wants_positions else None

    def voxel_lookup(
        self, positions: Tensor, directions: Tensor | None, links: Tensor, table: Tensor
    ) -> Tensor:
        volume = (table[links.long()] * (links >= 0)[..., None]).permute(3, 0, 1, 2)
        places = 2 * positions.T[None, None, None] - 1
        rows = grid_sample(volume[None], places, padding_mode="border", align_corners=False)[
            0, :, 0, 0
        ]
        if directions is None:
            return rows[:1]
        count = coefficients(VOXEL_DEGREE)
        harmonics = rows[1 : 1 + 3 * count].view(count, 3, rows.shape[1])
        return torch.cat(
            [rows[:1], (harmonic_basis(directions, VOXEL_DEGREE)[:, None] * harmonics).sum(0)]
        )

    def voxel_lookup_backward(
        self,
        positions: Tensor,
        directions: Tensor,
        links: Tensor,
        d_values: Tensor,
        d_table: Tensor,
    ) -> None:
        d_table += _gradients(
            lambda t: (self.voxel_lookup(positions, directions, links, t) * d_values).sum(), d_table
        )[0]

    def mlp(self, widths: Sequence[int], weights: Tensor, inputs: Tensor) -> Tensor:
        return packed_mlp(widths, weights, inputs)

    def mlp_backward(
        self,
        widths: Sequence[int],
        weights: Tensor,
        inputs: Tensor,
        d_outputs: Tensor,
        d_weights: Tensor,
        wants_inputs: bool,
    ) -> Tensor | None:
        added, d_inputs = _gradients(
            lambda w, x: (packed_mlp(widths, w, x) * d_outputs).sum(), weights, inputs
        )
        d_weights += added
        return d_inputs if wants_inputs else None


def _gradients(loss: Callable[..., Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(loss(*leaves), leaves)


def _steps(rays: MarchRays, ray: int, grid: MarchGrid) -> Iterator[tuple[float, float]]:
    def advanced(t: float, steps: float) -> float:
        """Even steps up to where the cone is wider than one, and geometric ones after it."""
        even = min(steps, max(0, 1 / grid.cone - t / grid.step)) if grid.cone else steps
        return float((t + even * grid.step) * (1 + grid.cone) ** (steps - even))

    start = advanced(float(rays.near[ray]), float(rays.jitter[ray]))
    while (start + (end := advanced(start, 1))) / 2 < float(rays.far[ray]):
        yield start, end
        start = end


def _is_occupied(grid: MarchGrid, point: list[float]) -> bool:
    levels, side = grid.occupied.shape[:2]
    box = zip(point, grid.box[:3], grid.box[3:], strict=True)
    local = [(2 * value - low - high) / (high - low) for value, low, high in box]
    level = min(levels - 1, sum(max(map(abs, local)) > 2**inner for inner in range(levels)))
    x, y, z = (min(max(int((value / 2**level + 1) / 2 * side), 0), side - 1) for value in local)
    return bool(grid.occupied[level, z, y, x])
