"""Segments as jobs of the DAG."""

import csv

import pytest

from nerfcore.config.folders import StudyFolder

from support.captures import colmap_capture
from support.commands import the_error
from support.training import record, small
from support.workflow import jobs, snakemake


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
