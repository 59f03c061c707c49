"""Shaping requests and judging failures, from what SLURM prints."""

import os
from dataclasses import replace

import pytest

from nerfcore.cache.reader import Cache
from nerfcore.cache.staging import staged_shards
from nerfcore.config.budget import Coverage
from nerfcore.config.site import Site
from nerfcore.methods.registry import parse_run
from nerfcore.slurm.batch import Batch, Stage
from nerfcore.slurm.job_records import JobRecord
from nerfcore.slurm.request import fit_request
from nerfcore.slurm.slurm import JobState, Nodes, exit_code
from nerfcore.study.failures import Failure

from support.commands import run

CLUSTER = [
    Nodes.parse("batch*|up|2-12:00:00|100|48|190000|(null)"),
    Nodes.parse("gpu|up|4:00:00|8|24|500000|gpu:a100-80g:4(S:0-1),shard:8"),
    Nodes.parse("gpu|up|4:00:00|2|64|900000|gpu:h100:8"),
]
TRAINING = {"mem_mb": 10**6, "runtime": 5000, "nodes": 2, "ranks_per_node": 4, "gpus_per_rank": 1}


def test_a_request_is_cut_to_the_nodes_that_suit_it():
    site = Site(gpu_partition="gpu", gpu_type="a100-80g", gpu_options="--qos=x")
    request = fit_request(TRAINING, 16, site, CLUSTER, "")
    assert (request.minutes, request.memory_mb, request.cpus_per_rank) == (240, 475_000, 6)
    extra = request.as_resources(TRAINING)["slurm_extra"].split()
    assert request.as_resources(TRAINING)["qos"] == "x"
    assert {"--gpus-per-node=a100-80g:4", "--signal=USR1@180"} <= set(extra)
    assert "--gpu-bind=none" in request.srun()
    assert "--gpu-bind=none" not in replace(request, gres=None).srun()


def test_without_gpus_ranks_share_a_jobs_cores_on_the_default_partition():
    request = fit_request(TRAINING, 16, Site(gpus=False), CLUSTER, "")
    assert (request.partition, request.gres, request.cpus_per_rank) == ("batch", None, 4)
    assert request.minutes == 60 * 60


@pytest.mark.parametrize(
    ("own", "state", "remark", "cause", "grown"),
    [
        (None, "OUT_OF_MEMORY", "", "memory", (2000, 10)),
        (None, None, "error: Detected 1 oom-kill event(s)", "memory", (2000, 10)),
        (None, "TIMEOUT", "", "time", (1000, 20)),
        (Failure(75, "", cause="stopped"), "TIMEOUT", "", "stopped", (1000, 10)),
        (Failure(75, "", cause="stopped"), "CANCELLED", "", "cancelled", (1000, 10)),
        (Failure(2, "", cause="input"), "FAILED", "out of memory", "input", (1000, 10)),
        (None, "NODE_FAIL", "", "unknown", (1500, 15)),
    ],
)
def test_what_ended_a_job_decides_what_grows(tmp_path, own, state, remark, cause, grown):
    (tmp_path / "slurm.log").write_text(remark)
    record = JobRecord("7", "", 0, 1000, 10, str(tmp_path / "slurm.log"))
    failure = record.failure_cause(own, state and JobState(state, 1, ""))
    assert (failure.cause, record.next_resources(failure)) == (cause, grown)


def test_estimates_follow_the_scene_and_the_run():
    def needs(views=100, size=800, on_gpu=False, **keys):
        estimate = parse_run(keys, "").estimate(Coverage.guessed(views, size), on_gpu)
        return estimate.training_mb(), estimate.training_minutes()

    memory, minutes = needs()
    assert needs(views=400)[0] > memory > needs(max_gaussians=1000)[0]
    assert needs(strategy="grendel", nodes=4)[0] < memory
    assert needs(size=1600)[1] > minutes > max(needs(steps=1000)[1], needs(on_gpu=True)[1])


def test_ranks_share_copies_of_shards_and_the_last_removes_them(scene, tmp_path):
    cache = Cache(scene)
    with staged_shards(scene, tmp_path) as cache.nearest_copy:
        assert cache.read(3).pixels.equal(Cache(scene).read(3).pixels)
        (copy,) = tmp_path.glob("*/shard-*.h5")
        with staged_shards(scene, tmp_path) as nearest:
            assert nearest(scene.cache / copy.name) == copy
        assert copy.exists()
    assert not copy.parent.exists()


def test_exit_codes_are_read_from_old_and_new_squeues():
    assert list(map(exit_code, ["512", "2:0", "0:9", ""])) == [2, 2, 0, 0]


def test_a_stage_killed_after_its_last_output_counts_as_done(tmp_path):
    stages = [Stage("touch a; kill -9 $$", "a.log", ["a"]), Stage("touch b", "b.log", ["b"])]
    request = fit_request({"mem_mb": 100, "runtime": 1}, 1, Site(), CLUSTER, "")
    batch = Batch("study", stages, replace(request, warning_seconds=None), False, None, ".")
    run(["bash", "-c", batch.command()], cwd=tmp_path, env=os.environ | {"SLURM_JOB_ID": "1"})
    assert (tmp_path / "b").exists()
    assert Failure.read(tmp_path / "a.log") is None


def test_a_rank_that_nccls_watchdog_aborts_is_explained(tmp_path):
    words = (
        "what(): [Rank 3] Process group watchdog thread terminated with exception: "
        "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)"
    )
    stages = [Stage(f"echo '{words}'; echo 'frame #6: clone'; exit 134", "a.log", ["a"])]
    request = fit_request({"mem_mb": 100, "runtime": 1}, 1, Site(), CLUSTER, "")
    batch = Batch("study", stages, replace(request, warning_seconds=None), False, None, ".")
    variables = os.environ | {"SLURM_JOB_ID": "1"}
    run(["bash", "-c", batch.command()], expect=1, cwd=tmp_path, env=variables)
    assert Failure.read(tmp_path / "a.log").message.startswith(
        "Another rank did not answer in time"
    )


def test_a_gpu_job_asks_the_host_for_less_and_names_its_cards_memory():
    keys = {"preset": "paper", "max_gaussians": 20_000_000}
    cpu, gpu = (parse_run(keys, "").estimate(Coverage.guessed(99, 800), on) for on in (False, True))
    shared = parse_run(keys | {"strategy": "grendel", "nodes": 4}, "")
    state = 20_000_000 * 3 * 256 >> 20  # the parameters and Adam's two moments
    assert state < gpu.training_mb() < cpu.training_mb()
    assert cpu.training_gpu_mb() == 0
    assert state < gpu.training_gpu_mb() < 2 * state
    assert shared.estimate(Coverage.guessed(99, 800), True).training_gpu_mb() < state / 2
