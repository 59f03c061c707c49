"""`auto` keys, and checkpoints by the clock."""

import logging
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfcore.config.budget import Coverage, auto_keys
from nerfcore.config.folders import RunFolder
from nerfcore.errors import InputError
from nerfcore.formats import checkpoints
from nerfcore.geometry.bounds import scene_bounds
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.coverage import measure_coverage
from nerfcore.geometry.region import Region
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.budget import splat_bytes
from nerfcore.train import budget as settling
from nerfcore.train import loop
from nerfcore.train.stage import train

from support.training import Crash, crashed, record, segmented, trained

AUTO = {"max_gaussians": "auto", "steps": 60}
coverages = st.builds(
    lambda views, side, overlap, points: Coverage(
        views, side, views * side**2, views * side**2 // min(views, overlap), points
    ),
    *(st.integers(*ends) for ends in ((2, 10_000), (16, 8000), (1, 200), (0, 10**7))),
)


def over_flat_ground(spacing):
    """6 x 6 cameras that look straight down, each on a unit square."""
    places = [(spacing * x, spacing * y) for x in range(6) for y in range(6)]
    fov = np.degrees(2 * np.arctan(0.5))
    cameras = [Camera.looking_at((*p, 1), (*p, 0), (0, 1, 0), (100, 100), fov) for p in places]
    points = np.random.default_rng(0).uniform(-0.5, 5 * spacing + 0.5, (150_000, 3)) * (1, 1, 0)
    return measure_coverage(cameras, points, scene_bounds(cameras, points), False, Region())


@pytest.mark.parametrize("spacing", [0, 0.25, 0.5, 1])
def test_distinct_pixels_are_the_area_that_is_covered(spacing):
    coverage = over_flat_ground(spacing)
    assert coverage.pixels == 36 * 100**2
    assert coverage.distinct_pixels == pytest.approx((5 * spacing + 1) ** 2 * 100**2, rel=0.2)


@given(
    coverage=coverages,
    preset=st.sampled_from(["quick", "full"]),
    model=st.sampled_from(["splat", "hashgrid", "voxels", "mlp", "dynamic"]),
)
def test_a_budget_is_a_valid_run_and_never_shrinks_for_a_larger_capture(coverage, preset, model):
    keys = {"preset": preset, "model": model}
    run = parse_run(keys, "")
    numbers = run.budget(coverage)
    assert "steps" in numbers
    assert not auto_keys(parse_run(keys | numbers, ""))
    larger = replace(
        coverage, pixels=4 * coverage.pixels, distinct_pixels=4 * coverage.distinct_pixels
    )
    assert run.budget(larger)["steps"] >= numbers["steps"]
    if model == "splat":
        assert run.budget(larger)["max_gaussians"] >= numbers["max_gaussians"] >= coverage.points


@given(coverage=coverages, megabytes=st.integers(10, 10**5))
def test_splats_fit_the_memory_unless_their_number_is_given(coverage, megabytes):
    run = parse_run({}, "")
    assert (
        run.budget(coverage, megabytes << 20)["max_gaussians"] * splat_bytes(run) <= megabytes << 20
    )
    given = parse_run({"max_gaussians": 1e8, "steps": 7}, "")
    assert not {"max_gaussians", "steps"} & given.budget(coverage, megabytes << 20).keys()


def test_auto_is_a_word_and_no_number():
    assert parse_run({"preset": "paper", "steps": " Auto"}, "").identity() == {"steps": "auto"}
    for keys in ({"steps": -1}, {"steps": "automatic"}, {"batch_size": "auto"}):
        with pytest.raises(InputError, match="cannot be"):
            parse_run(keys, "")


