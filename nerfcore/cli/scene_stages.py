"""The commands that make a scene."""

from collections.abc import Callable

from nerfcore.cli.job import job
from nerfcore.cli.options import Assignments, Capture, Log, SceneDir, Threads, parse_assignments
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import Scene, SceneSettings
from nerfcore.store.atomic import atomic_path


def _settings(assignments: Assignments) -> SceneSettings:
    return SceneSettings.parse(parse_assignments(assignments), "--set")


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

    with job(scene, log, threads) as this:
        ingest(capture, SceneFolder(scene), _settings(keys), this.threads)


def features(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Find features in each photo."""
    from nerfcore.capture.features import extract_features

    with job(scene, log, threads) as this:
        extract_features(capture, SceneFolder(scene), _settings(keys), this.threads)


def matches(
    scene: SceneDir, keys: Assignments = None, threads: Threads = None, log: Log = None
) -> None:
    """Match features between photos."""
    from nerfcore.capture.matches import match_features

    with job(scene, log, threads) as this:
        match_features(SceneFolder(scene), _settings(keys), this.threads)


def map_(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Estimate camera poses from the matches."""
    from nerfcore.capture.mapping import map_poses

    with job(scene, log, threads) as this:
        map_poses(capture, SceneFolder(scene), _settings(keys), this.threads)


def import_(capture: Capture, scene: SceneDir, log: Log = None) -> None:
    """Take the capture's own poses, in place of features, matches and map."""
    from nerfcore.capture.importing import import_poses

    with job(scene, log):
        import_poses(capture, SceneFolder(scene))


def cache(
    capture: Capture,
    scene: SceneDir,
    keys: Assignments = None,
    threads: Threads = None,
    log: Log = None,
) -> None:
    """Undistort and resize the posed photos into HDF5 shards, and freeze the split."""
    from nerfcore.capture.caching import build_cache

    with job(scene, log, threads) as this:
        build_cache(capture, SceneFolder(scene), _settings(keys), this.threads)


COMMANDS: dict[str, Callable[..., None]] = {
    "builtin": builtin,
    "ingest": ingest,
    "features": features,
    "matches": matches,
    "map": map_,
    "import": import_,
    "cache": cache,
}
