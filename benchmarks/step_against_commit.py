"""A step of `quick` on a trained model, beside the same step of another commit, in turns.

The rates are zero, so that both render the same splats throughout. There is no densification, and
the final save is left out.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from runs import NERFCORE, train

from nerfcore.config.folders import SceneFolder
from nerfcore.kernels.cpu import ISA_VARIABLE, instruction_sets

STEPS, TURNS = 40, 3
STILL = {f"{part}_lr": 0 for part in ("scale", "rotation", "opacity", "color", "sh")}
KEYS = STILL | {"position_lr": 1e-12, "position_lr_final": 1e-12, "densify": "none"}
KEYS |= {"preset": "quick", "steps": STEPS, "max_gaussians": 10**9, "progressive_until": 0.99}
SIZES = {"every pixel": 0, "one pixel in four": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="one that has the other commit installed")
    parser.add_argument("scene", type=Path, help="OUTPUT/scenes/SCENE")
    parser.add_argument("model", type=Path, help="a PLY of that scene")
    parser.add_argument("--turns", type=int, default=TURNS)
    given = parser.parse_args()
    programs = [[given.python, "-P", "-m", "nerfcore"], NERFCORE]
    print("| Instructions | Rendering | ms, the other | ms, this | Speed-up |")
    for isa in instruction_sets()[1:] or ["baseline"]:
        for name, halvings in SIZES.items():
            keys = KEYS | {"init_from": given.model, "progressive_resolution": halvings}
            times = np.zeros((given.turns, 2))
            for turn, side in np.ndindex(times.shape):
                with tempfile.TemporaryDirectory() as run:
                    place = SceneFolder(given.scene), Path(run)
                    record = train(*place, keys, program=programs[side], **{ISA_VARIABLE: isa})
                times[turn, side] = (record["seconds"] - record["phases"]["checkpoint"]) / STEPS
            other, this = 1000 * np.median(times, axis=0)
            ratio = np.median(times[:, 0] / times[:, 1])
            print(f"| {isa} | {name} | {other:.0f} | {this:.0f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
