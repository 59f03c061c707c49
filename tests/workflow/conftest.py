import shutil

import pytest

from support.captures import colmap_capture
from support.commands import made_once
from support.small_study import CONFIG, SmallStudy
from support.workflow import snakemake


@pytest.fixture
def done(tmp_path_factory, tmp_path):
    """A finished study of one run, in a copy of its own."""

    def make(folder):
        colmap_capture(folder / "capture")
        snakemake(folder, CONFIG)

    source = made_once(tmp_path_factory, "small study", make)
    return SmallStudy(shutil.copytree(source, tmp_path / "study", ignore=lambda *_: [".snakemake"]))
