"""Jobs of several ranks, by the real command: finished, stopped, resumed and killed."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from nerfcore.config.folders import RunFolder
from nerfcore.formats.ply import read_ply

from support.commands import NERFCORE, run, the_error, wait_for
from support.training import crashed, record, retrains, scored, small, trained

GRENDEL = {"strategy": "grendel", "batch_size": 2, "steps": 400, "balance_pixels": False}


def command(scene, folder, ranks, **keys):
    flags = (f"--set={key}={value}" for key, value in small(ranks_per_node=ranks, **keys).items())
    return [*NERFCORE, "train", scene.root, folder, *flags]


def started(arguments, folder):
    """The process, once it has written a checkpoint."""
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: any(RunFolder(folder).checkpoints.glob("step-*")), process)
    return process, sorted(psutil.Process(process.pid).children(), key=lambda child: child.pid)


@pytest.fixture(scope="module")
def whole(scene, tmp_path_factory):
    folder = RunFolder(tmp_path_factory.mktemp("whole"))
    assert run(command(scene, folder.root, 2, **GRENDEL)).count("step 400/400") == 1
    return folder


@pytest.mark.slow
def test_grendel_writes_one_model_and_each_ranks_account(scene, whole, tmp_path):
    facts = record(whole)
    assert (facts["world_size"], [entry["rank"] for entry in facts["ranks"]]) == (2, [0, 1])
    assert len(read_ply(whole.splats).means) == facts["counts"]["splats"] > 1400
    for entry in facts["ranks"]:
        times = [entry[name] for name in ("input", "compute", "communication", "waiting")]
        assert min(times) > 0
        assert 0.5 * facts["seconds"] < sum(times) < 1.1 * facts["seconds"]
        assert 0 < entry["exchange_bytes"] < min(entry["bytes_sent"], entry["all_gather_bytes"])
        assert entry["state_bytes"] < 0.55 * facts["counts"]["splats"] * (256 + 2 * 64 + 12)
        assert entry["peak_memory_bytes"] > 1e8
    alone = trained(scene, tmp_path, steps=400, batch_size=2)
    assert scored(scene, whole) == pytest.approx(scored(scene, alone), abs=0.5)


@pytest.mark.slow
def test_a_signal_to_one_rank_saves_all_and_changes_no_byte(scene, whole, tmp_path):
    process, ranks = started(command(scene, tmp_path, 2, **GRENDEL), tmp_path)
    ranks[1].send_signal(signal.SIGUSR1)
    assert "Stopped by SIGUSR1 after step" in the_error(process.communicate()[1])
    assert process.returncode == 75
    run(command(scene, tmp_path, 2, **GRENDEL))
    assert RunFolder(tmp_path).splats.read_bytes() == whole.splats.read_bytes()


@pytest.mark.slow
def test_a_dead_rank_ends_the_job_and_others_resume_it(scene, whole, tmp_path):
    folder = RunFolder(tmp_path)
    process, ranks = started(command(scene, tmp_path, 2, **GRENDEL), tmp_path)
    wait_for(lambda: len(list(folder.checkpoints.glob("step-*"))) == 2, process)
    ranks[1].kill()
    message = the_error(process.communicate(timeout=60)[1])
    assert (process.returncode, ranks[0].is_running()) == (1, False)
    assert "rank 1 of 2 was killed by SIGKILL" in message

    older, newest = sorted(folder.checkpoints.glob("step-*"))[-2:]
    part = newest.with_name(f"part-1-of-2.{newest.name}")
    part.write_bytes(part.read_bytes()[:-9])
    assert "is damaged" in run(command(scene, tmp_path, 3, **GRENDEL))
    assert (record(folder)["resumed_from"], record(folder)["world_size"]) == (
        int(older.stem[5:]),
        3,
    )
    assert scored(scene, folder) == pytest.approx(scored(scene, whole), abs=0.5)


@pytest.mark.slow
def test_ranks_end_with_their_launcher_and_one_rank_resumes_a_field(scene, tmp_path):
    keys = {"model": "hashgrid", "strategy": "ddp", "steps": 200}
    process, ranks = started(command(scene, tmp_path, 2, **keys), tmp_path)
    process.kill()
    process.communicate(timeout=60)  # its pipe closes when the last rank ends
    assert not RunFolder(tmp_path).field.exists()
    assert record(trained(scene, tmp_path, **keys))["resumed_from"] >= 45
    assert len(ranks) == 2


def test_one_ranks_error_is_the_jobs(scene, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif os.environ.get('RANK') == '1':\n    os.environ['NERFCORE_CPU_ISA'] = 'z80'\n"
    )
    start, variables = time.monotonic(), os.environ | {"PYTHONPATH": str(tmp_path)}
    output = run(command(scene, tmp_path / "run", 2, **GRENDEL), expect=2, env=variables)
    assert "rank 1 of 2: NERFCORE_CPU_ISA: this processor does not run `z80`" in the_error(output)
    assert time.monotonic() - start < 60


@pytest.mark.slow
def test_a_finished_run_is_timed_again_on_other_ranks_also_under_torchrun(scene, tmp_path):
    keys = {"strategy": "ddp", "batch_size": 2, "steps": 20}
    assert record(trained(scene, tmp_path, **keys))["world_size"] == 1
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    torchrun.append("--local-addr=127.0.0.1")
    run([*torchrun, *command(scene, tmp_path, 2, **keys)[1:]])
    facts = record(RunFolder(tmp_path))
    assert (facts["world_size"], facts["resumed_from"]) == (2, None)


def test_a_wrong_number_of_ranks_is_refused(scene, tmp_path):
    variables = os.environ | {"RANK": "0", "WORLD_SIZE": "3"}
    output = run(command(scene, tmp_path, 2, **GRENDEL), expect=2, env=variables)
    assert "3 ranks were started" in the_error(output)


@pytest.mark.parametrize("strategies", [("single", "grendel"), ("grendel", "ddp")])
@pytest.mark.slow
def test_a_run_resumes_under_another_strategy(scene, tmp_path, strategies):
    whole = trained(scene, tmp_path / "whole", steps=100)
    crashed(scene, tmp_path, after=50, steps=100, strategy=strategies[0])
    resumed = trained(scene, tmp_path, steps=100, strategy=strategies[1])
    assert record(resumed)["resumed_from"] == 45
    assert resumed.splats.read_bytes() == whole.splats.read_bytes()


def test_an_ablation_of_a_finished_run_is_really_timed(scene, tmp_path):
    keys = {"strategy": "grendel", "steps": 20}
    trained(scene, tmp_path, **keys)
    assert not retrains(scene, tmp_path, checkpoint_every=7, **keys)
    assert retrains(scene, tmp_path, balance_pixels=False, **keys)
    assert record(RunFolder(tmp_path))["resumed_from"] is None
