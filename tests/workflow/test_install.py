"""An installed nerfcore, far from its checkout and with its environment not activated."""

import os
import shutil
import site
import sys

import pytest

from support.captures import save, shots
from support.commands import REPOSITORY, run

pytestmark = pytest.mark.slow


def environment(folder):
    """It borrows this one's libraries, but not the hook that points nerfcore at the checkout."""
    run([sys.executable, "-m", "venv", "--without-pip", folder])
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    return [folder / "bin/python", "-m", "pip", "--quiet"]


def test_the_git_url_and_the_wheel_each_take_photos_to_a_report(tmp_path):
    source = tmp_path / "source"
    ignored = shutil.ignore_patterns(".*", "build", "results", "__pycache__", "tests")
    shutil.copytree(REPOSITORY, source, symlinks=True, ignore=ignored)
    for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run(["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *step], cwd=source)
    commit = run(["git", "rev-parse", "HEAD"], cwd=source).strip()
    tools = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    tools["PIP_CACHE_DIR"] = str(tmp_path / "cache")
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-index"]
    run([*environment(tmp_path / "from-git"), *install, f"git+file://{source}@{commit}"], env=tools)
    # pip keeps the wheel that it builds from a commit, which spares a second compilation.
    (wheel,) = (tmp_path / "cache").rglob("*.whl")
    run([*environment(tmp_path / "from-wheel"), *install, wheel], env=tools)
    shutil.rmtree(source)

    bare = {name: os.environ[name] for name in os.environ if name.startswith("NERFCORE_")}
    bare |= {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    for name in ("from-git", "from-wheel"):
        nerfcore, folder = tmp_path / name / "bin/nerfcore", tmp_path / f"work {name}"
        for camera, pixels in shots(20, 192):
            save(pixels, folder / "photos" / camera.name, quality=95)
        options = ["--out", "out/", "--set=steps=60", "--set=max_size=64"]
        output = run([nerfcore, "run", "photos/", *options], cwd=folder, env=bare)
        assert "With no GPU, this uses `preset: quick`" in output
        assert str(REPOSITORY / "Snakefile") not in output
        assert "Fly-through" in (folder / "out/report/index.html").read_text()

    assert list((tmp_path / name).glob("lib/*/site-packages/nerfcore/_cuda_ext/kernels/blend.cu"))
    run([nerfcore, "init"], cwd=folder, env=bare)
    shutil.copytree(folder / "photos", folder / "captures/first")
    planned = run([nerfcore, "run", "study.yaml", "--profile", "slurm", "-n"], cwd=folder, env=bare)
    assert "Group job scene" in planned
