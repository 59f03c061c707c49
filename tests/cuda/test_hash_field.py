"""A hash grid's fused kernels, against the CPU's autograd: one step's gradients, and renders."""

import pytest
import torch
from torch.nn.functional import normalize

from nerfcore.geometry.rays import RayBlock
from nerfcore.geometry.space import Space
from nerfcore.kernels import backends
from nerfcore.kernels.cpu import CpuKernels, instruction_sets
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.reference import ReferenceKernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.field.hashgrid import HashGridField
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.optimizer import FieldOptimizer
from nerfcore.methods.field.step import FieldStep
from nerfcore.methods.registry import parse_run

from support.devices import CountingEmulator, launcher

pytestmark = pytest.mark.cuda
RAYS, STEP = 12, 6  # at which the proposals learn, and the grid is not refreshed
KEYS = {
    "model": "hashgrid",
    "steps": 20,
    "batch_size": RAYS,
    "march_steps": 128,
    "grid_resolution": 8,
    "hash_levels": 6,
    "hash_log2_size": 13,
    "hash_resolution": 64,
    "progressive_resolution": 0,
    "sh_degree": 3,
    "early_stop": 0.05,
    "alpha_threshold": 0.01,
    "ray_samples": 6,
    "distortion_weight": 0.5,
    "depth_weight": 0,
}
# `levels` is the space's, in which 1 is bounded, and `occupied` the share of the grid's cells.
CASES = {
    "bounded": {},
    "unbounded": {"levels": 3, "sh_degree": 2, "hash_levels": 16},
    "guided": {"levels": 2, "depth_weight": 0.5, "sh_degree": 1},
    "coarsened": {"progressive_resolution": 1, "sh_degree": 0},
    "unpruned": {"sampler": "dense", "early_stop": 0, "alpha_threshold": 0, "march_steps": 48},
    "proposal": {"sampler": "proposal"},
    "proposals": {"sampler": "proposal", "levels": 3, "depth_weight": 0.5},
    "no samples": {"occupied": 0, "depth_weight": 0.5},
}
UNFUSED_STEPS = {
    "checkpointed": {"gradient_checkpointing": True, "levels": 2},
    "too many levels": {"hash_levels": 17},
    "fp16": {"precision": "fp16"},
}


@pytest.fixture(autouse=True)
def _keep_the_gradients(monkeypatch):
    monkeypatch.setattr(FieldOptimizer, "update", lambda *_: None)


def cpu():
    return backends.serve(CpuKernels(1) if instruction_sets() else ReferenceKernels())


def cuda():
    return backends.serve(CudaKernels(launcher(), "butterfly", 4))


def scene(device, levels=1, occupied=0.8, **keys):
    """A lumpy field, which stops some rays and is too faint in places, and rays through it."""
    run, random = parse_run(KEYS | keys, "test"), torch.Generator().manual_seed(0)
    model = FieldModel(run, Space((0, 0, 0), 1.0, 0.1, 1.5, levels))
    for name, parameter in model.named_parameters():
        parameter.data *= 3e4 if name.endswith("table") else 1.5 if "geometry" in name else 1
    if run.sampler == "grid":
        model.grid.occupied &= torch.rand(model.grid.occupied.shape, generator=random) < occupied
    model.grid.mean_thickness.fill_(1)
    table = torch.rand(RAYS, 16, generator=random)
    table[:, :3] = 1.8 * normalize(table[:, :3] - 0.5)
    table[:, 3:6] = normalize(table[:, 3:6] - 0.5 - table[:, :3])
    table[0, 3:6] *= -1  # it misses a bounded scene
    table[:, 14] -= 0.7
    return model.to(device), RayBlock(table[:, : 16 if run.depth_weight else 14].to(device))


