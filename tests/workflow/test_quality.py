"""The product's promises of quality, on the built-in scene and on real captures."""

import json

import numpy as np
import pytest
from PIL import Image

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import StudyFolder
from nerfcore.synthetic import true_cameras

from support.captures import account, distances_after_alignment, oriented, save
from support.commands import NERFCORE, SNAKEMAKE, real_capture, run

pytestmark = pytest.mark.slow


def studied(name, folder, *keys):
    flags = [f"--set={key}" for key in keys]
    run([*NERFCORE, "run", real_capture(name), *flags, "tables"], cwd=folder)
    return StudyFolder(folder / "results")


def psnr(study, scene, run="splat"):
    return json.loads(study.run(scene, run).metrics.read_text())["psnr"]


def centers(study, scene):
    return [camera.center for camera in Cache(study.scene(scene)).cameras]


def test_the_demo(tmp_path):
    run(SNAKEMAKE, cwd=tmp_path)
    study = StudyFolder(tmp_path / "results")
    true = [-camera.rotation.T @ camera.translation for camera in true_cameras()]
    assert distances_after_alignment(centers(study, "demo"), true).max() < 0.01
    assert psnr(study, "demo") >= 25


@pytest.mark.parametrize("name", ["fox-posed", "lego"])
def test_the_quick_preset(tmp_path, name):
    assert psnr(studied(name, tmp_path), name) >= 30


@pytest.mark.parametrize(
    ("name", "model", "floor"), [("fox-posed", "hashgrid", 26), ("lego", "voxels", 26)]
)
def test_fields_on_a_fifth_of_the_quick_steps(tmp_path, name, model, floor):
    assert psnr(studied(name, tmp_path, f"model={model}", "steps=600"), name, model) >= floor


def test_a_dynamic_field_beats_a_still_one_on_the_moving_scene(tmp_path):
    keys = {"preset": "quick", "steps": 500, "target_samples": 16384}
    runs = {model: keys | {"model": model} for model in ("dynamic", "hashgrid")}
    config = {"scenes": {"moving": {"builtin": "moving"}}, "runs": runs}
    (tmp_path / "my.json").write_text(json.dumps(config))
    run([*NERFCORE, "run", "my.json", "tables"], cwd=tmp_path)
    study = StudyFolder(tmp_path / "results")
    assert psnr(study, "moving", "dynamic") >= psnr(study, "moving", "hashgrid") + 3


def test_a_drone_flight_is_posed_and_placed(tmp_path):
    study = studied("brighton", tmp_path, "steps=1000", "max_size=200")
    assert list(account(study.scene("brighton")).values()).count(("used", "")) == 18
    assert json.loads(study.scene("brighton").frame.read_text())["gps"]["median_residual"] < 2
    assert psnr(study, "brighton") > 15


def test_an_untidy_fountain_is_posed_as_surveyed(tmp_path):
    suffixes = ["JPG", "png", "tif", "webp", "heic"]
    for number, path in enumerate(sorted(real_capture("fountain").glob("images/*"))):
        with Image.open(path) as photo:
            stored, exif = oriented(np.asarray(photo), number % 8 + 1)
        suffix = suffixes[number % 5]
        options = {"exif": exif} if suffix == "tif" else {"exif": exif.tobytes(), "quality": 97}
        save(
            stored, tmp_path / f"fountain/día {number // 6}/shot ({number % 6}).{suffix}", **options
        )
    for junk in ("Thumbs.db", "día 0/._shot (0).JPG", "día 1/cut.jpg"):
        (tmp_path / "fountain" / junk).write_bytes(path.read_bytes()[:3000])
    run([*NERFCORE, "run", "fountain", "results/scenes/fountain/cache/manifest.json"], cwd=tmp_path)
    study = StudyFolder(tmp_path / "results")
    assert list(account(study.scene("fountain")).values()).count(("used", "")) == 11
    files = sorted(real_capture("fountain").glob("ground_truth/*.camera"))
    surveyed = [np.loadtxt(file, skiprows=7, max_rows=1) for file in files]
    distance = np.median(distances_after_alignment(centers(study, "fountain"), surveyed))
    print(f"{1000 * distance:.1f} mm")
    assert distance < 0.010


def test_real_llff_poses_explain_their_photos(tmp_path):
    run([*NERFCORE, "run", real_capture("fern"), "results/scenes/fern/poses.json"], cwd=tmp_path)
    poses = json.loads((tmp_path / "results/scenes/fern/poses.json").read_text())
    assert (poses["source"], poses["posed"]) == ("llff", 20)
    assert poses["reprojection_error"] < 1
    assert poses["features_explained"] > 0.5
