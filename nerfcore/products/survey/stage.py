"""Making one survey product."""

import logging
from pathlib import Path

from nerfcore.config.crs import crs_name
from nerfcore.config.products import FILES, require_libraries
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.products.model import Model
from nerfcore.store.records import Record

log = logging.getLogger(__name__)


def make_product(
    name: str, model: Model, settings: SceneSettings, out: Path, preview: Path | None = None
) -> Record:
    """Returns what the report says of it."""
    require_libraries(name, model.path)
    ending = Path(FILES[name]).suffix
    if not out.suffix.lower().startswith(ending) or out.is_dir():
        raise InputError(out, f"is no {ending} file", "Name one")
    if out.resolve() == model.path.resolve():
        raise InputError(out, "is the model itself", "Name another file")
    model.require_cache()
    model.stays_on_disk = True
    if model.splat_file and not model.training.get("settings", {}).get("geometry", True):
        log.warning("%s: expect a rough %s, as it was trained without `geometry`", model.path, name)
    if name == "mesh":
        from nerfcore.products.survey.mesh import make_mesh

        facts = make_mesh(model, out, preview)
    else:
        facts = _make_on_earth(name, model, settings, out, preview)
    log.info("wrote %s: %s (%.1f MB)", out, facts["summary"], out.stat().st_size / 1e6)
    return facts


def _make_on_earth(
    name: str, model: Model, settings: SceneSettings, out: Path, preview: Path | None
) -> Record:
    from nerfcore.products.survey.map_frame import MapFrame

    assert model.scene
    frame = MapFrame(model.frame, settings.crs, model.scene.root)
    if frame.is_outside:
        log.warning(
            "%s lies outside the area that %s is meant for", model.scene.root, crs_name(frame.crs)
        )
    if name == "points":
        from nerfcore.products.survey.points import make_points

        facts = make_points(model, frame, out, preview)
    else:
        from nerfcore.products.survey.rasters import make_raster

        facts = make_raster(name, model, frame, settings.raster_resolution, out, preview)
    return (
        facts
        | {"crs": crs_name(frame.crs)}
        | ({} if name == "orthophoto" else {"datum": frame.datum})
    )