def stepped(kernels, keys, kind=FieldStep, share=None):
    model, block = scene(kernels.device, **keys)
    if share is not None:
        block = RayBlock(block.table[list(share)], share)
    step = kind(model, kernels, Stopwatch())
    error = step.update(range(STEP, STEP + 1), block)
    return step, {"error": error} | {name: p.grad for name, p in model.named_parameters()}


def assert_alike(actual, expected, tolerance=1e-4):
    for name, values in expected.items():
        assert (actual[name].cpu() - values.cpu()).norm() <= tolerance * values.cpu().norm(), name


@pytest.mark.parametrize("name", CASES | UNFUSED_STEPS)
def test_a_step_has_the_cpus_error_and_gradients(monkeypatch, name):
    keys = (CASES | UNFUSED_STEPS)[name]
    reference, expected = stepped(cpu(), keys)
    monkeypatch.delattr(FieldStep, "_autograd_passes" if name in CASES else "_fused_passes")
    step, actual = stepped(cuda(), keys)
    assert all(values.any() for values in expected.values()) == (name != "no samples")
    # Rounding may tip a sample's ReLU. That moves a gradient by 1%, but few of a table's entries.
    assert_alike(actual, expected, 0.1 if name == "fp16" else 0.04)
    if name != "fp16":
        assert step.last_batch == reference.last_batch
        for key in ("error", "field.encoding.table"):
            close = actual[key].cpu().isclose(expected[key], rtol=2e-3, atol=0)
            assert (~close).sum() <= 0.1 * expected[key].count_nonzero(), key


@pytest.mark.parametrize("name", CASES)
def test_rays_render_as_on_the_cpu_whole_and_in_spans(name):
    def rendered(kernels):
        model, block = scene(kernels.device, **CASES[name])
        model.coarsen(model.run.progressive_resolution)
        light = torch.linspace(1, 0.02, RAYS, device=kernels.device)
        parts = {"whole": model.render_rays(block.rays)}
        for span in ((-1e30, 1.7), (1.7, 1e30)):
            spans = light.new_tensor(span)[:, None].repeat(1, RAYS)
            parts[span] = model.render_rays(block.rays, spans, light)
        # How far past its end a ray is followed depends on the back end.
        left = {"light": light.clamp(min=model.run.early_stop)}
        return left | {span: torch.column_stack(part) for span, part in parts.items()}

    assert_alike(rendered(cuda()), rendered(cpu()), 1e-3)


def test_proposals_use_their_kernels_wherever_their_weights_lie():
    emulator = CountingEmulator()
    step, _ = stepped(backends.serve(CudaKernels(emulator, "butterfly", 4)), CASES["proposals"])
    assert any(own.network.weights.storage_offset() % 4 for own in step.model.proposals)
    assert [emulator.launches[f"proposal_network{way}"] for way in ("", "_backward")] == [2, 2]


def test_a_subclass_keeps_its_overrides():
    class Empty(HashGridField):
        def forward(self, points, times, views):
            color, density = super().forward(points, times, views)
            return color, 0 * density

    model, block = scene(cuda().device)
    model.field.__class__ = Empty
    assert not model.render_rays(block.rays)[1].any()


class _Twins(FieldStep):
    """As if another replica had the same rays. A part that is summed too soon comes out wrong."""

    _has_replicas = True
    sizes = ()

    def _start_sum(self, tensor):
        self.sizes += (tensor.numel(),)
        tensor.mul_(2)
        return lambda: None


@pytest.mark.parametrize("name", ["guided", "coarsened", "proposals"])
def test_replicas_sum_each_gradient_once_and_alike_even_without_rays(name):
    _, alone = stepped(cuda(), CASES[name])
    twin, summed = stepped(cuda(), CASES[name], _Twins)
    assert_alike(summed, {key: 2 * values for key, values in alone.items() if key != "error"})
    idle, nothing = stepped(cuda(), CASES[name], _Twins, share=range(RAYS, RAYS, RAYS + 1))
    assert idle.sizes == twin.sizes
    assert not any(values.any() for values in nothing.values())
