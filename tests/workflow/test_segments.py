"""Segments as jobs of the DAG."""

import csv
import shutil

import pytest

from nerfcore.config.folders import StudyFolder

from support.captures import colmap_capture
from support.commands import the_error
from support.training import record, small
from support.workflow import NOTHING, jobs, snakemake


@pytest.mark.slow
def test_a_failed_segment_reruns_alone(tmp_path):
    colmap_capture(tmp_path / "capture")
    tiled = {"strategy": "segments", "segments": 2, "steps": 20}
    runs = {"wide": small(**tiled, ranks_per_node=2), "field": small(**tiled, model="hashgrid")}
    config = {"scenes": {"s": {"path": "capture"}}, "runs": runs}
    study = StudyFolder(tmp_path / "results")
    obstacle = study.run("s", "field").segment(1).checkpoints
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    assert "cannot be written" in the_error(snakemake(tmp_path, config, "tables", expect=1))
    assert [part["world_size"] for part in record(study.run("s", "wide"))["segments"]] == [2, 2]

    obstacle.unlink()
    assert jobs(snakemake(tmp_path, config, "tables")) == {
        ("train_field_segment", "s", "field, segment=1"),
        ("fuse_field", "s", "field"),
        ("evaluate", "s", "field"),
        ("tables",),
    }
    with study.table_files["csv"].open() as file:
        assert [row["run"] for row in csv.DictReader(file)] == ["wide", "field"]
    runs["wide"]["steps"] = 30
    planned = {job[0] for job in jobs(snakemake(tmp_path, config, "-n"))}
    assert planned == {"train_segment", "fuse", "evaluate", "tables"}


@pytest.mark.slow
def test_a_fused_model_outlives_its_segments_until_training_is_forced(tmp_path):
    colmap_capture(tmp_path / "capture")
    runs = {
        "tiled": small(strategy="segments", segments=2, steps=20),
        "field": small(model="voxels", steps=4),
    }
    config = {"scenes": {"s": {"path": "capture"}}, "runs": runs, "lpips": []}
    study = StudyFolder(tmp_path / "results")
    folders = [study.run("s", name) for name in runs]
    snakemake(tmp_path, config, "tables")
    before = list(map(record, folders))
    shutil.rmtree(folders[0].root / "segments")
    study.scene("s").manifest.unlink()
    assert ("cache", "s") in jobs(snakemake(tmp_path, config, "tables"))
    assert list(map(record, folders)) == before
    assert NOTHING in snakemake(tmp_path, config, "tables")

    snakemake(tmp_path, config, "tables", "--forcerun", "train")
    for old, new in zip(before, map(record, folders), strict=True):
        assert new["seconds"] != old["seconds"]
        assert new["model_sha256"] == old["model_sha256"]
    assert NOTHING in snakemake(tmp_path, config, "tables")
