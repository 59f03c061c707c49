"""The CPU's kernels for radiance fields."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels.fields import (
    RAY_COLUMNS,
    Composite,
    HashLevel,
    MarchGrid,
    MarchRays,
    Samples,
)


class CpuFieldKernels:
    _native: ModuleType
    waves: Sequence[int] = (8, 12, 18, 27, 40, 60, 64)

    def march(self, rays: MarchRays, grid: MarchGrid, limit: int) -> Samples:
        room = limit * int((rays.cursor >= 0).sum())  # pages that stay untouched cost nothing
        offsets = torch.empty(len(rays.near) + 1, dtype=torch.int64)
        starts, ends, indices = torch.empty(room), torch.empty(room), offsets.new_empty(room)
        count = self._native.march(
            *map(_read, (rays.origins, rays.directions, rays.near, rays.far, rays.jitter)),
            rays.cursor.numpy(),
            grid.occupied.view(torch.uint8).numpy(),
            grid.box,
            grid.step,
            grid.cone,
            limit,
            *(result.numpy() for result in (offsets, indices, starts, ends)),
        )
        return Samples(starts[:count], ends[:count], indices[:count], offsets)

    def composite(self, samples: Samples, sigma: Tensor, rgb: Tensor | None) -> Composite:
        sums = sigma.new_empty(len(samples.offsets) - 1, RAY_COLUMNS)
        result = Composite(sigma.new_empty(len(sigma)), sigma.new_empty(len(sigma)), sums)
        self._native.composite(*_packed(samples, sigma, rgb), *(part.numpy() for part in result))
        return result

    def composite_backward(
        self,
        samples: Samples,
        sigma: Tensor,
        rgb: Tensor | None,
        result: Composite,
        d_sums: Tensor,
        d_weights: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        d_sigma, d_rgb = sigma.new_empty(len(sigma)), sigma.new_empty(len(sigma), 3)
        self._native.composite_backward(
            *_packed(samples, sigma, rgb),
            *map(_read, (result.weights, result.transmittance, d_sums, d_weights)),
            d_sigma.numpy(),
            d_rgb.numpy(),
        )
        return d_sigma, None if rgb is None else d_rgb

    def resample(self, edges: Tensor, weights: Tensor, jitter: Tensor, count: int) -> Tensor:
        new_edges = edges.new_empty(len(edges), count + 1)
        self._native.resample(_read(edges), _read(weights), _read(jitter), new_edges.numpy())
        return new_edges

    def hash_encode(self, positions: Tensor, levels: Sequence[HashLevel], table: Tensor) -> Tensor:
        features = positions.new_empty(2 * len(levels), positions.shape[1])
        self._native.hash_encode(_read(positions), levels, _read(table), features.numpy())
        return features

    def hash_encode_backward(
        self,
        positions: Tensor,
        levels: Sequence[HashLevel],
        table: Tensor,
        d_features: Tensor,
        d_table: Tensor,
        wants_positions: bool,
    ) -> Tensor | None:
        d_positions = positions.new_empty(positions.shape) if wants_positions else None
        self._native.hash_encode_backward(
            _read(positions),
            levels,
            _read(table),
            _read(d_features),
            d_table.numpy(),
            None if d_positions is None else d_positions.numpy(),
        )
        return d_positions

    def voxel_lookup(
        self, positions: Tensor, directions: Tensor | None, links: Tensor, table: Tensor
    ) -> Tensor:
        values = positions.new_empty(1 if directions is None else 4, positions.shape[1])
        self._native.voxel_lookup(
            *map(_read, (positions, directions, links, table)), values.numpy()
        )
        return values

    def voxel_lookup_backward(
        self,
        positions: Tensor,
        directions: Tensor,
        links: Tensor,
        d_values: Tensor,
        d_table: Tensor,
    ) -> None:
        self._native.voxel_lookup_backward(
            *map(_read, (positions, directions, links, d_values)), d_table.numpy()
        )

    def mlp(self, widths: Sequence[int], weights: Tensor, inputs: Tensor) -> Tensor:
        outputs = inputs.new_empty(widths[-1], inputs.shape[1])
        self._native.mlp(widths, _read(weights), _read(inputs), outputs.numpy())
        return outputs

    def mlp_backward(
        self,
        widths: Sequence[int],
        weights: Tensor,
        inputs: Tensor,
        d_outputs: Tensor,
        d_weights: Tensor,
        wants_inputs: bool,
    ) -> Tensor | None:
        d_inputs = inputs.new_empty(inputs.shape) if wants_inputs else None
        self._native.mlp_backward(
            widths,
            *map(_read, (weights, inputs, d_outputs)),
            d_weights.numpy(),
            None if d_inputs is None else d_inputs.numpy(),
        )
        return d_inputs


def _read(tensor: Tensor | None) -> Any:
    """As an input of a kernel: a copy, if it is not contiguous."""
    return None if tensor is None else tensor.detach().contiguous().numpy()


def _packed(samples: Samples, sigma: Tensor, rgb: Tensor | None) -> tuple[Any, ...]:
    edges = samples.t_starts, samples.t_ends
    all_edges = [_read(edge) for edge in (*edges, *(samples.spaced or edges))]
    return _read(samples.offsets), all_edges, _read(sigma), _read(rgb)
