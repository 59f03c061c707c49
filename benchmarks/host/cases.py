"""The cases, and the most that a step of each may cost."""

from typing import NamedTuple

BASELINE = "5d43eb2"  # the commit that host times are measured against


class Case(NamedTuple):
    module: str  # which has a function of the case's name
    steps: int  # in one turn
    launches: int
    waits: int
    host_ratio: float  # to the baseline's time
    peak_gb: float


CASES = {
    "splat": Case("splat", 200, launches=28, waits=1, host_ratio=0.8 / 1.7, peak_gb=4),
    "hashgrid": Case("hashgrid", 20, launches=70, waits=2, host_ratio=2.5 / 15, peak_gb=2),
    "grendel_32": Case("grendel", 4, launches=200, waits=6, host_ratio=8 / 38, peak_gb=3.5),
    "grendel_8": Case("grendel", 4, launches=500, waits=16, host_ratio=15 / 36, peak_gb=9),
}
