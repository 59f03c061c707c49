"""A large scene's stages, split among jobs."""

import json

import pytest

from nerfcore.cache.reader import Cache
from nerfcore.capture.caching import build_cache
from nerfcore.config.folders import StudyFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.formats.colmap import posed_images, read_model

from support.captures import distances_after_alignment, save, shots
from support.commands import REPOSITORY, the_error
from support.formats import transforms
from support.workflow import jobs, snakemake


def run_with_a_failing_part(folder, config, target, part):
    obstacle = folder / "results/scenes/s/.locks" / part
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    assert "cannot be written" in the_error(snakemake(folder, config, target, expect=1))
    obstacle.unlink()


@pytest.mark.slow
def test_a_failure_costs_one_part_and_the_parts_make_the_same_cache(tmp_path):
    capture = transforms(tmp_path / "capture", shots(20, 192))
    config = {"scenes": {"s": {"path": "capture", "photos_per_job": 10}}, "runs": {"a": {}}}
    scene = StudyFolder(tmp_path / "results").scene("s")
    target = "results/scenes/s/cache/manifest.json"
    run_with_a_failing_part(tmp_path, config, target, "matches-2-of-2")
    assert jobs(snakemake(tmp_path, config, target)) == {
        ("matches_part", "s, part=2-of-2"),
        ("matches", "s"),
        ("import_poses", "s"),
        ("cache_part", "s, part=1-of-2"),
        ("cache_part", "s, part=2-of-2"),
        ("cache", "s"),
    }
    assert not list(scene.root.glob("parts/*"))
    config["scenes"]["s"]["photos_per_job"] = 7
    assert "Nothing to be done" in snakemake(tmp_path, config, target, "-n")

    gathered = Cache(scene)
    assert len(gathered.points) > 300
    assert [gathered.read(view).name for view in range(20)] == gathered.names
    build_cache(capture, scene, SceneSettings(), threads=2)
    assert Cache(scene).digest == gathered.digest


@pytest.mark.slow
def test_a_part_of_the_poses_that_fails_is_mapped_again_alone(tmp_path):
    views = shots(24, 240)
    for number, (_, pixels) in enumerate(views):
        save(pixels, tmp_path / f"capture/{number:02}.png")
    config = {"scenes": {"s": {"path": "capture", "photos_per_part": 12}}, "runs": {"a": {}}}
    scene = StudyFolder(tmp_path / "results").scene("s")
    target = "results/scenes/s/poses.json"
    run_with_a_failing_part(tmp_path, config, target, "map-2-of-2")
    assert jobs(snakemake(tmp_path, config, target)) == {
        ("map_part", "s, part=2-of-2"),
        ("map", "s"),
    }
    poses = json.loads(scene.poses.read_text())
    assert (poses["posed"], len(poses["parts"]), poses["faults"]) == (24, 2, [])
    centers = [image.projection_center() for image in posed_images(read_model(scene.sparse))]
    true = [-camera.rotation.T @ camera.translation for camera, _ in views]
    assert distances_after_alignment(centers, true).max() < 0.05  # 3.5 from the scene's middle

    assert not list(scene.root.glob("parts/*"))
    scene.cut.unlink()
    assert "Nothing to be done" in snakemake(tmp_path, config, target, "-n")
    config["scenes"]["s"]["photos_per_part"] = 8
    on_a_cluster = snakemake(
        tmp_path, config, target, "-n", "--profile", REPOSITORY / "profiles/slurm"
    )
    assert sorted(job[0] for job in jobs(on_a_cluster)) == ["map", *["map_part"] * 3]
    assert "    rule cut:" in on_a_cluster  # in a group
