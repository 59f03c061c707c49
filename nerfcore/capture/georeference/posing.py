"""A scene's control points, as the stages that make its poses use them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfcore.capture.georeference.finding import CONTROL_DIGEST, CONTROL_UNUSED, control_file
from nerfcore.capture.georeference.gcp_list import read_gcp_list
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.store.records import Record, file_digest

log = logging.getLogger(__name__)


@contextmanager
def placed_by_control(
    capture: Path, scene: SceneFolder, setting: str, needs_place: bool, noted: Record
) -> Iterator[None]:
    """Around the making of the poses. The file is read first, so that a fault costs no mapping.

    A file that nobody asked for only earns a warning, since release 0.1.0 ignored it.
    """

    @contextmanager
    def excused() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if needs_place or setting != "auto":
                raise
            log.warning("the control points are not used. %s", error)
            noted[CONTROL_UNUSED] = True

    file, listed = control_file(capture, setting), None
    noted[CONTROL_DIGEST] = file and file_digest(file)
    with excused():
        listed = file and read_gcp_list(file)
    yield
    if listed:
        from nerfcore.capture.georeference.control import place_by_control

        with excused():
            place_by_control(scene, listed)
