"""Count a step's launches, waits, host time and peak device memory on a stand-in card."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.host import turns
from benchmarks.host.build import build, why_unavailable
from benchmarks.host.cases import BASELINE, CASES

_HEADINGS = "Case", "Launches", "Waits", "Device copies", "Host ms", "Host ratio", "Peak GB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--report", type=Path, help="a JSON file for the figures")
    modes = parser.add_mutually_exclusive_group()
    for mode, what in {"trace": "name a step's launches", "profile": "run cProfile"}.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=what)
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if cause := why_unavailable():
        sys.exit(cause)
    build()
    cases = given.cases or list(CASES)
    if given.mode:
        sys.exit(any(turns.start(case, "today", given.mode).wait() for case in cases))
    report = _compare(cases, given.turns)
    if given.report:
        given.report.write_text(json.dumps(report, indent=2) + "\n")


def _compare(cases: list[str], count: int) -> dict[str, object]:
    sides = ["today", "baseline"] if turns.unpack_baseline() else ["today"]
    if "baseline" in sides:
        print(f"Commit {BASELINE} -> today (at most). Medians of {count} turns.\n")
    else:
        print(f"Commit {BASELINE} is not in this checkout's history, so there are no ratios.\n")
    print(f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|")
    report: dict[str, object] = {}
    for case in cases:
        today, *baseline = turns.measure(case, sides, count)
        report[case] = today
        if baseline:
            today["host_ratio"] = round(today["host_ms"] / baseline[0]["host_ms"], 3)
            report[case] = today | {"baseline": baseline[0]}
        names = "launches", "waits", "device_copies", "host_ms", "host_ratio", "peak_gb"
        cells = [_cell(case, name, [*baseline, today]) for name in names]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
    return report


def _cell(case: str, name: str, sides: list[turns.Costs]) -> str:
    values = " -> ".join(f"{round(costs[name], 2):g}" for costs in sides if name in costs)
    limit = getattr(CASES[case], name, None)
    if limit is None or not values:
        return values
    return f"{values} ({round(limit, 2):g}{', MISSED' if sides[-1][name] > limit else ''})"


if __name__ == "__main__":
    main()
