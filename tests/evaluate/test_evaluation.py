import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import nn

from nerfcore.config.folders import RunFolder
from nerfcore.config.scene import Scene, SceneSettings
from nerfcore.dataset.names import render_names
from nerfcore.errors import InputError
from nerfcore.evaluate.lpips import Lpips
from nerfcore.evaluate.metrics import psnr, ssim
from nerfcore.evaluate.stage import evaluate
from nerfcore.formats.colmap import pycolmap
from nerfcore.formats.ply import read_ply, write_ply
from nerfcore.geometry.camera import Camera
from nerfcore.kernels.interface import Target
from nerfcore.kernels.reference import ReferenceKernels
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.model import Splats
from nerfcore.store.weights import weight_files
from nerfcore.train.stage import train

from support.captures import colmap_capture, imported, shots, true_model
from support.drawing import rendered
from support.formats import meganerf
from support.training import trained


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
    drawn = rendered(
        replace(splats, parameters=splats.parameters.double()),
        ReferenceKernels(),
        camera,
        (shade,) * 3,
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
    assert render_names(["a.jpg", "a.PNG", "d/a.b.jpg"]) == ["a.jpg.png", "a.PNG.png", "d/a.b.png"]


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """Random backbones in torchvision's layout, and the authors' own heads, in a user's folder."""
    from torchmetrics.functional.image import lpips as peer

    def layers(*plan):
        for step in plan:
            yield from (nn.Conv2d(*step), nn.ReLU()) if len(step) > 2 else [nn.MaxPool2d(*step)]

    torch.manual_seed(0)
    widths = [3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6]
    vgg = [
        s
        for n, pair in enumerate(pairwise(widths))
        for s in [(2, 2)] * (n in (2, 4, 7, 10)) + [(*pair, 3, 1, 1)]
    ]
    alex = [(3, 64, 11, 4, 2), (3, 2), (64, 192, 5, 1, 2), (3, 2), (192, 384, 3, 1, 1)]
    alex += [(384, 256, 3, 1, 1), (256, 256, 3, 1, 1)]
    backbones = {"vgg": nn.Sequential(*layers(*vgg)), "alex": nn.Sequential(*layers(*alex))}
    monkeypatch.setenv("NERFCORE_WEIGHTS", str(tmp_path))
    for name, backbone in backbones.items():
        for layer in backbone.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        torch.save(backbone.state_dict(prefix="features."), weight_files(name)[0])
        shutil.copy(Path(peer.__file__).parent / f"lpips_models/{name}.pth", tmp_path)
    monkeypatch.setattr(
        peer, "_get_tv_model_features", lambda net, _: backbones[net[:4].rstrip("1")]
    )
    return peer.learned_perceptual_image_patch_similarity


def test_lpips_is_torchmetrics(scene, tmp_path, weights):
    folder = trained(scene, tmp_path / "run", steps=20)
    evaluate(scene, folder, "cpu", 2, ["vgg", "alex", "vgg_legacy"])
    metrics = json.loads(folder.metrics.read_text())
    view = metrics["views"][0]
    pair = [
        torch.tensor(picture(f / view["file"])).permute(2, 0, 1)[None] / 255
        for f in (folder.renders, folder.truth)
    ]
    for key, name, scaled in (
        ("vgg", "vgg", True),
        ("alex", "alex", True),
        ("vgg_legacy", "vgg", False),
    ):
        expected = weights(*pair, net_type=name, normalize=scaled)
        assert view[f"lpips_{key}"] == pytest.approx(float(expected), rel=1e-4)
    assert metrics["lpips"] == metrics["lpips_vgg"] != metrics["lpips_vgg_legacy"]

    weight_files("alex")[0].unlink()
    evaluate(scene, folder, "cpu", 2, ["alex"])
    assert json.loads(folder.metrics.read_text())["lpips_missing"] == {"alex": "no weights"}


@pytest.mark.parametrize(("network", "size"), [("alex", (301, 427)), ("vgg", (233, 37))])
def test_lpips_in_tiles_is_that_of_the_whole(weights, monkeypatch, network, size):
    random = np.random.default_rng(0)
    render, truth = random.integers(0, 256, (2, *size, 3), np.uint8)
    truth[: size[0] // 2] = render[: size[0] // 2]
    valid, score = (
        random.random(size) < np.linspace(0, 1, size[1]),
        Lpips(network, torch.device("cpu")),
    )
    whole = score(render, truth, valid)
    monkeypatch.setattr("nerfcore.evaluate.lpips._LARGEST_TILE", 112)
    assert score(render, truth, valid) == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("model", ["splat", "voxels"])
def test_a_large_photo_is_scored_in_strips_as_it_is_whole(
    alpha_scene, tmp_path, monkeypatch, model
):
    folder, views = trained(alpha_scene, tmp_path, model=model, steps=20), []
    for pixels in (1 << 20, 64 * 7):
        monkeypatch.setattr("nerfcore.geometry.camera._PIXELS_A_STRIP", pixels)
        evaluate(alpha_scene, folder, "cpu", 2)
        views.append(json.loads(folder.metrics.read_text())["views"])
    for whole, in_strips in zip(*views, strict=True):
        assert in_strips["truth_sha256"] == whole["truth_sha256"]
        for key in ("psnr", "ssim", "psnr_fitted"):
            assert in_strips[key] == pytest.approx(whole[key], rel=1e-5)


def test_the_meganerf_protocol_scores_the_right_half_at_a_quarter_of_the_size(tmp_path):
    keys = Scene.parse({"path": "x", "protocol": "meganerf"}, "").changed(
        SceneSettings.model_fields
    )
    scene = imported(meganerf(tmp_path / "capture", shots(20, 192)), tmp_path / "scene", **keys)
    folder = trained(scene, tmp_path / "run", steps=10, max_gaussians=300)
    evaluate(scene, folder, "cpu", 2)
    view = json.loads(folder.metrics.read_text())["views"][0]
    render, truth = (picture(f / view["file"]) for f in (folder.renders, folder.truth))
    assert render.shape == (36, 48, 3)
    assert view["psnr"] == pytest.approx(peak_signal_noise_ratio(truth[:, 24:], render[:, 24:]))
