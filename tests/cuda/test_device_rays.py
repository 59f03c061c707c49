"""Rays that the CUDA back end draws, against the host's cameras and the cache's own pixels."""

import threading

import numpy as np
import pytest
import torch
from scipy.stats import chisquare, kstest

from nerfcore.cache import device_rays
from nerfcore.cache.ray_sampler import RaySampler
from nerfcore.cache.reader import Cache
from nerfcore.errors import InputError
from nerfcore.geometry.depth_maps import DepthRanges
from nerfcore.geometry.rays import RayBlock, RayCaster
from nerfcore.geometry.space import Space
from nerfcore.kernels.cuda.draws import CudaDraws
from nerfcore.kernels.draws import CAMERA_COLUMNS, RayPool, valid_counts
from nerfcore.kernels.reference_draws import ReferenceDraws

from support.devices import launcher
from support.labelled import A_TENTH, EVERYTHING, SPACE, labelled, labels

pytestmark = pytest.mark.cuda
UNLIKELY = 1e-4


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(labelled(tmp_path_factory.mktemp("rays")))


def drawn(cache, budget, steps, pipelined=False, rays=2000, space=SPACE, draws=None, **options):
    sampler = RaySampler(cache, space, 0, rays, budget, **options)
    draws = draws or CudaDraws(launcher())
    blocks = list(device_rays.device_blocks(sampler, draws, steps, pipelined))
    assert all(b.table.is_contiguous() and b.table.device == draws.device for b in blocks)
    return [RayBlock(block.table.cpu(), block.share) for block in blocks]


def pixels_of(block, cache, space):
    """Each ray's view, column and row, from its geometry alone."""
    origins = block.rays.origins.double().numpy() * space.radius + space.center
    centers = np.stack([camera.center for camera in cache.cameras])
    views = np.linalg.norm(origins[:, None] - centers, axis=2).argmin(1)
    places = np.empty((len(block), 2))
    for view in np.unique(views):
        ahead = centers[view] + 3 * block.rays.directions.double().numpy()[views == view]
        places[views == view] = cache.cameras[view].project(ahead)[0] - 0.5
    np.testing.assert_allclose(places, places.round(), atol=1e-3)
    return views, *places.round().astype(int).T


@pytest.mark.parametrize("budget", [EVERYTHING, A_TENTH])
def test_each_ray_passes_through_its_own_valid_training_pixel(cache, budget):
    for block in drawn(cache, budget, range(7, 50), pipelined=True)[::6]:
        views, x, y = labels(block).numpy()
        assert (block.table.shape, block.whole) == ((2000, 14), 2000)
        assert (views % 8 != 0).all()
        assert (x[views % 2 == 1] >= 30).all()
        expected = RayCaster(cache.cameras, SPACE).columns(views, x, y).T
        np.testing.assert_allclose(block.rays.table, expected, atol=1e-6)


def test_every_valid_pixel_is_as_likely_as_any_other(cache):
    blocks = drawn(cache, EVERYTHING, range(3), rays=20_000)
    views, x, y = torch.cat([labels(block) for block in blocks], 1).numpy()
    valid = np.zeros((80, 75, 60))
    for view in cache.training:
        whole = cache.read(view)
        height, width, _ = whole.pixels.shape
        valid[view, :height, :width] = 1 if whole.valid is None else whole.valid
    assert valid[views, y, x].all()
    for found, others in ((views, (1, 2)), (y, (0, 2)), (x, (0, 1))):
        shares = valid.sum(others) / valid.sum()
        counts = np.bincount(found, minlength=len(shares))
        assert chisquare(counts[shares > 0], len(found) * shares[shares > 0]).pvalue > UNLIKELY
    distinct = len(np.unique((views * 75 + y) * 60 + x))
    assert distinct == pytest.approx(-valid.sum() * np.expm1(-len(x) / valid.sum()), rel=0.01)

    noise = torch.cat([block.table[:, 10:14] for block in blocks]).numpy().T
    assert all(kstest(column, "uniform").pvalue > UNLIKELY for column in noise)
    assert np.abs(np.corrcoef([*noise, views, x]) - np.eye(6))[:4].max() < 0.02


def test_a_pool_of_more_pixels_than_a_float_has_values_is_drawn_from_evenly():
    pixels = np.full((8, 16, 2**17, 4), 255, np.uint8)
    pixels[..., 0] = np.arange(2**17) % 4
    pixels[..., 1] = np.arange(8)[:, None, None]
    counts = valid_counts(pixels)
    parts = pixels, np.pad(counts, ((0, 0), (3, 0))), counts[:, -1].cumsum(dtype=np.int64)
    parts = [torch.from_numpy(part).to(launcher().device) for part in parts]
    pool = RayPool(*parts, 1, torch.ones(1, CAMERA_COLUMNS, device=launcher().device), None)
    fine, coarse, _ = labels(RayBlock(CudaDraws(launcher()).rays(pool, range(1, 7), range(4000))))
    assert chisquare((4 * coarse + fine).bincount(minlength=32).cpu()).pvalue > UNLIKELY


