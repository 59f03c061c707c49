import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

from nerfcore.kernels import layout
from nerfcore.kernels.interface import AgreementRule
from nerfcore.kernels.reference import ReferenceKernels

from support.compare import assert_close_by_column
from support.splats import degenerate_splats, random_splats, tilted_camera

REFERENCE, CAMERA = ReferenceKernels(), tilted_camera()
RULE = AgreementRule(0.05, 0.7, 0.3)


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def test_a_plane_is_where_rays_meet_the_peak_density():
    splats = random_splats(10, spread=0.5, log_scale=-1.5).double()
    camera = tilted_camera(6100, 4700)  # whose dilation is next to nothing
    for splat, plane in zip(splats.numpy(), REFERENCE.planes(splats, camera).numpy(), strict=True):
        axes = Rotation.from_quat(splat[layout.ROTATION], scalar_first=True).as_matrix()
        whitening, mean = axes / np.exp(splat[layout.LOG_SCALE]), splat[layout.MEAN]
        pixel = np.append(camera.project(mean[None])[0][0] + (6, -4), 1)
        ray = camera.unprojection @ pixel @ camera.rotation
        peak = minimize_scalar(
            lambda z, r=ray, w=whitening, m=mean: np.square((camera.center + z * r - m) @ w).sum()
        ).x
        assert 1 / (plane @ pixel) == pytest.approx(peak, abs=1e-4)
        assert abs(peak - (mean - camera.center) @ camera.forward) > 1e-5


def test_planes_match_float64(kernels):
    splats, indices = random_splats(203), torch.arange(1, 203, 2)
    assert_close_by_column(
        kernels.planes(splats, CAMERA), REFERENCE.planes(splats.double(), CAMERA), 1e-4
    )
    d_planes = (noise(101, 3) - 0.5) * (noise(101, 1) > 0.3)
    actual, expected = torch.ones_like(splats), torch.ones_like(splats).double()
    kernels.planes_backward(splats, CAMERA, d_planes, actual, indices)
    REFERENCE.planes_backward(splats.double(), CAMERA, d_planes.double(), expected, indices)
    assert_close_by_column(actual - 1, expected - 1, 1e-3)


def test_the_median_is_the_last_splat_met_with_half_the_light_left(kernels):
    projected = kernels.project(random_splats(300), CAMERA, 0)
    planes, rows = noise(300, 3), range(5, 42)
    values, chosen = kernels.median_planes(kernels.bin(projected, 61, rows), planes)
    y, x = np.mgrid[5:42, :61] + 0.5
    light, expected = np.ones(x.shape), np.full(x.shape, -1)
    for number in projected[:, layout.DEPTH].argsort(stable=True).tolist():
        (cx, cy, xx, xy, yy, opacity), _ = np.split(projected[number].double().numpy(), [6])
        dx, dy = x - cx, y - cy
        alpha = (opacity * np.exp(-(xx * dx * dx + yy * dy * dy) / 2 - xy * dx * dy)).clip(max=0.99)
        alpha[alpha < 1 / 255] = 0
        expected[(alpha > 0) & (light > 0.5)] = number
        light *= 1 - alpha
    assert (chosen.numpy() != expected).sum() <= 2
    assert 0 < (expected == -1).sum() < expected.size / 2
    at_pixels = (planes.numpy()[chosen] * np.dstack([x, y, x * 0 + 1])).sum(2)
    np.testing.assert_allclose(values, at_pixels * (chosen.numpy() >= 0), rtol=1e-5)


@pytest.mark.parametrize("make", [lambda: random_splats(300), lambda: degenerate_splats(CAMERA)])
def test_agreement_matches_float64(kernels, make):
    splats, rows = make(), range(3, 47)
    projected, planes = kernels.project(splats, CAMERA, 0), kernels.planes(splats, CAMERA)
    assert planes.isfinite().all()
    depths = (1.5 + 3 * noise(44, 61)) * (noise(44, 61) > 0.2)
    bins = kernels.bin(projected, 61, rows)
    kernels.blend(bins, (0, 0, 0))
    actual = kernels.agreement(bins, planes, depths, RULE)
    exact = REFERENCE.bin(projected.double(), 61, rows), planes.double(), depths.double()
    expected = REFERENCE.agreement(*exact, RULE)
    assert not actual[0][depths == 0].any()
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close_by_column(ours, theirs, 5e-3)
    d_splats = torch.zeros_like(splats)
    kernels.planes_backward(splats, CAMERA, actual[2], d_splats)
    assert d_splats.isfinite().all()


def test_a_listing_names_the_splats_of_each_piece(kernels):
    splats, pieces = random_splats(150), [(0, range(20)), (0, range(15, 47))]
    projected, listing = kernels.project_pieces(splats, [CAMERA], pieces, 0)
    listed = kernels.listed(listing)
    assert list(map(len, listed)) == listing.counts
    depths = kernels.project(splats, CAMERA, 0)[torch.cat(listed), layout.DEPTH]
    assert depths.equal(projected[:, layout.DEPTH])
