"""Mishaps on a finished study. Each ends with the config's own number in the table."""

import os
import re
import shutil

import pytest

from nerfcore.publish.tables import write_tables
from nerfcore.store.records import file_digest

from support.commands import the_error, wait_for
from support.small_study import (
    CONFIG,
    RUN,
    TABLE,
    copy_without_times,
    redate,
    replace_unseen,
    with_keys,
    zero_a_block,
)
from support.workflow import NOTHING, all_jobs, jobs, killed_afterwards

slow = pytest.mark.slow
RESCORED = {("evaluate", "s", "a"), ("tables",)}
RETRAINED = RESCORED | {("train", "s", "a")}


@slow
def test_forcing_trains_from_the_start_and_an_interrupted_one_resumes(done):
    before = done.training
    copy_without_times(done.output.root)  # so that no file's time leads on to the tables
    assert jobs(done.run(TABLE, "--forcerun", "train")) == RETRAINED
    assert done.training["resumed_from"] is None
    assert done.training["seconds"] != before["seconds"]
    assert float(done.row["train_seconds"]) == pytest.approx(done.training["seconds"], abs=1e-3)

    longer, model = with_keys(steps=400), "results/runs/s/a/model.ply"
    done.run(model, config=longer)
    whole, earlier = done.own.splats.read_bytes(), set(done.own.checkpoints.glob("step-*"))
    with killed_afterwards(done.folder, longer, model, "-F") as process:
        wait_for(lambda: set(done.own.checkpoints.glob("step-*")) - earlier, process)
    status = done.nerfcore("status")
    assert re.search(r"s/a +failed +train: It was killed", status)
    assert status.endswith("Snakefile --configfile my.yaml\n")
    assert jobs(done.run(model, config=longer)) == {("train", "s", "a")}
    assert 10 <= done.training["resumed_from"] < 400
    assert done.own.splats.read_bytes() == whole


@slow
def test_a_run_trained_by_hand_with_other_keys_is_stale(done):
    before = done.row
    done.train_by_hand(seed=1)
    done.nerfcore("evaluate", done.scene.root, done.own.root)
    assert "s/a is left out as stale: `seed` changed" in done.nerfcore("tables", "results")
    assert (done.row["psnr"], done.row["status"]) == ("", "stale")
    assert jobs(done.run(TABLE)) == RETRAINED
    assert done.row["psnr"] == before["psnr"]


@slow
def test_outputs_from_the_future_are_made_again_when_a_key_changes(done):
    redate(done.output.root, 86_400)
    config = with_keys(steps=30)
    assert jobs(done.run(TABLE, config=config)) == RETRAINED
    assert done.row["steps"] == "30"
    assert NOTHING in done.run(TABLE, config=config)


def test_a_copy_without_times_and_a_touch_rerun_nothing(done):
    copy_without_times(done.output.root)
    for path in (done.folder / "capture").rglob("*"):
        os.utime(path)
    assert NOTHING in done.run()


@slow
def test_a_lost_or_damaged_model_is_restored_or_trained_again(done):
    before, model = done.row, done.own.splats.read_bytes()
    zero_a_block(done.own.splats)
    done.nerfcore("tables", "results")
    assert done.row["status"] == "stale"
    assert "model.ply is not as it was written" in done.run(TABLE)
    assert (done.own.splats.read_bytes(), done.row) == (model, before)  # its time too

    done.own.splats.unlink()
    shutil.rmtree(done.own.checkpoints)
    assert jobs(done.run(TABLE)) == RETRAINED
    assert (done.own.splats.read_bytes(), done.row["psnr"]) == (model, before["psnr"])


@slow
def test_a_truncated_index_is_rebuilt_and_finished_runs_stay(done):
    index, before = done.scene.cache / "index.h5", done.own.metrics.read_bytes()
    whole = index.read_bytes()
    os.truncate(index, 1000)
    assert jobs(done.run()) == {("repair", "s")}
    assert (index.read_bytes(), done.own.metrics.read_bytes()) == (whole, before)
    assert NOTHING in done.run()


@slow
def test_deleted_photos_of_the_truth_are_made_again(done):
    shutil.rmtree(done.own.truth)
    assert "its pictures are left out" in done.nerfcore("report", "results")
    assert jobs(done.run()) == RESCORED
    assert any(done.output.report.parent.rglob("*-truth.jpg"))


@slow
def test_a_photo_replaced_unseen_is_stale(done):
    before = done.row
    assert NOTHING in done.run()  # which remembers the photo's digest
    replace_unseen(done.photo)
    assert "images/0001.png changed" in done.nerfcore("tables", "results")
    assert done.row["status"] == "stale"
    assert ("cache", "s") in jobs(done.run(TABLE))
    assert done.row["psnr"] not in ("", before["psnr"])


@slow
def test_a_scene_that_comes_out_the_same_retrains_nothing_even_without_checkpoints(done):
    before = done.row
    shutil.rmtree(done.own.checkpoints)
    shutil.rmtree(done.scene.root)
    assert ("cache", "s") in jobs(done.run(TABLE))
    assert done.row == before
    assert not done.own.checkpoints.exists()


