"""A study that takes seconds, and the mishaps that can befall it."""

import csv
import os
import shutil

from PIL import Image

from nerfcore.config.folders import StudyFolder

from support.commands import NERFCORE, run
from support.training import record, small
from support.workflow import snakemake

RUN = small(steps=20, max_gaussians=300, checkpoint_every=10)
CONFIG = {"scenes": {"s": {"path": "capture"}}, "runs": {"a": RUN}, "lpips": []}
TABLE = "results/tables/results.csv"  # as a target, it spares the film and the report


def with_keys(**keys):
    return CONFIG | {"runs": {"a": RUN | keys}}


class SmallStudy:
    def __init__(self, folder):
        self.folder, self.output = folder, StudyFolder(folder / "results")
        self.scene, self.own = self.output.scene("s"), self.output.run("s", "a")
        self.photo = folder / "capture/images/0001.png"

    def run(self, *options, config=CONFIG, expect=0):
        return snakemake(self.folder, config, *options, expect=expect)

    def nerfcore(self, *arguments, expect=0):
        return run([*NERFCORE, *arguments], expect, cwd=self.folder)

    def train_by_hand(self, **keys):
        flags = [f"--set={key}={value}" for key, value in (RUN | keys).items()]
        self.nerfcore("train", self.scene.root, self.own.root, *flags)

    @property
    def rows(self):
        return list(csv.DictReader(self.output.table_files["csv"].read_text().splitlines()))

    @property
    def row(self):
        """Without what is measured anew at each scoring."""
        return {key: value for key, value in self.rows[0].items() if key != "render_fps"}

    @property
    def training(self):
        return record(self.own)


def replace_unseen(photo):
    """With another picture, in a file of the same size and time."""
    before = photo.stat()
    with Image.open(photo) as image:
        image.point(lambda value: value & 0xC0).save(photo)
    assert photo.stat().st_size <= before.st_size
    os.truncate(photo, before.st_size)  # a reader ignores what follows the image
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))


def zero_a_block(path):
    before, content = path.stat(), path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(
        content[:middle] + bytes(len(content[middle:][:512])) + content[middle + 512 :]
    )
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_without_times(folder):
    """In its own place. Earlier stages' files come out newer."""
    original = folder.rename(folder.with_name("original"))
    for path in sorted(original.rglob("*"), key=lambda path: ("scenes" in path.parts, path)):
        if path.is_file():
            (copy := folder / path.relative_to(original)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    shutil.rmtree(original)


def redate(folder, seconds):
    for path in folder.rglob("*"):
        os.utime(path, (time := path.stat().st_mtime + seconds, time))
