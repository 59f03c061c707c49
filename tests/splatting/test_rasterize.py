import gc
import re
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from nerfcore.kernels import backends
from nerfcore.kernels.cpu import CpuKernels, instruction_sets
from nerfcore.kernels.cuda import tiles
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.splatting import rasterize

from support.compare import assert_close_by_column
from support.devices import launcher
from support.fake_device import FakeDevice, FakeDeviceEmulator
from support.splats import tilted_camera
from support.splatting import oracle, rotations

CAMERA = tilted_camera(45, 35)
IMAGES = "color", "alpha", "depth", "normal"


@pytest.fixture(params=[*instruction_sets(), pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    name = request.param
    kernels = CudaKernels(launcher(), "butterfly", 6) if name == "cuda" else CpuKernels(2, name)
    return backends.serve(kernels).device


def gaussians(*color_shape, count=130):
    """Dense enough that some pixels saturate, and sparse enough that others are empty."""
    generator = torch.Generator().manual_seed(1)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    means, quats, scales = 0.6 * normal(3), 3 * normal(4), (0.6 * normal(3) - 2.2).exp()
    opacities = (0.8 + 0.5 * normal()).clamp(0, 1)
    means[:10] *= 6  # out of view, or behind the camera
    scales[10:13] = torch.tensor([[0, 0.2, 0.3], [0.2, 0, 0], [0, 0, 0]])[: max(count - 10, 0)]
    quats[13:14] = 0
    return [means, quats, scales, opacities, normal(*color_shape)]


def leaves(parts, *to):
    return [part.to(*to, copy=True).requires_grad_() for part in parts]


def assert_matches_oracle(device, parts, images=IMAGES, background=None, **options):
    ours, theirs = leaves(parts, device), leaves(parts, torch.float64)
    backgrounds = [background, None if background is None else torch.as_tensor(background)]
    if isinstance(background, torch.Tensor):
        backgrounds = [*leaves([background], device), *leaves([background], torch.float64)]
    actual = rasterize(*ours, CAMERA, background=backgrounds[0], absgrad=True, **options)
    expected = oracle(*theirs, CAMERA, background=backgrounds[1], **options)
    if isinstance(background, torch.Tensor):
        ours.append(backgrounds[0])
        theirs.append(backgrounds[1])
    assert expected.tied.double().mean() < 0.03
    generator = torch.Generator().manual_seed(2)
    for name in images:
        image, truth = getattr(actual, name).cpu(), getattr(expected, name)
        assert (image.shape, image.dtype) == (truth.shape, torch.float32)
        image, truth = image[~expected.tied], truth[~expected.tied]
        torch.testing.assert_close(image.double(), truth, atol=3e-4, rtol=0)
        slope = torch.randn(image.shape, generator=generator)
        keep = {"retain_graph": True, "materialize_grads": True}
        for got, wanted in zip(
            torch.autograd.grad(image, ours, slope, **keep),
            torch.autograd.grad(truth, theirs, slope.double(), **keep),
            strict=True,
        ):
            # The zero quaternion's gradient is huge, and would hide the errors of the others.
            usual = [i for i in range(len(got)) if i != 13]
            assert got.isfinite().all()
            assert (got.cpu() - wanted)[usual].abs().max() <= 1e-3 * wanted[usual].abs().max(), name


def test_the_scene_has_the_hard_cases():
    parts = gaussians(3)
    alpha = oracle(*leaves(parts, torch.float64), CAMERA).alpha
    assert min((alpha == 0).sum(), (alpha > 0.999).sum()) > 20
    assert {0.0, 1.0} < set(parts[3].tolist())


@pytest.mark.parametrize("channels", [1, 3, 7, 32])
def test_values_and_gradients_match_float64(device, channels):
    assert_matches_oracle(device, gaussians(channels))


def test_a_last_group_of_channels_that_is_not_full(device):
    assert_matches_oracle(device, gaussians(27), ["color"])


@pytest.mark.parametrize(("degree", "stored"), [(0, 1), (1, 16), (2, 9), (3, 16)])
def test_harmonics_match_float64(device, degree, stored):
    assert_matches_oracle(device, gaussians(stored, 3), ["color"], sh_degree=degree)


def test_antialiased_matches_float64(device):
    assert_matches_oracle(device, gaussians(3), ["color", "depth"], antialiased=True)


@pytest.mark.parametrize(
    ("channels", "background"),
    [
        (3, (0.2, -0.7, 1.4)),
        (2, [1, 0]),
        (3, torch.tensor([0.2, 0.7, 0.4])),
        (3, torch.linspace(0, 1, 35 * 45 * 3).view(35, 45, 3)),
    ],
)
def test_backgrounds_match_float64(device, channels, background):
    assert_matches_oracle(device, gaussians(channels), ["color"], background)


@pytest.mark.parametrize("channels", [3, 7])
def test_what_a_densifier_needs(device, channels):
    parts = gaussians(channels)
    actual = rasterize(*leaves(parts, device), CAMERA, absgrad=True)
    expected = oracle(*leaves(parts, torch.float64), CAMERA)
    with pytest.raises(RuntimeError, match="backward"):
        actual.means2d_grad  # noqa: B018
    images = actual.color, actual.alpha
    sum(image.cpu()[~expected.tied].square().sum() for image in images).backward()
    by_pixel = torch.cat(
        [
            torch.autograd.grad(
                image[~expected.tied].square().sum(), expected.offsets, retain_graph=True
            )[0]
            for image in (expected.color, expected.alpha)
        ]
    )
    assert_close_by_column(actual.means2d_grad.cpu(), by_pixel.sum(0), 1e-3)
    assert_close_by_column(actual.means2d_absgrad.cpu(), by_pixel.abs().sum(0), 1e-3)
    radii, extents = (
        actual.radii.cpu(),
        (expected.offsets.abs() * expected.covered[..., None]).amax(0),
    )
    assert (extents <= radii).all()
    assert (radii - extents)[extents > 0].median() < 1
    assert not radii[parts[3] == 0].any()


@pytest.mark.parametrize("shape", [(3,), (5,), (4, 3)])
def test_no_gaussians_give_the_background(device, shape):
    parts, background = leaves(gaussians(*shape, count=0), device), [0.5] * shape[-1]
    result = rasterize(*parts, CAMERA, sh_degree=1 if shape[1:] else None, background=background)
    assert torch.equal(result.color.cpu(), torch.full((35, 45, shape[-1]), 0.5))
    assert not any(getattr(result, name).any() for name in IMAGES[1:])
    sum(getattr(result, name).sum() for name in IMAGES).backward()
    assert [part.grad.shape for part in parts] == [part.shape for part in parts]
    assert result.radii.shape == result.means2d_grad.shape == (0, 2)


def test_views_of_one_tensor_are_taken(device):
    parts = gaussians(5)
    (packed,), apart = leaves([torch.column_stack(parts)], device), leaves(parts, device)
    means, quats, scales, opacities, colors = packed.split([3, 4, 3, 1, 5], 1)
    for given in (apart, (means, quats, scales, opacities[:, 0], colors)):
        rasterize(*given, CAMERA).color.permute(2, 0, 1).square().sum().backward()
    assert_close_by_column(packed.grad, torch.column_stack([part.grad for part in apart]), 1e-4)


@pytest.mark.cuda
def test_features_in_several_strips(monkeypatch):
    monkeypatch.setattr(tiles, "MOST_PAIRS", 200)
    kernels = backends.serve(CudaKernels(launcher()))
    parts = gaussians(7)
    assert len(rasterize(*leaves(parts, kernels.device), CAMERA)._bins.tiles) > 1
    assert_matches_oracle(kernels.device, parts, ["color"])


@pytest.mark.parametrize("channels", [3, 5])
def test_no_tensor_strays_to_the_cpu(channels):
    """On a fake device, which refuses to mix with the CPU as a GPU does."""
    fake = FakeDevice()
    device = backends.serve(CudaKernels(FakeDeviceEmulator(fake), "butterfly", 6)).device
    parts, background = gaussians(channels), [0.5] * channels
    with fake.enter():
        result = rasterize(*leaves(parts, device), CAMERA, background=background)
        sum(getattr(result, name).sum() for name in IMAGES).backward()
        color, gradient = result.color.detach().cpu(), result.means2d_grad.cpu()
    torch.testing.assert_close(
        color, rasterize(*parts, CAMERA, background=background).color, atol=0.01, rtol=0
    )
    assert gradient.any()


def test_only_what_is_read_is_computed_and_binning_happens_once(monkeypatch):
    calls = []
    for name in ("bin", "blend", "blend_features"):
        real = getattr(CpuKernels, name)
        monkeypatch.setattr(CpuKernels, name, lambda *a, n=name, f=real: calls.append(n) or f(*a))
    result = rasterize(*gaussians(3), CAMERA)
    assert calls == []
    assert result.color is result.color
    assert calls == ["bin", "blend"]
    assert result.alpha.shape == result.depth.shape
    assert calls == ["bin", "blend", "blend_features"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_image_is_differentiable_as_the_call_was_wherever_it_is_first_read(mode):
    parts = leaves(gaussians(4), "cpu")
    outside = rasterize(*parts, CAMERA)
    with mode():
        inside = rasterize(*[part * 1 for part in parts], CAMERA)
        images = [getattr(outside, name) for name in IMAGES]
    for name, image in zip(IMAGES, images, strict=True):
        assert image.requires_grad
        assert not getattr(inside, name).requires_grad
        assert torch.equal(getattr(inside, name), image)


def test_a_step_of_the_optimizer_never_changes_an_image_unnoticed():
    parts = leaves(gaussians(4), "cpu")
    early, late = rasterize(*parts, CAMERA).depth, rasterize(*parts, CAMERA)
    with torch.no_grad():
        for part in parts:
            part += 0.1
    assert torch.equal(late.depth, early)
    for name in ("color", "normal"):
        with pytest.raises(RuntimeError, match=f"read `{name}` before"):
            getattr(late, name)


def test_changing_an_image_in_place_is_noticed_and_nothing_waits_for_the_collector(device):
    result = rasterize(*leaves(gaussians(3), device), CAMERA)
    with pytest.raises(RuntimeError, match="inplace"):
        result.color.mul_(2).sum().backward()
    result = rasterize(*leaves(gaussians(3), device), CAMERA)
    gc.disable()
    try:
        images = [weakref.ref(getattr(result, name)) for name in IMAGES]
        del result
        assert all(image() is None for image in images)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"means": torch.zeros(130, 3).double()}, "`means` must be float32, not torch.float64"),
        ({"means": torch.zeros(130, 3).numpy()}, "`means` must be a tensor, not ndarray"),
        ({"means": torch.zeros(1, 130, 3)}, "(N, 3), not (1, 130, 3)"),
        ({"quats": torch.zeros(129, 4)}, "`quats` must have the shape (130, 4), not (129, 4)"),
        ({"opacities": torch.zeros(130, 1)}, "(130,), not (130, 1)"),
        ({"scales": torch.zeros(130, 3, device="meta")}, "`scales` is on meta"),
        ({"colors": torch.zeros(130, 0)}, "(130, channels), not (130, 0)"),
        ({"colors": torch.zeros(130, 16, 3)}, "need `sh_degree`"),
        ({"colors": torch.zeros(130, 4, 3), "sh_degree": 2}, "(130, 9 or more, 3)"),
        ({"sh_degree": 4}, "0, 1, 2, 3 or None"),
        ({"background": (1, 1)}, "(3,) or (35, 45, 3), not (2,)"),
        ({"camera": torch.eye(4)}, "nerfcore.Camera"),
        ({"camera": replace(CAMERA, near=0)}, "must be positive"),
    ],
)
def test_bad_arguments_are_named(change, message):
    names = "means", "quats", "scales", "opacities", "colors", "camera"
    given = dict(zip(names, [*gaussians(3), CAMERA], strict=True))
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        rasterize(**given | change)


