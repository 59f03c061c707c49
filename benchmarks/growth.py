"""How each stage's time and memory grow from 500 to 5,000 views of a made-up survey.

The jobs are those that Snakemake plans, run one at a time on one thread. One study estimates the
poses. The other imports the true ones, with 200 points a view, and goes on to the report.
"""

import argparse
import json
import re
import shlex
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

from costs import Cost, measured
from runs import NERFCORE

from nerfcore.config.folders import RunFolder, StudyFolder
from nerfcore.store.atomic import atomic_path
from nerfcore.store.records import Record

SIZES = 500, 5000
MOST_TIME, MOST_MEMORY = 12, 1.5  # times as much, for ten times the views
VIEWS_PER_CELL = 125
CELL = {"preset": "quick", "steps": 100, "max_gaussians": 30_000, "device": "cpu"}
_LEAST_SECONDS = 10
_SCENE, _OUTPUT = "survey", Path("out")


@dataclass(frozen=True)
class Job:
    command: list[str]
    output: Path  # its first


@dataclass(frozen=True)
class Stage:
    """The jobs of one rule."""

    jobs: int
    cpu_seconds: float  # of all jobs
    peak_mb: float  # of the largest
    disk_mb: float


class Study:
    def __init__(self, folder: Path, views: int, poses: str) -> None:
        self._folder, scene = folder / poses, StudyFolder(_OUTPUT).scene(_SCENE)
        self._targets = [scene.poses] if poses == "estimate" else ["all", scene.held_out_cameras]
        cells = {"strategy": "segments", "segments": views // VIEWS_PER_CELL}
        run = CELL | cells | {"products": ["lod"]}
        config = {
            "output": str(_OUTPUT),
            "scenes": {_SCENE: {"path": "../capture", "poses": poses}},
            "runs": {"cells": run},
            "lpips": [],
        }
        self._folder.mkdir(exist_ok=True)
        (self._folder / "study.json").write_text(json.dumps(config))
        # A real start records the plan, which the tables and the report check results against.
        self._snakemake(scene.ingest, "--forcerun", "ingest")

    def _snakemake(self, *options: object) -> Cost:
        return measured([*NERFCORE, "run", "study.json", *options], self._folder)

    def plan(self) -> tuple[dict[str, list[Job]], Stage]:
        """Each rule's jobs, in an order in which they can run; and the cost of planning them."""
        cost = self._snakemake(*self._targets, "--dry-run", "--printshellcmds", "--forceall")
        rules: dict[str, list[Job]] = {}
        for block in re.split(r"^(?:local)?rule ", cost.output, flags=re.MULTILINE)[1:]:
            if command := re.search(r"^Shell command: exec (.*)", block, re.MULTILINE):
                output = re.findall(r"^ +output: ([^ ,\n]+)", block, re.MULTILINE)[0]
                job = Job(shlex.split(command[1]), self._folder / output)
                rules.setdefault(block.partition(":")[0], []).append(job)
        rules.pop("repair", None)  # only forced, and before there is a cache to mend
        return rules, Stage(1, cost.cpu_seconds, cost.peak_mb, 0)

    def run(self, jobs: list[Job]) -> Stage:
        """A stage that is over in moments is repeated, since a shared machine's speed drifts."""
        turns = [self._run_once(jobs)]
        while sum(turn.cpu_seconds for turn in turns) < _LEAST_SECONDS:
            turns.append(self._run_once(jobs))
        return replace(turns[0], cpu_seconds=fmean(turn.cpu_seconds for turn in turns))

    def _run_once(self, jobs: list[Job]) -> Stage:
        start, costs = time.time(), []
        for job in jobs:
            if "--unless-fresh" in job.command and job.output.exists():
                RunFolder(job.output.parent).restart.touch()  # as when Snakemake forces it
            costs.append(measured(job.command, self._folder))
        files = (path.stat() for path in (self._folder / _OUTPUT).rglob("*") if path.is_file())
        return Stage(
            len(jobs),
            sum(cost.cpu_seconds for cost in costs),
            max(cost.peak_mb for cost in costs),
            sum(file.st_size for file in files if file.st_mtime >= start) / 1e6,
        )


def measure(folder: Path, views: int, wanted: list[str] | None) -> dict[str, Stage]:
    """Those rules that are not `wanted` keep their figures from an earlier run in this folder."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "capture").exists():
        with atomic_path(folder / "capture") as capture:
            measured([sys.executable, Path(__file__).with_name("survey.py"), capture, views])
    saved = folder / "figures.json"
    earlier: Record = json.loads(saved.read_text()) if saved.exists() else {}
    stages: dict[str, Stage] = {}
    for poses in ("estimate", "colmap"):
        study = Study(folder, views, poses)
        rules, planning = study.plan()
        for rule, jobs in rules.items():
            if wanted is None or rule in wanted:
                print(f"{views} views: {rule}, {len(jobs)} jobs", file=sys.stderr, flush=True)
                earlier[rule] = asdict(study.run(jobs))
                saved.write_text(json.dumps(earlier, indent=1))
            if rule in earlier:
                stages[rule] = Stage(**earlier[rule])
    if unknown := set(wanted or ()) - set(stages):
        sys.exit(f"the workflow ran no rule named {', '.join(sorted(unknown))}")
    return stages | {"planning": planning}


def print_growth(few: dict[str, Stage], many: dict[str, Stage]) -> bool:
    """Returns whether every stage is within the limits."""
    print("| Rule | Jobs | CPU seconds | Ratio | Largest job's MB | Ratio | MB written |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    misses = []
    for rule in (rule for rule in many if rule in few):
        a, b = few[rule], many[rule]
        slower, larger = b.cpu_seconds / a.cpu_seconds, b.peak_mb / a.peak_mb
        misses += [f"the time of {rule}"] * (slower > MOST_TIME)
        misses += [f"the memory of {rule}"] * (larger > MOST_MEMORY)
        print(
            f"| `{rule}` | {a.jobs} → {b.jobs} | {a.cpu_seconds:.1f} → {b.cpu_seconds:.1f} "
            f"| {slower:.1f} | {a.peak_mb:.0f} → {b.peak_mb:.0f} | {larger:.2f} "
            f"| {a.disk_mb:.0f} → {b.disk_mb:.0f} |"
        )
    limits = f"{MOST_TIME} times the time or {MOST_MEMORY} times the memory"
    print(f"\nOver {limits}: {', '.join(misses) or 'nothing'}.")
    return not misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, help="a folder to work in, which is kept")
    parser.add_argument(
        "--rules", nargs="*", help="measure only these, on what earlier runs left in --work"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        few, many = (measure(work / str(views), views, arguments.rules) for views in SIZES)
    is_within = print_growth(few, many)
    sys.exit(not is_within)


if __name__ == "__main__":
    main()
