"""Rendering a saved model of any method."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import normalize

from nerfcore.formats.field_file import FIELD
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.orthographic import OrthographicCamera
from nerfcore.kernels.interface import Color, Kernels
from nerfcore.methods.registry import method_named
from nerfcore.store.records import Record

# From splats' pixel coordinates (N, 2) and heights (N,): a mask of those to render.
Filter = Callable[[Tensor, Tensor], Tensor]


class Renderer(ABC):
    has_model = True  # or it holds only renders of the held-out views, made elsewhere

    @abstractmethod
    def color(self, camera: Camera, background: Color) -> Tensor:
        """(height, width, 3)"""

    @abstractmethod
    def geometry(self, camera: Camera) -> tuple[Tensor, Tensor]:
        """(height, width) each: the depth along the camera's axis, and the opacity."""

    @property
    def has_depth(self) -> bool:
        return self.has_model

    def normals(self, camera: Camera) -> Tensor:
        """(height, width, 3): unit vectors in the world, facing the camera; zeros on nothing."""
        depth = self.geometry(camera)[0]
        points = depth[..., None] * depth.new_tensor(camera.pixel_rays() @ camera.rotation)
        down, across = torch.gradient(points, dim=(0, 1))
        return normalize(down.cross(across, 2), dim=2, eps=1e-30) * (depth[..., None] > 0)

    def from_above(self, view: OrthographicCamera, is_kept: Filter) -> tuple[Tensor, ...]:
        """The colour on black, the height and the opacity. Only splat files are asked for it."""
        raise NotImplementedError

    def held_out(self, name: str, camera: Camera, background: Color) -> Tensor:
        """The render that is scored against the photo of this name."""
        return self.color(camera, background)

    def held_out_strips(self, name: str, camera: Camera, background: Color) -> Iterator[Tensor]:
        """`held_out`, from the top down. A method that can may hold only some rows at a time."""
        yield self.held_out(name, camera, background)

    def fusion_cost(self) -> Record:
        """What joining segments has added to the renders so far."""
        return {"fusion_seconds": 0.0}


def open_renderer(model: Path, kernels: Kernels, training: Record) -> Renderer:
    """`training` is the run's record, or empty for a file that has left its run."""
    return method_named(_method_of(model), str(model)).open_renderer(model, kernels, training)


def _method_of(model: Path) -> str:
    """A standard splat file needs no plugin, whichever method trained it."""
    if model.suffix.lower() != ".safetensors":
        return "external" if model.suffix == ".json" else "splat"
    try:
        with safe_open(model, framework="pt") as file:
            record = json.loads(file.metadata()["nerfcore"])
        return str(record.get("segments", [record])[0]["settings"]["model"])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise FIELD.damaged(model, str(error)) from error
