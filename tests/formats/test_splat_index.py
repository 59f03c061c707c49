"""Models that are read, sorted and rendered a part at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nerfcore.formats import splat_index
from nerfcore.formats.ply import PlyFile, write_ply
from nerfcore.formats.splat_index import SplatIndex
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.point_index import PointIndex
from nerfcore.kernels.backends import load_kernels
from nerfcore.methods.splat import blocks, renderer
from nerfcore.store import scratch

from support.splats import meadow


@settings(max_examples=10)
@given(count=st.integers(1, 3000), stacked=st.booleans(), by_size=st.booleans())
def test_every_splat_is_in_one_block_whose_box_holds_it(tmp_path_factory, count, stacked, by_size):
    splats, path = meadow(count), tmp_path_factory.mktemp("index") / "a.ply"
    splats.means[: stacked * count // 2] = 1
    splats.means[-1] = 1e4
    write_ply(path, splats)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splat_index, "_BUCKET_SPLATS", 300)
        patch.setattr(scratch, "_PAGE_ITEMS", 70)
        index = SplatIndex(PlyFile(path), 64, by_size)
        read = [index.read(block) for block in index.blocks]
    assert sorted(np.concatenate([indices for indices, _ in read])) == list(range(count))
    for block, (indices, own) in zip(index.blocks, read, strict=True):
        np.testing.assert_equal(vars(own), vars(splats.take(indices)))
        assert len(indices) <= 64
        assert ((block.low <= own.means) & (own.means <= block.high)).all()


def test_a_model_on_disk_renders_as_a_loaded_one_and_reads_only_what_is_in_view(
    tmp_path, monkeypatch
):
    splats, kernels = meadow(6000), load_kernels("cpu", 2)
    splats.log_scales[:3] = 1  # these reach into views from far aside
    write_ply(tmp_path / "a.ply", splats)
    monkeypatch.setattr(blocks, "BLOCK_SPLATS", 64)
    monkeypatch.setattr(renderer, "_CPU_CACHE_BYTES", 30 * 64 * 264)  # a third of the model
    loaded = renderer.SplatRenderer(splats, kernels, antialiased=False)
    large = renderer.LargeSplatRenderer(PlyFile(tmp_path / "a.ply"), kernels)
    reads, read = [], SplatIndex.read
    monkeypatch.setattr(SplatIndex, "read", lambda *given: reads.append(1) or read(*given))

    def assert_alike(eye, target):
        camera = Camera.looking_at(eye, target, size=(64, 48))
        assert torch.equal(large.color(camera, (0, 0, 1)), loaded.color(camera, (0, 0, 1)))
        assert all(map(torch.equal, large.geometry(camera), loaded.geometry(camera)))

    assert_alike((3, 3, 1), (3, 3.1, 0))
    assert 0 < (first := len(reads)) < 20
    assert_alike((3, 3, 0.9), (3, 3.1, 0))
    assert len(reads) == first
    assert_alike((0, -9, 9), (0, 0, 0))  # all of it, which overflows the cache


@given(seed=st.integers(0, 99), count=st.integers(1, 20_000))
def test_the_points_near_a_view_include_all_in_it_and_few_others(seed, count):
    random = np.random.default_rng(seed)
    points = random.uniform(-50, 50, (count, 3)) * (1, 1, 0.02)
    eye = np.array([*random.uniform(-50, 50, 2), 8])
    camera = Camera.looking_at(eye, eye * (1, 1, 0) + random.normal(size=3))
    near = PointIndex(points).near_view(camera)
    assert set(np.flatnonzero(camera.project(points)[1])) <= set(near)
    assert len(set(near)) == len(near) < 5000
