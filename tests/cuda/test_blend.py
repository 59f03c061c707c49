"""What only the CUDA blend has. tests/kernels compares it with the reference."""

import pytest
import torch

from nerfcore.errors import InputError
from nerfcore.kernels.cuda import tiles
from nerfcore.kernels.cuda.emulator import Emulator
from nerfcore.kernels.fields import HashLevel

from support.compare import assert_close_by_column
from support.devices import cuda_kernels
from support.samples import rand
from support.splats import random_splats, tilted_camera

BACKGROUND = (0.2, 0.7, 0.4)
WAYS = [("bucketed", 0), *((v, t) for v in ("serialized", "butterfly") for t in (0, 1, 9, 32))]


def blended(kernels, rows=range(47), log_scale=-2.3):
    projected = kernels.project(random_splats(600, log_scale=log_scale), tilted_camera(), 3)
    raster = kernels.rasterize(projected, 61, rows, BACKGROUND)
    d_image = rand(47, 61, 3)[rows.start : rows.stop] - 0.5
    return raster, kernels.rasterize_backward(raster, d_image)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.cuda
def test_every_accumulation_gives_the_same_gradients(way):
    (plain, expected), (raster, actual) = (blended(cuda_kernels(*w)) for w in [("atomic", 0), way])
    assert torch.equal(raster.image, plain.image)
    assert_close_by_column(actual, expected, 2e-5)


def test_the_order_of_threads_changes_only_rounding():
    for variant in ("butterfly", "bucketed"):
        results = [blended(cuda_kernels(variant, launch=Emulator(seed)))[1] for seed in (0, 1, 7)]
        assert not torch.equal(results[0], results[1])
        for other in results[1:]:
            assert_close_by_column(other, results[0], 1e-5)


def test_reductions_spare_atomics_down_to_their_threshold():
    def atomics(*way):
        emulator = Emulator()
        blended(cuda_kernels(*way, launch=emulator), log_scale=-1.5)
        return emulator.atomics.total()

    baseline, butterfly = atomics("atomic", 0), [atomics("butterfly", t) for t in (0, 8, 32)]
    assert atomics("bucketed", 0) < butterfly[0] < butterfly[1] < butterfly[2] < baseline
    assert atomics("serialized", 8) == butterfly[1]
    assert butterfly[0] < baseline / 8


def test_the_hash_grid_reduces_its_coarse_levels_alone():
    positions = 0.4 + torch.linspace(0, 0.1, 320).expand(3, -1)

    def atomics(variant, cells):
        emulator, table = Emulator(), torch.zeros(1024, 2)
        cuda_kernels(variant, 0, emulator).hash_encode_backward(
            positions, [HashLevel(cells, 0, 1024)], table, rand(2, 320), table, False
        )
        return emulator.atomics.total()

    assert atomics("atomic", 16) == atomics("butterfly", 2000) == 320 * 16
    assert atomics("butterfly", 16) == atomics("serialized", 16) <= 12 * 16


@pytest.mark.parametrize("variant", ["butterfly", "bucketed"])
@pytest.mark.cuda
def test_rows_add_up_to_the_whole_and_too_many_pairs_are_split(variant, monkeypatch):
    kernels = cuda_kernels(variant)
    whole, gradient = blended(kernels)
    parts = [blended(kernels, rows) for rows in (range(0), range(21), range(21, 47))]
    assert torch.equal(torch.cat([raster.image for raster, _ in parts]), whole.image)
    assert_close_by_column(sum(part for _, part in parts), gradient, 2e-5)

    (only,) = whole.saved.saved.bins.tiles
    monkeypatch.setattr(tiles, "MOST_PAIRS", len(only.splats) // 2)
    split, split_gradient = blended(kernels)
    assert len(split.saved.saved.bins.tiles) == 3
    assert torch.equal(split.image, whole.image)
    assert_close_by_column(split_gradient, gradient, 2e-5)
    monkeypatch.setattr(tiles, "MOST_PAIRS", 10)
    with pytest.raises(InputError, match=r"max_gaussians.*one row of tiles"):
        blended(kernels)
