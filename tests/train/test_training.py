import shutil

import pytest
import torch

from nerfcore.config.folders import RunFolder
from nerfcore.errors import TrainingError
from nerfcore.formats.ply import read_ply
from nerfcore.methods.splat.step import SplatStep

from support.captures import colmap_capture, imported
from support.training import crashed, record, retrains, scored, trained


@pytest.mark.parametrize(
    ("keys", "floor"),
    [
        ({"densify": "classic"}, 22),
        ({"densify": "classic", "preset": "full", "batch_size": 3}, 20),
        ({"densify": "mcmc"}, 20),
        ({"densify": "none", "sh_degree": 0, "seed_points": 0}, 20),
    ],
)
def test_each_recipe_learns_the_scene_within_the_cap(scene, tmp_path, keys, floor):
    counts = []
    keys |= {"steps": 1000, "checkpoint_every": 1000}
    folder = trained(scene, tmp_path, report=lambda p: counts.append(p.counts["splats"]), **keys)
    assert scored(scene, folder) > floor
    assert len(read_ply(folder.splats).means) == counts[-1]
    assert max(counts) <= 1500
    assert (set(counts) == {600}) if keys["densify"] == "none" else counts[-1] > 1000


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"densify": "mcmc"},
        {"batch_size": 7, "exposure": True, "refine_cameras": True, "antialiased": True},
    ],
)
@pytest.mark.parametrize("which", ["scene", "alpha_scene"])
def test_resuming_gives_the_same_bytes_on_any_number_of_threads(request, tmp_path, which, keys):
    scene = request.getfixturevalue(which)
    whole = trained(scene, tmp_path / "whole", **keys)
    crashed(scene, tmp_path / "broken", after=50, **keys)
    crashed(scene, tmp_path / "broken", after=140, **keys)
    resumed = trained(scene, tmp_path / "broken", threads=1, **keys, checkpoint_every=77)
    assert record(whole)["resumed_from"] is None
    assert record(resumed)["resumed_from"] in (135, 140)
    assert resumed.splats.read_bytes() == whole.splats.read_bytes()


def test_a_damaged_checkpoint_costs_one_interval(scene, tmp_path):
    folder = trained(scene, tmp_path)
    model, newest = folder.splats.read_bytes(), max(folder.checkpoints.iterdir())
    newest.write_bytes(newest.read_bytes()[:-50])
    assert record(trained(scene, tmp_path))["resumed_from"] == 180
    assert folder.splats.read_bytes() == model


def test_other_settings_or_data_start_afresh(scene, tmp_path):
    model = trained(scene, tmp_path / "run").splats.read_bytes()
    assert not retrains(scene, tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    reseeded = trained(scene, tmp_path / "run", seed=1)
    assert record(reseeded)["resumed_from"] is None
    assert reseeded.splats.read_bytes() != model
    smaller = imported(colmap_capture(tmp_path / "capture"), tmp_path / "scene", max_size=40)
    assert record(trained(smaller, tmp_path / "copy"))["resumed_from"] is None


def test_held_out_pixels_never_reach_the_model(scene, tmp_path):
    capture = colmap_capture(tmp_path / "capture")
    shutil.copy(capture / "images/0003.png", capture / "images/0008.png")
    other = imported(capture, tmp_path / "scene")
    models = [trained(s, tmp_path / name).splats for name, s in (("a", scene), ("b", other))]
    assert models[0].read_bytes() == models[1].read_bytes()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("harmonics", r"loss became nan at step 53, on images/00\d\d\.png"),
        ("means", "no longer finite after step 90"),  # such a splat is not drawn
    ],
)
def test_a_breakdown_is_diagnosed_and_spares_the_last_state(
    scene, tmp_path, monkeypatch, part, message
):
    update = SplatStep.update

    def poisoned(trainer, steps, views):
        if steps.stop == 53:
            getattr(trainer.splats, part)[::2] = torch.nan
        return update(trainer, steps, views)

    with monkeypatch.context() as patch, pytest.raises(TrainingError) as error:  # noqa: PT012
        patch.setattr(SplatStep, "update", poisoned)
        trained(scene, tmp_path, densify="none")
    assert error.match(rf"{message}.*the {part} of \d+ splats.*good state is .*step-0+45\.")
    assert not RunFolder(tmp_path).splats.exists()
    assert record(trained(scene, tmp_path, densify="none"))["resumed_from"] == 45


def test_the_record_accounts_for_the_time(scene, tmp_path, monkeypatch):
    """By a clock that stands still, but for a second each report and a minute each checkpoint."""
    from nerfcore.kernels import timing
    from nerfcore.parallel.checkpoints import RankCheckpoints

    clock, reported, save = [0.0], [], RankCheckpoints.save

    def report(progress):
        clock[0] += 1
        reported.append(progress.step)
        if len(reported) == 7:  # at step 65: what follows the checkpoint at 45 is lost
            raise InterruptedError

    def slow_save(*given):
        clock[0] += 60
        save(*given)

    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    monkeypatch.setattr(RankCheckpoints, "save", slow_save)
    with pytest.raises(InterruptedError):
        trained(scene, tmp_path, report=report, steps=100)
    clock[0] += 10_000  # between the two attempts
    training = record(trained(scene, tmp_path, report=report, steps=100))

    assert reported == [10, 20, 30, 40, 45, 55, 65, 55, 65, 75, 85, 90, 100]
    # Eleven reports count, and the checkpoints at 90 and 100: the one at 45 cannot hold its own.
    spent = {phase: seconds for phase, seconds in training["phases"].items() if seconds}
    assert spent == {"progress": 11, "checkpoint": 120}
    assert training["seconds"] == 131
    assert training["curve"][-1]["seconds"] == 70
    assert training["ranks"][0]["compute"] == 0
    assert {"input", "rasterize", "optimizer"} <= training["phases"].keys()
    assert (training["steps"], training["backend"], training["world_size"]) == (100, "cpu", 1)
    assert training["peak_memory_bytes"] > 50e6
