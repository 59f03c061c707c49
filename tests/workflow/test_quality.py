"""The product's promises of quality, on the built-in scene and on real captures."""

import json

import numpy as np
import pytest

from nerfcore.cache.reader import Cache
from nerfcore.capture.builtin import true_cameras
from nerfcore.config.folders import StudyFolder

from support.captures import account, distances_after_alignment
from support.commands import NERFCORE, SNAKEMAKE, real_capture, run

pytestmark = pytest.mark.slow


def studied(name, folder, *keys):
    run([*NERFCORE, "run", real_capture(name), *(f"--set={key}" for key in keys)], cwd=folder)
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
    run([*NERFCORE, "run", "my.json"], cwd=tmp_path)
    study = StudyFolder(tmp_path / "results")
    assert psnr(study, "moving", "dynamic") >= psnr(study, "moving", "hashgrid") + 3


@pytest.mark.parametrize(("name", "photos"), [("fox", 50), ("brighton", 18), ("fountain", 11)])
def test_every_photo_is_posed(tmp_path, name, photos):
    study = studied(name, tmp_path, "steps=1000", "max_size=200")
    assert list(account(study.scene(name)).values()).count(("used", "")) == photos
    assert psnr(study, name) > 15
    if name == "fountain":
        files = sorted(real_capture(name).glob("ground_truth/*.camera"))
        surveyed = [np.loadtxt(file, skiprows=7, max_rows=1) for file in files]
        assert np.median(distances_after_alignment(centers(study, name), surveyed)) < 0.010
