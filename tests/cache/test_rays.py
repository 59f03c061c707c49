import threading
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from nerfcore.cache.ray_sampler import RaySampler
from nerfcore.cache.reader import Cache
from nerfcore.cache.transfer import Transfer
from nerfcore.errors import InputError
from nerfcore.geometry.space import Space

from support.labelled import A_TENTH, EVERYTHING, FAR, SPACE, labelled, labels

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(labelled(tmp_path_factory.mktemp("rays")))


def sampled(cache, budget, steps, pipelined=False):
    return list(RaySampler(cache, SPACE, 0, 2000, budget).blocks(steps, CPU, pipelined))


@pytest.mark.parametrize("budget", [EVERYTHING, A_TENTH])
def test_each_ray_passes_through_its_own_valid_training_pixel(cache, budget):
    (block,) = sampled(cache, budget, [7])
    views, x, y = labels(block)
    assert len(block) == 2000
    assert (views % 8 != 0).all()
    assert (x[views % 2 == 1] >= 30).all()
    torch.testing.assert_close(block.rays.times, views / 80)
    points = (block.rays.origins + 3 * block.rays.directions).double().numpy() * 2 + FAR
    for ray in range(0, 2000, 20):
        place = cache.cameras[views[ray]].project(points[ray : ray + 1])[0][0]
        np.testing.assert_allclose(place, [x[ray] + 0.5, y[ray] + 0.5], atol=1e-3)


@pytest.mark.parametrize("budget", [EVERYTHING, A_TENTH])
def test_blocks_depend_on_neither_the_pipeline_nor_the_first_step(cache, budget):
    whole, later = sampled(cache, budget, range(60)), sampled(cache, budget, range(45, 60), True)
    assert all(a.table.equal(b.table) for a, b in zip(whole[45:], later, strict=True))
    assert not whole[0].table.equal(whole[1].table)


def test_a_small_pool_keeps_to_its_budget_and_still_mixes_well(cache):
    sampler = RaySampler(cache, SPACE, 0, 2000, A_TENTH)
    assert sampler.pool.streams
    assert sampler.pool.pixels.nbytes <= A_TENTH
    views = [labels(sampler.block(step))[0] for step in range(700)]
    assert min(len(batch[:500].unique()) for batch in views) >= 20
    shares = torch.cat(views).bincount()[cache.training] / (2000 * 700)
    valid = torch.tensor([float(cache.read(view).valid_count) for view in cache.training])
    assert (shares / (valid / valid.sum()) - 1).abs().max() < 0.25
    with pytest.raises(InputError, match="cache_memory_mb"):
        RaySampler(cache, SPACE, 0, 2000, 10_000)


def test_alpha_shows_each_rays_own_background(alpha_scene):
    block = RaySampler(
        Cache(alpha_scene), Space((0, 0, 0), 1, 0.1, 3.0, 1), 0, 2000, EVERYTHING
    ).block(0)
    empty = (block.colors == block.backgrounds).all(1)
    assert empty.float().mean() == pytest.approx(1 - np.pi * 18**2 / (64 * 48), abs=0.04)
    assert block.backgrounds.std() > 0.25


def test_the_producers_error_reaches_the_trainer_and_leaves_no_thread(tmp_path):
    scene = labelled(tmp_path)
    cache = Cache(scene)
    (scene.cache / "shard-00003.h5").write_bytes(b"gone")
    with pytest.raises(InputError, match=r"shard-00003\.h5"):
        sampled(cache, A_TENTH, range(1000), pipelined=True)
    assert not any(thread.name.startswith("prefetch") for thread in threading.enumerate())


def test_for_a_gpu_the_copy_is_pinned_and_on_its_own_stream(monkeypatch):
    """With stand-ins for the streams: it checks the order of the calls, and no real copy."""
    calls = MagicMock()
    monkeypatch.setattr(torch, "Stream", lambda _: calls.copy_stream)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda _: calls.main_stream)
    monkeypatch.setattr(torch.cuda, "set_device", calls.set_device)
    transfer = Transfer(torch.device("cuda"))
    transfer.receive(transfer.send(calls.tensor))
    assert [call[0] for call in calls.mock_calls] == [
        "set_device",
        "copy_stream.__enter__",
        "tensor.pin_memory",
        "tensor.pin_memory().to",
        "copy_stream.record_event",
        "copy_stream.__exit__",
        "main_stream.wait_event",
        "tensor.pin_memory().to().record_stream",
    ]
