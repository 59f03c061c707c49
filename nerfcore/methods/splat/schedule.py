"""When things happen. Steps count views, so that the batch size moves nothing."""

from nerfcore.methods.splat.settings import SplatRun
from nerfcore.schedule import passes


def active_degree(run: SplatRun, step: int) -> int:
    return run.sh_degree if run.init_from else min(run.sh_degree, 30 * step // run.steps)


def position_rate(run: SplatRun, step: int) -> float:
    """In scene extents."""
    decay: float = (run.position_lr_final / run.position_lr) ** (step / run.steps)
    return run.position_lr * decay


def rate_share(run: SplatRun, step: int) -> float:
    """Of every rate but the position's."""
    return float(run.rate_decay ** max(0, 2 * step / run.steps - 1))


class DensifyWindow:
    def __init__(self, run: SplatRun, default_until: float) -> None:
        self.period = max(1, min(run.densify_every, run.steps // 20))
        self.start = run.steps // 60
        # New splats need some steps to settle before the end.
        self.stop = min(int((run.densify_until or default_until) * run.steps), run.steps - 1)

    def left_after(self, steps: range) -> int:
        return self.stop // self.period - steps.stop // self.period

    def is_due(self, steps: range) -> bool:
        return self.start < steps.stop <= self.stop and passes(steps, self.period)
