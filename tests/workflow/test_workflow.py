"""The DAG, by running it."""

import copy
import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
import yaml

import nerfcore
from nerfcore.config.folders import StudyFolder
from nerfcore.store.locks import sole_writer
from nerfcore.store.records import file_digest

from support.captures import account, blender_capture, colmap_capture, save, shots
from support.commands import (
    NERFCORE,
    REPOSITORY,
    SNAKEMAKE,
    copied_installation,
    made_once,
    run,
    the_error,
    wait_for,
)
from support.training import small
from support.workflow import jobs, snakemake

ODD = 'it\'s {a}, "$cene"'
TINY = {"preset": "quick", "steps": 60, "max_gaussians": 500}
CONFIG = {
    "output": "out put",
    "scenes": {"photos": {"path": "photos", "max_size": 64}, ODD: {"path": "posed {1}"}},
    "runs": {"a": TINY, "b": TINY | {"densify": "mcmc", "scenes": [ODD]}},
}


def run_jobs(*pairs):
    return {(rule, *pair) for rule in ("train", "evaluate") for pair in pairs} | {("tables",)}


def changed(*path_and_value):
    *path, key, value = path_and_value
    config = place = copy.deepcopy(CONFIG)
    for step in path:
        place = place[step]
    place[key] = value
    return config


def rows(folder):
    with StudyFolder(folder / CONFIG["output"]).table_files["csv"].open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    def make(folder):
        for camera, pixels in shots(20, 192):
            save(pixels, folder / "photos" / camera.name, quality=95)
        colmap_capture(folder / "posed {1}")
        (folder / "output.txt").write_text(snakemake(folder, CONFIG))

    folder = made_once(tmp_path_factory, "study", make)
    return folder, (folder / "output.txt").read_text()


@pytest.fixture
def study(finished, tmp_path):
    """The finished study, moved elsewhere without Snakemake's own records."""
    return shutil.copytree(finished[0], tmp_path / "moved", ignore=lambda *_: [".snakemake"])


@pytest.mark.slow
def test_photos_and_poses_become_a_table(finished):
    folder, output = finished
    assert [(row["scene"], row["run"]) for row in rows(folder)] == [
        ("photos", "a"),
        (ODD, "a"),
        (ODD, "b"),
    ]
    assert all(float(row["psnr"]) > 12 for row in rows(folder) if row["run"] == "a")
    assert ("map", "photos") in jobs(output)
    assert ("import_poses", ODD) in jobs(output)
    study = StudyFolder(folder / "out put")
    assert set(account(study.scene("photos")).values()) == {("used", "")}
    assert (study.run("photos", "a").renders / "0008.png").is_file()
    assert "step 60/60" in study.log("train", ODD, "b").read_text()
    assert not list(study.root.rglob("*.partial"))


@pytest.mark.slow
def test_nothing_reruns_after_a_move_or_a_dry_run_of_other_settings(study):
    assert jobs(snakemake(study, changed("runs", "a", "seed", 1), "-n"))
    assert "Nothing to be done" in snakemake(study, CONFIG)


@pytest.mark.slow
def test_a_runs_setting_reruns_that_run_and_the_tables(study):
    before = rows(study)
    config = changed("runs", "b", "steps", 50)
    assert jobs(snakemake(study, config)) == run_jobs((ODD, "b"))
    assert rows(study)[:2] == before[:2]
    assert rows(study)[2]["steps"] == "50"
    assert "Nothing to be done" in snakemake(study, config)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            changed("scenes", "photos", "max_size", 48),
            {("cache", "photos")} | run_jobs(("photos", "a")),
        ),
        (changed("runs", "b", "scenes", [ODD, "photos"]), run_jobs(("photos", "b"))),
        (changed("runs", {"a": TINY}), {("tables",)}),
        (changed("runs", "a", "seed", 0), set()),
    ],
)
@pytest.mark.slow
def test_other_changes_rerun_only_what_they_touch(study, config, expected):
    assert jobs(snakemake(study, config, "-n")) == expected


@pytest.mark.parametrize("change", ["add", "remove"])
@pytest.mark.slow
def test_a_photo_more_or_less_reruns_its_scene(study, change):
    photo = study / "photos/0001.jpg"
    shutil.copy2(photo, photo.with_stem("old")) if change == "add" else photo.unlink()
    stages = {(rule, "photos") for rule in ("ingest", "features", "matches", "map", "cache")}
    assert jobs(snakemake(study, CONFIG, "-n")) == stages | run_jobs(("photos", "a"))


@pytest.mark.slow
def test_init_from_is_an_edge_and_fields_join_the_table(study):
    field = small(model="hashgrid", steps=30, scenes=[ODD])
    config = changed(
        "runs", CONFIG["runs"] | {"later": field | {"init_from": "first"}, "first": field}
    )
    planned = {
        (rule, ODD, run) for rule in ("train_field", "evaluate") for run in ("first", "later")
    }
    assert jobs(snakemake(study, config)) == planned | {("tables",)}
    scores = {row["run"]: float(row["psnr"]) for row in rows(study)}
    assert scores["later"] > scores["first"]
    config["runs"]["first"] = field | {"seed": 1}
    assert jobs(snakemake(study, config, "-n")) == planned | {("tables",)}


