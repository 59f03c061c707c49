"""Keeping the splats within a GPU's memory."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nerfcore.kernels import layout
from nerfcore.kernels.capacity import FULLEST, capacity
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.splat.budget import (
    GPU_STEP_BYTES,
    gpu_view_bytes,
    gradient_bytes,
    parameter_bytes,
    shards,
    state_bytes,
)
from nerfcore.methods.splat.optimizer import SplatOptimizer
from nerfcore.methods.splat.settings import SplatRun

if TYPE_CHECKING:
    from nerfcore.methods.splat.densify.base import Shares

log = logging.getLogger(__name__)

_NEAR = 1.05  # counts within this ratio are at the same limit
_KEPT_SHARE = 0.85  # of the splats, when a step does not fit
_BYTES_TO_SPLIT = 512  # at most, of the arithmetic on one splat that is split


class _AnotherRankIsFull(Exception):
    pass


class MemoryGuard:
    """Limits growth to what fits. All ranks reach the same decisions.

    A round of densification first chooses its splats, then calls `make_room`, and only then changes
    any. So if one rank runs out of memory, all can give up the round with nothing to undo.
    """

    def __init__(
        self, optimizer: SplatOptimizer, run: SplatRun, kernels: Kernels, shares: "Shares"
    ) -> None:
        self._optimizer, self._run, self._kernels, self._shares = optimizer, run, kernels, shares
        self.cap = run.max_gaussians  # the most splats that there may be after this round
        self._ceiling = run.max_gaussians  # lowered for good when memory runs out
        self._limit: int | None = None  # the count at which memory has held the model
        self._dropped, self._is_committed = 0, False
        self._claim(len(optimizer.splats) * GPU_STEP_BYTES)

    def limits(self) -> dict[str, int]:
        found = {"splats": self._limit, "dropped_splats": self._dropped}
        return {name: count for name, count in found.items() if count}

    def state(self) -> dict[str, int]:
        """Empty unless memory has set a limit."""
        limits = self.limits()
        return limits | {"ceiling": self._ceiling} if limits else {}

    def restore(self, state: dict[str, int]) -> None:
        self._ceiling, self._limit = state["ceiling"], state.get("splats")
        self._dropped = state.get("dropped_splats", 0)

    def try_round(self, densify: Callable[[], None]) -> None:
        """Run a round of densification, or stop growth if it does not fit on some rank."""
        self.cap, self._is_committed = min(self._ceiling, self._affordable()), False
        try:
            densify()
        except torch.OutOfMemoryError:
            if self._is_committed:
                raise
            self._shares.all_reduce_max(1)  # meets the others' next `agree`
        except _AnotherRankIsFull:
            pass
        else:
            self._note_limit(self._shares.all_reduce_count(len(self._optimizer.splats)))
            return
        if self._ceiling > (total := self._shares.total) or self._limit is None:
            log.warning("densifying ran out of GPU memory, so growth stops at %d splats", total)
        self._ceiling = self._limit = total

    def agree(self) -> None:
        """Leave the round if another rank has. It must precede each collective of a round."""
        if self._shares.all_reduce_max(0):
            raise _AnotherRankIsFull

    def make_room(self, count: int, split: int = 0) -> None:
        """Leave the round unless this rank can rearrange into `count` splats and then step."""
        run, now = self._run, len(self._optimizer.splats)
        self._optimizer.free_gradient()
        # Tables are replaced one at a time, so only one is ever held twice.
        twice = min(count, now) * parameter_bytes(run)
        passing = max(twice, count * GPU_STEP_BYTES, split * _BYTES_TO_SPLIT)
        indices = 2 * count * torch.int64.itemsize
        self._claim(max(0, count - now) * state_bytes(run) + passing + indices)
        self.agree()
        self._is_committed = True

    def has_room(self, size: int) -> bool:
        """Whether every rank could allocate its `size` in bytes."""
        try:
            self._claim(size)
        except torch.OutOfMemoryError:
            return not self._shares.all_reduce_max(1)
        return not self._shares.all_reduce_max(0)

    def thinned(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A lone rank's state without its faintest splats, on the host. Growth stops there."""
        logits = state["splats"].cpu()[:, layout.OPACITY_LOGIT].clone()
        count = max(1, int(_KEPT_SHARE * len(logits)))
        kept = logits.topk(count, sorted=False).indices.sort().values
        log.warning(
            "a step ran out of GPU memory, so the faintest %d splats are dropped, "
            "and growth stops at %d",
            *(len(logits) - count, count),
        )
        self._ceiling = self._limit = count
        self._dropped += len(logits) - count
        return {name: values.cpu()[kept] for name, values in state.items()}

    def _affordable(self) -> int:
        count = self._shares.total
        if not (pressure := self._shares.all_reduce_max(self._kernels.memory_pressure())):
            return self._ceiling
        # As if all memory grew with the splats, which errs on the safe side.
        return max(count, int(count * FULLEST / pressure))

    def _note_limit(self, total: int) -> None:
        if self._limit and total > _NEAR * self._limit:
            self._limit = None  # that estimate was too cautious
        if self.cap < min(_NEAR * total, self._run.max_gaussians):
            if self._limit is None:
                log.warning(
                    "the GPU's memory is nearly full, so growth stops near %d splats", total
                )
            self._limit = max(total, self._limit or 0)

    def _claim(self, size: int) -> None:
        """Raise if so many bytes are not free. If they are, torch's allocator keeps them for us."""
        if self._kernels.device.type == "cuda":
            torch.empty(size, dtype=torch.uint8, device=self._kernels.device)


def most_at_the_start(run: SplatRun, megapixels: float, device: torch.device) -> float:
    """The splats that GPUs like this one can train, if they never grow."""
    room = FULLEST * capacity(device)
    room -= min(gpu_view_bytes(megapixels), room / 2)  # past that, strips take less
    return shards(run) * room / (state_bytes(run) + gradient_bytes(run) + GPU_STEP_BYTES)
