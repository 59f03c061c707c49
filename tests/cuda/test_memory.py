"""Living within a GPU's memory."""

import gc
import os
import sys

import pytest
import torch

from nerfcore.cli.app import configure_torch
from nerfcore.errors import TrainingError
from nerfcore.formats.ply import read_ply
from nerfcore.kernels import backends
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.methods.splat.step import SplatStep
from nerfcore.methods.splat.strips import Strips
from nerfcore.train.views import TrainingViews

from support.commands import run
from support.devices import launcher, use
from support.training import crashed, record, trained

FIELD = {"model": "hashgrid", "batch_size": 8, "march_steps": 16, "grid_resolution": 8}


@pytest.mark.cuda
@pytest.mark.parametrize(
    "keys", [{}, {"strategy": "grendel"}, FIELD], ids=["splat", "grendel", "field"]
)
def test_steps_leave_no_tensor_for_the_garbage_collector(tiny_scene, tmp_path, monkeypatch, keys):
    use(monkeypatch, launcher())
    found = []

    def look(progress):
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        found.append(sum(issubclass(type(each), torch.Tensor) for each in gc.garbage))
        gc.garbage.clear()

    gc.collect()  # what other tests have left
    gc.disable()
    try:
        fixed = {"gradient_accumulation": "atomic", "checkpoint_every": 2}
        trained(tiny_scene, tmp_path, 2, look, device="cuda", steps=4, **fixed, **keys)
    finally:
        gc.enable()
    assert found[1:] == [0]


@pytest.mark.parametrize("own", [{}, {"PYTORCH_CUDA_ALLOC_CONF": "a"}, {"PYTORCH_ALLOC_CONF": "b"}])
def test_segments_expand_unless_the_user_has_configured_the_allocator(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    configure_torch()
    found = {name: value for name, value in os.environ.items() if name.endswith("ALLOC_CONF")}
    assert found == (own or {"PYTORCH_ALLOC_CONF": "expandable_segments:True"})


def test_torch_is_not_loaded_before_that():
    run([sys.executable, "-c", "import nerfcore.cli.app, sys; assert 'torch' not in sys.modules"])


@pytest.mark.parametrize("keys", [{}, {"strategy": "grendel", "exposure": True}])
def test_a_view_that_does_not_fit_is_rendered_in_strips(scene, tmp_path, monkeypatch, caplog, keys):
    keys = keys | {"steps": 3, "progressive_resolution": 0, "densify": "none"}
    losses = []
    whole = trained(scene, tmp_path / "whole", 2, lambda p: losses.append(p.loss), **keys)
    kernels = type(backends.load_kernels("cpu", 2))
    bin_splats = kernels.bin

    def of_few_rows(self, projected, width, rows):
        if len(rows) > 36:
            raise torch.OutOfMemoryError
        return bin_splats(self, projected, width, rows)

    monkeypatch.setattr(kernels, "bin", of_few_rows)
    strips = trained(scene, tmp_path / "strips", 2, lambda p: losses.append(p.loss), **keys)
    assert "memory ran out, so views are rendered in 2 strips" in caplog.text
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    moved = abs(read_ply(strips.splats).means - read_ply(whole.splats).means).max(axis=1) > 1e-5
    assert moved.mean() < 0.02  # Adam's first steps blow up the rounding of the least gradients


@pytest.mark.cuda
def test_buckets_go_before_strips_come_and_a_row_of_tiles_is_the_least():
    kernels, heights = CudaKernels(launcher()), []
    kernels._blend_tuner.choice = kernels._blend_tuner._choices[-1]

    def draw(rows):
        heights.append(len(rows))
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        Strips(kernels).summed(draw, range(100))
    assert heights == [100, 100, 50, 25, 16]


@pytest.mark.parametrize("densify", ["classic", "mcmc"])
def test_growth_stops_near_the_memory_limit(tiny_scene, tmp_path, monkeypatch, caplog, densify):
    counts = [300]
    kernels = type(backends.load_kernels("cpu", 2))
    monkeypatch.setattr(kernels, "memory_pressure", lambda _: max(counts) / 500)
    update = SplatStep.update

    def watched(fit, *arguments):
        counts.append(len(fit.splats))
        return update(fit, *arguments)

    monkeypatch.setattr(SplatStep, "update", watched)
    assert record(trained(tiny_scene, tmp_path, densify=densify, seed_points=0))["steps"] == 200
    assert 400 < max(counts) <= 425
    assert caplog.text.count("memory is nearly full") == 1


def test_photos_go_before_splats_do_and_a_resumed_run_keeps_to_the_limit(
    tiny_scene, tmp_path, monkeypatch, caplog
):
    project = SplatStep._project

    def of_few_splats(step, *arguments):
        if len(step.splats) > 700:
            raise torch.OutOfMemoryError
        return project(step, *arguments)

    monkeypatch.setattr(SplatStep, "_project", of_few_splats)
    keys = {"seed_points": 0, "batch_size": 2, "checkpoint_every": 20}
    with monkeypatch.context() as patch:
        held = [False, True]
        patch.setattr(TrainingViews, "free", lambda _: held.pop())
        straight = trained(tiny_scene, tmp_path / "straight", **keys)
    assert caplog.text.index("photos go back") < caplog.text.index("splats are dropped")
    limits = record(straight)["limited_by_memory"]
    assert limits["splats"] <= 700 < limits["splats"] + limits["dropped_splats"]
    crashed(tiny_scene, tmp_path / "resumed", after=80, **keys)
    resumed = trained(tiny_scene, tmp_path / "resumed", **keys)
    assert record(resumed)["limited_by_memory"] == limits
    assert resumed.splats.read_bytes() == straight.splats.read_bytes()


def test_running_out_of_memory_is_explained(tiny_scene, tmp_path, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB. GPU 0 has")

    monkeypatch.setattr(SplatStep, "update", fail)
    with pytest.raises(TrainingError, match=r"allocate 2 GiB\). Lower `max_size`"):
        trained(tiny_scene, tmp_path)
