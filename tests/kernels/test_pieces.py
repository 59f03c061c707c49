"""A batch's views in one call, against the reference's view after view."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from nerfcore.kernels import layout
from nerfcore.kernels.interface import AdamStep, BatchTally, Tally
from nerfcore.kernels.reference import ReferenceKernels

from support.splats import random_splats, tilted_camera

REFERENCE = ReferenceKernels()


def batch(seed):
    """Views that see all, some and none of the splats, cut into pieces that overlap."""
    random, camera = np.random.default_rng(seed), tilted_camera(90, 70)
    away = replace(camera, translation=camera.translation - (0, 0, 50))
    cameras = [camera, away, replace(camera, cx=-20.0), replace(camera, height=40, stride=2)]
    pieces = []
    for slot, own in enumerate(cameras):
        cuts = sorted({0, own.height, *random.integers(own.height, size=seed % 4).tolist()})
        pieces += [
            (slot, range(max(a - 10, 0), min(b + 10, own.height))) for a, b in pairwise(cuts)
        ]
    return cameras, pieces


def close(actual, expected, tolerance=2e-4):
    assert actual.shape == expected.shape
    assert ((actual - expected).norm(dim=0) <= tolerance * expected.norm(dim=0) + 1e-12).all()


@pytest.mark.parametrize(("seed", "count"), [(0, 33), (1, 1), (2, 517), (3, 1100), (5, 0)])
def test_lists_gradients_and_tallies_are_the_references(kernels, seed, count):
    splats, degree, antialiased = random_splats(count).float(), seed % 4, seed == 2
    given = *batch(seed), degree, antialiased
    projected, listing = kernels.project_pieces(splats, *given)
    expected, wanted = REFERENCE.project_pieces(splats.double(), *given)
    assert listing.counts == wanted.counts
    assert count < 100 or (0 in listing.counts and max(listing.counts) > count / 4)
    close(projected, expected)

    d_projected = torch.randn(projected.shape, generator=torch.Generator().manual_seed(seed))
    d_projected[::3] = 0  # hidden splats, which count as seen
    columns = layout.ABSGRAD if seed % 2 else layout.CENTER
    found = []
    for back_end, own, kind in ((kernels, listing, torch.float), (REFERENCE, wanted, torch.double)):
        d_splats = torch.full_like(splats, 1e-3, dtype=kind)
        sums = [torch.ones(count, dtype=kind) for _ in range(3)]
        tally = BatchTally(Tally(*sums), columns, 1.5, 4)
        back_end.project_pieces_backward(
            splats.to(kind), own, d_projected.to(kind), d_splats, tally
        )
        found.append(torch.column_stack([d_splats, *sums]))
    close(*found)


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("degree", range(4))
def test_a_whole_view_has_the_same_bits_as_alone(cpu_kernels, degree, antialiased):
    splats, camera = random_splats(1100).float(), tilted_camera(90, 70)
    alone = cpu_kernels.project(splats, camera, degree, None, antialiased)
    visible, whole = alone[:, layout.OPACITY] > 0, [(0, range(camera.height))]
    listed, listing = cpu_kernels.project_pieces(splats, [camera], whole, degree, antialiased)
    assert torch.equal(listed, alone[visible])

    d_alone = torch.randn(alone.shape, generator=torch.Generator().manual_seed(0))
    d_alone[~visible] = 0
    expected, actual = torch.zeros(2, *splats.shape)
    cpu_kernels.project_backward(splats, camera, degree, d_alone, expected, None, antialiased)
    cpu_kernels.project_pieces_backward(splats, listing, d_alone[visible], actual, None)
    assert torch.equal(actual, expected)


@pytest.mark.parametrize(("sparse", "shared"), [(False, 0), (True, 0), (True, 45), (False, 45)])
def test_the_update_is_the_backward_pass_and_then_adam(kernels, sparse, shared):
    start, random = random_splats(600).float(), torch.Generator().manual_seed(0)
    projected, listing = kernels.project_pieces(start, *batch(2), 3)
    d_projected = torch.randn(projected.shape, generator=random)
    d_projected[torch.rand(len(projected), generator=random) < 0.7] = 0
    moments = 0.1 + torch.rand(2, 600, 16 if shared else 64, generator=random)
    moments[..., layout.columns(3) :] = 0
    step = AdamStep(5, [0.01] * 64, sparse=sparse, shared=shared)
    fused, apart = ([start.clone(), *map(torch.clone, moments)] for _ in range(2))
    kernels.project_pieces_update(fused[0], listing, d_projected, tuple(fused[1:]), step)
    gradient = torch.zeros_like(start)
    kernels.project_pieces_backward(start, listing, d_projected, gradient)
    still = ~gradient.any(1)
    kernels.adam(apart[0], gradient, *apart[1:], step)
    close(torch.cat(fused, 1), torch.cat(apart, 1), 1e-5)
    assert still.any()
    assert fused[0][still].equal(start[still]) == sparse


def test_what_does_not_fit_the_lists_is_refused(kernels):
    splats, (cameras, pieces) = random_splats(100).float(), batch(1)
    with pytest.raises(ValueError, match="in their order"):
        kernels.project_pieces(splats, cameras, pieces[::-1], 0)
    projected, listing = kernels.project_pieces(splats, cameras, pieces, 0)
    for rows, gradient in ((splats[:40], projected), (splats, projected[1:])):
        with pytest.raises(ValueError, match=r"masks|shape|one row"):
            kernels.project_pieces_backward(rows, listing, gradient, torch.zeros_like(rows))
