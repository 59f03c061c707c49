"""Whatever befalls a study, the same command gives a clean run's table, and retrains nothing fresh.

NERFCORE_SEEDS=N tries more sequences than CI has time for.
"""

import os
import random
import shutil
import time

import pytest

from nerfcore.store.atomic import remove

from support.commands import made_once
from support.small_study import (
    TABLE,
    SmallStudy,
    copy_without_times,
    redate,
    replace_unseen,
    with_keys,
    zero_a_block,
)
from support.workflow import NOTHING, killed_afterwards

ROUNDS, MISHAPS_A_ROUND = 4, 3
SCORES = "psnr", "ssim", "steps", "splats", "status"


class Mishaps:
    def __init__(self, study, seed):
        self.study, self.random = study, random.Random(seed)
        self.steps, self.is_replaced = 20, False
        self._photo = study.photo.read_bytes()

    @property
    def state(self):
        return self.steps, self.is_replaced

    def _some_output(self):
        paths = sorted(self.study.output.root.rglob("*"))
        return self.random.choice([path for path in paths if "logs" not in path.parts])

    def edit_a_key(self):
        self.steps = 50 - self.steps

    def edit_a_photo(self):
        self.is_replaced = not self.is_replaced
        self.study.photo.write_bytes(self._photo)
        if self.is_replaced:
            replace_unseen(self.study.photo)

    def touch(self):
        os.utime(self._some_output())
        os.utime(self.study.photo)

    def skew_the_clock(self):
        redate(
            self.random.choice([self.study.scene.root, self.study.own.root]),
            self.random.choice([-1e5, 1e5]),
        )

    def copy(self):
        copy_without_times(self.study.output.root)

    def delete(self):
        remove(self._some_output())

    def damage(self):
        if (path := self._some_output()).is_file():
            zero_a_block(path)

    def kill(self):
        with killed_afterwards(self.study.folder, with_keys(steps=self.steps), TABLE):
            time.sleep(self.random.uniform(2, 12))

    def one(self):
        kinds = self.edit_a_key, self.edit_a_photo, self.touch, self.skew_the_clock, self.copy
        kind = self.random.choice([*kinds, self.kill, *[self.delete, self.damage] * 2])
        print(kind.__name__)
        kind()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("NERFCORE_SEEDS", 2))))
def test_the_table_is_always_a_clean_runs(done, seed, tmp_path_factory):
    def clean_scores(steps, is_replaced):
        def make(folder):
            shutil.copytree(done.folder / "capture", folder / "capture")
            SmallStudy(folder).run(TABLE, config=with_keys(steps=steps))

        row = SmallStudy(made_once(tmp_path_factory, f"clean-{steps}-{is_replaced}", make)).row
        return [row[key] for key in SCORES]

    def result():
        return [
            path.read_bytes() if path.is_file() else None
            for path in (done.own.splats, done.own.training)
        ]

    mishaps = Mishaps(done, seed)
    for _ in range(ROUNDS):
        state, before, is_fresh = mishaps.state, result(), True
        for _ in range(MISHAPS_A_ROUND):
            mishaps.one()
            is_fresh &= mishaps.state == state and result() == before
        done.run(TABLE, config=with_keys(steps=mishaps.steps))
        assert [done.row[key] for key in SCORES] == clean_scores(*mishaps.state)
        assert result() == before or not is_fresh
    assert NOTHING in done.run(TABLE, config=with_keys(steps=mishaps.steps))
