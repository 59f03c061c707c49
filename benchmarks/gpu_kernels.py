"""The time of each CUDA kernel and of each way of accumulating, beside gsplat's if it is there."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.functional import normalize

from nerfcore.geometry.view import View
from nerfcore.kernels.cuda.accumulation import VARIANTS, candidates
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.fields import MarchGrid, MarchRays
from nerfcore.kernels.interface import AdamStep, Target
from nerfcore.kernels.timing import Timeline
from nerfcore.methods.field.layers import HashEncoding
from nerfcore.methods.splat.model import Splats

BLACK = 0.0, 0.0, 0.0


class Bench:
    def __init__(self, launcher: Launcher, repeats: int) -> None:
        self.launcher, self._repeats = launcher, repeats
        self.kernels = CudaKernels(launcher, "butterfly", 4)
        self._timeline = Timeline(launcher.device)
        self.milliseconds: dict[str, dict[str, float]] = defaultdict(dict)

    def __call__(self, group: str, name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """Note the median time of the call, launches and waits included. Returns its result."""
        result, marks = work(*arguments), [self._timeline.mark()]
        for _ in range(self._repeats):
            work(*arguments)
            marks.append(self._timeline.mark())
        milliseconds = 1000 * statistics.median(map(self._timeline.seconds, marks, marks[1:]))
        if group not in self.milliseconds:
            print(f"\n{group}, in ms")
        self.milliseconds[group][name] = milliseconds
        print(f"  {name:34}{milliseconds:10.3f}", flush=True)
        return result


def enlarged(splats: Splats, view: View, count: int, factor: int) -> tuple[Splats, View]:
    """A trained scene at a GPU's scale: each splat becomes several smaller ones."""
    copies = -(-count // len(splats))
    many = Splats(splats.parameters.repeat(copies, 1)[:count].clone(), splats.degree)
    torch.manual_seed(0)  # gsplat is timed in another process, on the same splats
    many.means.add_(torch.randn_like(many.means) * many.log_scales.median(1, True).values.exp())
    many.log_scales.sub_(math.log(copies) / 2)
    lengths = {
        name: getattr(view.camera, name) for name in ("width", "height", "fx", "fy", "cx", "cy")
    }
    camera = replace(view.camera, **{name: factor * value for name, value in lengths.items()})
    pixels = view.pixels.repeat_interleave(factor, 0).repeat_interleave(factor, 1)
    return many, View(
        view.name, camera, pixels.to(many.parameters.device), None, pixels[..., 0].numel()
    )


def time_splats(bench: Bench, splats: Splats, view: View) -> None:
    camera, table, kernels, degree = view.camera, splats.parameters, bench.kernels, splats.degree
    rows, size = range(camera.height), _size(splats, view)
    timed, target = partial(bench, size), Target(view.pixels, None, BLACK)
    screen = timed("project", kernels.project, table, camera, degree)
    raster = timed("bin and blend", kernels.rasterize, screen, camera.width, rows, BLACK)
    _, d_image = timed("L1 + SSIM", kernels.photometric_loss, raster.image, target, rows, 0.8, 0.2)
    d_screen = timed("blend, backward", kernels.rasterize_backward, raster, d_image)
    values, gradient, first, second = table.clone(), *(torch.zeros_like(table) for _ in range(3))
    timed("project, backward", kernels.project_backward, table, camera, degree, d_screen, gradient)
    timed("Adam", kernels.adam, values, gradient, first, second, AdamStep(1, [0] * table.shape[1]))
    timed("MCMC penalty", kernels.shrink_backward, table, 0.1, 0.1, gradient)
    timed("MCMC noise", kernels.perturb, values, 1e-3, 1)

    def both_ways(kernels: CudaKernels) -> None:
        screen = kernels.project(table, camera, degree)
        raster = kernels.rasterize(screen, camera.width, rows, BLACK)
        d_screen = kernels.rasterize_backward(raster, d_image)
        kernels.project_backward(table, camera, degree, d_screen, gradient)

    timed = partial(bench, f"{size}: render and backward")
    for way in candidates():
        timed(str(way), both_ways, CudaKernels(bench.launcher, *way))


def time_gsplat(bench: Bench, splats: Splats, view: View) -> None:
    """On the same work as the last group of `time_splats`."""
    camera, kernels, size = view.camera, bench.kernels, _size(splats, view)
    projected = kernels.project(splats.parameters, camera, splats.degree)
    ours = kernels.rasterize(projected, camera.width, range(camera.height), BLACK).image
    both_ways = _gsplat(splats, view, torch.randn_like(ours) / ours.numel())
    image = bench(f"{size}: render and backward", "gsplat", both_ways)
    print(f"  {size}: the renders differ by {(image - ours).abs().mean():.0e} on average")


def _size(splats: Splats, view: View) -> str:
    return f"{len(splats):,} splats, {view.camera.width}x{view.camera.height}"


def _gsplat(splats: Splats, view: View, d_image: torch.Tensor) -> Callable[[], torch.Tensor]:
    from gsplat import rasterization

    c, new = view.camera, splats.parameters.new_tensor
    pose = torch.eye(4, device=d_image.device)
    pose[:3, :3], pose[:3, 3] = new(c.rotation), new(c.translation)
    lens = new([[c.fx, 0, c.cx], [0, c.fy, c.cy], [0, 0, 1]])
    leaves = [part.contiguous().clone().requires_grad_() for part in splats.parts().values()]
    means, log_scales, rotations, logits, harmonics = leaves

    def both_ways() -> torch.Tensor:
        parts = means, rotations, log_scales.exp(), logits.sigmoid(), harmonics
        options = {"sh_degree": splats.degree, "near_plane": c.near, "packed": False}
        image = rasterization(*parts, pose[None], lens[None], c.width, c.height, **options)[0][0]
        torch.autograd.grad(image, leaves, d_image)
        return image.detach()

    return both_ways


def time_fields(bench: Bench, rays: int, log2_size: int, side: int) -> None:
    kernels, rand = bench.kernels, partial(torch.rand, device=bench.kernels.device)
    origins = 3 * normalize(rand(rays, 3) - 0.5)
    directions = normalize(rand(rays, 3) - 0.5 - origins)
    grid = MarchGrid(rand(1, 16, 16, 16) < 0.2, (-1, -1, -1, 1, 1, 1), 0.0034, 0.0)
    spans, timed = (2 + 0 * rand(rays), 4 + 0 * rand(rays), rand(rays)), partial(bench, "fields")

    def march() -> Any:
        cursor = origins.new_zeros(rays, dtype=torch.int32)
        return kernels.march(MarchRays(origins, directions, *spans, cursor), grid, 32)

    samples = timed(f"march {rays:,} rays by 32", march)
    count, own = len(samples), samples.ray_indices
    sigma, rgb, d_sums = rand(count), rand(count, 3), rand(rays, 6)
    result = timed("composite", kernels.composite, samples, sigma, rgb)
    given = samples, sigma, rgb, result, d_sums, None
    timed("composite, backward", kernels.composite_backward, *given)
    histogram = rand(rays, 97).cumsum(1), rand(rays, 96), rand(rays)
    timed("resample 96 to 48", kernels.resample, *histogram, 48)

    views = directions[own].T.contiguous()
    points = (0.5 + 0.5 * (origins[own].T + samples.t_starts * views)).contiguous()
    encoding = HashEncoding(16, log2_size, 4096).to(kernels.device)
    table = encoding.table.detach()
    given = points, encoding.levels, table
    features, d_table = timed("hash encoding", kernels.hash_encode, *given), torch.zeros_like(table)
    for way in candidates(offered=VARIANTS[:3]):
        backward = CudaKernels(bench.launcher, *way).hash_encode_backward
        timed(f"hash, backward, {way}", backward, *given, features, d_table, False)
    network = [32, 64, 16], rand(3072), features
    outputs = timed("32-64-16 network", kernels.mlp, *network)
    timed("network, backward", kernels.mlp_backward, *network, outputs, rand(3072), True)

    links = torch.arange(side**3, dtype=torch.int32, device=kernels.device).view(side, side, side)
    given, table = (points, views, links), rand(side**3, 32)
    values = timed("voxel lookup", kernels.voxel_lookup, *given, table)
    timed("voxel lookup, backward", kernels.voxel_lookup_backward, *given, values, table)
