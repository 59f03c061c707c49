"""A step of a hash grid on 8,192 rays, without making them and without a refresh of the grid."""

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
QUERIES = 370_100  # of the density, in marching
SAMPLES = 260_000  # of those, the ones that light reaches


def hashgrid(card: Card) -> Step:
    kernels, run = card.kernels(), parse_run({"model": "hashgrid", "preset": "paper"}, "")
    model = FieldModel(run, Space((0, 0, 0), 1.0, 0.1, 1.0, 4)).to(kernels.device)
    step = FieldStep(model, kernels, Stopwatch(kernels.device))
    block = RayBlock(torch.empty(run.max_rays, 14, device=kernels.device), range(run.max_rays))
    card.reply([SAMPLES, QUERIES])

    def update() -> None:
        step._batch.rays = RAYS  # or it would adapt to the scripted counts
        step.update(range(LATE_STEP, LATE_STEP + 1), block)

    return update
