"""Judging what commit 5d43eb2 stored, whose records name no inputs or outputs.

It kept a stamp of each stage's settings instead, which is read here and never written.
"""

import csv
import math
import os
from contextlib import suppress

from nerfcore.capture.discovery.survey import Survey
from nerfcore.config.folders import SceneFolder, StudyFolder
from nerfcore.errors import InputError
from nerfcore.freshness.reasons import (
    read_record,
    why_damaged,
    why_missing,
    why_no_record,
    why_other_files,
)
from nerfcore.provenance import PROVENANCE
from nerfcore.store.digests import file_digests
from nerfcore.store.records import Format, Record
from nerfcore.store.results import FRAMES, INGEST, METRICS

STAMP = Format("stamp", 1, "run")


def _scene_stamp(scene: SceneFolder, stage: str) -> Record:
    study = StudyFolder(scene.root.parent.parent)
    return read_record(STAMP, study.stamp(stage, scene.name)) or {}


def has_builtin(scene: SceneFolder, settings: Record | None) -> bool:
    wanted = {"builtin": (settings or {}).get("builtin")}
    return _scene_stamp(scene, "builtin").get("settings") == wanted


def follows(record: Record, earlier: Record | None) -> bool:
    """Whether its stage ended after that of the `earlier` record, which is of that release too."""
    return bool(earlier and "inputs" not in earlier and earlier["finished"] <= record["finished"])


def why_other_capture(scene: SceneFolder, survey: Survey) -> str | None:
    """Photos, masks and videos have digests. Pose files have only their sizes and times."""
    if (inventory := read_record(INGEST, scene.ingest)) is None:
        return why_no_record(scene.ingest)
    then = {}
    for photo in inventory["photos"]:
        if not photo["video"]:
            then[photo["name"]] = photo["sha256"]
        elif photo["video"] not in then:
            frames = read_record(FRAMES, scene.frames / photo["video"] / "frames.json")
            then[photo["video"]] = frames and frames["made_from"][0]
        if photo["mask"]:
            then[photo["mask"]] = photo["mask_sha256"]
    if reason := why_other_files(then, file_digests(survey.root, then)):
        return reason
    if _scene_stamp(scene, "ingest").get("files") == survey.identity():
        return None
    is_whole = set(survey.used_files) == set(then) and set(survey.missed) <= {*inventory["skipped"]}
    return None if is_whole else "the capture's files, or their times, have changed"


def why_repair(scene: SceneFolder, manifest: Record) -> str | None:
    shards = [scene.cache / name for name in manifest["shards"]]
    return why_damaged(scene.root, {"cache/index.h5": manifest["index_sha256"]}) or why_missing(
        shards
    )


def planned_tables(study: StudyFolder) -> Record:
    stamp = read_record(STAMP, study.stamp("tables")) or {}
    return {key: value for key, value in stamp.items() if key not in STAMP.tagged({})}


def has_published(study: StudyFolder, tables: Record) -> bool:
    """Whether the tables have today's rows and scores, and the report came after those."""
    with suppress(OSError, ValueError, KeyError, InputError):
        with study.table_files["csv"].open(newline="", encoding="utf-8") as file:
            shown = [float(row["psnr"]) for row in csv.DictReader(file)]
        scores = [
            METRICS.read(study.run(*row.split("/")).metrics)["psnr"] for row in tables["rows"]
        ]
        others = [
            study.report,
            study.plot,
            *study.table_files.values(),
            *study.summary_files.values(),
        ]
        return (
            planned_tables(study) == tables
            and all(math.isclose(*pair, abs_tol=1e-3) for pair in zip(shown, scores, strict=True))
            and all(map(os.path.exists, others))
        )
    return False


def why_other_stamps(study: StudyFolder, scene: str, run: str, training: Record) -> str | None:
    """Whether that release had begun to make this result again, with other settings."""
    made = {study.stamp("train", scene, run): training.get("settings", {})}
    for path in study.scene(scene).provenance.glob("*.json"):
        made[study.stamp(path.stem, scene)] = (read_record(PROVENANCE, path) or {}).get("settings")
    for path, settings in made.items():
        asked = (read_record(STAMP, path) or {}).get("settings", {})
        if any((settings or {}).get(key) != asked[key] for key in asked.keys() - {"init_from"}):
            return "its settings have changed"
    return None
