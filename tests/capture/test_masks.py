"""Masks mean "ignore", and alpha means "empty"."""

import numpy as np
import pytest

from nerfcore.cache.reader import Cache
from nerfcore.capture.sfm.features import extract_features
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.formats.colmap import pycolmap

from support.captures import (
    HEIGHT,
    WIDTH,
    blender_capture,
    colmap_capture,
    imported,
    ingested,
    oriented,
    save,
    shots,
    true_model,
)
from support.training import scored, trained

KEEP = np.ones((HEIGHT, WIDTH), bool)
KEEP[8:24, 36:60] = False
MASK = np.uint8(255 * KEEP)


@pytest.mark.parametrize(
    ("name", "mask", "setting"),
    [
        ("masks/0001.png", MASK, "auto"),
        ("masks/0001.png.png", np.uint8(KEEP), "auto"),
        ("images/0001_mask.png", np.dstack([MASK * 0] * 3 + [MASK]), "auto"),
        ("Masks/0001.PNG", MASK[::2, ::2], "auto"),
        ("masks/0001.png", 255 - MASK, "inverted"),
    ],
)
def test_masks_are_found_in_their_usual_forms(tmp_path, name, mask, setting):
    save(mask, colmap_capture(tmp_path / "capture") / name)
    cache = Cache(imported(tmp_path / "capture", tmp_path / "scene", masks=setting))
    np.testing.assert_array_equal(cache.read(1).valid, KEEP)
    assert cache.read(2).valid is None
    assert not cache.has_alpha


def test_a_mask_of_another_shape_is_refused_unless_masks_are_off(tmp_path):
    save(MASK[:20], colmap_capture(tmp_path / "capture") / "masks/0001.png")
    with pytest.raises(InputError, match=r"masks/0001\.png: is 64x20, and its photo is 64x48"):
        imported(tmp_path / "capture", tmp_path / "scene")
    assert (
        Cache(imported(tmp_path / "capture", tmp_path / "scene", masks="none")).read(1).valid
        is None
    )


def test_a_mask_follows_rotation_resizing_and_undistortion(tmp_path):
    model = true_model()
    lens = model.camera(1)
    lens.model, lens.params = pycolmap.CameraModelId.SIMPLE_RADIAL, [*lens.params[1:], 0.3]
    capture = colmap_capture(tmp_path / "capture", model)
    stored, exif = oriented(np.dstack([255 - MASK] * 3), 6)
    save(stored, capture / "images/0001.png", exif=exif)
    bright = Cache(imported(capture, tmp_path / "plain", max_size=40)).read(1).pixels[..., 0] > 40
    save(MASK, capture / "masks/0001.png")
    valid = Cache(imported(capture, tmp_path / "scene", max_size=40)).read(1).valid.bool()
    unmasked = Cache(SceneFolder(tmp_path / "plain")).read(1).valid.bool()
    assert not (bright & valid).any()
    assert (unmasked & ~valid).sum() < 1.5 * bright.sum()


def test_masked_pixels_have_no_hand_in_the_model_or_the_score(tmp_path):
    results = []
    for shade in (0, 255):
        capture = colmap_capture(tmp_path / f"capture-{shade}")
        for number, (_, pixels) in enumerate(shots()):
            save(
                np.where(KEEP[..., None], pixels, np.uint8(shade)),
                capture / f"images/{number:04d}.png",
            )
            save(MASK, capture / f"masks/{number:04d}.png")
        scene = imported(capture, tmp_path / f"scene-{shade}")
        folder = trained(scene, tmp_path / f"run-{shade}", steps=20)
        results.append((scored(scene, folder), folder.splats.read_bytes()))
    assert results[0] == results[1]


def test_no_feature_lies_under_a_mask(tmp_path):
    for number, (_, pixels) in enumerate(shots(20, 192)[:3]):
        save(pixels, tmp_path / f"capture/{number}.png")
    save(np.uint8(255 * (np.indices((144, 192))[1] < 96)), tmp_path / "capture/masks/1.png")
    ingested(tmp_path / "capture")
    extract_features(
        tmp_path / "capture", scene := SceneFolder(tmp_path / "scene"), SceneSettings(), 2
    )
    with pycolmap.Database.open(scene.features) as database:
        rightmost = [database.read_keypoints(number)[:, 0].max() for number in (1, 2, 3)]
    assert rightmost[1] < 97 < min(rightmost[0], rightmost[2])


def test_alpha_may_mean_ignore_instead(tmp_path):
    cache = Cache(
        imported(blender_capture(tmp_path / "capture"), tmp_path / "scene", alpha="ignore")
    )
    assert not cache.has_alpha
    assert (cache.read(0).valid[0, 0], cache.read(0).valid[24, 32]) == (0, 1)
