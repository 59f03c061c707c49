"""The ingest stage: check every photo, and record what the capture holds."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from nerfcore.capture.photos import Photo, inspect_photo
from nerfcore.capture.survey import Kind, may_be_missed, survey_capture
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.store.records import Format

log = logging.getLogger(__name__)

INGEST = Format("ingest", 1, "ingest")
FEWEST_PHOTOS = 3  # two to triangulate from, and one to hold out


@dataclass(frozen=True)
class Inventory:
    kind: Kind
    photos: list[Photo]  # by name
    pose_files: list[str]
    skipped: dict[str, str]  # and why

    @classmethod
    def read(cls, scene: SceneFolder) -> Self:
        record = INGEST.read(scene.ingest)
        photos = [Photo(**photo) for photo in record["photos"]]
        return cls(record["kind"], photos, record["pose_files"], record["skipped"])


def ingest(capture: Path, scene: SceneFolder, settings: SceneSettings, threads: int) -> None:
    survey = survey_capture(capture, settings.poses == "estimate")

    def inspect(name: str) -> Photo | str:
        try:
            return inspect_photo(capture, name)
        except InputError as error:
            return error.cause

    with ThreadPoolExecutor(threads) as pool:
        results = dict(zip(survey.photos, pool.map(inspect, survey.photos), strict=True))
    photos = [result for result in results.values() if isinstance(result, Photo)]
    unreadable = {name: result for name, result in results.items() if isinstance(result, str)}
    skipped = unreadable | survey.others
    missed = summarise({name: why for name, why in skipped.items() if may_be_missed(name, why)})
    if len(photos) < FEWEST_PHOTOS:
        raise InputError(
            capture,
            f"has only {len(photos)} usable photo{'s' * (len(photos) != 1)}"
            + (f"; skipped: {missed}" if missed else ""),
            f"At least {FEWEST_PHOTOS} are needed; 20 or more that overlap well give a good model",
        )
    if missed:
        log.warning("%s: skipped %s", capture, missed)
    INGEST.write(scene.ingest, asdict(Inventory(survey.kind, photos, survey.pose_files, skipped)))
    log.info("%s: %d photos, kind `%s`", capture, len(photos), survey.kind)


def summarise(reasons: dict[str, str], shown: int = 3) -> str:
    parts = [f"{name} ({reason})" for name, reason in list(reasons.items())[:shown]]
    return ", ".join(parts) + (f" and {len(reasons) - shown} more" if len(reasons) > shown else "")
