"""The CUDA back end's lists of each tile's splats."""

import shutil

import pytest
import torch

from nerfcore.errors import InputError
from nerfcore.kernels import layout
from nerfcore.kernels.cuda.emulator import Emulator
from nerfcore.kernels.cuda.sources import Sources
from nerfcore.kernels.cuda.tiles import bin_splats

from support.devices import cuda_kernels, launcher
from support.samples import rand
from support.splats import random_splats, tilted_camera

pytestmark = pytest.mark.cuda


def binned(projected, width, rows, launch=None):
    launch = launch or launcher()
    (lists,) = bin_splats(launch, projected.to(launch.device), width, rows)
    splats = lists.splats.tolist()
    return [splats[begin:end] for begin, end in lists.spans[:-1].tolist()]


def dots(depths):
    """All within the first tile."""
    projected = torch.tensor([[8, 8, 2, 0, 2, 0.5, 1, 1, 1, 0, 2.3, 2.3]]).repeat(len(depths), 1)
    projected[:, layout.DEPTH] = depths
    return projected


def mixed(width, height):
    """Splats from a pixel wide to wider than the image, and some outside it."""
    splats = random_splats(300, degree=0, spread=2.5, log_scale=-4)
    splats[:, layout.LOG_SCALE] += torch.linspace(-1, 4.5, 300)[:, None]
    return cuda_kernels().project(splats, tilted_camera(width, height), 0)


# Either side of each change of method: the keys a thread, and the rounds in global memory.
@pytest.mark.parametrize(
    "count", [0, 1, 2, 3, 4, 97, 768, 769, 1792, 1793, 3840, 3841, 7680, 7681, 12_001, 100_000]
)
def test_a_list_of_any_length_is_in_the_order_of_a_stable_sort(count):
    depths = (rand(count) * count / 3).floor()  # with ties
    expected = depths.argsort(stable=True).tolist()
    assert binned(dots(depths), 32, range(16)) == [expected, []]


def test_odd_depths_sort_as_in_torch():
    odd = [torch.nan, 1, 0.0, -torch.inf, -0.0, -2, -torch.nan, torch.inf, 0.0, -1, torch.nan, 1e38]
    depths = torch.tensor(odd)
    assert binned(dots(depths), 16, range(16)) == [depths.argsort(stable=True).tolist()]


def test_nothing_is_listed_that_is_invisible_or_outside_the_rows():
    projected = dots(torch.arange(4.0))
    projected[0], projected[2, -2:], projected[3, 1] = 0, torch.nan, 40
    assert binned(projected, 16, range(16)) == [[1]]
    assert binned(projected, 16, range(16, 48)) == [[], [3]]
    assert binned(projected, 16, range(0)) == []


@pytest.mark.parametrize("rows", [range(320), range(37, 300)])
def test_a_tile_lists_once_each_splat_that_blends_there_and_few_others(rows):
    projected = mixed(400, 320)
    lists = binned(projected, 400, rows)
    ys, xs = torch.arange(rows.start, rows.stop) + 0.5, torch.arange(400) + 0.5
    blends = []
    for x, y, xx, xy, yy, opacity in projected[:, :6].tolist():
        dx, dy = xs - x, ys[:, None] - y
        alpha = opacity * (-0.5 * (xx * dx**2 + yy * dy**2) - xy * dx * dy).exp()
        blends.append(torch.max_pool2d(alpha[None], 16, ceil_mode=True).flatten() >= 1 / 255)
    needed = torch.stack(blends, 1)
    # Those of a thread, of a warp and of a block.
    assert torch.bucketize(needed.sum(0), torch.tensor([0, 4, 16, 128, 256])).bincount().min() > 2
    order = projected[:, layout.DEPTH].argsort(stable=True).tolist()
    for own, wanted in zip(lists, needed, strict=True):
        listed = set(own)
        assert own == [splat for splat in order if splat in listed]
        assert listed >= set(wanted.nonzero()[:, 0].tolist())
    assert sum(map(len, lists)) < 1.02 * needed.sum()


