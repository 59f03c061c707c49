"""Scenes that are URLs. Their files decide their part of the DAG, so a checkpoint fetches them."""

from pathlib import Path
from urllib.parse import unquote, urlparse

from nerfcore.capture.discovery.files import VIDEOS, suffix
from nerfcore.config.scene import Scene
from nerfcore.errors import InputError
from nerfcore.store.archives import is_archive, unpack
from nerfcore.store.atomic import atomic_path, remove
from nerfcore.store.download import download
from nerfcore.store.locks import sole_writer
from nerfcore.store.records import digest


class RemoteScene:
    def __init__(self, scene: Scene, downloads: Path) -> None:
        self._scene, self._url = scene, str(scene.url)
        self._name = Path(unquote(urlparse(self._url).path)).name.lstrip(".") or "download"
        self._home = downloads / digest([self._url, (scene.sha256 or "").lower()])[:16]
        self._files = self._home / "files"

    @property
    def is_fetched(self) -> bool:
        return self._files.is_dir()

    @property
    def capture(self) -> Path:
        """The capture's folder in the download. An archive's one top folder need not be named."""
        folder, inside = self._files, self._scene.path
        while self.is_fetched and not (inside and (folder / inside).exists()):
            entries = [p for p in folder.iterdir() if p.name[0] != "." and p.name != "__MACOSX"]
            if len(entries) != 1 or not entries[0].is_dir() or entries[0].name == "images":
                break
            folder = entries[0]
        return folder / inside if inside else folder

    def fetch(self) -> None:
        with sole_writer(self._home):
            if self.is_fetched:
                return
            if not (file := self._home / f"as-fetched{suffix(self._name)}").exists():
                download(self._url, file, self._scene.sha256)
            if suffix(self._name) in VIDEOS:
                with atomic_path(self._files) as folder:
                    folder.mkdir()
                    file.rename(folder / self._name)
            elif is_archive(file):
                unpack(file, self._files, self._url)
            remove(file)
            if not self.is_fetched:
                raise InputError(
                    self._url,
                    "is no zip, tar or video",
                    "Give the file's own address, not a page's",
                )
