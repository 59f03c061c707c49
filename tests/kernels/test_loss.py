from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.kernels.cpu import CpuKernels
from nerfcore.kernels.interface import Target
from nerfcore.kernels.reference import ReferenceKernels

REFERENCE = ReferenceKernels()


def pair(height, width, channels=3, masked=False):
    generator = torch.Generator().manual_seed(height * width)
    pixels = torch.randint(256, (height, width, channels), generator=generator, dtype=torch.uint8)
    image = pixels[..., :3] / 255 + 0.2 * torch.randn(height, width, 3, generator=generator)
    valid = (torch.rand(height, width, generator=generator) > 0.2).byte() if masked else None
    return image, Target(pixels, valid, (0.9, 0.1, 0.5))


@pytest.mark.parametrize("size", [(1, 1), (4, 3), (11, 16), (37, 101), (331, 7), (23, 193)])
@pytest.mark.parametrize(("channels", "masked"), [(3, False), (4, False), (3, True), (4, True)])
def test_loss_and_gradient_match_float64(kernels, size, channels, masked):
    image, target = pair(*size, channels, masked)
    loss, gradient = kernels.photometric_loss(image, target, range(size[0]), 0.8, 0.2)
    expected = REFERENCE.photometric_loss(image.double(), target, range(size[0]), 0.8, 0.2)
    assert loss.item() == pytest.approx(expected[0].item(), rel=1e-5)
    torch.testing.assert_close(gradient.double(), expected[1], rtol=1e-4, atol=2e-5)


def test_flat_bright_pictures_match_float64(kernels):
    """The variances cancel most here."""
    image = 0.99 + 0.005 * torch.rand(30, 30, 3, generator=torch.Generator().manual_seed(0))
    target = Target(torch.full((30, 30, 3), 255, dtype=torch.uint8), None, (0, 0, 0))
    _, gradient = kernels.photometric_loss(image, target, range(30), 0, 1)
    _, expected = REFERENCE.photometric_loss(image.double(), target, range(30), 0, 1)
    assert (gradient - expected).abs().max() < 2e-3 * expected.abs().max()


@given(cuts=st.lists(st.integers(0, 60), max_size=4))
def test_strips_with_a_halo_add_up_to_the_whole(cuts):
    kernels = CpuKernels(threads=2)
    image, target = pair(60, 21, masked=True)
    loss, gradient = 0, torch.zeros_like(image)
    edges = [0, *sorted(cuts), 60]
    for top, bottom in pairwise(edges):
        halo = slice(max(top - 5, 0), bottom + 5)
        strip = Target(target.pixels[halo], target.valid[halo], target.background)
        own = range(top - halo.start, bottom - halo.start)
        share, grad = kernels.photometric_loss(image[halo], strip, own, 0.8, 0.2)
        loss += share
        gradient[halo] += grad
    whole = kernels.photometric_loss(image, target, range(60), 0.8, 0.2)
    torch.testing.assert_close((loss, gradient), whole, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("edges", [(0, 60), (0, 1, 1, 23, 59, 60), (0, 16, 32, 60)])
def test_own_rows_are_those_rows_of_the_whole(kernels, edges):
    image, target = pair(60, 21, masked=True)
    whole, expected = REFERENCE.photometric_loss(image.double(), target, range(60), 0.8, 0.2)
    loss = 0
    for top, bottom in pairwise(edges):
        first = max(top - 10, 0)
        halo = slice(first, bottom + 10)
        strip = Target(target.pixels[halo], target.valid[halo], target.background)
        near = range(max(top - 5, 0) - first, min(bottom + 5, 60) - first)
        own = range(top - first, bottom - first)
        share, gradient = kernels.photometric_loss(image[halo], strip, near, 0.8, 0.2, own)
        wanted = torch.zeros_like(expected)
        wanted[top:bottom] = expected[top:bottom]
        torch.testing.assert_close(gradient.double(), wanted[halo], rtol=1e-4, atol=2e-5)
        loss += share.item()
    assert loss == pytest.approx(whole.item(), rel=1e-5)


def test_invalid_pixels_change_nothing(kernels):
    image, target = pair(20, 20, masked=True)
    before = kernels.photometric_loss(image, target, range(20), 0.8, 0.2)
    image[target.valid == 0], target.pixels[target.valid == 0] = 5.0, 99
    after = kernels.photometric_loss(image, target, range(20), 0.8, 0.2)
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert not after[1][target.valid == 0].any()


def test_a_nan_in_the_image_reaches_the_loss(kernels):
    image, target = pair(20, 20)
    image[7, 7, 1] = torch.nan
    assert kernels.photometric_loss(image, target, range(20), 0.8, 0.2)[0].isnan()


def test_reference_ssim_is_scikit_images():
    from skimage.metrics import structural_similarity

    image, target = pair(40, 30)
    # With equal borders the margins, where the two pad differently, score 1 in both.
    truth = target.pixels.double() / 255
    padded = truth.clone()
    padded[10:-10, 10:-10] = image[10:-10, 10:-10]
    _, full = structural_similarity(
        padded.numpy(),
        truth.numpy(),
        data_range=1,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
        full=True,
    )
    loss, _ = REFERENCE.photometric_loss(padded, target, range(40), 0, 1)
    assert loss.item() == pytest.approx((1 - full).sum(), rel=1e-9)
