"""The coarse stage, and how many segments a site gets."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open

from nerfcore.cache.reader import Cache
from nerfcore.cli.unless_fresh import keep_if_fresh
from nerfcore.config.budget import Coverage
from nerfcore.config.folders import COARSE, RunFolder
from nerfcore.errors import InputError
from nerfcore.formats.ply import read_ply
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.files import splats_from
from nerfcore.methods.splat.method import SplatMethod
from nerfcore.methods.splat.start import shared_among_cells
from nerfcore.segments.fuse import fuse
from nerfcore.segments.partition import partition
from nerfcore.segments.plan import Plan
from nerfcore.segments.segment import SegmentCache
from nerfcore.segments.site import SiteRegion
from nerfcore.store.results import TRAINING
from nerfcore.train.stage import train

from support.commands import NERFCORE, run, the_error
from support.training import Crash, record, scored, segmented

KEYS = {"segments": 2, "steps": 100, "coarse_steps": 200, "checkpoint_every": 30}


@pytest.fixture(scope="module")
def corrected(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corrected")
    return segmented(scene, folder, **KEYS, exposure=True, refine_cameras=True)


def copied(made, folder):
    return RunFolder(shutil.copytree(made[0].root, folder / "run")), made[1]


def rows(splats):
    return {row.tobytes() for row in splats.records()}


@pytest.mark.parametrize("densify", ["error", "classic", "mcmc", "own"])
def test_what_shows_in_several_cells_is_the_same_in_all_and_fused_once(
    scene, tmp_path, monkeypatch, densify
):
    def replace_the_faint(run, this):
        faint = (this.splats.opacity_logits < -2).nonzero()[:, 0]
        this.prune(faint)
        this.clone(this.gradient.argsort(descending=True)[: len(faint) + this.room // 9])

    if densify == "own":
        monkeypatch.setattr(SplatMethod, "grow_and_prune", replace_the_faint)
        monkeypatch.setattr(SplatMethod, "overrides", staticmethod("grow_and_prune".__eq__))
    keys = KEYS | {"densify": densify.replace("own", "classic"), "segment_overlap": 0}
    folder, settings = segmented(scene, tmp_path, **keys)
    assert all(job["counts"]["splats"] <= 1500 for job in record(folder)["segments"])
    coarse, cache = read_ply(folder.coarse.splats), SegmentCache(scene, folder, settings, 0)
    is_shared = shared_among_cells(cache, splats_from(coarse, torch.device("cpu"))).numpy()
    assert 10 < is_shared.sum() < len(is_shared) / 2
    for model in (folder.segment(0), folder.segment(1), folder):
        splats = read_ply(model.splats)
        distances = abs(splats.means[:, None] - coarse.means[is_shared]).max(axis=2)
        assert ((distances < 1e-6).sum(axis=0) == 1).all()
        found = splats.take(distances.argmin(axis=0))
        for ours, theirs in zip(vars(found).values(), vars(coarse).values(), strict=True):
            np.testing.assert_allclose(ours, theirs[is_shared], atol=1e-6)
    assert not rows(coarse.take(~is_shared)) <= rows(splats)


def test_the_cells_improve_on_it(scene, corrected):
    assert scored(scene, corrected[0]) > scored(scene, corrected[0].coarse)


def test_every_cell_corrects_a_photo_as_the_coarse_stage_did(scene, corrected):
    folder, settings = corrected
    learnt = record(folder.coarse)["corrections"]
    assert np.abs(list(learnt.values())).max(axis=0).min() > 0
    for number in range(2):
        cache = SegmentCache(scene, folder, settings, number)
        with safe_open(max(folder.segment(number).checkpoints.glob("*.safetensors")), "np") as file:
            values = json.loads(file.metadata()["nerfcore"])["record"]["corrections"][0]
        assert values == [learnt[cache.names[view]] for view in cache.training]
    fused = record(folder)
    jobs = [fused["coarse"], *fused["segments"]]
    assert fused["seconds"] == pytest.approx(sum(job["seconds"] for job in jobs))
    assert [job["steps"] for job in jobs] == [200, 100, 100]


def test_an_interrupted_cell_gives_the_same_model(scene, corrected, tmp_path):
    folder, settings = copied(corrected, tmp_path)
    shutil.rmtree(folder.segment(1).root)

    def crash(progress):
        if progress.step > 70:
            raise Crash

    with pytest.raises(Crash):
        train(scene, folder, settings, 2, crash, segment=1)
    train(scene, folder, settings, 2, segment=1)
    assert record(folder.segment(1))["resumed_from"] == 60
    assert folder.segment(1).splats.read_bytes() == corrected[0].segment(1).splats.read_bytes()


def test_cells_of_another_coarse_model_are_not_fused(scene, corrected, tmp_path):
    folder, settings = copied(corrected, tmp_path)
    own = TRAINING.read(folder.segment(1).training)
    own["segment"]["coarse"] = "0" * 64
    TRAINING.write(folder.segment(1).training, {k: v for k, v in own.items() if k != "checksum"})
    with pytest.raises(InputError, match="segment 1 is stale: it started from another coarse"):
        fuse(scene, folder, settings)
    shutil.copy(folder.splats, folder.coarse.splats)
    with pytest.raises(InputError, match="the coarse model is stale: the file"):
        train(scene, folder, settings, 2, segment=0)
    train(scene, folder, settings, 2, segment=COARSE)
    train(scene, folder, settings, 2, segment=0)


@pytest.mark.slow
def test_by_hand_it_may_be_left_out_unless_the_keys_need_it(tiny_scene, tmp_path):
    given = [tiny_scene.root, tmp_path, "--set=segments=2", "--set=steps=3", "--set=preset=quick"]
    run([*NERFCORE, "partition", *given])
    assert "`coarse_steps: 0`" in run([*NERFCORE, "train", *given, "--segment=0"])
    refusal = run([*NERFCORE, "train", *given, "--segment=0", "--set=exposure=true"], expect=2)
    assert "`nerfcore coarse`" in the_error(refusal)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"exposure": True, "coarse_steps": 0}, "would correct the photos its own way"),
        ({"segment_memory_mb": 9000}, "needs `segments: auto`"),
        ({"model": "hashgrid", "products": "lod"}, "is made from splats"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        parse_run({"strategy": "segments"} | keys, "test")


def test_a_fields_coarse_stage_needs_no_more_memory_than_a_segment():
    voxels = parse_run({"strategy": "segments", "model": "voxels", "coarse_steps": "auto"}, "test")
    sized = voxels.sized(Coverage.guessed(100, 800))
    assert sized.as_coarse(4, 100).memory_bytes() == sized.memory_bytes()


def test_a_fused_model_is_stale_once_auto_cuts_another_number(tiny_scene, tmp_path):
    folder, auto = segmented(tiny_scene, tmp_path, segments="auto", steps=3)
    larger = auto.model_copy(update={"segment_memory_mb": 9000})
    assert keep_if_fresh(tiny_scene, folder, larger, None)
    partition(tiny_scene, folder, auto, 2)
    assert not keep_if_fresh(tiny_scene, folder, auto, None)
    with pytest.raises(InputError, match="--cells: goes with"):
        partition(tiny_scene, folder, auto.model_copy(update={"segments": 3}), 2)


@pytest.mark.parametrize("preset", ["quick", "full"])
def test_auto_takes_the_fewest_cells_whose_jobs_fit(preset, caplog):
    auto = parse_run({"strategy": "segments", "segments": "auto", "preset": preset}, "test")
    counts = []
    for views, megabytes in ((100, 32_000), (5000, 32_000), (5000, 8000), (50_000, 8000)):
        coverage = Coverage.guessed(views, 1600)
        counts.append(count := auto.segments_needed(coverage, megabytes << 20))

        def job_mb(cells, coverage=coverage):
            return (
                auto.model_copy(update={"segments": cells}).estimate(coverage, False).training_mb()
            )

        assert job_mb(count) <= megabytes
        assert count == 1 or job_mb(count - 1) > megabytes
    assert 1 == counts[0] < counts[1] < counts[2] < counts[3]
    assert not caplog.text
    assert auto.segments_needed(Coverage.guessed(5000, 1600), 1000 << 20) == 250
    assert "stops at 250 cells" in caplog.text


def test_on_a_survey_splats_stay_near_the_ground(scene, corrected):
    cache = Cache(scene)
    plan = Plan.read(corrected[0].partition, cache)
    assert plan.from_above
    ground, depth = plan.ground, cache.bounds.depth
    heights = np.array([0.2, 0, -0.5, -300, 30])
    before = ground.origin + depth * heights[:, None] * ground.axes[2] + ground.axes[0]
    means = torch.tensor(before)
    assert SiteRegion(cache, plan, point_based=True).confine(means)
    np.testing.assert_array_equal(means[:3], before[:3])
    np.testing.assert_allclose(ground.places(means.numpy()), [[1, 0]] * 5, atol=1e-9)
    points = ground.heights(cache.points) / depth
    limits = points.min() - 5, points.max() + 0.25
    np.testing.assert_allclose(ground.heights(means[3:].numpy()) / depth, limits, atol=0.02)