def test_the_order_of_threads_changes_nothing():
    projected = mixed(400, 320)
    first, second = (binned(projected, 400, range(320), Emulator(seed)) for seed in (0, 1))
    assert first == second


@pytest.mark.parametrize("margin", ["3.0f", "-3.0f"])
@pytest.mark.slow
def test_kernels_that_disagree_on_an_edge_leave_sound_lists(tmp_path, margin):
    root = shutil.copytree(Sources().root, tmp_path / "cuda_ext")
    source = root / "kernels/tiles.cu"
    source.write_text(source.read_text().replace("Generous ? 0.01f", f"Generous ? {margin}"))
    projected = mixed(400, 320)
    expected = binned(projected, 400, range(320), Emulator())
    actual = binned(projected, 400, range(320), Emulator(sources=Sources(root)))
    assert (actual == expected) == (margin == "3.0f")
    for own, whole in zip(actual, expected, strict=True):
        assert own == [splat for splat in whole if splat in own]


def test_pairs_are_counted_past_32_bits_before_any_is_listed():
    launch = launcher()

    def with_full_tiles(kernel, threads, *given):
        assert kernel in ("count_pairs", "place_lists")
        if kernel == "place_lists":
            given[0][:-1, 1] = 2_000_000_000
        launch(kernel, threads, *given)

    with pytest.raises(InputError, match="10,000,000,000,000 splat-tile pairs"):
        bin_splats(with_full_tiles, dots(torch.ones(1)).to(launch.device), 5000 * 16, range(16))


@pytest.mark.parametrize("tiles", [0, 1, 127, 128, 129, 4095, 4096, 4097, 62_208])
def test_lists_are_placed_one_after_another(tiles):
    launch, counts = launcher(), (rand(tiles + 1) * 50).int()
    spans = torch.stack([0 * counts, counts], 1).to(launch.device)
    launch("place_lists", 1, spans, tiles, total := spans.new_full((), -1, dtype=torch.int64))
    begins = (counts.cumsum(0) - counts).tolist()
    assert spans.T.tolist() == [begins, [*begins[:-1], counts[-1]]]
    assert total == begins[-1]


@pytest.mark.slow
def test_placing_lists_without_its_barrier_is_noticed(tmp_path):
    root = shutil.copytree(Sources().root, tmp_path / "cuda_ext")
    source = root / "kernels/tiles.cu"
    assert source.read_text().count("__syncthreads();") == 1
    source.write_text(source.read_text().replace("__syncthreads();", ""))
    for sources, is_right in ((Sources(), True), (Sources(root), False)):
        spans, total = torch.ones(4001, 2, dtype=torch.int32), torch.tensor(0)
        Emulator(sources=sources)("place_lists", 1, spans, 4000, total)
        assert (spans[:, 0].tolist() == list(range(4001))) == is_right


def test_a_needle_is_binned_to_the_tiles_that_it_crosses():
    splats = random_splats(1, degree=0, spread=0)
    splats[0, 3:11] = torch.tensor([0.5, -7, -7, 0.92, 0, 0, 0.38, 2])
    projected = cuda_kernels().project(splats, tilted_camera(640, 640), 0)
    assert 40 <= sum(map(len, binned(projected, 640, range(640)))) < 160


def test_more_tiles_than_16_bits_number():
    splats = random_splats(50, spread=0.5, log_scale=-5)
    projected = cuda_kernels().project(splats, tilted_camera(4096, 2304), 0)
    lists = binned(projected, 4096, range(2304))
    assert len(lists) == 256 * 144
    for splat in (projected[:, layout.OPACITY] > 0.1).nonzero()[:, 0].tolist():
        x, y = (projected[splat, layout.CENTER] // 16).long().tolist()
        if 0 <= x < 256 and 0 <= y < 144:
            assert splat in (own := lists[256 * y + x])
            assert (projected[own, layout.DEPTH].diff() >= 0).all()
