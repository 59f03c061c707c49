import shutil
import threading
import weakref
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.reader import Cache
from nerfcore.cache.sampler import ViewSampler
from nerfcore.cache.writer import ViewData, write_cache
from nerfcore.capture.caching import build_cache, gather_cache, repair_cache
from nerfcore.config.folders import SceneFolder
from nerfcore.config.parts import Part
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError

from support.captures import colmap_capture, imported
from support.splats import tilted_camera


def new_views():
    """Of several sizes; every third has a mask, and every fifth is held out."""
    random = np.random.default_rng(0)
    for number in range(20):
        size = 50 - number, 30
        pixels = random.integers(256, size=(*size, 3), dtype=np.uint8)
        valid = random.integers(2, size=size, dtype=np.uint8) if number % 3 == 0 else None
        camera = tilted_camera(size[1], size[0])
        yield ViewData(f"ü/{number:02d} a.jpg", camera, number % 5 == 0, pixels, valid)


def written(folder, shard_bytes=15_000):
    scene = SceneFolder(folder)
    write_cache(scene, new_views(), np.eye(3), np.eye(3, dtype=np.uint8), {}, shard_bytes)
    return scene


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(written(tmp_path_factory.mktemp("cache")))


def test_everything_comes_back(cache):
    assert cache.held_out == [0, 5, 10, 15]
    assert len(cache.training) == 16
    for number, stored in enumerate(new_views()):
        view = cache.read(number)
        assert view.name == stored.name
        np.testing.assert_equal(vars(view.camera) | {"near": 0.2}, vars(stored.camera))
        np.testing.assert_array_equal(view.pixels, stored.pixels)
        np.testing.assert_array_equal(view.valid, stored.valid)


@given(ends=st.tuples(st.integers(0, 50), st.integers(0, 50)).map(sorted))
def test_any_rows_can_be_read_alone(cache, ends):
    whole, part = cache.read(0), cache.read(0, range(*ends))
    assert part.pixels.equal(whole.pixels[slice(*ends)])
    assert part.valid.equal(whole.valid[slice(*ends)])
    assert part.valid_count == whole.valid.sum()


def test_the_digest_is_of_the_contents_and_not_of_their_sharding(tmp_path, cache):
    other = written(tmp_path, shard_bytes=10**9)
    assert len(list(other.cache.glob("shard-*"))) == 1
    assert Cache(other).digest == cache.digest
    write_cache(other, list(new_views())[:-1], np.eye(3), np.eye(3, dtype=np.uint8), {})
    assert Cache(other).digest != cache.digest


def test_a_zeroed_band_spoils_only_its_rows_and_invalidates_the_cache(tmp_path):
    scene = written(tmp_path)
    shard = scene.cache / "shard-00000.h5"
    with h5py.File(shard) as file:
        chunk = file["views/000001/pixels"].id.get_chunk_info_by_coord((16, 0, 0))
    with shard.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    cache = Cache(scene)
    assert cache.read(1, range(32, 49)).pixels.any()
    assert not scene.damage.exists()
    with pytest.raises(InputError, match=r"shard-00000\.h5.*01 a\.jpg fails its checksum"):
        cache.read(1)
    assert scene.damage.exists()


@pytest.mark.parametrize("name", ["index.h5", "shard-00001.h5"])
@pytest.mark.parametrize("keep", [None, 100, -100])
def test_a_lost_or_cut_file_invalidates_the_cache(tmp_path, name, keep):
    scene = written(tmp_path)
    path = scene.cache / name
    path.write_bytes(path.read_bytes()[:keep]) if keep else path.unlink()
    with pytest.raises(InputError, match=f"{name}: this part of the cache is damaged"):
        list(map(Cache(scene).read, range(20)))
    assert scene.damage.exists()


def names(sampler, start, stop, batch=1):
    schedule = (range(at, at + batch) for at in range(start, stop, batch))
    return [view.name for views in sampler.batches(schedule) for view in views]


def test_each_epoch_shows_each_training_view_once(cache):
    order = names(ViewSampler(cache, 0, 1, 10**9), 0, 32)
    training = [cache.names[view] for view in cache.training]
    assert sorted(order[:16]) == sorted(order[16:]) == training
    assert order[:16] != order[16:]
    assert order != names(ViewSampler(cache, 1, 1, 10**9), 0, 32)


def test_the_order_depends_on_neither_start_nor_batch_nor_budget(cache):
    order = names(ViewSampler(cache, 0, 1, 10**9), 0, 60)
    assert names(ViewSampler(cache, 0, 2, 40_000), 20, 60, batch=2) == order[20:]


def test_the_views_in_memory_keep_to_the_budget(cache, monkeypatch):
    alive, peaks, read = weakref.WeakKeyDictionary(), [], cache.read

    def tracked(number):
        view = read(number)
        alive[view] = view.pixels.nbytes + (0 if view.valid is None else view.valid.nbytes)
        peaks.append(sum(alive.values()))
        return view

    monkeypatch.setattr(cache, "read", tracked)
    names(ViewSampler(cache, 0, 1, 30_000), 0, 64)
    assert 15_000 < max(peaks) <= 30_000
    assert 16 < len(peaks) < 64
    with pytest.raises(InputError, match=r"cache_memory_mb.*Raise it to 1"):
        ViewSampler(cache, 0, 4, 30_000)


def test_the_next_item_is_made_while_this_one_is_held():
    started = [threading.Event() for _ in range(3)]
    items = prefetch(lambda number: started[number].set() or number, range(3), ahead=1)
    assert next(items) == 0
    assert started[1].wait(10)
    assert not started[2].is_set()
    items.close()
    assert not any(thread.name.startswith("prefetch") for thread in threading.enumerate())


def test_an_error_arrives_in_its_turn():
    items = prefetch(lambda number: 1 / number, [1, 0, 2], ahead=2)
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_a_cache_that_would_not_fit_the_disk_is_refused_before_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match=r"it needs 0\.2 MB, and 0\.1 are free"):
        imported(colmap_capture(tmp_path / "capture"), tmp_path / "scene")
    assert not (tmp_path / "scene/cache").exists()


@pytest.mark.parametrize("name", ["index.h5", "shard-00000.h5"])
def test_a_repair_gives_the_same_cache_again(tmp_path, name):
    scene = imported(colmap_capture(tmp_path / "capture"), tmp_path / "scene")
    before = Cache(scene).digest
    (scene.cache / name).write_bytes(b"rubbish")
    repair_cache(tmp_path / "capture", scene, SceneSettings(), threads=2)
    assert Cache(scene).digest == before
    assert Cache(scene).read(16).pixels.any()
    assert not scene.damage.exists()


def test_a_part_reads_no_points_and_the_parts_give_the_whole(tmp_path):
    capture, settings = colmap_capture(tmp_path / "capture"), SceneSettings()
    scene = imported(capture, tmp_path / "scene")
    before, points = Cache(scene).digest, scene.sparse / "points3D.bin"
    whole = points.read_bytes()
    points.write_bytes(whole[:100])
    for part in Part.all(3):
        build_cache(capture, scene, settings, 1, part)
    with pytest.raises(InputError, match=r"points3D\.bin is cut short"):
        gather_cache(capture, scene, settings, 3)
    points.write_bytes(whole)
    gather_cache(capture, scene, settings, 3)
    assert Cache(scene).digest == before
    assert len(Cache(scene).shards()) == 3
