"""Real captures as people bring them, each taken to a table: photos posed, and the score."""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from runs import DATA, NERFCORE

from nerfcore.config.folders import StudyFolder


def study(folder: Path) -> dict[str, dict[str, object]]:
    if not (ngp := folder / "fox-ngp").exists():
        shutil.copytree(DATA / "fox", ngp)
        shutil.copy(DATA / "formats/instant-ngp/transforms.json", ngp)
    return {
        "colosseum": {"path": str(DATA / "colosseum")},
        "fern": {"path": str(DATA / "fern")},
        "fox-ngp": {"path": str(ngp)},
        "fox": {"path": str(DATA / "fox")},
        "seneca": {"path": str(DATA / "seneca"), "poses": "estimate"},
    }


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(exist_ok=True)
    scenes = {n: keys | {"max_size": 400} for n, keys in study(folder).items() if n in (names or n)}
    config = {"scenes": scenes, "runs": {"splat": {"preset": "quick", "steps": 2000}}}
    (folder / "study.json").write_text(json.dumps(config))
    subprocess.run([*NERFCORE, "run", "study.json", "--quiet", "all"], cwd=folder, check=True)
    output = StudyFolder(folder / "results")
    for name in scenes:
        scene = output.scene(name)
        poses, frame = json.loads(scene.poses.read_text()), json.loads(scene.frame.read_text())
        photos = len(json.loads(scene.ingest.read_text())["photos"])
        line = f"{name}: {poses['posed']} of {photos} posed, {poses['reprojection_error']:.2f} px"
        print(line + (f", {frame['gps']['median_residual']:.2f} m off" if "gps" in frame else ""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*")
    parser.add_argument("--keep", type=Path, help="a folder for the outputs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main((given.keep or Path(scratch)).absolute(), given.scenes)
