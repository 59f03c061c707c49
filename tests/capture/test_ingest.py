import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

from nerfcore.capture.discovery.survey import survey_capture
from nerfcore.capture.media.photos import Source, inspect_photo
from nerfcore.capture.sfm.databases import new_database
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import pycolmap

from support.captures import ingested, oriented, save

PIXELS = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)


def loaded(folder, name, upright=True):
    return Source(folder, folder).load(inspect_photo(folder, name), upright).image


def test_every_file_is_a_photo_or_has_a_reason(tmp_path, caplog):
    capture = tmp_path / "capture"
    photos = ["images/a/1.JPG", "images/b/1.JPG", "images/shot (2).png", "images/狐.TIF"]
    others = ["images/cut.jpg", "images/._a.jpg", "images_4/1.png", "depth/1.png", "masks/9.png"]
    for number, name in enumerate(photos + others):
        save(PIXELS + number, capture / name)
    (capture / "images/cut.jpg").write_bytes((capture / "images/cut.jpg").read_bytes()[:-300])
    (capture / "images/text.png").write_text("not an image")
    for name in ("notes.txt", "images/c.dng", "images/shot (2).MOV", "images/empty.mp4"):
        (capture / name).touch()
    (capture / "images/gone.jpg").symlink_to("nowhere")
    (capture / "images/loop").symlink_to(capture)
    (capture / "images/0.jpg").symlink_to("a/1.JPG")
    save(PIXELS + 2, capture / "images/shot (2) copy.webp", lossless=True)
    save(PIXELS[:1], capture / "images/thin.png")
    os.mkfifo(capture / "images/pipe.jpg")

    inventory = ingested(capture)
    assert [photo.name for photo in inventory.photos] == photos
    expected = {
        "images/cut.jpg": "truncated",
        "images/text.png": "no image",
        "images/._a.jpg": "hidden",
        "images/c.dng": "export it",
        "images/shot (2).MOV": "live photo",
        "images/empty.mp4": "cannot be read",
        "images/gone.jpg": "broken link",
        "images/loop": "a folder above",
        "images/0.jpg": "a duplicate of images/a/1.JPG",
        "images/shot (2) copy.webp": "a duplicate of images/shot (2).png",
        "images/pipe.jpg": "not a regular file",
        "images_4/1.png": "outside images/",
        "depth/1.png": "outside images/",
        "masks/9.png": "fits no photo",
        "images/thin.png": "too small or thin",
        "notes.txt": "not a photo",
    }
    assert inventory.skipped.keys() == expected.keys()
    for name, reason in inventory.skipped.items():
        assert expected[name] in reason
    assert len([record for record in caplog.records if record.levelname == "WARNING"]) == 1
    assert "images/cut.jpg" in caplog.text


def test_too_little_to_work_with_is_explained(tmp_path):
    capture = tmp_path / "capture"
    with pytest.raises(InputError, match="capture: no such folder"):
        ingested(capture)
    capture.mkdir()
    (capture / "a.cr2").touch()
    with pytest.raises(InputError, match=r"no photo or video \(a\.cr2: raw"):
        ingested(capture)
    for number in range(2):
        save(PIXELS + number, capture / f"{number}.jpg")
    with pytest.raises(InputError, match=r"only 2 usable photos.*At least 3"):
        ingested(capture)
    assert not (tmp_path / "scene").exists()


def test_poses_that_cannot_be_read_are_not_silently_ignored(tmp_path):
    save(PIXELS, tmp_path / "old/a.png")
    (tmp_path / "old/poses_bounds.npy").touch()
    with pytest.raises(InputError, match=r"poses_bounds\.npy.*`poses: estimate`"):
        survey_capture(tmp_path, SceneSettings())
    assert survey_capture(tmp_path, SceneSettings(poses="estimate")).kind == "photos"