def test_a_run_says_its_budget_and_keeps_it_when_resumed(scene, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    with monkeypatch.context() as patch:
        patch.setattr(settling, "_model_memory", lambda *_: 2 << 20)
        whole = trained(scene, tmp_path / "whole", **AUTO)
        crashed(scene, tmp_path / "run", after=45, **AUTO)
    assert "budget: steps 60 (given), max_gaussians 2,000" in caplog.text
    assert "the memory holds 2,000" in caplog.text

    resumed = trained(scene, tmp_path / "run", **AUTO)
    assert record(resumed)["resumed_from"] == 45
    assert record(resumed)["settings"]["max_gaussians"] == 2000
    assert resumed.splats.read_bytes() == whole.splats.read_bytes()
    other = trained(scene, tmp_path / "run", **AUTO | {"steps": 2})
    assert record(other)["settings"]["max_gaussians"] > 2000


def test_a_finished_run_that_is_trained_again_is_sized_again(scene, tmp_path, monkeypatch):
    keys = AUTO | {"steps": 2}
    with monkeypatch.context() as patch:
        patch.setattr(settling, "_model_memory", lambda *_: 0)
        with pytest.raises(InputError, match=r"the memory holds 0.*`cache_memory_mb`"):
            trained(scene, tmp_path, **keys)
        patch.setattr(settling, "_model_memory", lambda *_: 2 << 20)
        trained(scene, tmp_path, **keys)
    assert record(trained(scene, tmp_path, **keys))["settings"]["max_gaussians"] == 2000
    again = trained(scene, tmp_path, strategy="grendel", **keys)
    assert record(again)["settings"]["max_gaussians"] > 2000


def test_a_field_takes_its_shape_from_its_source(scene, tmp_path):
    source = trained(scene, tmp_path / "source", model="hashgrid", steps=1, sh_degree=2).field
    keys = {"model": "hashgrid", "preset": "paper", "steps": 1, "init_from": str(source)}
    keys |= {"hash_levels": 6, "grid_resolution": 16, "batch_size": 16}
    train(scene, folder := RunFolder(tmp_path / "run"), parse_run(keys, ""), 2)
    assert record(folder)["settings"]["hash_log2_size"] == 13
    assert record(folder)["settings"]["sh_degree"] == 2


@pytest.mark.parametrize(("spacing", "degree"), [(0, 3), (0.5, 1)])
def test_colour_varies_less_with_direction_where_few_views_share_a_surface(spacing, degree):
    keys = {"model": "hashgrid", "hash_log2_size": 8}
    run = parse_run(keys | parse_run(keys, "").budget(over_flat_ground(spacing)), "")
    assert len(run.make_field().encode_directions(torch.eye(3))) == (degree + 1) ** 2


def test_points_are_thinned_only_by_a_given_cap_and_never_silently(scene, tmp_path, caplog):
    source = trained(scene, tmp_path / "source", steps=1, max_gaussians=500).splats
    assert "the scene's 600 points are thinned to `max_gaussians`, 500" in caplog.text
    trained(scene, tmp_path / "cut", steps=1, max_gaussians=100, init_from=str(source))
    assert f"the 500 splats of {source} are thinned" in caplog.text
    assert parse_run({}, "").start_size(source) == 500
    many = Coverage(10, 100, 1000, 1000, 0, start=7_654_321)
    assert parse_run({}, "").budget(many)["max_gaussians"] == 7_654_321


def test_each_segment_finds_its_own_budget(scene, tmp_path):
    folder, _ = segmented(scene, tmp_path, segments=2, max_gaussians="auto", steps=5)
    fused = record(folder)
    assert fused["settings"]["max_gaussians"] == max(
        part["budget"]["numbers"]["max_gaussians"] for part in fused["segments"]
    )


def test_checkpoints_by_the_clock_hold_the_step_that_they_name(scene, tmp_path, monkeypatch):
    keys = {"checkpoint_every": "auto", "steps": 120}
    whole = trained(scene, tmp_path / "whole", **keys)
    assert [path.name for path in whole.checkpoints.iterdir()] == ["step-000000120.safetensors"]

    write, release = checkpoints.write_tensors, threading.Event()

    def held_up(*arguments):
        assert release.wait(60), "training waited for its checkpoint"
        return write(*arguments)

    def crash(progress):
        if progress.step >= 50:
            release.set()
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoints, "write_tensors", held_up)
        with pytest.raises(Crash):
            trained(scene, tmp_path / "run", report=crash, **keys)
    resumed = trained(scene, tmp_path / "run", **keys)
    assert record(resumed)["resumed_from"] == 10
    assert resumed.splats.read_bytes() == whole.splats.read_bytes()
