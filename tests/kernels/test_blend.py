import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.kernels import layout
from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.reference import ReferenceKernels

from support.compare import assert_close_by_column
from support.splats import degenerate_splats, random_splats, tilted_camera

REFERENCE = ReferenceKernels()
BACKGROUND = (0.2, 0.7, 0.4)


def noise_like(image):
    return torch.randn(image.shape, generator=torch.Generator().manual_seed(2))


def assert_matches_reference(kernels, projected, width, rows, tolerance=1e-4):
    actual = kernels.rasterize(projected, width, rows, BACKGROUND)
    expected = REFERENCE.rasterize(projected.double(), width, rows, BACKGROUND)
    # Where an alpha lies within rounding of its cut-off, the two may decide differently.
    error = (actual.image - expected.image).abs().amax(-1, keepdim=True)
    tied = error > tolerance / 5
    assert tied.sum() <= 2
    assert (error < 0.02).all()
    d_image = noise_like(actual.image) * ~tied
    d_image[:, 1::7] = 0  # as if masked
    assert_close_by_column(
        kernels.rasterize_backward(actual, d_image),
        REFERENCE.rasterize_backward(expected, d_image.double()),
        tolerance,
    )


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 70), (61, 47), (64, 32), (131, 97)])
def test_forward_and_backward_match_float64(blend_kernels, width, height):
    projected = blend_kernels.project(random_splats(300), tilted_camera(width, height), 3)
    assert_matches_reference(blend_kernels, projected, width, range(height))


def test_pixels_that_saturate_stop_where_the_reference_does(blend_kernels):
    splats = random_splats(1500, spread=0.7, log_scale=-1.5)
    splats[:, layout.OPACITY_LOGIT] += 4
    projected = blend_kernels.project(splats, tilted_camera(), 3)
    raster = blend_kernels.rasterize(projected, 61, range(47), BACKGROUND)
    weights = blend_kernels.rasterize_backward(raster, raster.image)[:, layout.WEIGHT]
    assert ((weights == 0) & (projected[:, layout.OPACITY] > 0.5)).sum() > 200
    assert_matches_reference(blend_kernels, projected, 61, range(47))


def test_degenerate_splats_match_float64(blend_kernels):
    camera = tilted_camera()
    projected = blend_kernels.project(degenerate_splats(camera), camera, 3)
    assert_matches_reference(
        blend_kernels, projected, camera.width, range(camera.height), tolerance=1e-3
    )


@pytest.mark.parametrize("count", [0, 40])
def test_an_empty_view_is_background_with_no_gradient(blend_kernels, count):
    raster = blend_kernels.rasterize(torch.zeros(count, 12), 33, range(9), BACKGROUND)
    assert torch.equal(raster.image, torch.tensor(BACKGROUND).expand(9, 33, 3))
    d_projected = blend_kernels.rasterize_backward(raster, torch.ones(9, 33, 3))
    assert torch.equal(d_projected, torch.zeros(count, 12))


@given(cut=st.integers(0, 97), seed=st.integers(0, 1000))
def test_row_ranges_add_up_to_the_whole(cut, seed):
    kernels = CpuKernels(threads=2)
    projected = kernels.project(random_splats(200, seed=seed), tilted_camera(70, 97), 3)
    whole = kernels.rasterize(projected, 70, range(97), BACKGROUND)
    top, bottom = (
        kernels.rasterize(projected, 70, r, BACKGROUND) for r in (range(cut), range(cut, 97))
    )
    assert torch.equal(torch.cat([top.image, bottom.image]), whole.image)
    d_image = noise_like(whole.image)
    parts = kernels.rasterize_backward(top, d_image[:cut])
    parts += kernels.rasterize_backward(bottom, d_image[cut:])
    assert_close_by_column(parts, kernels.rasterize_backward(whole, d_image), 1e-5)


def test_a_diagonal_needle_is_binned_to_the_tiles_that_it_crosses(cpu_kernels):
    splats = random_splats(1, degree=0, spread=0)
    splats[0, 3:11] = torch.tensor([0.5, -7, -7, 0.92, 0, 0, 0.38, 2])
    projected = cpu_kernels.project(splats, tilted_camera(640, 640), 0)
    box = projected.clone()
    box[0, layout.CONIC] = torch.tensor([1e-9, 0, 1e-9])
    needle, filled = (
        cpu_kernels.rasterize(s, 640, range(640), BACKGROUND) for s in (projected, box)
    )
    assert 20 <= needle.saved.pair_count < filled.saved.pair_count / 5


def test_results_do_not_depend_on_the_number_of_threads(cpu_kernels):
    results = []
    for threads in (1, 2, 7):
        threaded = CpuKernels(threads, cpu_kernels.isa)
        projected = threaded.project(random_splats(5000), tilted_camera(150, 110), 3)
        raster = threaded.rasterize(projected, 150, range(110), BACKGROUND)
        d_projected = threaded.rasterize_backward(raster, noise_like(raster.image))
        results.append(raster.image.numpy().tobytes() + d_projected.numpy().tobytes())
    assert len(set(results)) == 1


def test_projected_splats_of_rubbish_do_not_crash(blend_kernels):
    generator = torch.Generator().manual_seed(0)
    values = torch.tensor([0, -1, 0.5, 30, 1e30, -1e30, 1e-30, torch.nan, torch.inf, -torch.inf])
    projected = values[torch.randint(len(values), (5000, 12), generator=generator)]
    raster = blend_kernels.rasterize(projected, 100, range(5, 90), BACKGROUND)
    assert blend_kernels.rasterize_backward(raster, raster.image).shape == projected.shape


def test_reference_is_the_textbook_loop():
    splats = random_splats(150, spread=0.5, log_scale=-1).double()
    projected = REFERENCE.project(splats, tilted_camera(9, 7), 3)
    image = REFERENCE.rasterize(projected, 9, range(7), BACKGROUND).image
    rows = sorted(projected.tolist(), key=lambda row: row[layout.DEPTH])
    for j, i in torch.cartesian_prod(torch.arange(7), torch.arange(9)).tolist():
        color, transmittance = torch.zeros(3).double(), 1.0
        for x, y, xx, xy, yy, opacity, *rest in rows:
            dx, dy = x - i - 0.5, y - j - 0.5
            alpha = min(0.99, opacity * math.exp(-(xx * dx**2 + 2 * xy * dx * dy + yy * dy**2) / 2))
            if alpha < 1 / 255:
                continue
            if transmittance * (1 - alpha) < 1e-4:
                break
            color += transmittance * alpha * color.new_tensor(rest[:3])
            transmittance *= 1 - alpha
        torch.testing.assert_close(
            image[j, i], color + transmittance * color.new_tensor(BACKGROUND)
        )


def test_leaving_out_the_absgrad_changes_no_gradient(kernels):
    camera = tilted_camera()
    projected = kernels.project(random_splats(300), camera, 3)
    raster = kernels.rasterize(projected, camera.width, range(camera.height), (0.1, 0.2, 0.3))
    whole, lean = (
        kernels.rasterize_backward(raster, raster.image, absgrad) for absgrad in (True, False)
    )
    assert_close_by_column(lean[:, : layout.WEIGHT + 1], whole[:, : layout.WEIGHT + 1], 1e-5)
