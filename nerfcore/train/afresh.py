"""Starting a run afresh: when forced, or with new settings, which set checkpoints aside."""

import logging
from pathlib import Path

from nerfcore.config.folders import RunFolder
from nerfcore.formats.checkpoint_headers import newest_identity
from nerfcore.store.atomic import explained_write_errors, remove
from nerfcore.store.records import Record, digest

log = logging.getLogger(__name__)

_KNOWN_AT_START = "run", "cache", "segment", "files"  # of a checkpoint's identity


def take_restart(folder: RunFolder, *progress: Path) -> None:
    """If the run was forced, delete its `progress`. Only its first attempt does, so it resumes."""
    if folder.restart.exists():
        log.info("training from the start, as this run was forced")
        with explained_write_errors(folder.root):
            for path in progress:
                remove(path)
            folder.restart.replace(folder.restarted)


def set_aside_others(folder: RunFolder, identity: Record) -> None:
    """Leave in `checkpoints/` those of this identity, also if they were set aside before."""
    own, found = _shelf(folder, identity), newest_identity(folder.checkpoints)
    with explained_write_errors(folder.checkpoints):
        if found and (shelf := _shelf(folder, found)) != own:
            log.info("checkpoints of other settings or data wait in %s until this run ends", shelf)
            _move_files(folder.checkpoints, shelf)
        if own.is_dir():
            _move_files(own, folder.checkpoints)
            remove(own)


def finish(folder: RunFolder) -> None:
    """Call once the new result is whole."""
    remove(folder.other_checkpoints)
    remove(folder.restarted)


def _shelf(folder: RunFolder, identity: Record) -> Path:
    return folder.other_checkpoints / digest([identity.get(key) for key in _KNOWN_AT_START])[:12]


def _move_files(source: Path, target: Path) -> None:
    """Not the folder itself, which other nodes of a network file system may have open."""
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.glob("*step-*.safetensors")):  # a step's parts come before their list
        path.replace(target / path.name)
