"""A large scene's stages, split among jobs."""

import pytest

from nerfcore.cache.reader import Cache
from nerfcore.capture.caching import build_cache
from nerfcore.config.folders import StudyFolder
from nerfcore.config.scene import SceneSettings

from support.captures import shots
from support.commands import the_error
from support.formats import transforms
from support.workflow import jobs, snakemake


@pytest.mark.slow
def test_a_failure_costs_one_part_and_the_parts_make_the_same_cache(tmp_path):
    capture = transforms(tmp_path / "capture", shots(20, 192))
    config = {"scenes": {"s": {"path": "capture", "photos_per_job": 10}}, "runs": {"a": {}}}
    scene = StudyFolder(tmp_path / "results").scene("s")
    target = "results/scenes/s/cache/manifest.json"
    obstacle = scene.root / ".locks/matches-2-of-2"
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    assert "cannot be written" in the_error(snakemake(tmp_path, config, target, expect=1))
    obstacle.unlink()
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
