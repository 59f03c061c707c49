"""The memory that this process's job may use."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_LIMITS = "memory.max", "memory/memory.limit_in_bytes"  # of a container: versions 2 and 1

# What a node is sure to have, and whose splats a GPU of 16 GB holds.
USUAL_JOB_MB = 32_000


def host_memory() -> int:
    """In bytes: the least of the machine's, the container's and the SLURM job's."""
    limits = [int(psutil.virtual_memory().total)]
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return min([*limits, *(mib << 20 for mib in (per_node, per_cpu * cpus) if mib)])


def segment_memory(given_mb: int | None, limit_mb: int | None = None) -> int:
    """The bytes that `segments: auto` plans a job with. The default limit is this machine's."""
    if given_mb:
        return given_mb << 20
    return min(limit_mb << 20 if limit_mb else host_memory(), USUAL_JOB_MB << 20)
