"""Four fused segments, beside one model with their summed budget and one with a segment's."""

import tempfile
from pathlib import Path

from runs import prepare, real_capture, score, train, train_segments

from nerfcore.config.folders import RunFolder
from nerfcore.store.results import METRICS

BUDGETS = {  # a segment's, and four times that
    "splat": ({"steps": 1500, "max_gaussians": 40_000}, {"steps": 6000, "max_gaussians": 160_000}),
    "hashgrid": ({"steps": 600, "hash_log2_size": 17}, {"steps": 2400, "hash_log2_size": 19}),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scene = prepare(real_capture("seneca"), Path(name), max_size=400)
        print(
            f"\n{'':10}{'4 segments':>12}{'at borders':>12}{'summed':>9}{'single':>9}{'fusion':>9}"
        )
        for model, (own, summed) in BUDGETS.items():
            keys, folder = {"model": model, "preset": "quick"}, Path(name) / model
            train_segments(scene, folder / "fused", keys | own | {"segments": 4})
            train(scene, folder / "summed", keys | summed)
            train(scene, folder / "single", keys | own)
            fused, large, small = (
                score(scene, folder / run) for run in ("fused", "summed", "single")
            )
            metrics = METRICS.read(RunFolder(folder / "fused").metrics)
            cost = metrics["fusion"]["fusion_seconds"] / metrics["fusion"]["render_seconds"]
            border = metrics["border"]["psnr"]
            print(f"{model:10}{fused:12.2f}{border:12.2f}{large:9.2f}{small:9.2f}{cost:9.0%}")


if __name__ == "__main__":
    main()
