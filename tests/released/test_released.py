"""What commit 5d43eb2 stored, and what was written against it. make.py makes the files."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

import nerfcore
from nerfcore.config.folders import StudyFolder
from nerfcore.config.publishing import Publishing
from nerfcore.config.scene import Scene
from nerfcore.errors import InputError
from nerfcore.methods.registry import known_methods, parse_run
from nerfcore.publish.tables import write_tables
from nerfcore.study.config import parse_study
from nerfcore.study.plan import Plan
from nerfcore.study.stages import Stages

from support.commands import NERFCORE, run
from support.small_study import copy_without_times, zero_a_block
from support.training import record
from support.workflow import NOTHING, jobs, snakemake

HERE = Path(__file__).parent
HALF_TRAINED = {"half-quick": 20, "half-full": 20, "half-field": 10}


@pytest.fixture
def study(tmp_path):
    """With one run finished and three half trained."""
    return unpacked("5d43eb2", tmp_path)


@pytest.fixture
def finished(tmp_path):
    """Of imported and estimated poses, both families, a fused model and a warm start."""
    return unpacked("5d43eb2-finished", tmp_path)


def unpacked(name, folder):
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return StudyFolder(folder / "results"), yaml.safe_load((folder / "my.yaml").read_text())


def test_no_released_default_has_changed():
    """A record that lacks a key means its default, and so does a checkpoint."""
    kinds = {"scene": Scene, "publishing": Publishing, **known_methods()}
    for file in HERE.glob("*-defaults.json"):
        for name, released in json.loads(file.read_text()).items():
            now = kinds[name].model_construct().model_dump(mode="json")
            assert {key: now[key] for key in released} == released, name


def test_a_finished_study_is_not_redone_even_without_its_times(finished, tmp_path):
    output, config = finished
    copy_without_times(output.root)
    copy_without_times(tmp_path / "photos")
    assert NOTHING in snakemake(tmp_path, config)


@pytest.mark.slow
def test_its_tables_outlive_a_repair(finished, tmp_path):
    output, config = finished
    zero_a_block(output.scene("scene").cache / "index.h5")
    assert jobs(snakemake(tmp_path, config)) == {("repair", "scene")}
    assert NOTHING in snakemake(tmp_path, config)


def test_its_records_still_show_what_is_stale(finished, tmp_path, monkeypatch):
    def due():
        stages = Stages(Plan(parse_study(config, ""))).in_order()
        return {(stage.name, *stage.subject) for stage in stages if stage.is_due and stage.reason}

    output, config = finished
    monkeypatch.chdir(tmp_path)
    assert not due()
    config["runs"]["tiled"]["seed"] = 1
    zero_a_block(tmp_path / "photos/0001.jpg")
    zero_a_block(output.scene("scene").cache / "index.h5")
    zero_a_block(output.run("scene", "field").field)
    shutil.rmtree(output.run("scene", "later").truth)
    assert due() == {
        *((name, "scene", "tiled") for name in ("train-0", "train-1", "fuse")),
        *[("ingest", "photos"), ("repair", "scene")],
        *[("train", "scene", "field"), ("evaluate", "scene", "later")],
    }
    write_tables(output, [])
    assert output.table_files["csv"].read_text().count(",done") == 4


@pytest.mark.slow
def test_a_program_written_against_it_works(finished, tmp_path):
    run([sys.executable, HERE / "program.py"], cwd=tmp_path)
    assert (tmp_path / "tiled.spz").is_file()
    assert jobs(snakemake(tmp_path, finished[1], "-n")) == {("tables",)}


def test_the_first_editions_presets_are_the_releases():
    for name, keys in json.loads((HERE / "5d43eb2-presets.json").read_text()).items():
        preset, model = name.split()
        assert parse_run({"preset": preset, "model": model}, "", edition=1).changed() == keys


@pytest.mark.parametrize("model", ["splat", "hashgrid", "voxels", "mlp", "dynamic"])
def test_paper_trains_the_same_model_in_every_edition(model):
    first, newest = (parse_run({"preset": "paper", "model": model}, "", e) for e in (1, 2))
    assert first.identity() == newest.identity()


@pytest.mark.slow
def test_an_upgrade_retrains_nothing(study, tmp_path):
    output, config = study
    whole = output.run("scene", "quick")
    before = {path: path.read_bytes() for path in (whole.splats, whole.training)}
    done = jobs(snakemake(tmp_path, config, "tables"))
    assert {job[-1] for job in done} == {*HALF_TRAINED, "tables"}
    assert before == {path: path.read_bytes() for path in before}
    for name, step in HALF_TRAINED.items():
        assert record(output.run("scene", name))["resumed_from"] == step
    assert nerfcore.load(whole.root)

    # A run that is added later has the same recipe as its neighbours in the table.
    config["runs"]["later"] = {"preset": "quick"}
    assert parse_study(config | {"output": str(output.root)}, "").runs["later"].steps == 3500
    planned = jobs(snakemake(tmp_path, config | {"edition": 2}, "-n"))
    assert {job[-1] for job in planned if "train" in job[0]} == set(config["runs"])


def test_a_stage_by_hand_goes_on_too_wherever_its_folder_lies(study, tmp_path):
    output, config = study
    moved = output.run("scene", "half-quick").root.rename(tmp_path / "moved")
    keys = [f"--set={key}={value}" for key, value in config["runs"]["half-quick"].items()]
    assert "resuming from step 20" in run(
        [*NERFCORE, "train", output.scene("scene").root, moved, *keys]
    )


def test_a_new_folder_takes_the_newest_edition_and_keeps_the_one_it_began_with(study, tmp_path):
    config = study[1] | {"output": str(tmp_path / "new")}
    assert parse_study(config, "").edition == 2
    snakemake(tmp_path, config | {"edition": 1}, f"{tmp_path}/new/scenes/scene/ingest.json")
    assert parse_study(config, "").edition == 1

    marker = StudyFolder(tmp_path / "new").edition
    marker.write_text(marker.read_text().replace('"edition": 1', '"edition": 99'))
    with pytest.raises(InputError, match=r"edition\.json: names edition 99.*Upgrade"):
        parse_study(config, "")
    with pytest.raises(InputError, match="`edition` cannot be 3"):
        parse_study(config | {"edition": 3}, "")
