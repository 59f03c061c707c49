"""A step of 3M splats at 1600 x 1066."""

import torch

from benchmarks.host.card import Card
from benchmarks.host.inputs import LATE_STEP, PAIRS, Step, camera_of, view_of
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat.model import Splats
from nerfcore.methods.splat.step import SplatStep

SPLATS = 3_000_000


def splat(card: Card) -> Step:
    kernels = card.kernels()
    start = Splats(torch.empty(SPLATS, 64, device=kernels.device), 3)
    step = SplatStep(
        start, parse_run({"preset": "paper"}, ""), 1.0, kernels, Stopwatch(kernels.device)
    )
    views = [view_of(camera_of(1600, 1066), kernels.device)]
    card.reply(PAIRS)
    return lambda: step.update(range(LATE_STEP, LATE_STEP + 1), views)
