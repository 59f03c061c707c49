"""Segments as jobs of the DAG."""

import csv
import json
import shutil

import pytest

from nerfcore.config.folders import StudyFolder

from support.captures import colmap_capture, save, shots, true_model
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
    assert planned == {"coarse", "train_segment", "fuse", "evaluate", "tables"}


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


@pytest.mark.slow
def test_segments_size_themselves_and_give_levels_of_detail(tmp_path):
    capture = colmap_capture(tmp_path / "capture", true_model(views=48))
    for number, (_, pixels) in enumerate(shots(48)):
        save(pixels, capture / f"images/{number:04d}.png")
    tiled = small(strategy="segments", segments="auto", steps=20, exposure=True)
    tiled |= {"max_gaussians": "auto", "segment_memory_mb": 100, "products": ["lod"]}
    config = {"scenes": {"s": {"path": "capture"}}, "runs": {"tiled": tiled}, "lpips": []}
    folder, target = StudyFolder(tmp_path / "results").run("s", "tiled"), "results/runs/s/tiled"
    snakemake(tmp_path, config, f"{target}/products/lod/lod-meta.json")
    assert record(folder)["settings"]["segments"] == len(record(folder)["segments"]) == 2
    assert json.loads(folder.lod.read_text())["lodLevels"] == 4

    next(folder.lod.parent.glob("1_0/*.webp")).unlink()
    assert {job[0] for job in jobs(snakemake(tmp_path, config, "-n"))} == {
        *("lod", "evaluate", "tables")
    }
    tiled["products"] = []
    assert {job[0] for job in jobs(snakemake(tmp_path, config, "-n"))} == {"evaluate", "tables"}
    tiled["segment_memory_mb"] = 100_000
    planned = {job for job in jobs(snakemake(tmp_path, config, "-n")) if job[0] == "train_segment"}
    assert planned == {("train_segment", "s", "tiled, segment=0")}
