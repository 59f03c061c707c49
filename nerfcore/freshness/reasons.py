"""Comparing a record with today, and saying how they differ."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from nerfcore.errors import InputError, NewerFormat
from nerfcore.store.digests import Digests, file_digests
from nerfcore.store.records import Format, Record

NOT_RUN = "it has not run"
_SHOWN = 3
# They bring many other keys with them.
_LEADING_KEYS = "model", "preset"


def read_record(kind: Format, path: Path) -> Record | None:
    """None if it is missing or damaged. A later release's is refused, not made again."""
    try:
        return kind.read(path)
    except NewerFormat:
        raise
    except InputError:
        return None


def why_no_record(path: Path) -> str:
    return f"{path.name} is damaged" if path.exists() else NOT_RUN


def changed_keys(then: Record, now: Record) -> list[str]:
    return [key for key in now if then[key] != now[key]]


def why_other_settings(then: Record, now: Record) -> str | None:
    """`then` has every key of `now`."""
    keys = changed_keys(then, now)
    keys = [key for key in _LEADING_KEYS if key in keys][:1] or keys
    return _listed(
        [f"`{key}` changed from {_shown(then[key])} to {_shown(now[key])}" for key in keys]
    )


def why_other_files(then: Mapping[str, object], now: Mapping[str, object]) -> str | None:
    if then == now:
        return None
    added = [f"{name} was added" for name in now if name not in then]
    removed = [f"{name} was removed" for name in then if name not in now]
    changed = [f"{name} changed" for name in now if then.get(name, now[name]) != now[name]]
    return _listed(added + removed + changed)


def why_damaged(folder: Path, outputs: Digests) -> str | None:
    """`outputs` are as their stage left them."""
    found = file_digests(folder, outputs)
    return _listed(
        [
            f"{name} is not as it was written" if found[name] else f"{name} is missing"
            for name, written in outputs.items()
            if found[name] != written
        ]
    )


def why_missing(paths: Sequence[Path]) -> str | None:
    return _listed([f"{path.name} is missing" for path in paths if not path.exists()])


def _listed(reasons: list[str]) -> str | None:
    more = [f"and {len(reasons) - _SHOWN} more"] * (len(reasons) > _SHOWN)
    return ", ".join(reasons[:_SHOWN] + more) or None


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