def test_the_guides_example_learns():
    guide = (Path(__file__).parents[2] / "docs/splatting.md").read_text()
    names = {}
    exec(re.findall(r"```python\n(.*?)```", guide, re.S)[0], names)
    assert names["loss"] < 0.02


def test_the_median_depth_is_a_tilted_discs_through_haze(device):
    camera, tilt = tilted_camera(), torch.tensor([1.0, 0.2, -0.1, 0])
    means = torch.tensor([[0.0, 0, 0], (camera.center / 2).tolist()], requires_grad=True)
    scales = torch.tensor([[0.8, 0.8, 1e-4], [3, 3, 3]])
    given = means, tilt.repeat(2, 1), scales, torch.tensor([0.9, 0.3]), torch.ones(2, 3)
    depth = rasterize(*(part.to(device) for part in given), camera).median_depth[18:30, 24:36].cpu()
    normal = rotations(tilt.double()[None])[0, :, 2]
    slopes = torch.tensor(camera.pixel_rays() @ camera.rotation)[18:30, 24:36] @ normal
    assert torch.allclose(depth.double(), -torch.tensor(camera.center) @ normal / slopes, rtol=2e-3)
    depth.sum().backward()
    assert torch.allclose(means.grad[0].double(), normal * (1 / slopes).sum(), rtol=0.02)
    assert not means.grad[1].any()
