"""Trains on the stand-in card, in a process that has its environment. Prints a step's counts.

The card computes nothing, so what the host asks it is answered here: every splat is worth
splitting, and a view has two pairs for each.
"""

import inspect
import json
import logging
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.host.card import Card
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.trainer import SplatTrainer
from nerfcore.parallel.checkpoints import RankCheckpoints
from nerfcore.train.stage import train

SAMPLES, CELLS = 260_000, 2_000_000


def answer(asker, own):
    if asker == "_densify":
        return len(own["alive"]) + (len(own["chosen"]) if "copies" in own else 0)
    if asker == "bin_splats":
        return 2 * own["count"]
    return {"march": SAMPLES, "choose_cells": CELLS}.get(asker, 0)


def respond(copy):
    frame = inspect.currentframe()
    while "nerfcore" not in frame.f_globals["__name__"]:
        frame = frame.f_back
    if len(copy) == 1:  # whether the model is finite
        copy[0] = 1
    elif count := answer(frame.f_code.co_name, frame.f_locals):
        np.frombuffer(copy, np.int32 if len(copy) == 4 else np.int64)[:] = count


def main(scene, folder, gigabytes, keys):
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    card, marks = Card(int(float(gigabytes) * 1e9)), []
    card.respond(respond)
    if float(gigabytes) > 2:  # a full card's worth would fill the host's memory and disk
        mock.patch.object(RankCheckpoints, "save").start()
        mock.patch.object(SplatTrainer, "export", lambda _, path: path.touch()).start()
    fixed = {"device": "cuda", "gradient_accumulation": "butterfly", "balancing_threshold": 4}
    run = parse_run(fixed | {"checkpoint_every": 10**6} | json.loads(keys), "")
    folder = RunFolder(Path(folder))
    folder.root.mkdir(exist_ok=True)
    train(SceneFolder(Path(scene)), folder, run, 1, lambda p: marks.append((p.step, card.counts())))
    (first, earlier), (last, later) = marks[-9], marks[-1]
    counts = later.per_step(earlier, last - first)
    print(json.dumps({"launches": counts.launches, "waits": counts.waits, **counts._asdict()}))


main(*sys.argv[1:])
