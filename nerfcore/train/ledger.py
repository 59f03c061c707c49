"""Each rank's time, traffic and memory, over all attempts at a run."""

from nerfcore.parallel.ranks import Ranks
from nerfcore.store.records import Record
from nerfcore.train.process import peak_gpu_memory_bytes, peak_memory_bytes
from nerfcore.train.trainer import Trainer

LIMITS = "limited_by_memory"
_NOT_COMPUTE = "input", "communication", "waiting"
_OVERHEADS = "progress", "checkpoint"


class Ledger:
    def __init__(self, trainer: Trainer, ranks: Ranks, saved: Record | None) -> None:
        """`saved` is a checkpoint's record. Ranks that are new take over an old one's entry."""
        self._trainer, self._ranks = trainer, ranks
        entries = saved["ranks"] if saved else [{}]
        self._earlier: Record = entries[ranks.rank % len(entries)]

    def start(self) -> None:
        self._ranks.gather([0])  # or the first step would be charged for the slowest start-up
        self._ranks.clock.restart(self._earlier.get("phases", {}))
        self._ranks.bytes_sent = 0

    def entries(self) -> list[Record]:
        earlier, phases, state = self._earlier, self._ranks.clock.phases, self._trainer.step.state()
        times = {name: phases.get(name, 0.0) for name in _NOT_COMPUTE}
        times["compute"] = sum(s for name, s in phases.items() if name not in (*times, *_OVERHEADS))
        sums = {"bytes_sent": self._ranks.bytes_sent, **self._trainer.tallies()}
        peaks = {
            "peak_memory_bytes": peak_memory_bytes(),
            "peak_gpu_memory_bytes": peak_gpu_memory_bytes(next(iter(state.values())).device),
        }
        entry = {
            "rank": self._ranks.rank,
            **times,
            **{name: count + earlier.get(name, 0) for name, count in sums.items()},
            **{name: peak and max(peak, earlier.get(name) or 0) for name, peak in peaks.items()},
            "state_bytes": sum(tensor.nbytes for tensor in state.values()),
            "phases": phases,
        }
        if limits := earlier.get(LIMITS, {}) | self._trainer.limits():
            entry[LIMITS] = limits
        return self._ranks.gather_records(entry)


def limits_of(entries: list[Record]) -> dict[str, int]:
    """What want of memory has changed: the largest figure of any rank."""
    found = [entry.get(LIMITS, {}) for entry in entries]
    return {name: max(own.get(name, 0) for own in found) for limits in found for name in limits}
