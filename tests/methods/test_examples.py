"""The examples, copied out of the project and run through Snakemake as a stranger would."""

import csv
import json
import shutil
import signal
import subprocess

import pytest

from nerfcore.config.folders import StudyFolder

from support.captures import colmap_capture
from support.commands import NERFCORE, REPOSITORY, run, the_error, wait_for
from support.workflow import jobs, snakemake

FIELD = {"target_samples": 2048, "grid_resolution": 16, "march_steps": 64}
RUNS = {
    "huber_splats": {"steps": 200, "max_gaussians": 1500, "huber_weight": 0.3},
    "triplane": FIELD | {"steps": 200, "plane_resolutions": [16, 48]},
    "feature_splats": {"steps": 200, "channels": 7},
}
CONFIG = {
    "plugins": [f"my methods/{name}.py" for name in RUNS],
    "lpips": [],
    "scenes": {"s": {"path": "capture"}},
    "runs": {
        name: {"model": name, "preset": "quick", "checkpoint_every": 20, **keys}
        for name, keys in RUNS.items()
    },
}


@pytest.mark.slow
def test_each_trains_resumes_reaches_the_table_and_follows_its_source(tmp_path):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "my methods")
    colmap_capture(tmp_path / "capture")
    study = StudyFolder(tmp_path / "results")
    snakemake(tmp_path, CONFIG, "tables", "--cores=2")
    rows = list(csv.DictReader(study.table_files["csv"].read_text().splitlines()))
    assert [row["run"] for row in rows] == list(RUNS)
    assert min(float(row["psnr"]) for row in rows) > 17
    whole = {name: study.run("s", name).saved_model().read_bytes() for name in RUNS}

    for name, plugin in zip(RUNS, CONFIG["plugins"], strict=True):
        folder = study.run("s", name)
        shutil.rmtree(folder.root)
        flags = [f"--set={key}={value}" for key, value in CONFIG["runs"][name].items()]
        command = [*NERFCORE, "train", study.scene("s").root, folder.root, "--plugin", plugin]
        process = subprocess.Popen([*command, *flags, "--threads=2"], cwd=tmp_path)
        wait_for(lambda folder=folder: any(folder.checkpoints.glob("step-*")), process)
        process.send_signal(signal.SIGUSR1)
        assert process.wait() == 75
    snakemake(tmp_path, CONFIG, "tables", "--cores=2")
    for name in RUNS:
        folder = study.run("s", name)
        record = json.loads(folder.training.read_text())
        assert 0 < record["resumed_from"] < 200
        assert record["provenance"]["plugin"]["file"].endswith(f"{name}.py")
        assert folder.saved_model().read_bytes() == whole[name]

    render = [*NERFCORE, "export", study.run("s", "feature_splats").root, "--points", "-o", "p.ply"]
    assert "--plugin" in the_error(run(render, expect=2, cwd=tmp_path))
    run([*render, "--plugin", CONFIG["plugins"][2]], cwd=tmp_path)

    source = tmp_path / CONFIG["plugins"][0]
    source.write_text(source.read_text().replace("len(splats) // 2", "len(splats) // 4"))
    done = jobs(snakemake(tmp_path, CONFIG, "tables", "--cores=2"))
    assert done == {("train", "s", "huber_splats"), ("evaluate", "s", "huber_splats"), ("tables",)}
    assert json.loads(study.run("s", "huber_splats").training.read_text())["resumed_from"] is None