@slow
def test_the_study_replaces_tables_of_some_rows(done):
    config = CONFIG | {"runs": {"a": RUN, "b": RUN}}
    shutil.copytree(done.own.root, done.output.run("s", "b").root)
    assert jobs(done.run(TABLE, config=config)) == {("tables",)}
    done.nerfcore("tables", "results", "s/b")
    assert jobs(done.run(TABLE, config=config)) == {("tables",)}
    assert [row["run"] for row in done.rows] == ["a", "b"]


def test_a_dry_run_gives_the_real_reason_and_changes_nothing(done):
    def files():
        return {path: path.stat().st_mtime_ns for path in done.output.root.rglob("*")}

    before = files()
    output = done.run("-n", config=with_keys(steps=7000))
    reason = "`steps` changed from 20 to 7000, so it starts afresh. The old result stays"
    assert re.search(f"^    reason: .*{reason}", output, re.M)
    assert ".nerfcore" not in output
    assert ".snakemake/nerfcore" not in output
    assert files() == before


@slow
def test_the_old_result_stays_until_a_longer_run_is_whole(done):
    def files(folder):
        return {path.name: file_digest(path) for path in folder.rglob("*.safetensors")}

    saved, before = files(done.own.checkpoints), done.row
    kept = {
        path: path.read_bytes() for path in (done.own.splats, done.own.training, done.own.metrics)
    }
    with killed_afterwards(done.folder, with_keys(steps=10**6)) as process:
        wait_for(lambda: any(done.own.checkpoints.glob("step-*[3-9]0.safetensors")), process)
    assert {path: path.read_bytes() for path in kept} == kept
    assert files(done.own.other_checkpoints) == saved

    done.own.splats.unlink()
    done.run(TABLE)
    assert done.row == before
    assert not done.own.other_checkpoints.exists()


@slow
def test_the_fly_through_neither_repeats_nor_fails_the_scoring(done):
    done.own.fly_through.unlink()
    assert {job[0] for job in all_jobs(done.run("-n"))} == {"fly_through", "write_report", "all"}
    done.own.metrics.unlink()
    done.output.table_files["csv"].unlink()
    done.output.log("fly-through", "s", "a").with_suffix(".failure.json").mkdir()  # in its way
    assert "Error in rule fly_through" in done.run(expect=1)
    assert done.row["status"] == "done"


def test_a_later_releases_record_is_refused_and_not_overwritten(done):
    done.own.training.write_text(
        done.own.training.read_text().replace('"version": 1', '"version": 9', 1)
    )
    assert "Upgrade nerfcore" in the_error(done.run(expect=2))


def test_status_reports_on_the_folder_that_is_named(done):
    copy = shutil.copytree(done.output.root, done.folder / "a copy")
    (copy / "runs/s/a/metrics.json").unlink()
    assert "To finish" not in done.nerfcore("status", "results")
    status = done.nerfcore("status", "a copy")
    assert re.search(r"s/a +stale +evaluate", status)
    assert f"--config 'output={copy}'" in status
    assert "nerfcore run my.yaml '--out=a copy'" in done.nerfcore(
        "status", "my.yaml", "--out", "a copy"
    )
    shutil.copytree(done.output.root, done.folder / "archive/results")
    assert "To finish" not in done.nerfcore("status", "archive/results")


@slow
def test_an_edited_record_is_never_tabled(done):
    before, record = done.row, done.own.metrics
    record.write_text(record.read_text().replace('"psnr": 1', '"psnr": 3', 1))
    assert "metrics.json is damaged" in done.nerfcore("tables", "results")
    assert jobs(done.run(TABLE)) == RESCORED
    assert done.row == before

    record = done.own.training
    record.write_text(record.read_text().replace('"seconds": ', '"seconds": 9', 1))
    assert "train.json is damaged" in done.run(TABLE)
    assert done.row["psnr"] == before["psnr"]
    assert float(done.row["train_seconds"]) < 90


@slow
def test_matches_that_were_imported_by_hand_are_left_out_again(done):
    before, scene = done.row, done.scene.root
    done.nerfcore("features", "capture", scene)
    done.nerfcore("matches", scene)
    done.nerfcore("import", "capture", scene)
    config = CONFIG | {"scenes": {"s": {"path": "capture", "max_features": 4000}}}
    assert "matches that the config does not ask for" in done.run(TABLE, config=config)
    assert done.row == before
    assert NOTHING in done.run(TABLE, config=config)


def test_the_tables_see_through_strays_and_broken_chains(done, caplog):
    def status():
        write_tables(done.output, [])
        return done.row["status"]

    done.own.field.write_bytes(b"of an earlier run")
    assert status() == "done"
    done.photo.parents[1].rename(done.folder / "moved")
    assert status() == "done"
    assert "The photos of s are not checked" in caplog.text
    os.truncate(done.scene.record("cache"), 10)
    assert status() == "stale"
