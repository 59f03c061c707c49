"""A small, fixed exercise for each operation, by which two back ends can be compared.

Each takes a back end and returns named results, with a column for each quantity.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.fields import HashLevel, MarchGrid, MarchRays, Samples
from nerfcore.kernels.interface import (
    AdamStep,
    AgreementRule,
    BatchTally,
    Gaussians,
    Kernels,
    Tally,
    Target,
)
from nerfcore.kernels.reference import ReferenceKernels

Results = dict[str, Tensor]

_COS, _SIN = math.cos(0.3), math.sin(0.3)
_ROTATION = np.array([[_COS, 0, _SIN], [0, 1, 0], [-_SIN, 0, _COS]])
_CAMERA = Camera(91, 53, 70.0, 75.0, 44.0, 27.5, _ROTATION, np.array([0.1, -0.2, 4.0]))
_BACKGROUND = 0.2, 0.7, 0.4


class _Random:
    """The same random numbers for every back end, on its device."""

    def __init__(self, kernels: Kernels) -> None:
        self._device, self._generator = kernels.device, torch.Generator().manual_seed(0)

    def __call__(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        uniform = torch.rand(shape, generator=self._generator)
        return (low + (high - low) * uniform).to(self._device)

    def signed(self, *shape: int) -> Tensor:
        return self(*shape, low=-1)

    def splats(self, count: int) -> Tensor:
        splats = self.signed(count, layout.padded_columns(3))
        splats[:, layout.MEAN] *= 2
        splats[:, layout.LOG_SCALE] -= 2
        splats[:8, layout.LOG_SCALE] += 2  # over most of the image
        splats[:, layout.OPACITY_LOGIT] *= 4
        splats[:, layout.HARMONICS + 3 :] *= 0.3
        return splats

    def along_rays(self, rays: int, samples: int) -> Tensor:
        """Positions (3, any) that share cells as marched samples do."""
        steps = 0.004 * self(1, rays, samples).cumsum(2)
        return (self(3, rays, 1) + steps * self.signed(3, rays, 1)).flatten(1)


def projection(kernels: Kernels) -> Results:
    random = _Random(kernels)
    results: Results = {}
    splats = random.splats(500)
    for degree in range(4):
        projected, d_splats = kernels.project(splats, _CAMERA, degree), torch.zeros_like(splats)
        d_projected = random.signed(*projected.shape) * (projected[:, layout.OPACITY, None] > 0)
        kernels.project_backward(splats, _CAMERA, degree, d_projected, d_splats)
        results |= {
            f"projected, degree {degree}": projected,
            f"gradient, degree {degree}": d_splats,
        }
    sampled, indices = (
        replace(_CAMERA, stride=2),
        torch.arange(1, 500, 3).to(kernels.device),
    )
    projected, d_splats = (
        kernels.project(splats, sampled, 3, indices, True),
        torch.zeros_like(splats),
    )
    d_projected = random.signed(*projected.shape) * (projected[:, layout.OPACITY, None] > 0)
    kernels.project_backward(splats, sampled, 3, d_projected, d_splats, indices, True)
    return results | {"projected, some indices, antialiased": projected, "its gradient": d_splats}


def blending(kernels: Kernels) -> Results:
    random = _Random(kernels)
    projected = ReferenceKernels().project(random.splats(1500).cpu(), _CAMERA, 0).to(kernels.device)
    raster = kernels.rasterize(projected, _CAMERA.width, range(3, _CAMERA.height), _BACKGROUND)
    d_projected = kernels.rasterize_backward(raster, random(*raster.image.shape, low=-0.5))
    return {"image": raster.image.flatten(0, 1), "gradient": d_projected}


def many_tiles(kernels: Kernels) -> Results:
    """So many that several warps share the placing of their lists. Each has one splat."""
    tiles = 300
    projected = _Random(kernels)(tiles, layout.PROJECTED_COLUMNS, low=0.5).cpu()
    projected[:, layout.CENTER] = torch.tensor([8.5, 0.5])
    projected[:, 0] += 16 * torch.arange(tiles)
    projected[:, layout.CONIC], projected[:, layout.RADII] = torch.tensor([9.0, 0, 9]), 1.2
    raster = kernels.rasterize(projected.to(kernels.device), 16 * tiles, range(1), _BACKGROUND)
    return {"image": raster.image.flatten(0, 1)}


def long_lists(kernels: Kernels) -> Results:
    """Tiles with ever more splats, each of them over one pixel, whose colour shows their order."""
    random = _Random(kernels)
    sizes = 500, 1500, 3000, 8000
    projected = random(sum(sizes), layout.PROJECTED_COLUMNS).cpu()
    lefts = 16 * torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    projected[:, layout.CENTER] = (
        projected[:, layout.CENTER] * torch.tensor([16, 4])
    ).floor() + 0.5
    projected[:, 0] += lefts
    projected[:, layout.CONIC], projected[:, layout.OPACITY] = torch.tensor([9.0, 0, 9]), 0.03
    projected[:, layout.DEPTH] = (1 + 200 * projected[:, layout.DEPTH]).floor()  # with ties
    projected[:, layout.RADII] = 0.7
    raster = kernels.rasterize(projected.to(kernels.device), 16 * len(sizes), range(4), _BACKGROUND)
    return {"image": raster.image.flatten(0, 1)}


def activated_projection(kernels: Kernels) -> Results:
    random, results = _Random(kernels), {}
    geometry = (
        2 * random.signed(300, 3),
        random.signed(300, 4),
        random(300, 3, high=0.3),
        random(300),
    )
    for degree, values in ((layout.PLAIN_COLOR, 0), (layout.PLAIN_COLOR, 3), (2, 48), (3, 48)):
        gaussians = Gaussians(*geometry, random.signed(300, values))
        projected = kernels.project_gaussians(gaussians, _CAMERA, degree)
        d_projected = random.signed(*projected.shape) * (projected[:, layout.OPACITY, None] > 0)
        gradients = kernels.project_gaussians_backward(gaussians, _CAMERA, degree, d_projected)
        results[f"degree {degree}, {values} values"] = torch.column_stack([projected, *gradients])
    return results


def features(kernels: Kernels) -> Results:
    random, results = _Random(kernels), {}
    projected = ReferenceKernels().project(random.splats(300).cpu(), _CAMERA, 0).to(kernels.device)
    bins = kernels.bin(projected, 41, range(17, 38))
    for channels in (2, 19):
        values = random.signed(len(projected), channels)
        image = kernels.blend_features(bins, values)
        d_image = random(*image.shape, low=-0.5)
        d_projected, d_values = kernels.blend_features_backward(bins, values, image, d_image, True)
        results[f"image, {channels} channels"] = image.flatten(0, 1)
        # The columns from WEIGHT on are summed over groups of channels, which the reference lacks.
        gradients = d_projected[:, : layout.WEIGHT], d_values
        results[f"gradients, {channels} channels"] = torch.cat(gradients, 1)
    return results


def planes(kernels: Kernels) -> Results:
    random = _Random(kernels)
    splats, indices = random.splats(300), torch.arange(1, 300, 2).to(kernels.device)
    d_splats = torch.zeros_like(splats)
    kernels.planes_backward(splats, _CAMERA, random.signed(150, 3), d_splats, indices)
    return {"planes": kernels.planes(splats, _CAMERA), "gradient": d_splats}


def surfaces(kernels: Kernels) -> Results:
    random, reference = _Random(kernels), ReferenceKernels()
    splats = random.splats(300).cpu()
    own = reference.planes(splats, _CAMERA).to(kernels.device)
    bins = kernels.bin(reference.project(splats, _CAMERA, 0).to(kernels.device), 41, range(17, 38))
    kernels.blend(bins, _BACKGROUND)
    depths = random(21, 41, low=2, high=5) * (random(21, 41) > 0.2)
    image, *gradients = kernels.agreement(bins, own, depths, AgreementRule(0.1, 0.7, 0.3))
    images = torch.stack([image, *kernels.median_planes(bins, own)], 2)
    return {"images": images.flatten(0, 1), "gradients": torch.cat(gradients, 1)}


def loss(kernels: Kernels) -> Results:
    random, results = _Random(kernels), {}
    for channels, valid in ((3, None), (4, (random(37, 45) > 0.1).byte())):
        target = Target(random(37, 45, channels, high=256).byte(), valid, _BACKGROUND)
        given = random(37, 45, 3), target, range(2, 35), 0.8, 0.2
        value, d_image = kernels.photometric_loss(*given, None if valid is None else range(7, 30))
        results[f"loss, {channels} channels"] = value.view(1, 1)
        results[f"gradient, {channels} channels"] = d_image.flatten(0, 1)
    return results


def adam(kernels: Kernels) -> Results:
    random, results = _Random(kernels), {}
    for sparse in (False, True):
        tensors = random(4, 300, 48)
        tensors[1] *= random(300, 48) > 0.7
        rates = [0.01 * (1 + column) for column in range(32)]
        values, gradient, first, second = tensors
        indices = torch.arange(1, 300, 2).to(kernels.device) if sparse else None
        kernels.adam(values, gradient, first, second, AdamStep(3, rates, sparse=sparse), indices)
        results["sparse" if sparse else "dense"] = tensors.transpose(0, 1).flatten(1)
    return results


def fused_update(kernels: Kernels) -> Results:
    random, results = _Random(kernels), {}
    for degree, shared in ((1, 0), (3, 0), (2, 24), (3, 45)):
        splats, moments, spheres = (
            random.splats(300),
            random(2, 300, 16 if shared else 64),
            random(4, 300),
        )
        if not shared:
            moments[..., layout.columns(degree) :] = 0
        splats[:, layout.columns(3) :] = 0
        indices = torch.arange(1, 300, 2).to(kernels.device)
        seen = (
            ReferenceKernels().project(splats.cpu(), _CAMERA, 0, indices.cpu()).to(kernels.device)
        )
        d_projected = random.signed(*seen.shape) * (seen[:, layout.OPACITY, None] > 0)
        step = AdamStep(3, [0.1] * layout.padded_columns(degree), sparse=True, shared=shared)
        kernels.bounding_spheres(splats, spheres)
        view = _CAMERA, degree, d_projected
        kernels.project_update(splats, *view, (moments[0], moments[1]), step, indices, spheres)
        kernels.adam(splats, random.signed(300, 64), moments[0], moments[1], step)
        results[f"degree {degree}, {shared} shared"] = torch.cat([splats, *moments, spheres.T], 1)
    return results


def pieces(kernels: Kernels) -> Results:
    random, results = _Random(kernels), {}
    cameras = [_CAMERA, replace(_CAMERA, cx=0)]
    cut = [(0, range(30)), (0, range(20, 53)), (1, range(53))]
    for degree, shared in ((1, 0), (3, 45)):
        splats, sums = random.splats(150), random(3, 150)
        splats[:, layout.columns(3) :], moments = 0, random(2, 150, 16 if shared else 64)
        projected, listing = kernels.project_pieces(splats, cameras, cut, degree)
        d_projected, d_splats = random.signed(*projected.shape), torch.zeros_like(splats)
        tally = BatchTally(Tally(*sums), layout.ABSGRAD if shared else layout.CENTER, 0.5, 4)
        kernels.project_pieces_backward(splats, listing, d_projected, d_splats, tally)
        step = AdamStep(3, [0.1] * layout.padded_columns(degree), sparse=True, shared=shared)
        kernels.project_pieces_update(splats, listing, d_projected, (moments[0], moments[1]), step)
        results[f"projected, degree {degree}"] = projected
        results[f"update, degree {degree}"] = torch.cat([d_splats, splats, *moments, sums.T], 1)
    return results


def visibility(kernels: Kernels) -> Results:
    random = _Random(kernels)
    splats, spheres, sums = random.splats(500), random(4, 500), random(3, 500)
    splats[:, layout.MEAN] *= 3
    kernels.bounding_spheres(splats, spheres)
    indices = kernels.cull(spheres, [_CAMERA, replace(_CAMERA, cx=0)])
    view = random.signed(2, len(indices), layout.PROJECTED_COLUMNS).relu()
    kernels.tally_view(Tally(*sums), view[0], view[1], layout.ABSGRAD, (2, 3, 4), indices)
    return {"spheres": spheres.T, "tally": sums.T}


def mcmc(kernels: Kernels) -> Results:
    splats = _Random(kernels).splats(300)
    d_splats = torch.zeros_like(splats)
    kernels.shrink_backward(splats, 0.3, 0.7, d_splats)
    splats[:, layout.OPACITY_LOGIT] -= 5
    kernels.perturb(splats, 50.0, 0xDEADBEEF)
    return {"gradient": d_splats, "noise": splats}


def marching(kernels: Kernels) -> Results:
    random, count = _Random(kernels), 64
    origins = 3 * normalize(random.signed(count, 3))
    directions = normalize(random.signed(count, 3) - origins)
    cursor = origins.new_zeros(count, dtype=torch.int32)
    rays = MarchRays(
        origins, directions, random(count), random(count, high=7), random(count), cursor
    )
    grid = MarchGrid(random(3, 6, 6, 6) < 0.4, (-1, -0.8, -1.2, 1, 0.9, 0.7), 0.02, 0.01)
    # Sums for each ray, as rounding may put a sample on either side of a cell's face.
    sums = origins.new_zeros(count, 3)
    for limit in (7, 500):
        samples = kernels.march(rays, grid, limit)
        sums[:, 0] += samples.offsets.diff()
        sums[:, 1].index_add_(0, samples.ray_indices, samples.t_starts)
        sums[:, 2].index_add_(0, samples.ray_indices, samples.t_ends - samples.t_starts)
    return {"samples": sums}


def compositing(kernels: Kernels) -> Results:
    random = _Random(kernels)
    counts = random(50, low=-10, high=80).relu().long()
    indices, offsets = torch.repeat_interleave(counts), pad(counts.cumsum(0), (1, 0))
    total = len(indices)
    starts = 0.1 * (torch.arange(total, device=kernels.device) - offsets[indices])
    ends = starts + random(total, high=0.09)
    samples = Samples(starts, ends, indices, offsets, (starts.log1p(), ends.log1p()))
    sigma, rgb = random(total, low=-6, high=3).exp(), random(total, 3)
    result = kernels.composite(samples, sigma, rgb)
    grads = random.signed(*result.sums.shape), random.signed(total)
    d_sigma, d_rgb = kernels.composite_backward(samples, sigma, rgb, result, *grads)
    assert d_rgb is not None
    each = torch.column_stack([result.weights, result.transmittance])
    return {"sums": result.sums, "weights": each, "gradient": torch.column_stack([d_sigma, d_rgb])}


def resampling(kernels: Kernels) -> Results:
    random = _Random(kernels)
    edges, weights = random(40, 34).cumsum(1), random(40, 33, low=0.2) ** 3
    return {"edges": kernels.resample(edges, weights, random(40), 20)}


def hash_encoding(kernels: Kernels) -> Results:
    random = _Random(kernels)
    levels = [HashLevel(7, 0, 512), HashLevel(40, 512, 1024), HashLevel(300, 1536, 1024)]
    positions, table = random.along_rays(30, 23), random.signed(2560, 2)
    features, d_table = kernels.hash_encode(positions, levels, table), torch.zeros_like(table)
    grads = random.signed(*features.shape)
    d_positions = kernels.hash_encode_backward(positions, levels, table, grads, d_table, True)
    assert d_positions is not None
    return {"features": features.T, "table's gradient": d_table, "gradient": d_positions.T}


def voxels(kernels: Kernels) -> Results:
    random = _Random(kernels)
    positions, links = random.along_rays(30, 23), random(9, 9, 9, low=-100, high=300).floor().int()
    directions, table = normalize(random.signed(*positions.shape), dim=0), random.signed(300, 32)
    values = kernels.voxel_lookup(positions, directions, links.clamp_(min=-1), table)
    d_table, density = torch.zeros_like(table), kernels.voxel_lookup(positions, None, links, table)
    kernels.voxel_lookup_backward(
        positions, directions, links, random.signed(*values.shape), d_table
    )
    return {"values": values.T, "density": density.T, "gradient": d_table}


def network(kernels: Kernels) -> Results:
    random, widths = _Random(kernels), [10, 32, 16, 3]
    weights, inputs = random.signed(880), random.signed(10, 200)
    outputs, d_weights = kernels.mlp(widths, weights, inputs), torch.zeros_like(weights)
    d_inputs = kernels.mlp_backward(widths, weights, inputs, random.signed(3, 200), d_weights, True)
    assert d_inputs is not None
    return {"outputs": outputs.T, "weights' gradient": d_weights[:, None], "gradient": d_inputs.T}


EXAMPLES: list[Callable[[Kernels], Results]] = [
    *(
        projection,
        activated_projection,
        blending,
        many_tiles,
        long_lists,
        features,
        planes,
        surfaces,
        loss,
        adam,
        fused_update,
        pieces,
        visibility,
        mcmc,
    ),
    *(marching, compositing, resampling, hash_encoding, voxels, network),
]
