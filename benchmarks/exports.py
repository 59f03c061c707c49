"""The time and memory of `export`, `lod` and `evaluate` on large models and a large photo.

The models are made up: flat splats on hills, with harmonics of degree 3, in no order.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from costs import measured

NERFCORE = [sys.executable, "-m", "nerfcore"]
_AT_ONCE = 1 << 18
_PHOTO = 7744  # pixels across, which makes 45 million


def write_model(path: Path, count: int) -> None:
    """At 100 splats a square metre, from the origin on."""
    import numpy as np
    from survey import ground_height

    from nerfcore.formats.ply import SplatArrays, write_ply_parts
    from nerfcore.formats.splat_arrays import decoded_splats

    def parts() -> Iterator[SplatArrays]:
        random = np.random.default_rng(0)
        for first in range(0, count, _AT_ONCE):
            size = min(_AT_ONCE, count - first)
            x, y = random.uniform(0, count**0.5 / 10, (2, size))
            harmonics = 0.05 * random.standard_normal((size, 16, 3), np.float32)
            harmonics[:, 0] += np.column_stack([np.sin(x), np.cos(y / 2), np.sin(x / 9 + y / 7)])
            yield decoded_splats(
                np.column_stack([x, y, ground_height(x, y)]),
                np.log([0.1, 0.07, 0.02]) + random.normal(0, 0.4, (size, 3)),
                random.normal((1, 0, 0, 0), (0.2, 0.2, 0.2, 1), (size, 4)),
                random.normal(1, 2, size),
                harmonics,
            )

    write_ply_parts(path, count, 16, parts())


def write_scene(folder: Path) -> None:
    """Four photos of 45 megapixels, of which one is held out."""
    from runs import prepare
    from survey import write_survey

    write_survey(folder / "capture", 4, width=_PHOTO)
    prepare(folder / "capture", folder)


def elsewhere(call: str) -> None:
    """So that this process stays small."""
    code = f"from exports import *; {call}"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--millions", type=int, nargs="+", default=[3, 30])
    parser.add_argument("--only", nargs="+", help="these rows, such as .sog lod evaluate")
    given = parser.parse_args()
    print("| Splats | Command | CPU seconds | Peak MB | MB written |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, scene = folder / "run/model.ply", folder / "out/scenes/scene"
        rows = {
            **{end: ["export", model, "-o"] for end in (".ply", ".splat", ".spz", ".sog")},
            "lod": ["lod", model, "-o"],
            "evaluate": ["evaluate", scene, model.parent, "--lpips=none"],
        }
        rows = {row: rows[row] for row in given.only or rows}
        if "evaluate" in rows:
            elsewhere(f"write_scene(Path({name!r}))")
        for millions in given.millions:
            elsewhere(f"write_model(Path({str(model)!r}), {millions * 10**6})")
            for row, command in rows.items():
                with tempfile.TemporaryDirectory(dir=folder) as out:
                    target = [Path(out, f"out{row}")] * (command[-1] == "-o")
                    cost = measured([*NERFCORE, *command, *target])
                    size = sum(f.stat().st_size for f in Path(out).rglob("*") if f.is_file())
                figures = f"{cost.cpu_seconds:.0f} | {cost.peak_mb:,.0f} | {size / 1e6:,.0f}"
                print(f"| {millions}M | `{row}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
