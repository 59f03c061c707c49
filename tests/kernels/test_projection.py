import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from nerfcore.kernels import layout
from nerfcore.kernels.reference import ReferenceKernels

from support.compare import assert_close_by_column
from support.splats import degenerate_splats, random_splats, tilted_camera

REFERENCE = ReferenceKernels()


def backward_of_both(kernels, splats, camera, degree, antialiased=False):
    seen = kernels.project(splats, camera, degree, None, antialiased)[:, layout.OPACITY, None] > 0
    d_projected = seen * torch.randn(len(splats), 12, generator=torch.Generator().manual_seed(1))
    actual, expected = torch.zeros_like(splats), torch.zeros_like(splats).double()
    kernels.project_backward(splats, camera, degree, d_projected, actual, None, antialiased)
    exact = splats.double(), camera, degree, d_projected.double()
    REFERENCE.project_backward(*exact, expected, None, antialiased)
    return actual, expected


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("count", [0, 1, 17, 2500])
def test_forward_and_backward_match_float64(kernels, degree, count):
    splats, camera = random_splats(count, spread=1.5 if count > 1 else 0.2), tilted_camera()
    expected = REFERENCE.project(splats.double(), camera, degree)
    assert_close_by_column(kernels.project(splats, camera, degree), expected, 2e-5)
    assert_close_by_column(*backward_of_both(kernels, splats, camera, degree), 1e-4)


def test_antialiased_splats_match_float64(kernels):
    splats, camera = random_splats(600, log_scale=-3), tilted_camera()
    expected = REFERENCE.project(splats.double(), camera, 3, None, True)
    assert_close_by_column(kernels.project(splats, camera, 3, None, True), expected, 2e-5)
    assert_close_by_column(*backward_of_both(kernels, splats, camera, 3, True), 1e-4)


def test_an_antialiased_splat_gives_as_much_light_at_any_resolution():
    splats = random_splats(1, spread=0.1, log_scale=-3).double()
    splats[:, layout.OPACITY_LOGIT] = 2

    def light(size, antialiased):
        projected = REFERENCE.project(splats, tilted_camera(size, size), 0, None, antialiased)[0]
        xx, xy, yy = projected[layout.CONIC]
        return float(projected[layout.OPACITY] / (xx * yy - xy * xy).sqrt() / size**2)

    assert light(20, True) == pytest.approx(light(2000, True), rel=1e-9)
    assert light(20, False) > 2 * light(2000, False)


def test_listed_rows_are_those_of_the_whole(kernels):
    splats, camera, indices = random_splats(3000), tilted_camera(), torch.arange(1, 3000, 2)
    projected = kernels.project(splats, camera, 3)
    assert kernels.project(splats, camera, 3, indices).equal(projected[indices])
    d_projected, whole, some = projected.sign(), torch.zeros_like(splats), torch.zeros_like(splats)
    kernels.project_backward(splats, camera, 3, d_projected, whole)
    kernels.project_backward(splats, camera, 3, d_projected[indices], some, indices)
    assert some[indices].equal(whole[indices])
    assert not some[::2].any()


def test_each_degenerate_splat_matches_float64(kernels):
    camera = tilted_camera()
    splats = degenerate_splats(camera)
    actual, expected = (
        kernels.project(splats, camera, 3),
        REFERENCE.project(splats.double(), camera, 3),
    )
    torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=1e-5)
    assert (actual[[7, 8, 9]] == 0).all()
    actual, expected = backward_of_both(kernels, splats, camera, 3)
    assert_close_by_column(actual.T, expected.T, 1e-3)


def test_backward_adds_to_the_gradient(kernels):
    splats, camera = random_splats(40), tilted_camera()
    d_projected = (kernels.project(splats, camera, 3) != 0).float()
    once, twice = torch.zeros_like(splats), torch.zeros_like(splats)
    for total in (once, twice, twice):
        kernels.project_backward(splats, camera, 3, d_projected, total)
    assert once.any()
    assert torch.equal(2 * once, twice)


def test_splats_that_are_not_finite_are_not_drawn(kernels):
    splats = random_splats(4, spread=0.1)
    splats[:, layout.OPACITY_LOGIT] = 1
    splats[0, 0], splats[1, 1], splats[2, layout.LOG_SCALE] = torch.nan, torch.inf, 1e30
    projected = kernels.project(splats, tilted_camera(), 3)
    assert (projected[:3] == 0).all()
    assert projected[3].any()


def test_sizes_that_do_not_fit_are_refused(kernels):
    with pytest.raises(ValueError, match="too few columns"):
        kernels.project(random_splats(3, degree=1), tilted_camera(), 2)
    splats = random_splats(3)
    with pytest.raises(TypeError):
        kernels.project_backward(splats, tilted_camera(), 3, torch.zeros(3, 12), splats.double())


def test_reference_harmonics_are_scipys():
    splats, camera = random_splats(50, spread=0.3).double(), tilted_camera()
    splats[:, layout.OPACITY_LOGIT] = 0
    x, y, z = (splats[:, layout.MEAN].numpy() - camera.center).T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    basis = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar, azimuth) * (2**0.5 if order else 1)
            basis.append(value.imag if order < 0 else value.real)
    harmonics = splats[:, layout.HARMONICS : layout.columns(3)].reshape(50, 16, 3).numpy()
    expected = np.maximum(0, 0.5 + np.einsum("kn,nkc->nc", basis, harmonics))
    np.testing.assert_allclose(REFERENCE.project(splats, camera, 3)[:, layout.COLOR], expected)


def test_reference_covariance_is_that_of_projected_samples():
    splats, camera = random_splats(1, spread=0.3, log_scale=-3).double(), tilted_camera(800, 600)
    splats[:, layout.OPACITY_LOGIT] = 0
    row = splats[0].numpy()
    local = np.random.default_rng(0).normal(size=(200_000, 3)) * np.exp(row[layout.LOG_SCALE])
    rotated = Rotation.from_quat(row[layout.ROTATION], scalar_first=True).apply(local)
    pixels, _ = camera.project(row[layout.MEAN] + rotated)
    projected = REFERENCE.project(splats, camera, 0)[0].numpy()
    xx, xy, yy = projected[layout.CONIC]
    covariance = np.cov(pixels.T) + 0.3 * np.eye(2)
    np.testing.assert_allclose(covariance @ [[xx, xy], [xy, yy]], np.eye(2), atol=0.02)
    np.testing.assert_allclose(projected[layout.CENTER], pixels.mean(0), atol=0.2)
