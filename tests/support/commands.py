"""Running the product as a user does."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock

REPOSITORY = Path(__file__).parents[2]
NERFCORE = [sys.executable, "-m", "nerfcore"]
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--snakefile", REPOSITORY / "Snakefile"]


def run(command, expect=0, **options):
    """Standard output and error, as one text."""
    result = subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1500,
        **options,
    )
    assert result.returncode == expect, result.stdout
    return result.stdout


def copied_installation(folder):
    """A copy of the package and the workflow to edit, as a function from code to its command."""
    ignored = shutil.ignore_patterns("*.so")
    for part in ("nerfcore", "workflow", "profiles"):
        shutil.copytree(REPOSITORY / part, folder / part, ignore=ignored)
    shutil.copy(REPOSITORY / "Snakefile", folder)
    start = (
        f"import sys; sys.path.insert(0, {str(folder)!r})\n"
        # An editable installation's finder would come before the copy.
        "sys.meta_path = [finder for finder in sys.meta_path if 'editable' not in repr(finder)]\n"
    )
    return lambda code: [sys.executable, "-c", start + code]


def the_error(output):
    """The one message of a failure."""
    assert "Traceback" not in output
    messages = [line for line in output.splitlines() if line.startswith("error: ")]
    assert len(messages) == 1, output
    return messages[0]


def wait_for(condition, process):
    """A file that the condition reads may be missing: a job removes its old log and checkpoints."""
    deadline = time.monotonic() + 120
    while True:
        with suppress(FileNotFoundError):
            if condition():
                return
        assert process.poll() is None, "the process ended too soon"
        if time.monotonic() > deadline:
            process.terminate()  # or leaving its `with` would wait for it
            pytest.fail("the condition did not come true in time")
        time.sleep(0.005)


def real_capture(name):
    folder = Path(os.environ.get("NERFCORE_DATA", REPOSITORY.parent / "shared/data")) / name
    if not folder.is_dir():
        pytest.skip(f"the real capture {name} is not in the folder that NERFCORE_DATA names")
    return folder


def lacking(reason):
    """A test needs a program that is not installed."""
    (pytest.fail if os.environ.get("NERFCORE_SKIP_NOTHING") else pytest.skip)(reason)


def splat_transform(*arguments, cwd):
    """PlayCanvas's own reader of the formats that we write."""
    places = f"{REPOSITORY}/build/node_modules/.bin:{os.environ['PATH']}"
    if not (reader := shutil.which("splat-transform", path=places)):
        lacking("needs `npm install --prefix build @playcanvas/splat-transform@3.7.0`")
    return run([reader, "--overwrite", *arguments], cwd=cwd)


def made_once(tmp_path_factory, name, make):
    """A folder that `make` has filled, for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")):
        if not folder.with_suffix(".made").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            folder.with_suffix(".made").touch()
    return folder