def test_a_scene_that_is_nearly_all_masked_still_gives_whole_blocks(tmp_path):
    def valid(view, x, y):
        return (x == 7 * view % 58) & (y == view % 74) & (view % 10 == 3)

    cache = Cache(labelled(tmp_path, valid))
    (block,) = drawn(cache, EVERYTHING, [0])
    views, x, y = labels(block)
    assert len(block) == 2000
    assert valid(views, x, y).all()
    assert chisquare(views.bincount()[3::10]).pvalue > UNLIKELY

    # A streaming pool has none of these pixels at some steps.
    blocks = drawn(cache, A_TENTH, range(100), pipelined=True, rays=50)
    assert {(len(block), block.whole) for block in blocks} == {(0, 0), (50, 50)}
    assert all(valid(*labels(block)).all() for block in blocks)


@pytest.mark.parametrize("budget", [EVERYTHING, A_TENTH])
def test_blocks_depend_on_neither_the_pipeline_nor_the_first_step(cache, budget):
    whole = drawn(cache, budget, range(600), rays=100)
    for steps in (range(545, 600), [3, 4, 300, 330, 10]):
        some = drawn(cache, budget, steps, pipelined=True, rays=100)
        assert all(whole[n].table.equal(b.table) for n, b in zip(steps, some, strict=True))
    assert not whole[0].table.equal(whole[1].table)
    assert drawn(cache, budget, []) == []


@pytest.mark.parametrize("budget", [EVERYTHING, A_TENTH])
def test_each_rank_makes_its_share_of_one_block(cache, budget):
    (whole,) = drawn(cache, budget, [5])
    for rank in range(3):
        (own,) = drawn(cache, budget, [5], own=slice(rank, None, 3))
        assert own.table.equal(whole.table[rank::3])
        assert own.share == range(rank, 2000, 3)


def test_a_streaming_pool_gives_the_references_rays(cache):
    steps = range(40)
    expected = drawn(cache, A_TENTH, steps, draws=ReferenceDraws())
    for actual, wanted in zip(drawn(cache, A_TENTH, steps, True), expected, strict=True):
        torch.testing.assert_close(actual.table, wanted.table)


def test_only_fresh_bands_go_to_the_device(cache, monkeypatch):
    sent, send = [], device_rays.Transfer.send
    monkeypatch.setattr(device_rays.Transfer, "send", lambda *a: sent.append(a[1]) or send(*a))
    drawn(cache, EVERYTHING, range(11))
    assert not sent
    drawn(cache, A_TENTH, range(11))
    assert 0 < sum(tensor.nbytes for tensor in sent) / 10 < A_TENTH / 10


def test_alpha_shows_each_rays_own_background(alpha_scene):
    cache, space = Cache(alpha_scene), Space((0, 0, 0), 1, 0.1, 3.0, 1)
    (block,) = drawn(cache, EVERYTHING, [0], space=space)
    photos = {view: cache.read(view).pixels for view in cache.training}
    places = zip(*pixels_of(block, cache, space), strict=True)
    rgba = torch.stack([photos[view][y, x] for view, x, y in places]) / 255
    assert 0.2 < rgba[:, 3].mean() < 0.8
    torch.testing.assert_close(block.colors, block.backgrounds.lerp(rgba[:, :3], rgba[:, 3:]))


def test_each_ray_has_its_pixels_range_of_depths(tiny_scene):
    cache, space = Cache(tiny_scene), Space((0.1, 0, 0), 1.7, 0.1, 3.0, 1)
    depths = DepthRanges({view: cache.cameras[view] for view in cache.training}, cache.points)
    (block,) = drawn(cache, EVERYTHING, [0], space=space, depths=depths)
    expected = depths.at(*pixels_of(block, cache, space)).T - np.log(1.7)
    assert len(np.unique(expected)) > 500
    np.testing.assert_allclose(block.log_ranges, expected, atol=1e-6)


def test_a_pool_too_large_for_the_card_stays_on_the_host(cache, monkeypatch, caplog):
    monkeypatch.setattr(device_rays, "capacity", lambda _: 3 << 20)
    drawn(cache, A_TENTH, [0])
    assert not caplog.text
    (block,) = drawn(cache, EVERYTHING, [3], pipelined=True)
    assert block.table.equal(RaySampler(cache, SPACE, 0, 2000, EVERYTHING).block(3).table)
    assert "the host makes the rays" in caplog.text
    assert "`cache_memory_mb: 1`" in caplog.text


def test_the_producers_error_reaches_the_trainer_and_leaves_no_thread(tmp_path):
    scene = labelled(tmp_path)
    sampler = RaySampler(Cache(scene), SPACE, 0, 100, A_TENTH)
    blocks = device_rays.device_blocks(sampler, CudaDraws(launcher()), range(1000), True)
    next(blocks)
    for shard in scene.cache.glob("shard-*.h5"):
        shard.write_bytes(b"gone")
    with pytest.raises(InputError, match=r"shard-\d+\.h5"):
        list(blocks)
    assert not any(thread.name.startswith("prefetch") for thread in threading.enumerate())
