"""The presets on the papers' own captures, with no key but the preset and the protocol.

GARDEN is Mip-NeRF 360's, with `images_4/` and `sparse/`. LEGO is the Blender scene at 800 pixels.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

from runs import NERFCORE

from nerfcore.config.folders import StudyFolder
from nerfcore.store.results import METRICS, TRAINING

FEW_PHOTOS, FEW_SIZE = 24, 400
RUNS = {
    "quick": {"preset": "quick", "scenes": ["garden", "garden-24", "lego"]},
    "full": {"preset": "full", "scenes": ["garden", "lego"]},
    "hashgrid": {"preset": "quick", "model": "hashgrid", "scenes": ["garden", "garden-24"]},
}


def few_photos(garden: Path, folder: Path) -> Path:
    """Evenly spaced, and without the model, whose points come from all the photos."""
    photos = sorted((garden / "images_4").iterdir())
    if not folder.exists():
        folder.mkdir(parents=True)
        for number in range(FEW_PHOTOS):
            shutil.copy2(photos[number * len(photos) // FEW_PHOTOS], folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("garden", type=Path)
    parser.add_argument("lego", type=Path)
    parser.add_argument("rows", nargs="*", metavar="SCENE/RUN", help="default: all")
    parser.add_argument("--out", type=Path, default=Path("build/real-size"))
    given = parser.parse_args()
    few = few_photos(given.garden, given.out / "garden-24")
    scenes = {
        "garden": {"path": str(given.garden), "protocol": "mipnerf360", "images": "images_4"},
        "garden-24": {"path": str(few), "max_size": FEW_SIZE},
        "lego": {"path": str(given.lego), "protocol": "blender"},
    }
    study, config = StudyFolder(given.out / "results"), given.out / "study.json"
    config.write_text(
        json.dumps({"output": str(study.root), "scenes": scenes, "runs": RUNS, "lpips": []})
    )
    everything = [f"{scene}/{name}" for name, run in RUNS.items() for scene in run["scenes"]]
    print("| Scene | Run | PSNR | SSIM | Steps | Splats | Seconds | Peak MB |")
    for row in given.rows or everything:
        scene, name = row.split("/")
        folder = study.run(scene, name)
        # One at a time, so that each has the machine to itself.
        command = [*NERFCORE, "run", str(config), str(folder.metrics), "--quiet", "all"]
        subprocess.run(command, check=True)
        record, metrics = TRAINING.read(folder.training), METRICS.read(folder.metrics)
        print(
            f"| {scene} | {name} | {metrics['psnr']:.2f} | {metrics['ssim']:.3f} "
            f"| {record['steps']:,} | {record['counts'].get('splats', 0):,} "
            f"| {record['seconds']:.0f} | {record['peak_memory_bytes'] / 1e6:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
