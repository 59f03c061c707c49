"""The process in which one case runs on the stand-in card. `turns.py` starts it."""

import cProfile
import importlib
import json
import pstats
import sys
import time
from typing import Any

from benchmarks.host.cases import CASES

_WARM_UP_STEPS = 2


def main(name: str, side: str, mode: str) -> None:
    if side == "baseline":  # an editable install's finder would take precedence over the path
        sys.meta_path[:] = [one for one in sys.meta_path if "ScikitBuild" not in repr(one)]
    module = "baseline" if side == "baseline" else CASES[name].module
    cases = importlib.import_module(f"benchmarks.host.{module}")
    card, steps = cases.Card(), CASES[name].steps
    step = getattr(cases, name)(card)
    for _ in range(_WARM_UP_STEPS):
        step()
    if mode == "trace":
        with card.tracing():
            step()
    elif mode == "profile":
        with cProfile.Profile() as profile:
            for _ in range(5 * steps):
                step()
        for order in ("cumulative", "tottime"):
            pstats.Stats(profile).strip_dirs().sort_stats(order).print_stats(40)
    else:
        for _ in sys.stdin:  # a line for each turn
            print(json.dumps(_turn(card, step, steps)), flush=True)


def _turn(card: Any, step: Any, steps: int) -> dict[str, float]:
    import torch

    torch.cuda.reset_peak_memory_stats()
    before, start = card.counts(), time.process_time()
    for _ in range(steps):
        step()
    seconds, counts = time.process_time() - start, card.counts().per_step(before, steps)
    return {
        "launches": counts.launches,
        "waits": counts.waits,
        "host_ms": 1000 * seconds / steps,
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
        **counts._asdict(),
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
