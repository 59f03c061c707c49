import json
import os
import shutil
import site
import sys

import pytest

from support.commands import REPOSITORY, run

ABSENT = "pycolmap", "snakemake", "tensorboard", "skimage", "nerfacc", "pynvml"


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
