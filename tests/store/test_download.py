"""Scenes that are URLs, from a server of the test's own."""

import hashlib
import io
import json
import random
import shutil
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nerfcore.config.folders import StudyFolder
from nerfcore.config.scene import Scene
from nerfcore.errors import InputError
from nerfcore.freshness.wanted import WantedStudy
from nerfcore.store import download, weights
from nerfcore.study.remote import RemoteScene

from support.captures import colmap_capture
from support.workflow import jobs, snakemake


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers["Range"]
        if (content := server.files.get(self.path)) is None:
            return self.send_error(404)
        if server.busy:
            server.busy -= 1
            return self.send_error(503)
        tag = hashlib.sha256(content).hexdigest()
        resumes = asked and server.ranges and self.headers["If-Range"] in (tag, None)
        start = int(asked[6:-1]) if resumes else 0
        server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", len(content) - start)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        # A connection breaks at the first of `ends` that lies ahead.
        end = min((end for end in server.ends if end > start), default=None)
        with suppress(ConnectionError):  # the client may want only the headers
            self.wfile.write(content[start:end])
        return None


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(random, "uniform", lambda *_: 0)  # the pause between attempts
    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.files, own.starts, own.ends, own.ranges, own.busy = {}, [], [], True, 0
        own.url = f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()


MB = 1 << 20
OLD, NEW = (random.Random(seed).randbytes(4 * MB) for seed in (0, 1))


def fetched(server, folder, content=None, attempts=1):
    """With the checksum of `content`, if that is given."""
    checksum = content and hashlib.sha256(content).hexdigest()
    download.download(f"{server.url}/a", folder / "a", checksum, attempts)
    assert list(folder.iterdir()) == [folder / "a"]
    return (folder / "a").read_bytes()


def break_off(server, folder, content=None):
    server.files["/a"], server.ends = OLD, [2 * MB]
    with pytest.raises(InputError, match=r"/a: cannot be fetched.*run the command again"):
        fetched(server, folder, content)
    assert not (folder / "a").exists()
    server.ends = []


def test_a_download_goes_on_where_it_broke_off(server, tmp_path):
    server.files["/a"], server.ends = OLD, [MB, 3 * MB]
    assert fetched(server, tmp_path, attempts=3) == OLD
    assert [*filter(None, server.starts)] == [MB, 3 * MB]
    (usual := tmp_path / "b").touch()
    assert (tmp_path / "a").stat().st_mode == usual.stat().st_mode


def test_the_next_command_goes_on_too(server, tmp_path):
    break_off(server, tmp_path)
    assert fetched(server, tmp_path) == OLD
    assert server.starts[-1] == 2 * MB


def test_parts_of_two_versions_are_never_joined(server, tmp_path):
    break_off(server, tmp_path)
    server.files["/a"] = NEW
    assert fetched(server, tmp_path) == NEW


def test_a_server_that_is_busy_or_cannot_resume_is_asked_again(server, tmp_path):
    server.ranges = False
    break_off(server, tmp_path, OLD)
    server.busy = 1
    assert fetched(server, tmp_path, OLD, attempts=3) == OLD


def archive(kind, name, link=None):
    memory = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(memory, "w") as zipped:
            zipped.writestr(name, "x")
    else:
        with tarfile.open(fileobj=memory, mode="w:gz") as tarred:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            tarred.addfile(entry)
    return memory.getvalue()


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (archive("zip", "../../../escaped"), {}, "outside its folder"),
        (archive("tar", "a/../../../../escaped"), {}, "outside its folder"),
        (archive("tar", "link", "../../.."), {}, "cannot be unpacked safely"),
        (b"<html>Sign in</html>", {}, "is no zip, tar or video"),
        (archive("zip", "a"), {"sha256": "0" * 64}, "has the SHA-256"),
        (None, {}, "404"),
    ],
    ids=["zip", "tar", "link", "page", "checksum", "missing"],
)
def test_a_bad_download_is_refused_and_leaves_nothing(server, tmp_path, content, keys, message):
    server.files["/a"] = content
    with pytest.raises(InputError, match=message):
        RemoteScene(Scene(url=f"{server.url}/a", **keys), tmp_path / "downloads").fetch()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


@pytest.mark.slow
def test_scenes_share_one_download_and_looking_makes_none(server, tmp_path):
    for name in ("one", "two"):
        colmap_capture(tmp_path / "source/set" / name)
    packed = shutil.make_archive(tmp_path / "set", "gztar", tmp_path / "source")
    server.files["/set.tgz"] = (tmp_path / packed).read_bytes()
    scenes = {name: {"url": f"{server.url}/set.tgz", "path": name} for name in ("one", "two")}
    config, target = {"scenes": scenes, "runs": {"a": {}}}, "results/scenes/two/poses.json"
    assert ("train", "one", "a") in jobs(snakemake(tmp_path, config, "-n"))
    snakemake(tmp_path, config, "--filegraph")
    assert not server.starts
    assert ("download", "two") in jobs(snakemake(tmp_path, config, target))
    assert json.loads((tmp_path / target).read_text())["source"] == "colmap"
    assert "Nothing to be done" in snakemake(tmp_path, config, target)
    assert ("download", "one") not in jobs(snakemake(tmp_path, config, "-n"))
    assert server.starts == [0, 0]  # for its headers, and then for its content
    assert "two" in WantedStudy.read(StudyFolder(tmp_path / "results")).captures

    shutil.rmtree(tmp_path / "results/downloads")
    assert "is due" not in snakemake(tmp_path, config, target)
    assert not list(tmp_path.glob("results/logs/two/[im]*.1.log"))


def test_weights_are_fetched_once_and_checked(server, tmp_path, monkeypatch):
    server.files = {"/backbone.pth": b"1", "/heads.pth": b"2"}
    sources = {server.url + n: hashlib.sha256(c).hexdigest()[:8] for n, c in server.files.items()}
    monkeypatch.setattr(weights, "SOURCES", {"vgg": sources})
    monkeypatch.setenv("NERFCORE_WEIGHTS", str(tmp_path))
    with pytest.raises(InputError, match="NERFCORE_OFFLINE: is set"):
        weights.fetch_weights(["vgg"])
    monkeypatch.delenv("NERFCORE_OFFLINE")
    weights.fetch_weights(["vgg", "vgg_legacy"])
    assert [path.read_bytes() for path in weights.weight_files("vgg")] == [b"1", b"2"]
    assert len(server.starts) == 4  # the headers and the content of each
