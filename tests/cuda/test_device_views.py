"""Photos that stay on the device."""

import pytest
import torch

from nerfcore.cache import device_views, transfer
from nerfcore.cache.reader import Cache
from nerfcore.methods.registry import parse_run
from nerfcore.train.views import TrainingViews

from support.fake_device import CPU, FAKE, FakeDevice


def batches(scene, device, freed_after):
    run = parse_run({"preset": "paper", "steps": 12, "progressive_resolution": 2}, "")
    schedule = (range(step, step + 2) for step in range(0, 12, 2))
    views, found = TrainingViews(Cache(scene), run, 2), []
    assert views.keep_on(device) == (device == FAKE)
    for batch in views.batches(schedule, lambda steps: steps, device):
        found += batch
        if len(found) == freed_after:
            views.free()
    return found


@pytest.mark.parametrize("freed_after", [None, 4])
@pytest.mark.parametrize("name", ["scene", "alpha_scene"])
def test_they_are_sampled_as_on_the_host(request, monkeypatch, name, freed_after):
    scene = request.getfixturevalue(name)
    expected = batches(scene, CPU, None)
    monkeypatch.setattr(transfer, "prefetch", lambda make, jobs, ahead: (make(j) for j in jobs))
    assert len({view.camera.stride for view in expected}) == 3
    with FakeDevice().enter():
        for ours, theirs in zip(batches(scene, FAKE, freed_after), expected, strict=True):
            assert ours.pixels.is_meta
            assert ours.pixels.is_contiguous()
            assert (ours.name, ours.valid_count) == (theirs.name, theirs.valid_count)
            assert torch.equal(ours.pixels.cpu(), theirs.pixels)
            assert theirs.valid is None or torch.equal(ours.valid.cpu(), theirs.valid)


@pytest.mark.parametrize(("card", "model", "kept"), [(3, 1, True), (2, 0, False), (10, 8, False)])
def test_they_stay_only_where_they_leave_the_model_room(scene, monkeypatch, card, model, kept):
    """Sizes are in units of all the photos."""
    cache = Cache(scene)
    photos = sum(map(cache.view_bytes, cache.training))
    monkeypatch.setattr(device_views, "capacity", lambda _: card * photos)
    assert bool(device_views.views_kept_on(FAKE, cache, model * photos)) == kept