def test_identity_follows_the_photos_alone(tmp_path):
    save(PIXELS, tmp_path / "a.png")
    before = survey_capture(tmp_path, SceneSettings()).identity()
    (tmp_path / ".DS_Store").touch()
    (tmp_path / "results/.nerfcore").mkdir(parents=True)
    save(PIXELS, tmp_path / "results/render.png")
    assert survey_capture(tmp_path, SceneSettings()).identity() == before
    save(PIXELS[1:], tmp_path / "a.png")
    assert survey_capture(tmp_path, SceneSettings()).identity() != before


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, orientation, suffix):
    upright = np.kron(PIXELS[:3, :4], np.ones((16, 16, 1), np.uint8))
    stored, exif = oriented(upright, orientation)
    options = {"exif": exif} if suffix == "tif" else {"exif": exif.tobytes(), "quality": 100}
    save(stored, tmp_path / f"a.{suffix}", **options)
    assert np.median(abs(upright - np.int16(loaded(tmp_path, f"a.{suffix}")))) < 4
    if suffix != "heic":  # which has no other way to be seen
        assert np.median(abs(stored - np.int16(loaded(tmp_path, f"a.{suffix}", False)))) < 4


def test_damaged_exif_does_not_cost_the_photo(tmp_path):
    for exif in (b"Exif\0\0II*\0\x08", b"Exif\0\0rubbish!!"):
        save(PIXELS, tmp_path / "a.png", exif=exif)
        assert inspect_photo(tmp_path, "a.png").size(upright=True) == (40, 30)


def test_deep_grey_and_other_modes_become_8_bit_rgb_and_say_so(tmp_path):
    grey, few = PIXELS[..., 0], PIXELS // 64 * 85
    save(grey.astype(np.uint16) * 257, tmp_path / "grey.png")
    tifffile.imwrite(tmp_path / "grey.tif", grey.astype(np.uint16) * 257, byteorder=">")
    tifffile.imwrite(tmp_path / "deep.tif", PIXELS.astype(np.uint16) * 257, photometric="rgb")
    save(np.dstack([PIXELS, np.full((30, 40), 255, np.uint8)]), tmp_path / "opaque.png")
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(few).quantize(64).save(tmp_path / "palette.png")
    for name, expected, converted in (
        ("grey.png", PIXELS[..., [0, 0, 0]], ["16-bit"]),
        ("grey.tif", PIXELS[..., [0, 0, 0]], ["16-bit"]),
        ("deep.tif", PIXELS, ["16-bit"]),
        ("opaque.png", PIXELS, []),
        ("cmyk.tif", PIXELS, ["CMYK"]),
        ("palette.png", few, ["palette"]),
    ):
        np.testing.assert_array_equal(loaded(tmp_path, name), expected)
        assert inspect_photo(tmp_path, name).converted == converted


def test_a_colour_profile_is_honoured(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    profile = swapped.replace("sRGB".encode("utf-16-be"), "BGR!".encode("utf-16-be"))
    save(PIXELS[..., ::-1], tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_allclose(loaded(tmp_path, "a.png"), np.int16(PIXELS), atol=1)


def test_what_has_no_fixed_range_or_is_too_large_is_refused(tmp_path):
    save(np.float32(PIXELS[..., 0]), tmp_path / "float.tif")
    with pytest.raises(InputError, match="no fixed range"):
        inspect_photo(tmp_path, "float.tif")
    save(PIXELS, path := tmp_path / "vast.bmp")
    path.write_bytes(
        path.read_bytes()[:18] + struct.pack("<2i", 30_000, 30_000) + path.read_bytes()[26:]
    )
    with pytest.raises(InputError, match="30000x30000, it has over 400 megapixels"):
        inspect_photo(tmp_path, "vast.bmp")


def test_a_photo_that_changed_after_ingest_is_refused(tmp_path):
    save(PIXELS, tmp_path / "a.png")
    photo = inspect_photo(tmp_path, "a.png")
    save(255 - PIXELS, tmp_path / "a.png")
    with pytest.raises(InputError, match="has changed since"):
        Source(tmp_path, tmp_path).load(photo, upright=True)


@pytest.mark.parametrize(("grouping", "cameras"), [("device", 3), ("folder", 4), ("photo", 5)])
def test_intrinsics_are_shared_by_device_and_size(tmp_path, grouping, cameras):
    shots = [
        ("a/1", "X", 30),
        ("a/2", "X", 30),
        ("b/1", "X", 30),
        ("b/2", "X", 20),
        ("b/3", "Y", 30),
    ]
    for number, (name, model, height) in enumerate(shots):
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = model
        save(PIXELS[:height] + number, tmp_path / f"capture/{name}.png", exif=exif)
    photos = ingested(tmp_path / "capture", intrinsics=grouping).photos
    with pycolmap.Database.open(new_database(tmp_path, photos)) as database:
        assert database.num_cameras() == cameras
