"""The `mesh` product: the fused surface, simplified and coloured, in the frame of sparse/."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from fast_simplification import simplify

from nerfcore.formats.mesh_ply import MeshPart, write_mesh
from nerfcore.products.model import Model
from nerfcore.products.survey.fusion import Patch, Seams, Surface
from nerfcore.products.survey.preview import Canvas
from nerfcore.store.records import Record

_REDUCTION = 0.75  # of the faces. More would blur the colours, which the vertices hold
_PREVIEW_SAMPLES = 5  # a pixel


def make_mesh(model: Model, out: Path, preview: Path | None) -> Record:
    surface, canvas = Surface(model), Canvas(model)

    def parts() -> Iterator[MeshPart]:
        seams, count = Seams(), 0
        for patch in map(_simplified, surface.patches()):
            points, colors = surface.in_model(patch.vertices), surface.colors(patch.vertices)
            _sketch(canvas, trimesh.Trimesh(points, patch.faces, process=False), colors)
            is_new, (shared, earlier) = np.ones(len(points), bool), seams.join(patch)
            is_new[shared] = False
            numbers = count + is_new.cumsum() - 1
            numbers[shared], count = earlier, count + int(is_new.sum())
            seams.label(numbers)
            yield points[is_new], colors[is_new], numbers[patch.faces]

    vertices, faces = write_mesh(out, parts())
    if preview:
        canvas.save(preview)
    return {"summary": f"{faces:,} triangles", "vertices": vertices, "faces": faces}


def _simplified(patch: Patch) -> Patch:
    """Its border stays, so that it still meets its neighbours."""
    corner = np.floor(patch.vertices.min(axis=0))
    vertices, faces = simplify(
        patch.vertices - corner, patch.faces, _REDUCTION, agg=5, preserve_border=True
    )
    return replace(patch, vertices=vertices + corner).with_faces(faces) if len(faces) else patch


def _sketch(canvas: Canvas, mesh: trimesh.Trimesh, colors: np.ndarray) -> None:
    """The faces' fronts alone, so that one sees into a room; lit, so that their shape shows."""
    count = int(_PREVIEW_SAMPLES * mesh.area / canvas.pixel_size**2) + 1
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    normals = mesh.face_normals[faces] @ canvas.camera.rotation.T
    light = 0.35 + 0.75 * (normals @ [-0.5, -0.6, -0.62]).clip(0)
    lit = (0.6 * colors[mesh.faces[faces]].mean(axis=1) + 90) * light[:, None]
    is_front = normals[:, 2] < 0.2
    canvas.add(points[is_front], lit[is_front].clip(0, 255).astype(np.uint8))
