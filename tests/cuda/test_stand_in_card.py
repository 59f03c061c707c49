"""Counts at full size, on torch's CUDA build over the stand-in card of `make bench-host`."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import torch

from nerfcore.config.budget import Coverage
from nerfcore.config.folders import RunFolder
from nerfcore.formats.ply import read_ply
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.files import save_splats

from support.commands import REPOSITORY, lacking, run
from support.training import record

pytestmark = pytest.mark.slow

GRENDEL = {"preset": "paper", "strategy": "grendel", "max_gaussians": 40_000_000, "batch_size": 64}
RUNS = {  # of the cases, with their photos' longest side
    "splat": ({"preset": "paper", "max_gaussians": 3_000_000}, 1600),
    "hashgrid": ({"model": "hashgrid", "preset": "paper"}, 1600),
    "grendel_32": (GRENDEL | {"nodes": 32}, 4608),
    "grendel_8": (GRENDEL | {"nodes": 8}, 4608),
}


@pytest.fixture
def host(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    build = importlib.import_module("benchmarks.host.build")
    if cause := build.why_unavailable():
        lacking(cause)
    build.build()
    importlib.import_module("benchmarks.host.turns")
    return importlib.import_module("benchmarks.host")


@pytest.fixture
def on_the_card(host, tiny_scene, tmp_path):
    def trained(gigabytes, **keys):
        script = Path(__file__).with_name("on_the_card.py")
        command = [sys.executable, script, tiny_scene.root, tmp_path, gigabytes, json.dumps(keys)]
        log = run(command, env=host.build.environment())
        return RunFolder(tmp_path), log, json.loads(log.splitlines()[-1])

    return trained


@pytest.mark.parametrize("case", RUNS)
def test_a_step_keeps_to_its_counts_and_to_the_clusters_estimate(host, case):
    (costs,), most = host.turns.measure(case, ["today"], 1), host.cases.CASES[case]
    assert 0 < costs["launches"] <= most.launches
    assert 0 < costs["waits"] <= most.waits
    assert costs["peak_gb"] <= most.peak_gb
    keys, size = RUNS[case]
    estimate = parse_run(keys, "").estimate(Coverage.guessed(200, size), on_gpu=True)
    assert 1 < estimate.training_gpu_mb() * 2**20 / 1e9 / costs["peak_gb"] < 3


@pytest.mark.parametrize(
    ("keys", "launches", "waits"),
    [({"max_gaussians": 100_000}, 28, 1.2), ({"model": "hashgrid"}, 70, 2)],
    ids=["splat", "hashgrid"],
)
def test_so_does_a_whole_run_with_its_input_and_its_grid(on_the_card, keys, launches, waits):
    _, _, counts = on_the_card(24, steps=400, **keys)
    assert 0 < counts["launches"] <= launches
    assert 0 < counts["waits"] <= waits
    assert counts["uploads"] == 0


@pytest.mark.parametrize("preset", ["full", "paper"])
def test_a_run_that_asks_too_much_of_24_gb_finishes_and_says_so(on_the_card, preset):
    keys = {"preset": preset, "densify": "error", "densify_every": 20, "steps": 2000}
    folder, log, _ = on_the_card(24, max_gaussians=100_000_000, seed_points=0, **keys)
    facts = record(folder)
    splats, (rank,) = facts["counts"]["splats"], facts["ranks"]
    assert facts["limited_by_memory"] == {"splats": splats}
    assert "GB on each GPU, and this one has 24.0" in log
    assert f"the GPU's memory limited this run: splats {splats:,}" in log
    assert 0.7 * 24e9 < rank["peak_gpu_memory_bytes"] < 24e9


@pytest.mark.parametrize("keys", [{}, {"batch_size": 2}, {"preset": "full"}])
def test_a_start_too_large_for_the_card_is_thinned(on_the_card, tmp_path, keys):
    keys = {"preset": "paper", "densify": "none", "steps": 200, "max_gaussians": 10**7} | keys
    start = tmp_path / "start.ply"
    save_splats(start, 1_500_000, 3, iter([torch.rand(1_500_000, 64)]), False)
    folder, log, _ = on_the_card(0.8, init_from=str(start), **keys)
    kept = len(read_ply(folder.splats).means)
    assert kept > 500_000
    assert record(folder)["limited_by_memory"] == {"starting_splats": kept}
    assert f"to the {kept} that the GPU holds" in log
