"""Damaged input gives a result or a clear error, from every parser."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from PIL import ExifTags, Image

from nerfcore.capture.importing.stage import import_poses
from nerfcore.capture.media.photos import inspect_photo
from nerfcore.capture.media.video import extract_frames
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.config.sheet import read_sheet
from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.formats.point_cloud import read_point_cloud
from nerfcore.study.config import parse_study

from support.captures import colmap_capture, ingested, save, save_video, shots, true_model
from support.damage import EDITS, damaged
from support.formats import llff, meganerf, transforms

often = settings(max_examples=120, suppress_health_check=list(HealthCheck))


def survives(path, read):
    whole = path.read_bytes()
    read()

    @often
    @given(EDITS)
    def check(edits):
        path.write_bytes(damaged(whole, edits))
        with suppress(InputError):
            read()

    check()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
def test_photos(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (1, 2, 3), 3: "E", 4: (4, 5, 6), 6: 7.0}
    exif[ExifTags.IFD.Exif] = {37386: 4.3, 41486: 1000.0, 40962: 400, 41989: 28}
    save(shots()[0][1][:16, :16], path := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    survives(path, lambda: json.dumps(vars(inspect_photo(tmp_path, path.name)), allow_nan=False))


def test_video(tmp_path):
    save_video([pixels[:16, :16] for _, pixels in shots()[:4]], path := tmp_path / "a.mp4", 90)
    survives(path, lambda: extract_frames(path, tmp_path / "frames", SceneSettings(), 1))


def small_model(folder, views, text=False):
    colmap_capture(folder, true_model(len(views), points=3), text)
    for path in sorted(folder.glob("images/*"))[len(views) :]:
        path.unlink()


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (llff, "poses_bounds.npy"),
        (transforms, "transforms.json"),
        (meganerf, "train/metadata/000000.pt"),
        *(
            (small_model, f"sparse/0/{stem}.bin")
            for stem in ("cameras", "images", "points3D", "frames", "rigs")
        ),
        *(
            (lambda *given: small_model(*given, True), f"sparse/0/{stem}.txt")
            for stem in ("cameras", "images", "points3D")
        ),
    ],
)
def test_poses(tmp_path, write, name):
    write(capture := tmp_path / "capture", shots()[:4])
    ingested(capture)
    survives(capture / name, lambda: import_poses(capture, SceneFolder(tmp_path / "scene")))


@pytest.mark.parametrize("encoding", ["ascii", "binary_big_endian"])
def test_point_clouds(tmp_path, encoding):
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", "red"))
    header = f"ply\nformat {encoding} 1.0\nelement vertex 2\n{properties}end_header\n"
    rows = (
        b"0 1 2 1\n3 4 5 0\n"
        if encoding == "ascii"
        else np.array([0, 1, 2, 1, 3, 4, 5, 0], ">f4").tobytes()
    )
    (path := tmp_path / "a.ply").write_bytes(header.encode() + rows)
    np.testing.assert_equal(
        read_point_cloud(path), ([[0, 1, 2], [3, 4, 5]], [[255, 128, 128], [0, 128, 128]])
    )
    survives(path, lambda: read_point_cloud(path))


def test_configs(tmp_path):
    text = "scenes:\n  a: &x {path: p, max_size: 99}\nruns:\n  b: {steps: 1e3, scenes: [a]}\n"
    (path := tmp_path / "a.yaml").write_text(text)
    survives(path, lambda: parse_study(read_config(path), "a.yaml"))


def test_sheets(tmp_path):
    (path := tmp_path / "a.csv").write_text('name,path,max_size\r\na,"p, q",100\r\nb,r,\r\n')
    survives(path, lambda: read_sheet(path))