@pytest.mark.slow
def test_status_follows_the_config_and_a_moved_folder(study):
    assert "\n19 done" in run([*NERFCORE, "status", "out put"], cwd=study)
    (study / "my.yaml").write_text(yaml.safe_dump(changed("runs", "b", "seed", 1)))
    status = run([*NERFCORE, "status", "my.yaml"], cwd=study)
    assert re.search(
        'cene"/b +stale +train, evaluate, fly-through: `seed` changed from 0 to 1', status
    )
    assert re.search('cene"/a +done', status)


@pytest.mark.slow
def test_a_result_says_how_it_was_made(finished):
    output = StudyFolder(finished[0] / "out put")
    metrics = json.loads(output.run("photos", "a").metrics.read_text())
    made = metrics["provenance"]
    assert metrics["settings"]["max_gaussians"] == 500
    assert (made["scene"]["max_size"], made["scene"]["mapper"]) == (64, "auto")
    assert made["inputs"]["ingest.json"] == file_digest(output.scene("photos").ingest)
    assert made["packages"]["torch"] == torch.__version__
    assert made["code"]["version"] == nerfcore.__version__
    assert made["hardware"][0]["device"].startswith("cpu")


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), flags=re.M)
    assert count, f"{path} has no {pattern}"
    path.write_text(text)


@pytest.mark.slow
def test_an_upgrade_that_changes_no_result_reruns_nothing(finished, tmp_path):
    # With Snakemake's own records, by which it would see that commands and parameters differ.
    study, newer = shutil.copytree(finished[0], tmp_path / "study"), tmp_path / "newer"
    python = copied_installation(newer)
    edit(newer / "nerfcore/__init__.py", r"^__version__ = .*", '__version__ = "9.0.0"')
    edit(newer / "nerfcore/config/run.py", r"^class Run\(.*", r"\g<0>\n    new_key: int = 1")
    scene_keys = newer / "nerfcore/config/scene.py"
    edit(scene_keys, r"^class SceneSettings\(.*", r"\g<0>\n    new_key: int = 1")
    edit(scene_keys, r'"cache": \[', r'\g<0>"new_key", ')
    for name in ("poses", "cache", "runs"):
        rules = newer / f"workflow/rules/{name}.smk"
        edit(rules, " --log ", " --threads={threads} --log ")
        edit(rules, r"^    params:\n", r"\g<0>        new_parameter=1,\n")

    def upgraded(config, *options):
        (study / "my.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        options = [f"--snakefile={newer}/Snakefile", *options, "--configfile", "my.yaml"]
        return run([*python("from snakemake.cli import main; main()"), *options], cwd=study)

    assert "Nothing to be done" in upgraded(CONFIG, "-n")
    # The newer code is what ran: it knows the key, and reruns what sets it.
    assert jobs(upgraded(changed("runs", "b", "new_key", 2), "-n")) == run_jobs((ODD, "b"))


@pytest.mark.slow
def test_the_same_command_recovers_from_sigkill_and_a_second_one_is_refused(study):
    config = changed("runs", "b", TINY | {"steps": 1500, "checkpoint_every": 50, "scenes": [ODD]})
    folder = StudyFolder(study / "out put").run(ODD, "b")
    (study / "my.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    command = [*SNAKEMAKE, "--configfile", "my.yaml"]
    with subprocess.Popen(command, cwd=study, start_new_session=True) as process:
        try:
            wait_for(lambda: any(folder.checkpoints.glob("step-*00.safetensors")), process)
            os.killpg(process.pid, signal.SIGSTOP)
            assert "another Snakemake" in the_error(snakemake(study, config, expect=2))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert jobs(snakemake(study, config)) == run_jobs((ODD, "b"))
    assert 100 <= json.loads(folder.training.read_text())["resumed_from"] < 1500


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 75), (signal.SIGKILL, -9)])
def test_a_signal_to_nerfcore_run_stops_its_training_with_a_checkpoint(study, number, code):
    config = changed("runs", "b", TINY | {"steps": 10**6, "scenes": [ODD]})
    (study / "my.yaml").write_text(yaml.safe_dump(config))
    output = StudyFolder(study / "out put")
    log = output.log("train", ODD, "b")
    with subprocess.Popen([*NERFCORE, "run", "my.yaml"], cwd=study) as process:
        wait_for(lambda: "/1000000" in log.read_text(), process)
        process.send_signal(number)
    assert process.returncode == code
    with sole_writer(output.run(ODD, "b").root):
        time.sleep(0.5)  # the message follows the release of the lock
    assert "Stopped by SIGTERM" in log.read_text()
    assert re.search(
        r"b +failed +train: Stopped by", run([*NERFCORE, "status", "my.yaml"], cwd=study)
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (changed("runs", "a", {"max_gausians": 5}), r"my\.yaml, runs\.a: unknown.*`max_gaussians`"),
        (CONFIG, "photos: no such folder"),
        ({"scenes": CONFIG["scenes"]}, "`runs` is missing"),  # the demo's runs do not fill in
    ],
)
def test_a_bad_config_stops_before_any_job(tmp_path, config, message):
    output = snakemake(tmp_path, config, expect=2)
    assert re.search(message, the_error(output))
    assert not jobs(output)
    assert not (tmp_path / "out put").exists()


