"""A step of a hash grid on 8,192 rays, without making them and without a refresh of the grid."""

import numpy as np
import torch

from benchmarks.host.card import Card
from benchmarks.host.inputs import LATE_STEP, Step
from nerfcore.geometry.rays import RayBlock
from nerfcore.geometry.space import Space
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.step import FieldStep
from nerfcore.methods.registry import parse_run

RAYS = 8192
WAVES = 200_000, 150_000, 20_000, 100  # the samples of each wave of marching
SAMPLES = 260_000  # of those, the ones that light reaches


def hashgrid(card: Card) -> Step:
    kernels, run = card.kernels(), parse_run({"model": "hashgrid", "preset": "paper"}, "")
    model = FieldModel(run, Space((0, 0, 0), 1.0, 0.1, 1.0, 4)).to(kernels.device)
    step = FieldStep(model, kernels, Stopwatch(kernels.device))
    table = torch.empty(14, run.max_rays, device=kernels.device)
    block = RayBlock(table.T, range(run.max_rays))
    card.reply(*WAVES)
    card.reply(SAMPLES, dtype=np.int32)

    def update() -> None:
        step._batch.rays = RAYS  # or it would adapt to the scripted counts
        step.update(range(LATE_STEP, LATE_STEP + 1), block)

    return update
