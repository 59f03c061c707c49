"""Checking what `rasterize` is given."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout


def check_gaussians(
    means: Tensor, quats: Tensor, scales: Tensor, opacities: Tensor, colors: Tensor
) -> None:
    named = {"means": means, "quats": quats, "scales": scales, "opacities": opacities}
    for name, tensor in (named | {"colors": colors}).items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"`{name}` must be a tensor, not {type(tensor).__name__}")
        if tensor.dtype != torch.float32:
            raise TypeError(f"`{name}` must be float32, not {tensor.dtype}: call .float() on it")
        _check_device(name, tensor, means.device)
    if means.shape[1:] != (3,):
        raise ValueError(f"`means` must have the shape (N, 3), not {tuple(means.shape)}")
    for name, each in (("quats", (4,)), ("scales", (3,)), ("opacities", ())):
        if (shape := tuple(named[name].shape)) != (wanted := (len(means), *each)):
            raise ValueError(f"`{name}` must have the shape {wanted}, not {shape}")


def checked_channels(colors: Tensor, count: int, sh_degree: int | None) -> int:
    """The number of channels of the image."""
    shape = tuple(colors.shape)
    if sh_degree is None:
        if len(shape) != 2 or shape[0] != count or not shape[1]:
            raise ValueError(
                f"`colors` must have the shape ({count}, channels), not {shape}. "
                "Spherical harmonics need `sh_degree`"
            )
        return shape[1]
    if sh_degree not in range(layout.MAX_DEGREE + 1):
        raise ValueError(f"`sh_degree` must be 0, 1, 2, 3 or None, not {sh_degree!r}")
    least = layout.coefficients(sh_degree)
    if len(shape) != 3 or shape[::2] != (count, 3) or shape[1] < least:
        raise ValueError(
            f"with sh_degree={sh_degree}, `colors` must have the shape "
            f"({count}, {least} or more, 3), not {shape}"
        )
    return 3


def check_camera(camera: Camera) -> None:
    if not isinstance(camera, Camera):
        raise TypeError(f"`camera` must be a nerfcore.Camera, not {type(camera).__name__}")
    if not all(
        value > 0 for value in (camera.width, camera.height, camera.fx, camera.fy, camera.near)
    ):
        raise ValueError("the camera's width, height, fx, fy and near must be positive")


def checked_background(
    background: Tensor | Sequence[float], camera: Camera, channels: int, device: torch.device
) -> Tensor:
    """As float32. Plain numbers stay on the CPU, so that reading them does not wait for a GPU."""
    if isinstance(background, Tensor):
        _check_device("background", background, device)
    background = torch.as_tensor(background, dtype=torch.float32)
    shapes = (channels,), (camera.height, camera.width, channels)
    if (shape := tuple(background.shape)) not in shapes:
        raise ValueError(
            f"`background` must have the shape {shapes[0]} or {shapes[1]}, not {shape}"
        )
    return background


def _check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"`{name}` is on {tensor.device}, but `means` is on {device}")
