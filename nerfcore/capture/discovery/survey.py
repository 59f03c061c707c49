"""What a capture's folder holds, judged by names alone: quick enough for planning a study."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from posixpath import normpath, splitext

from nerfcore.capture.discovery.files import PICTURES, UNDEVELOPED, VIDEOS, list_files, suffix
from nerfcore.capture.discovery.layouts import Kind, find_poses
from nerfcore.capture.discovery.mask_names import split_masks
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.store.records import digest

_PHOTO_FOLDER = re.compile(r"images(?:_(\d+))?/")
_LONGEST_LIVE_BYTES = 12 << 20
# Nobody misses these.
_EXPECTED = "hidden", "a smaller or larger copy", "a mask"


@dataclass(frozen=True)
class Survey:
    """Every file, by its path from `root`."""

    root: Path
    kind: Kind
    photos: list[str]
    videos: list[str]
    masks: dict[str, str]  # of photos and videos
    pose_files: list[str]
    others: dict[str, str]  # and why each is no photo

    def identity(self) -> str:
        """Changes when a picture or a pose file is added, removed or written to."""
        names = [*self.photos, *self.pose_files, *self.videos, *self.masks.values()]
        if self.kind == "transforms":  # it may name any of them
            named = set(names)
            names += [
                name
                for name, why in self.others.items()
                if name not in named and (why.startswith("a mask") or name.endswith(".ply"))
            ]
        stats = [(name, os.stat(f"{self.root}/{name}")) for name in names]  # noqa: PTH116 (faster)
        missed = [name for name, reason in self.others.items() if may_be_missed(name, reason)]
        return digest([*((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats), *missed])

    @property
    def lacks_points(self) -> bool:
        """Whether it has poses of a real scene, and no cloud to start from."""
        if self.kind == "transforms":
            with suppress(OSError):
                return b'"ply_file_path"' not in (self.root / self.pose_files[0]).read_bytes()
        return self.kind in ("llff", "meganerf")


def survey_capture(root: Path, settings: SceneSettings) -> Survey:
    if root.is_file() and suffix(root.name) in VIDEOS:
        return Survey(root.parent, "photos", [], [root.name], {}, [], {})
    if not root.is_dir():
        cause = "is neither a folder nor a video" if root.exists() else "no such folder"
        raise InputError(
            root, cause, f"Name the folder of the photos; a relative path starts at {Path.cwd()}"
        )
    files = list_files(root)
    plain = [name for name, fault in files.items() if fault is None]
    kind, pose_files = find_poses(root, plain, settings.poses)
    pictures = [name for name in plain if suffix(name) in PICTURES]
    folder = _photo_folder(root, pictures, kind, settings.images)
    anywhere = kind == "transforms" and not settings.images  # it may list photos of any folder
    stills = {splitext(name)[0] for name in pictures}

    reasons = {
        name: files[name] or _why_not(name, kind, folder, stills, anywhere) for name in files
    }
    for name in pose_files:
        del reasons[name]
    subjects = [name for name, reason in reasons.items() if not reason]
    masks, all_masks = split_masks(root, pictures, subjects)
    used = set(masks.values())
    for name in all_masks:
        is_copy = re.search(r"masks?_\d+/", name) or settings.masks == "none"
        reasons[name] = "a mask" if name in used or is_copy else "a mask that fits no photo's name"
    for name in subjects:
        has_still = suffix(name) in VIDEOS and splitext(name)[0] in stills
        if has_still and len(stills) > 10 and (root / name).stat().st_size < _LONGEST_LIVE_BYTES:
            reasons[name] = "taken for the clip of a live photo; if it is none, rename it"
    others = {name: reason for name, reason in reasons.items() if reason}
    photos = [name for name in subjects if name not in others and suffix(name) in PICTURES]
    videos = [name for name in subjects if name not in others and suffix(name) in VIDEOS]
    if not photos and not videos:
        example = next((f" ({name}: {reason})" for name, reason in others.items()), "")
        raise InputError(
            root, f"holds no photo or video{example}", "Put photos in it, or in its images/"
        )
    masks = {} if settings.masks == "none" else masks
    return Survey(root, kind, photos, videos, masks, pose_files, others)


def _photo_folder(root: Path, pictures: list[str], kind: Kind, wanted: str | None) -> str:
    """Beside images/ there are often smaller copies and depth maps. Empty for anywhere."""
    if wanted:
        folder = f"{normpath(wanted)}/".removeprefix("./")
        if not any(name.startswith(folder) for name in pictures):
            raise InputError(root / wanted, "holds no photo", "Correct the scene's `images`")
        return folder
    found = {int(m[1] or 0): m[0] for name in pictures if (m := _PHOTO_FOLDER.match(name))}
    # Without poses, images_1 and images_2 may as well be two outings.
    if kind in ("blender", "meganerf") or not found or (kind == "photos" and 0 not in found):
        return ""
    return found[min(found)]


def _why_not(name: str, kind: Kind, folder: str, stills: set[str], anywhere: bool) -> str | None:
    ending = suffix(name)
    if ending in UNDEVELOPED:
        is_developed = splitext(name)[0] in stills
        return (
            "a smaller or larger copy" if is_developed else "raw or HDR: export it as JPEG or TIFF"
        )
    if ending not in PICTURES and ending not in VIDEOS:
        return "not a photo"
    if not name.startswith(folder):
        original = folder + splitext(name)[0].partition("/")[2]
        if _PHOTO_FOLDER.match(name) and (kind != "photos" or original in stills):
            return "a smaller or larger copy"
        if not anywhere:
            return f"outside {folder}"
    if ending in VIDEOS and kind != "photos":
        return "a video, for which there are no poses"
    if name.encode(errors="replace").decode() != name:
        return "its name is not UTF-8; rename it"
    return None


def may_be_missed(name: str, reason: str) -> bool:
    """Whether the user probably meant this skipped file to be used."""
    ending = suffix(name)
    return reason not in _EXPECTED and (ending in PICTURES or ending in UNDEVELOPED | VIDEOS)
