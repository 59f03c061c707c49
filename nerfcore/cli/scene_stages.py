"""The commands that make a scene."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfcore.cli.job import job
from nerfcore.cli.options import Assignments, Capture, Log, SceneDir, Threads, parse_assignments
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import Scene, SceneSettings
from nerfcore.provenance import record_scene_stage
from nerfcore.store.atomic import atomic_path


@contextmanager
def _stage(
    name: str, scene: Path, keys: Assignments, threads: int | None, log: Path | None
) -> Iterator[tuple[SceneFolder, SceneSettings, int]]:
    folder, settings = SceneFolder(scene), SceneSettings.parse(parse_assignments(keys), "--set")
    with job(scene, log, threads) as this:
        yield folder, settings, this.threads
        record_scene_stage(folder, name, settings)


def builtin(
    scene: SceneDir, keys: Assignments = None, threads: Threads = None, log: Log = None
) -> None:
    """Photograph a built-in scene, into the scene's capture/ folder."""
    from nerfcore.capture.builtin import write_moving_capture, write_photos

    name = Scene.parse({"builtin": "still-life"} | parse_assignments(keys), "--set").builtin
    write = write_moving_capture if name == "moving" else write_photos
    with (
        job(scene, log, threads) as this,
        atomic_path(SceneFolder(scene).builtin_capture) as folder,
    ):
        folder.mkdir()
        write(folder, threads=this.threads)


def ingest(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Check every photo, and record what the capture holds."""
    from nerfcore.capture.ingest import ingest

    with _stage("ingest", scene, keys, threads, log) as given:
        ingest(capture, *given)


def features(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Find features in each photo."""
    from nerfcore.capture.features import extract_features

    with _stage("features", scene, keys, threads, log) as given:
        extract_features(capture, *given)


def matches(
    scene: SceneDir, keys: Assignments = None, threads: Threads = None, log: Log = None
) -> None:
    """Match features between photos."""
    from nerfcore.capture.matches import match_features

    with _stage("matches", scene, keys, threads, log) as given:
        match_features(*given)


def map_(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Estimate camera poses from the matches."""
    from nerfcore.capture.mapping import map_poses

    with _stage("map", scene, keys, threads, log) as given:
        map_poses(capture, *given)


def import_(capture: Capture, scene: SceneDir, log: Log = None) -> None:
    """Take the capture's own poses, in place of features, matches and map."""
    from nerfcore.capture.importing import import_poses

    with _stage("import", scene, None, 1, log) as (folder, *_):
        import_poses(capture, folder)


def cache(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Undistort and resize the posed photos into HDF5 shards, and freeze the split."""
    from nerfcore.capture.caching import build_cache

    with _stage("cache", scene, keys, threads, log) as given:
        build_cache(capture, *given)


COMMANDS: dict[str, Callable[..., None]] = {
    "builtin": builtin,
    "ingest": ingest,
    "features": features,
    "matches": matches,
    "map": map_,
    "import": import_,
    "cache": cache,
}
