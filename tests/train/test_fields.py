import pytest
import torch

from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.methods.field.files import load_field
from nerfcore.synthetic.true_cache import cache_builtin

from support.training import crashed, record, scored, trained


@pytest.fixture(scope="module")
def orbit(tmp_path_factory):
    """With enough views that a field cannot learn each by heart."""
    scene = SceneFolder(tmp_path_factory.mktemp("orbit"))
    cache_builtin(scene, views=41, width=48, points=600, threads=2)
    return scene


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "hashgrid", "steps": 600},
        {"model": "hashgrid", "steps": 600, "sampler": "proposal"},
        {"model": "voxels", "steps": 400},
        {"model": "mlp", "steps": 400},
    ],
)
@pytest.mark.slow
def test_each_field_learns_the_scene(orbit, tmp_path, keys):
    scene = orbit
    untrained = scored(scene, trained(scene, tmp_path, **keys | {"steps": 10}))
    folder = trained(scene, tmp_path, checkpoint_every=1000, target_samples=8192, **keys)
    assert scored(scene, folder) > untrained + 3


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "hashgrid", "precision": "fp16", "target_samples": 256, "grid_resolution": 8},
        {"model": "hashgrid", "sampler": "proposal"},
        {"model": "voxels", "steps": 150},
        {"model": "mlp", "gradient_checkpointing": True},
        {"model": "dynamic"},
        {"model": "dynamic", "canonical": "mlp"},
    ],
)
@pytest.mark.slow
def test_resuming_gives_the_same_bytes_with_either_sampler(moving_scene, tmp_path, keys):
    whole = trained(moving_scene, tmp_path / "whole", **keys)
    for after in (50, 95):
        crashed(moving_scene, tmp_path / "broken", after, **keys)
    resumed = trained(moving_scene, tmp_path / "broken", input_sampling="synchronous", **keys)
    assert record(resumed)["resumed_from"] == 90
    assert resumed.field.read_bytes() == whole.field.read_bytes()
    assert "input" in record(whole)["phases"]


def test_the_batch_adapts_to_its_target_unless_it_is_fixed(moving_scene, tmp_path):
    batches = []
    trained(
        moving_scene,
        tmp_path,
        report=lambda p: batches.append(p.counts),
        model="hashgrid",
        steps=300,
    )
    assert batches[-1]["rays"] > 1.5 * batches[0]["rays"]
    assert all(1000 < batch["samples"] < 8000 for batch in batches)
    fixed = trained(moving_scene, tmp_path, model="hashgrid", batch_size=77)
    assert record(fixed)["counts"]["rays"] == 77


def test_a_dynamic_field_needs_times(scene, tmp_path):
    with pytest.raises(InputError, match="no times"):
        trained(scene, tmp_path, model="dynamic")


def test_a_damaged_model_is_refused(scene, tmp_path):
    path = trained(scene, tmp_path, model="voxels", steps=2).field
    assert len(load_field(path, torch.device("cpu")).field.links) == 48
    path.write_bytes(path.read_bytes()[:-1] + b"\x07")
    with pytest.raises(InputError, match=r"model\.safetensors: is not a whole field"):
        load_field(path, torch.device("cpu"))
