"""The `points` product: a point for each voxel of the fused surface, on the map."""

from collections.abc import Iterator
from pathlib import Path

from nerfcore.formats.laz import write_laz
from nerfcore.formats.point_cloud import Points
from nerfcore.products.model import Model
from nerfcore.products.survey.fusion import BLOCK, TILE_BLOCKS, Surface
from nerfcore.products.survey.map_frame import MapFrame
from nerfcore.products.survey.preview import Canvas
from nerfcore.store.records import Record


def make_points(model: Model, frame: MapFrame, out: Path, preview: Path | None) -> Record:
    surface = Surface(model)
    canvas = Canvas(model, surface.voxel)

    def parts() -> Iterator[Points]:
        for patch in surface.patches():
            is_own = (patch.vertices // (BLOCK * TILE_BLOCKS) == patch.tile).all(axis=1)
            if len(vertices := patch.vertices[is_own]):
                points, colors = surface.in_model(vertices), surface.colors(vertices)
                canvas.add(points, colors)
                yield frame.to_map(points), colors

    middle = frame.to_map(model.focus[0][None])[0]
    count = write_laz(out, parts(), frame.crs, middle, f"Heights: {frame.datum}")
    if preview:
        canvas.save(preview)
    return {"summary": f"{count:,} points, {surface.voxel * frame.metres:.2g} m apart"}