@pytest.mark.slow
def test_a_bad_scene_fails_alone_with_one_message(tmp_path):
    for number in range(2):
        save(shots()[number][1], tmp_path / f"two/{number}.jpg")
    blender_capture(tmp_path / "good")
    config = {"scenes": {name: {"path": name} for name in ("two", "good")}, "runs": {"a": TINY}}
    (tmp_path / "my.yaml").write_text(yaml.safe_dump(config))
    output = run([*NERFCORE, "run", "my.yaml", "--out", "here"], expect=2, cwd=tmp_path)
    assert the_error(output).startswith("error: two: has only 2 usable photos")
    study = StudyFolder(tmp_path / "here")
    assert study.run("good", "a").metrics.exists()
    assert not study.scene("two").ingest.exists()
    assert not study.tables.exists()


@pytest.mark.slow
def test_nerfcore_run_takes_a_capture_and_imports_nothing_of_slurm(tmp_path):
    colmap_capture(tmp_path / "vase")
    command = [*NERFCORE, "run", ".", "--set", "steps=20", "--set", "max_size=32", "--cores", "1"]
    # Each process, down to every stage that Snakemake starts, then lists what it imports.
    options = {"cwd": tmp_path / "vase", "env": os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}}
    output = run(command, **options)
    assert "| vase  | splat |" in output
    assert "Nothing to be done" in run(command, cwd=tmp_path / "vase")

    output += run([*NERFCORE, "status"], **options)
    output += "".join(log.read_text() for log in tmp_path.glob("vase/results/logs/**/*.log"))
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", output, re.M))
    assert {"nerfcore.session", "nerfcore.train.loop", "nerfcore.study.status"} <= imported
    assert not {name for name in imported if name.startswith("nerfcore.slurm")}


def test_without_a_config_the_demo_is_planned(tmp_path):
    planned = jobs(run([*SNAKEMAKE, "-n"], cwd=tmp_path))
    assert {("builtin", "demo"), ("map", "demo"), ("evaluate", "demo", "splat")} <= planned


# Snakemake's own view of the rules, in which those made by `use rule` are whole.
LIST_RULES = """
include: {snakefile!r}

import json

for rule in filter(lambda rule: rule.shellcmd, workflow.rules):
    parts = list(map(str, rule.log)), rule.ruleinfo.threads is not None, list(rule.resources)
    print("RULE", json.dumps([rule.name, *parts, rule.shellcmd]))
"""


def test_every_rule_has_a_log_threads_and_resources(tmp_path):
    (tmp_path / "Snakefile").write_text(LIST_RULES.format(snakefile=f"{REPOSITORY}/Snakefile"))
    colmap_capture(tmp_path / "posed")
    scenes = {"made": {"builtin": "still-life", "photos_per_job": 25}, "posed": {"path": "posed"}}
    runs = {"a": {}, "b": {"model": "hashgrid", "strategy": "segments", "segments": 2}}
    config = {"scenes": scenes, "runs": runs}
    output = snakemake(tmp_path, config, "all", "--snakefile=Snakefile", "-n", "--cores=2")

    rules = [json.loads(line) for line in re.findall(r"^RULE (.*)", output, re.M)]
    assert len(rules) >= 15
    for name, logs, has_threads, resources, command in rules:
        assert len(logs) == 1, name
        assert "--log {log:q}" in command, name
        assert has_threads, name
        assert {"mem_mb", "runtime"} <= set(resources), name

    # As they come out for a study's jobs: each has a log to itself, and asks for something.
    bodies = re.findall(r"^(?:local)?rule (?!all:)\w+:\n((?:    .*\n)*)", output, re.M)
    logs = [re.search(r"^    log: (.*)", body, re.M)[1] for body in bodies]
    assert len(set(logs)) == len(logs) >= 30
    for body in bodies:
        assert re.search(r"\bmem_mb=[1-9]\d\d", body), body
        assert re.search(r"\bruntime=[1-9]", body), body


def test_planning_loads_nothing_heavy():
    probe = (
        "import sys, nerfcore.study.stages, nerfcore.session.snakefile, nerfcore.cli.app\n"
        "nerfcore.capture.importers.importers()\n"
        "print(*sys.modules)"
    )
    loaded = set(run([sys.executable, "-c", probe]).split())
    assert "nerfcore.capture.importers.meganerf" in loaded
    assert not loaded & {"torch", "pycolmap", "numpy", "h5py", "snakemake_executor_plugin_slurm"}
