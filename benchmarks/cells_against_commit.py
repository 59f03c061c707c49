"""`partition` and a cell of 20 steps at 5,000 views and a million points, beside another commit's.

Both read one cache of a made-up survey, on one thread, and are timed from start to exit.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from costs import measured
from runs import NERFCORE, prepare

VIEWS = 5000
KEYS = {"strategy": "segments", "preset": "quick", "steps": 20, "device": "cpu"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="one that has the other commit installed")
    parser.add_argument("--segments", type=int, default=16)
    parser.add_argument("--scene", type=Path, help="that survey's, if it has been cached")
    given = parser.parse_args()
    flags = [f"--set={key}={value}" for key, value in (KEYS | {"segments": given.segments}).items()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not (scene := given.scene):
            survey = Path(__file__).with_name("survey.py")
            measured([sys.executable, survey, folder / "capture", VIEWS])
            scene = prepare(folder / "capture", folder).root

        def seconds(side: str, stage: str, *options: str) -> float:
            program = NERFCORE if side == "this" else [given.python, "-P", "-m", "nerfcore"]
            return measured([*program, stage, scene, folder / side, *flags, *options]).cpu_seconds

        def compare(job: str, *command: str) -> None:
            other, this = (seconds(side, *command) for side in ("other", "this"))
            print(f"| {job} | {other:.1f} | {this:.1f} | {this / other:.2f} |", flush=True)

        print("| Job | CPU seconds, the other | This | Ratio |")
        compare("`partition`", "partition")
        print(f"| `coarse` | | {seconds('this', 'coarse'):.1f} | |")
        compare("A cell", "train", f"--segment={given.segments // 2}")


if __name__ == "__main__":
    main()
