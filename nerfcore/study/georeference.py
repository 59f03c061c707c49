"""Refusing while planning what would otherwise fail after poses or training."""

from nerfcore.capture.georeference.finding import may_have_gps, require_place, unplaced
from nerfcore.capture.georeference.gcp_list import read_gcp_list, require_photos
from nerfcore.config.crs import products_crs, require_same_heights
from nerfcore.config.products import require_libraries
from nerfcore.freshness.reasons import read_record
from nerfcore.store.results import FRAME
from nerfcore.study.plan import Plan


def check_georeference(plan: Plan, scene: str, will_pose: bool) -> None:
    """`will_pose` says that the scene's poses are yet to be made, or to be made again."""
    settings, survey, capture = plan.study.scenes[scene], plan.surveys[scene], plan.capture(scene)
    where, needs_place = f"scenes.{scene}", plan.needs_place(scene)
    file = plan.control_file(scene)
    is_wanted = needs_place or settings.control_points != "auto"
    listed = read_gcp_list(file) if file and ((will_pose and is_wanted) or settings.crs) else None
    if listed and survey and not survey.videos:
        require_photos(listed, survey.photos)
    if settings.crs:
        require_libraries("crs", where)
        crs = products_crs(settings.crs, where)
        if survey:
            require_same_heights(crs, listed.crs if listed else None, where)
    if not needs_place:
        return
    if not will_pose:
        if frame := read_record(FRAME, plan.folder.scene(scene).frame):
            require_place(frame, capture)
    elif settings.builtin not in (None, "aerial"):
        raise unplaced(where, "it is a built-in scene other than `aerial`")
    elif survey and not file:
        if not settings.gps:
            raise unplaced(capture, "it has no control points, and `gps` is off")
        if not may_have_gps(survey):
            raise unplaced(capture, "it has no control points, and fewer than 3 photos have GPS")
