import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from nerfcore.capture.colmap import pycolmap
from nerfcore.config.folders import RunFolder, StudyFolder
from nerfcore.config.presets import parse_run
from nerfcore.errors import InputError
from nerfcore.evaluate.metrics import psnr, ssim
from nerfcore.evaluate.stage import _file_names, evaluate
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Target
from nerfcore.kernels.reference import ReferenceKernels
from nerfcore.publish.tables import write_tables
from nerfcore.splat.model import Splats
from nerfcore.store.ply import read_ply, write_ply
from nerfcore.store.results import METRICS, TRAINING
from nerfcore.train.stage import train

from support.captures import colmap_capture, imported, shots, true_model


def evaluated(scene, folder):
    folder = RunFolder(folder)
    train(scene, folder, parse_run({"preset": "quick", "steps": 200, "max_gaussians": 900}, ""), 2)
    evaluate(scene, folder, "cpu", 2)
    return folder, json.loads(folder.metrics.read_text())


def picture(path):
    with Image.open(path) as image:
        return np.array(image)


def test_the_scores_are_those_of_the_saved_pictures(scene, tmp_path):
    folder, metrics = evaluated(scene, tmp_path)
    assert [view["file"] for view in metrics["views"]] == [f"images/{n:04}.png" for n in (0, 8, 16)]
    for view, number in zip(metrics["views"], (0, 8, 16), strict=True):
        render, truth = picture(folder.renders / view["file"]), picture(folder.truth / view["file"])
        np.testing.assert_array_equal(truth, shots()[number][1])
        assert view["psnr"] == pytest.approx(peak_signal_noise_ratio(truth, render))
        target = Target(torch.tensor(truth), None, (0, 0, 0))
        loss = ReferenceKernels().photometric_loss(
            torch.tensor(render / 255), target, range(48), 0, 1
        )
        assert view["ssim"] == pytest.approx(1 - loss[0].item() / truth.size)
    assert metrics["psnr"] == pytest.approx(np.mean([view["psnr"] for view in metrics["views"]]))
    assert not folder.masks.exists()


@pytest.mark.parametrize(("which", "shade"), [("scene", 0), ("alpha_scene", 1)])
def test_another_renderer_draws_the_same_from_the_ply_and_sparse(request, tmp_path, which, shade):
    scene = request.getfixturevalue(which)
    folder, metrics = evaluated(scene, tmp_path)
    view = metrics["views"][1]
    image = pycolmap.Reconstruction(scene.sparse).find_image_with_name(view["name"])
    pose = image.cam_from_world().matrix()
    camera = Camera(64, 48, *image.camera.params, pose[:, :3], pose[:, 3])
    splats = Splats.from_parts(*map(torch.tensor, vars(read_ply(folder.splats)).values()))
    drawn = replace(splats, table=splats.table.double()).render(
        ReferenceKernels(), camera, (shade,) * 3
    )
    difference = picture(folder.renders / view["file"]) - 255 * drawn.clamp(0, 1).numpy()
    assert np.quantile(abs(difference), 0.999) < 0.51
    if shade:
        assert (picture(folder.truth / view["file"])[0, 0] == 255).all()


def test_pixels_that_undistortion_leaves_blank_do_not_count(tmp_path):
    model = true_model()
    lens = model.camera(1)
    lens.model, lens.params = "SIMPLE_RADIAL", [*lens.params[1:], 0.5]
    scene = imported(colmap_capture(tmp_path / "capture", model), tmp_path / "scene")
    folder, metrics = evaluated(scene, tmp_path / "run")
    view = metrics["views"][0]
    render, truth, mask = (
        picture(f / view["file"]) for f in (folder.renders, folder.truth, folder.masks)
    )
    assert view["valid_share"] == (mask > 0).mean() < 0.9
    assert view["psnr"] == pytest.approx(peak_signal_noise_ratio(truth[mask > 0], render[mask > 0]))


def test_it_is_the_saved_model_that_is_scored_and_only_on_its_own_cache(
    scene, alpha_scene, tmp_path
):
    folder, metrics = evaluated(scene, tmp_path)
    splats = read_ply(folder.splats)
    write_ply(folder.splats, replace(splats, means=splats.means + 0.5))
    evaluate(scene, folder, "cpu", 2)
    assert json.loads(folder.metrics.read_text())["psnr"] < metrics["psnr"] - 3
    with pytest.raises(InputError, match="trained on another cache"):
        evaluate(alpha_scene, folder, "cpu", 2)


def test_ssim_is_scikit_images_away_from_the_border():
    a, b = shots()[0][1], shots()[1][1]
    inner = np.pad(np.ones((38, 54), bool), 5)
    expected = structural_similarity(
        a, b, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(a, b, inner) == pytest.approx(expected)
    assert (ssim(a, a, inner), psnr(a, a, inner)) == (pytest.approx(1), 100)


def test_renders_never_share_a_name():
    assert _file_names(["a.jpg", "a.PNG", "d/a.b.jpg"]) == ["a.jpg.png", "a.PNG.png", "d/a.b.png"]


def test_names_stay_text_in_every_table(tmp_path):
    study, name = StudyFolder(tmp_path), 'a_b, "50%" | $x'
    METRICS.write(study.run(name, "r").metrics, {"psnr": 30.126, "ssim": 0.9, "views": [1, 2]})
    TRAINING.write(
        study.run(name, "r").training, {"steps": 5, "seconds": 1.5, "counts": {"splats": 7}}
    )
    write_tables(study, [])
    csv, markdown, latex = (path.read_text().splitlines() for path in study.table_files.values())
    assert csv[0].startswith("scene,run,psnr,ssim,")
    assert csv[1] == '"a_b, ""50%"" | $x",r,30.126,0.9,2,5,7,1.5,'
    assert markdown[2].startswith(r'| a_b, "50%" \| \$x | r   |     30.13 | 0.900 |')
    assert r'a\_b, "50\%" \textbar{} \$x & r & 30.13 & 0.900 & 2 & 5 & 7 & 1.5 & - \\' in latex
