"""Held-out score against training time: `quick` and `full`, beside `paper`."""

import argparse
import tempfile
from pathlib import Path

from runs import prepare, real_capture, score, train

SCENES = {"fox-posed": 480, "lego": 400, "seneca": 400}  # and their sizes
PRESETS = {name: {"preset": name} for name in ("quick", "full", "paper")}
PRESETS["paper-7000"] = {"preset": "paper", "steps": 7000}


def measure(name: str, folder: Path, presets: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    scene = prepare(real_capture(name), folder, SCENES[name])
    for own in presets:
        record = train(scene, folder / own, PRESETS[own])
        print(
            f"| {name} | {own} | {record['steps']:,} | {record['counts']['splats']:,} "
            f"| {score(scene, folder / own):.2f} | {record['seconds']:.0f} "
            f"| {record['peak_memory_bytes'] / 1e6:,.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["quick", "paper-7000"])
    parser.add_argument("--keep", type=Path, help="a folder whose finished runs are not redone")
    given = parser.parse_args()
    print("| Scene | Preset | Steps | Splats | PSNR | Seconds | Peak MB |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).absolute()
        for name in given.scenes:
            measure(name, folder / name, given.presets)


if __name__ == "__main__":
    main()
