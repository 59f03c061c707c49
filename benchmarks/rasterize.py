"""The time of `nerfcore.splatting.rasterize`, forward and backward, over that of training's path.

That path is `project`, `rasterize` and their backward passes, into a gradient that is kept and
cleared. The cases take turns, and each counts its fastest round for each view.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as training does, before torch loads
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import numpy as np
import torch
from torch import Tensor

import nerfcore
from nerfcore import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.timing import Timeline
from nerfcore.splatting import rasterize
from nerfcore.train.process import keep_freed_memory

TARGET = 1.3


def synthetic_parameters(count: int) -> Tensor:
    """Flat Gaussians on a bumpy ball and the ground around it, as varied as trained ones."""
    torch.manual_seed(0)
    splats = 0.2 * torch.randn(count, layout.padded_columns(3))
    means = torch.nn.functional.normalize(torch.randn(count, 3))
    means *= 1 + 0.2 * (5 * means).sin().prod(1, keepdim=True)
    means[::2] = torch.randn_like(means[::2]) * torch.tensor([2, 2, 0.02]) - torch.eye(3)[2]
    splats[:, layout.MEAN] = means
    splats[:, layout.LOG_SCALE] = 0.7 * torch.randn(count, 3) - torch.tensor([4.3, 4.3, 6])
    splats[:, layout.OPACITY_LOGIT] = 2.5 * torch.randn(count)
    return splats


def file_parameters(path: Path) -> Tensor:
    """A trained model, padded to the third degree, and brought to the size of the synthetic one."""
    arrays = nerfcore.load(path).splats
    means = torch.tensor(arrays.means - np.median(arrays.means, 0))
    size = means.norm(dim=1).median()
    rest = (
        torch.tensor(arrays.log_scales) - size.log(),
        *map(torch.tensor, (arrays.rotations, arrays.opacity_logits)),
    )
    splats = torch.column_stack([means / size, *rest, torch.tensor(arrays.harmonics).flatten(1)])
    return torch.nn.functional.pad(splats, (0, layout.padded_columns(3) - splats.shape[1]))


def cases(splats: Tensor, size: tuple[int, int]) -> dict[str, Callable[[Camera], object]]:
    kernels, gradient = kernels_for(splats), torch.zeros_like(splats)
    slopes = {n: torch.randn(*size[::-1], n, device=splats.device) for n in (1, 3, 7, 32)}
    geometry = [
        splats[:, layout.MEAN],
        splats[:, layout.ROTATION],
        splats[:, layout.LOG_SCALE].exp(),
        splats[:, layout.OPACITY_LOGIT].sigmoid(),
    ]
    geometry = [part.contiguous().requires_grad_() for part in geometry]
    harmonics = splats[:, layout.HARMONICS : layout.columns(3)].view(-1, 16, 3).contiguous()
    constant = splats[:, : layout.padded_columns(0)].contiguous()

    def own(splats: Tensor, gradient: Tensor, degree: int, camera: Camera) -> None:
        projected = kernels.project(splats, camera, degree)
        raster = kernels.rasterize(projected, camera.width, range(camera.height), (0, 0, 0))
        d_projected = kernels.rasterize_backward(raster, slopes[3], False)
        kernels.project_backward(splats, camera, degree, d_projected, gradient.zero_())

    def public(colors: Tensor, names: list[str], camera: Camera) -> None:
        degree = 3 if colors.ndim == 3 else None
        result = rasterize(*geometry, colors.requires_grad_(), camera, sh_degree=degree)
        images = [torch.atleast_3d(getattr(result, name)) for name in names]
        torch.autograd.backward(images, [slopes[image.shape[2]] for image in images])
        for part in (*geometry, colors):
            part.grad = None

    def features(channels: int) -> Tensor:
        return torch.rand(len(splats), channels, device=splats.device)

    return {
        "own path, harmonics": partial(own, splats, gradient, 3),
        "harmonics": partial(public, harmonics, ["color"]),
        "own path, RGB": partial(own, constant, torch.zeros_like(constant), 0),
        **{f"{n} channels": partial(public, features(n), ["color"]) for n in (3, 1, 7, 32)},
        "3, alpha and depth": partial(public, features(3), ["color", "alpha", "depth"]),
        "3, and all the rest": partial(public, features(3), ["color", "alpha", "depth", "normal"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a splat file; default: a synthetic model")
    parser.add_argument("--count", type=int, default=300_000, help="of the synthetic model")
    parser.add_argument("--size", type=int, nargs=2, default=(960, 540))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    keep_freed_memory()

    splats = (
        file_parameters(arguments.model)
        if arguments.model
        else synthetic_parameters(arguments.count)
    )
    splats, size = splats.to(arguments.device), tuple(arguments.size)
    cameras = [Camera.looking_at(eye, (0, 0, 0), size=size) for eye in ((3, 0, 1), (-1, 2, 2))]
    steps, timeline = cases(splats, size), Timeline(splats.device)
    seconds = {name: np.full(len(cameras), np.inf) for name in steps}
    for _ in range(arguments.rounds):
        for view, camera in enumerate(cameras):
            for name, step in steps.items():
                start = timeline.mark()
                step(camera)
                taken = timeline.seconds(start, timeline.mark())
                seconds[name][view] = min(seconds[name][view], taken)

    where = f"{kernels_for(splats).description}, {arguments.threads} threads"
    print(f"{len(splats):,} Gaussians, {size[0]}x{size[1]} pixels, {where}")
    for name, times in seconds.items():
        if name.startswith("own path"):
            baseline = times.mean()
        target = f"  (target: {TARGET})" if name in ("harmonics", "3 channels") else ""
        print(f"{name:22}{1000 * times.mean():9.1f} ms{times.mean() / baseline:7.2f}x{target}")


if __name__ == "__main__":
    main()
