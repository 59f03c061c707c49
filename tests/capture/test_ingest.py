import os

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from nerfcore.capture.ingest import Inventory, ingest
from nerfcore.capture.photos import inspect_photo
from nerfcore.capture.survey import survey_capture
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError

from support.captures import save

PIXELS = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)


def ingested(capture):
    scene = SceneFolder(capture.parent / "scene")
    ingest(capture, scene, SceneSettings(), threads=2)
    return Inventory.read(scene)


def test_every_file_is_a_photo_or_has_a_reason(tmp_path, caplog):
    capture = tmp_path / "capture"
    photos = ["images/a/1.JPG", "images/b/1.JPG", "images/shot (2).png", "images/狐.jpeg"]
    for name in [*photos, "images/cut.jpg", "images/._a.jpg", "images/c.tif", "masks/1.png"]:
        save(PIXELS, capture / name)
    (capture / "images/cut.jpg").write_bytes((capture / "images/cut.jpg").read_bytes()[:-300])
    (capture / "images/text.png").write_text("not a picture")
    (capture / "notes.txt").touch()
    (capture / "images/gone.jpg").symlink_to("nowhere")
    (capture / "images/loop").symlink_to(capture)
    save(PIXELS[:1], capture / "images/thin.png")
    save(PIXELS, capture / "images/masks/1.png")
    os.mkfifo(capture / "images/pipe.jpg")

    inventory = ingested(capture)
    assert [photo.name for photo in inventory.photos] == photos
    expected = {
        "images/cut.jpg": "truncated",
        "images/text.png": "no JPEG or PNG inside",
        "images/._a.jpg": "hidden",
        "images/c.tif": "convert it",
        "images/gone.jpg": "broken link",
        "images/loop": "a folder above",
        "images/pipe.jpg": "not a regular file",
        "masks/1.png": "outside images/",
        "images/masks/1.png": "masks",
        "images/thin.png": "too small or thin",
        "notes.txt": "not a photo",
    }
    assert inventory.skipped.keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in inventory.skipped.items())
    assert len(caplog.records) == 1
    assert "images/cut.jpg" in caplog.text


def test_too_little_to_work_with_is_explained(tmp_path):
    capture = tmp_path / "capture"
    with pytest.raises(InputError, match="capture: no such folder"):
        ingested(capture)
    capture.mkdir()
    (capture / "clip.mp4").touch()
    with pytest.raises(InputError, match=r"no JPEG or PNG photo \(clip\.mp4: video"):
        ingested(capture)
    for name in ("a.jpg", "b.jpg"):
        save(PIXELS, capture / name)
    with pytest.raises(InputError, match=r"only 2 usable photos.*At least 3"):
        ingested(capture)
    assert not (tmp_path / "scene").exists()


def test_poses_that_cannot_be_read_are_not_silently_ignored(tmp_path):
    save(PIXELS, tmp_path / "a.png")
    (tmp_path / "poses_bounds.npy").touch()
    with pytest.raises(InputError, match=r"poses_bounds\.npy.*`poses: estimate`"):
        survey_capture(tmp_path)
    assert survey_capture(tmp_path, estimate_poses=True).kind == "photos"


def test_identity_follows_the_photos_alone(tmp_path):
    save(PIXELS, tmp_path / "a.png")
    before = survey_capture(tmp_path).identity()
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "results/.nerfcore").mkdir(parents=True)
    save(PIXELS, tmp_path / "results/render.png")
    assert survey_capture(tmp_path).identity() == before
    save(PIXELS[1:], tmp_path / "a.png")
    assert survey_capture(tmp_path).identity() != before


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_as_viewers_do(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save(PIXELS, tmp_path / "a.jpg", exif=exif)
    photo = inspect_photo(tmp_path, "a.jpg")
    with Image.open(tmp_path / "a.jpg") as stored:
        np.testing.assert_array_equal(photo.load(tmp_path, upright=False), stored)
        upright = ImageOps.exif_transpose(stored)
    np.testing.assert_array_equal(photo.load(tmp_path, upright=True), upright)
    assert photo.size(upright=True) == upright.size


def test_damaged_exif_does_not_cost_the_photo(tmp_path):
    for exif in (b"Exif\0\0II*\0\x08", b"Exif\0\0rubbish!!"):
        save(PIXELS, tmp_path / "a.png", exif=exif)
        assert inspect_photo(tmp_path, "a.png").size(upright=True) == (40, 30)


def test_deep_grey_is_scaled_and_opaque_alpha_is_dropped(tmp_path):
    save(PIXELS[..., 0].astype(np.uint16) * 257, tmp_path / "grey.png")
    save(np.dstack([PIXELS, np.full((30, 40), 255, np.uint8)]), tmp_path / "opaque.png")
    for name, expected in (("grey.png", PIXELS[..., [0, 0, 0]]), ("opaque.png", PIXELS)):
        np.testing.assert_array_equal(inspect_photo(tmp_path, name).load(tmp_path, True), expected)


def test_a_photo_that_changed_after_ingest_is_refused(tmp_path):
    save(PIXELS, tmp_path / "a.png")
    photo = inspect_photo(tmp_path, "a.png")
    save(255 - PIXELS, tmp_path / "a.png")
    with pytest.raises(InputError, match="has changed since"):
        photo.load(tmp_path, upright=True)
