"""The digests of many files, remembered so that planning reads only what may have changed."""

import json
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from nerfcore.store.records import digest, file_digest

Digests = dict[str, str | None]  # by a file's name. None if it cannot be read

# Beside Snakemake's own records, since a dry run writes nothing among the outputs.
MEMORY = Path(".snakemake/nerfcore/digests")
# A file system's clock is coarse: a file this young could change again and keep its times.
_SETTLED_NS = 2_000_000_000
_READERS = 4


def file_digests(folder: Path, names: Iterable[str]) -> Digests:
    """A file is read again only if its size, its inode or either of its times is new."""
    memory = MEMORY / f"{digest(str(folder.absolute()))[:32]}.json"
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    found: Digests = dict.fromkeys(names)
    unknown, settled = {}, time.time_ns() - _SETTLED_NS
    for name in found:
        with suppress(OSError):
            stat = os.stat(f"{folder}/{name}")  # noqa: PTH116 (faster)
            state = f"{stat.st_size} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            if name in known and known[name][0] == state:
                found[name] = known[name][1]
            else:
                unknown[name] = state if stat.st_ctime_ns < settled else None
    if not unknown:
        return found
    with ThreadPoolExecutor(_READERS) as pool:
        found |= zip(unknown, pool.map(_read, (folder / name for name in unknown)), strict=True)
    learned = {name: [state, found[name]] for name, state in unknown.items() if state}
    if learned := {name: entry for name, entry in learned.items() if entry[1]}:
        with suppress(OSError):  # it only saves time. A torn file is no JSON, and is ignored
            for parent in (MEMORY.parent, MEMORY):
                parent.mkdir(exist_ok=True)
            memory.write_text(json.dumps(known | learned))
    return found


def tree_digests(folder: Path, paths: Iterable[Path]) -> Digests:
    """Of these files, and of those in these folders, by their paths from `folder`."""
    files = (file for path in paths for file in [path, *sorted(path.rglob("*"))])
    own = (file for file in files if file.is_file() and file.name != ".snakemake_timestamp")
    return file_digests(folder, (str(file.relative_to(folder)) for file in own))


def outside_digests(paths: Sequence[Path]) -> Digests:
    """By their paths from the folder that holds them all, so that it may move."""
    if not paths:
        return {}
    paths = [path.resolve() for path in paths]
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    return file_digests(folder, (str(path.relative_to(folder)) for path in paths))


def _read(path: Path) -> str | None:
    with suppress(OSError):
        return file_digest(path)
    return None
