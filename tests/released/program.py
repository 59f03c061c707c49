"""Written against commit 5d43eb2, with every public name. Run it in the finished study's folder."""

import subprocess
import sys

import numpy as np
import torch
from PIL import Image

import nerfcore
from nerfcore import volume

assert nerfcore.__version__
for run in ("splat", "field", "tiled"):
    model = nerfcore.load(path=f"results/runs/scene/{run}", device="cpu", scene=None)
    assert isinstance(model, nerfcore.Model)
    name = model.held_out[0]
    picture = model.render(camera=model.cameras[name], background=None, depth=True)
    assert isinstance(picture, nerfcore.Picture)
    assert picture.depth.shape == picture.opacity.shape == picture.color.shape[:2]
    picture.save("view.png")
    scored = np.asarray(Image.open(f"results/runs/scene/{run}/renders/{name}"), int)
    assert np.abs(picture.pixels - scored).max() <= 2

aimed = nerfcore.Camera.looking_at(eye=(4, 0, 2), target=(0, 0, 0), up=model.up, size=(20, 10))
plain = nerfcore.Camera(20, 10, aimed.fx, aimed.fy, 10, 5, aimed.rotation, aimed.translation)
assert np.array_equal(model.render(aimed).pixels, model.render(plain).pixels)
try:
    nerfcore.load("nowhere")
except nerfcore.InputError:
    pass
else:
    raise AssertionError


def sigma_fn(t_starts, t_ends, ray_indices):
    return torch.full_like(t_starts, 0.5)


def rgb_sigma_fn(t_starts, t_ends, ray_indices):
    return torch.ones(len(t_starts), 3), sigma_fn(t_starts, t_ends, ray_indices)


box = (-1, -1, -1, 1, 1, 1)
origins, directions = torch.tensor([[0.0, 0, -3]]), torch.tensor([[0.0, 0, 1]])
near, far = volume.intersect_box(origins, directions, box=box, near=0.0)
grid = volume.OccupancyGrid(box=box, resolution=8)
grid.update(lambda points: torch.ones(len(points)), 0.02, seed=0, everywhere=True)
marched = grid.sample(origins, directions, sigma_fn, step_size=0.01, jitter=torch.zeros(1))
proposed, histograms = volume.sample_by_proposals([sigma_fn], [16, 8], near, far, disparity=False)
for samples in (marched, proposed):
    result = volume.render(samples, rgb_sigma_fn, background=torch.zeros(1, 3))
    assert isinstance(samples, volume.Samples)
    assert isinstance(result, volume.Rendering)
    length = float((samples.t_ends - samples.t_starts).sum())
    assert 1.5 < length < 2.1
    assert abs(result.color[0, 0] - (1 - np.exp(-0.5 * length))) < 1e-3
assert isinstance(histograms[0], volume.Histogram)
assert volume.proposal_loss(histograms, proposed, result.weights) >= 0
assert torch.allclose(volume.contract(torch.zeros(1, 3)), torch.tensor(0.5))
volume.AdaptiveBatch(target_samples=2000, max_rays=64).update(len(marched))

for command in (
    "evaluate results/scenes/scene results/runs/scene/splat --lpips=none --fly-through",
    "export results/runs/scene/tiled -o tiled.spz",
    "tables results scene/splat",
):
    subprocess.run([sys.executable, "-P", "-m", "nerfcore", *command.split()], check=True)
