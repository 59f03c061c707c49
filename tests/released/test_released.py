"""A study's folder as commit 5d43eb2 left it, with one run finished and three half trained."""

import json
import tarfile
from pathlib import Path

import pytest
import yaml

import nerfcore
from nerfcore.config.folders import StudyFolder
from nerfcore.errors import InputError
from nerfcore.methods.registry import parse_run
from nerfcore.study.config import parse_study

from support.commands import NERFCORE, run
from support.training import record
from support.workflow import jobs, snakemake

HERE = Path(__file__).parent
HALF_TRAINED = {"half-quick": 20, "half-full": 20, "half-field": 10}


@pytest.fixture
def study(tmp_path):
    with tarfile.open(HERE / "5d43eb2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return StudyFolder(tmp_path / "results"), yaml.safe_load((tmp_path / "my.yaml").read_text())


def test_the_first_editions_presets_are_the_releases():
    for name, keys in json.loads((HERE / "5d43eb2.json").read_text()).items():
        preset, model = name.split()
        assert parse_run({"preset": preset, "model": model}, "", edition=1).changed() == keys


@pytest.mark.parametrize("model", ["splat", "hashgrid", "voxels", "mlp", "dynamic"])
def test_paper_trains_the_same_model_in_every_edition(model):
    first, newest = (parse_run({"preset": "paper", "model": model}, "", e) for e in (1, 2))
    assert first.identity() == newest.identity()


@pytest.mark.slow
def test_an_upgrade_retrains_nothing(study, tmp_path):
    output, config = study
    finished = output.run("scene", "quick")
    before = {path: path.read_bytes() for path in (finished.splats, finished.training)}
    done = jobs(snakemake(tmp_path, config, "tables"))
    assert {job[-1] for job in done} == {*HALF_TRAINED, "tables"}
    assert before == {path: path.read_bytes() for path in before}
    for name, step in HALF_TRAINED.items():
        assert record(output.run("scene", name))["resumed_from"] == step
    assert nerfcore.load(finished.root)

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
