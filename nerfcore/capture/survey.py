"""What a capture's folder holds, judged by names alone: quick enough for planning a study."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from nerfcore.config.folders import StudyFolder
from nerfcore.errors import InputError
from nerfcore.store.records import digest

Kind = Literal["photos", "colmap", "blender"]

_PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png"}
_OTHER_PICTURES = {".heic", ".heif", ".tif", ".tiff", ".webp", ".bmp", ".dng", ".exr", ".avif"}
_VIDEOS = {".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v"}
_COLMAP_FILES = {
    f"{stem}.{suffix}"
    for stem in ("cameras", "images", "points3D", "rigs", "frames")
    for suffix in ("bin", "txt")
}
_BLENDER_FILES = ("transforms_train.json", "transforms_val.json", "transforms_test.json")
_UNREAD_POSES = ("transforms.json", "poses_bounds.npy")


@dataclass(frozen=True)
class Survey:
    """Every file, by its path from the capture's folder, in one of three lists."""

    root: Path
    kind: Kind
    photos: list[str]
    pose_files: list[str]
    others: dict[str, str]  # and why each is of no use

    def identity(self) -> str:
        """Changes when a picture or a pose file is added, removed or written to."""
        stats = [(name, (self.root / name).stat()) for name in self.photos + self.pose_files]
        missed = [name for name, reason in self.others.items() if may_be_missed(name, reason)]
        return digest([*((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats), *missed])


def survey_capture(root: Path, estimate_poses: bool = False) -> Survey:
    if not root.is_dir():
        cause = "is a file, not a folder" if root.exists() else "no such folder"
        raise InputError(
            root, cause, f"Name the folder of the photos; a relative path starts at {Path.cwd()}"
        )
    files = dict(sorted(_walk(root, "", frozenset())))
    plain = [name for name, fault in files.items() if fault is None]
    kind, pose_files = ("photos", []) if estimate_poses else _find_poses(root, plain)
    # Beside images/ there are often masks and smaller copies.
    only_images = kind != "blender" and any(name.startswith("images/") for name in plain)

    photos, others = [], {}
    for name, fault in files.items():
        if name in pose_files:
            continue
        if reason := fault or _why_no_photo(name, only_images):
            others[name] = reason
        else:
            photos.append(name)
    if not photos:
        example = next((f" ({name}: {reason})" for name, reason in others.items()), "")
        raise InputError(
            root, f"holds no JPEG or PNG photo{example}", "Put photos in it, or in its images/"
        )
    return Survey(root, kind, photos, pose_files, others)


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, str | None]]:
    """Each entry, with the reason if it is to be left alone."""
    above |= {folder.resolve()}
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(folder, f"cannot be listed ({error.strerror})", "Check it") from None
    for entry in entries:
        name, path = prefix + entry.name, Path(entry.path)
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            yield name, "hidden"
        elif entry.is_symlink() and not path.exists():
            yield name, "a broken link"
        elif not entry.is_dir():
            yield name, None if entry.is_file() else "not a regular file"
        elif path.resolve() in above:
            yield name, "a link to a folder above it"
        elif not _is_output(path):
            yield from _walk(path, f"{name}/", above)


def _is_output(folder: Path) -> bool:
    return os.path.isdir(StudyFolder(folder).internal)  # noqa: PTH112 (this one never raises)


def _find_poses(root: Path, names: list[str]) -> tuple[Kind, list[str]]:
    if _BLENDER_FILES[0] in names:
        return "blender", [name for name in _BLENDER_FILES if name in names]
    paths = [path for path in map(PurePosixPath, names) if path.name in _COLMAP_FILES]
    # Outside sparse/, one file with such a name is no model, not even a broken one.
    counts = Counter(path.parent for path in paths)
    models = {folder for folder, count in counts.items() if count > 1 or "sparse" in folder.parts}
    if models:
        return "colmap", [str(path) for path in paths if path.parent in models]
    for name in (*_UNREAD_POSES, *_BLENDER_FILES[1:]):
        if name in names:
            raise InputError(
                root / name,
                "poses are read from a COLMAP model or a transforms_train.json, not from this",
                "Convert it, or set `poses: estimate` on the scene",
            )
    return "photos", []


def _why_no_photo(name: str, only_images: bool) -> str | None:
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _OTHER_PICTURES:
        return f"{suffix} pictures are not read; convert it to JPEG or PNG"
    if suffix in _VIDEOS:
        return "video is not read; save its frames as JPEG or PNG"
    if suffix not in _PHOTO_SUFFIXES:
        return "not a photo"
    if only_images and not name.startswith("images/"):
        return "outside images/"
    if {"mask", "masks"} & set(name.lower().split("/")[:-1]):
        return "in a folder of masks, which are not read"
    if name.encode(errors="replace").decode() != name:
        return "its name is not UTF-8; rename it"
    return None


def may_be_missed(name: str, reason: str) -> bool:
    """Whether the user probably meant this skipped file to be used."""
    suffix = PurePosixPath(name).suffix.lower()
    return reason != "hidden" and suffix in _PHOTO_SUFFIXES | _OTHER_PICTURES | _VIDEOS
