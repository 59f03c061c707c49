import importlib
import json
import os
import re
import shutil
import site
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from support.commands import REPOSITORY, run

ABSENT = "pycolmap", "snakemake", "tensorboard", "skimage", "nerfacc", "pynvml"

HANG = """
trap '' TERM INT
"$0" -c 'import os, time; os.setsid(); time.sleep(999)' &
echo $! > "$1"
wait
"""


@pytest.fixture
def deadline(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module("deadline")


def test_parts_go_on_after_a_failure_a_crash_and_a_hang(deadline, tmp_path):
    commands = {
        "fails": ["sh", "-c", "exit 3"],
        "crashes": ["sh", "-c", "kill -KILL $$"],
        "hangs": ["sh", "-c", HANG, sys.executable, tmp_path / "pid"],
        "passes": ["true"],
    }
    parts = [deadline.Part(name, command, 2) for name, command in commands.items()]
    outcomes = list(deadline.run_parts(parts, 10))
    assert [outcome.status for outcome in outcomes] == [3, -9, None, 0]
    assert ["FAILED" in str(outcome) for outcome in outcomes] == [True, True, True, False]
    with suppress(psutil.NoSuchProcess):
        left_behind = psutil.Process(int((tmp_path / "pid").read_text()))
        psutil.wait_procs([left_behind], 2)
        assert left_behind.status() == psutil.STATUS_ZOMBIE


def test_every_part_gets_its_turn_within_8_minutes_though_all_hang(deadline, tmp_path):
    check = importlib.import_module("gpu_check")
    promised = check.Check(check.FULL, tmp_path).parts()
    parts = [deadline.Part(name, [], seconds) for name, (_, seconds) in promised.items()]
    left = 60 * check.FULL.minutes - check._MARGIN
    assert left < 8 * 60
    for number, part in enumerate(parts):
        limit = deadline.time_limit(parts[number:], left)
        assert part.seconds <= limit <= left
        left -= limit


def test_a_deadline_that_is_too_near_is_shared_in_proportion(deadline):
    parts = [deadline.Part("a", [], 10), deadline.Part("b", [], 30)]
    assert [deadline.time_limit(parts, left) for left in (20, -1)] == [5, 0]


def test_gpu_check_reports_every_part_when_torch_hangs(tmp_path):
    (tmp_path / "torch.py").write_text("import time\ntime.sleep(999)\n")
    options = "--minutes=0.25", f"--report={tmp_path}/report.json"
    command = [sys.executable, REPOSITORY / "benchmarks/gpu_check.py", *options]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    parts = json.loads((tmp_path / "report.json").read_text())["parts"]
    assert {"doctor", "voxels", "parity", "splat-grendel", "gsplat"} < {p["name"] for p in parts}
    assert re.search(r"^device +FAILED: out of time", result.stdout, re.MULTILINE)
    assert re.search(r"^field-timing +FAILED: out of time", result.stdout, re.MULTILINE)


@pytest.mark.slow
def test_gpu_check_runs_from_a_bare_checkout(tmp_path):
    """Rehearsed on the emulator, with nothing built and only the listed wheels."""
    checkout, path = tmp_path / "checkout", tmp_path / "path"
    for folder in ("nerfcore", "cuda_ext", "benchmarks", "tests"):
        shutil.copytree(REPOSITORY / folder, checkout / folder)
    for file in ("Makefile", "pyproject.toml"):
        shutil.copy(REPOSITORY / file, checkout)
    path.mkdir()
    (path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))\n"
    )
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "python"])
    variables = {"PYTHONPATH": os.pathsep.join([str(path), *site.getsitepackages()])}
    options = f"PYTHON={tmp_path}/python/bin/python", "GPU_CHECK=--rehearse --report=report.json"
    output = run(["make", "gpu-check", *options], cwd=checkout, env=os.environ | variables)
    assert "kernels not built" in output
    assert "FAILED" not in output
    report = json.loads((checkout / "report.json").read_text())
    assert report["splat"]["backend"] == report["hashgrid"]["backend"] == "cuda-emulator"
    assert report["splat-grendel"]["world_size"] == 2
    assert any("bucketed" in group for group in report["milliseconds"].values())
