"""Four fused segments on `seneca`, beside one model with their summed budget."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from runs import prepare, real_capture, score, train, train_segments

from nerfcore.config.folders import RunFolder
from nerfcore.store.results import METRICS, TRAINING

SPLATS = {"steps": 1500, "max_gaussians": 40_000}, {"steps": 6000, "max_gaussians": 160_000}
FIELD = {"steps": 600, "hash_log2_size": 17}, {"steps": 2400, "hash_log2_size": 19}
CASES = {  # the keys of both; a segment's budget, and four times that
    "splat": ({}, *SPLATS),
    "exposure": ({"exposure": True}, *SPLATS),
    "hashgrid": ({"model": "hashgrid"}, *FIELD),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)}")
    cases = parser.parse_args().cases or CASES
    with tempfile.TemporaryDirectory() as name:
        scene = prepare(real_capture("seneca"), Path(name), max_size=400)
        print("| Case | Model | PSNR | At borders | Seconds |")
        for case in cases:
            keys, own, summed = CASES[case]
            keys, fused, one = (
                keys | {"preset": "quick"},
                *(Path(name, case, n) for n in ("fused", "one")),
            )
            train_segments(scene, fused, keys | own | {"segments": 4})
            train(scene, one, keys | summed)
            for folder in (fused, one):
                psnr, run = score(scene, folder), RunFolder(folder)
                border = METRICS.read(run.metrics).get("border", {"psnr": np.nan})["psnr"]
                print(
                    f"| {case} | {folder.name} | {psnr:.2f} | {border:.2f} "
                    f"| {TRAINING.read(run.training)['seconds']:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
