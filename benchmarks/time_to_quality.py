"""Held-out score against training time: `quick` at several lengths, beside `paper` at 7,000 steps.

Schedules stretch to fit, so each point is a whole run, and not a moment of a longer one.
"""

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from runs import prepare, real_capture, score, train

from nerfcore.config.presets import preset
from nerfcore.publish.plots import save

SCENES = {"fox-posed": 480, "lego": 400, "seneca": 400}  # and their sizes
SHARES = 1 / 8, 1 / 3, 1  # of the preset's steps

Point = tuple[float, float]  # seconds, and dB


def measure(name: str, folder: Path, presets: list[str]) -> dict[str, list[Point]]:
    folder.mkdir(parents=True, exist_ok=True)
    scene = prepare(real_capture(name), folder, SCENES[name])
    usual = preset("quick", "splat")["steps"]
    lengths = {"paper": [7000], "quick": [round(share * usual) for share in SHARES]}
    points: dict[str, list[Point]] = {own: [] for own in presets}
    for own in presets:
        for steps in lengths[own]:
            run = folder / f"{own}-{steps}"
            record = train(scene, run, {"preset": own, "steps": steps})
            points[own].append((record["seconds"], psnr := score(scene, run)))
            print(
                f"| {name} | {own} | {steps:,} | {record['counts']['splats']:,} | {psnr:.2f} "
                f"| {record['seconds']:.0f} | {record['peak_memory_bytes'] / 1e6:,.0f} |",
                flush=True,
            )
    return points


def plot(scenes: dict[str, dict[str, list[Point]]], path: Path) -> None:
    figure = Figure((3.1 * len(scenes), 2.7))
    for number, (name, presets) in enumerate(scenes.items(), 1):
        axes = figure.add_subplot(1, len(scenes), number, title=name, xlabel="Training (s)")
        for own, points in presets.items():
            (line,) = axes.plot(*zip(*points, strict=True), "o-", label=own)
            if own == "paper":
                axes.axhline(points[0][1], color=line.get_color(), linestyle=":")
        axes.set_xlim(left=0)
    figure.axes[0].set_ylabel("Held-out PSNR (dB)")
    figure.axes[0].legend(loc="lower right")
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    parser.add_argument("--presets", nargs="+", default=["quick", "paper"])
    parser.add_argument("--keep", type=Path, help="a folder whose finished runs are not redone")
    parser.add_argument("--plot", type=Path, help="a .png, .svg or .pdf to write")
    given = parser.parse_args()
    print("| Scene | Preset | Steps | Splats | PSNR | Seconds | Peak MB |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).absolute()
        scenes = {name: measure(name, folder / name, given.presets) for name in given.scenes}
    if given.plot:
        plot(scenes, given.plot)


if __name__ == "__main__":
    main()
