"""Poses in parts, on 1,000 frames of 7-Scenes' kitchen, against the sensor's own.

CAPTURE has images/frame-N.color.jpg, and truth/frame-N.pose.txt: 4x4, from the camera to the world.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from runs import NERFCORE

from nerfcore.config.folders import SceneFolder, StudyFolder
from nerfcore.formats.colmap import posed_images, pycolmap, read_model
from nerfcore.store.records import Record


def mapped(capture: Path, folder: Path, keys: Record) -> SceneFolder:
    folder.mkdir(exist_ok=True)
    config = {"scenes": {"room": {"path": str(capture / "images"), **keys}}, "runs": {"unused": {}}}
    (folder / "study.json").write_text(json.dumps(config))
    target = str(StudyFolder(Path("results")).scene("room").poses)
    subprocess.run([*NERFCORE, "run", "study.json", target, "--quiet", "all"], cwd=folder, check=True)
    return StudyFolder(folder / "results").scene("room")


def report(capture: Path, scene: SceneFolder) -> None:
    model = read_model(scene.sparse)
    images, poses = posed_images(model), json.loads(scene.poses.read_text())
    files = (capture / "truth" / f"{image.name.partition('.')[0]}.pose.txt" for image in images)
    true = np.array([np.loadtxt(file)[:3, 3] for file in files])
    centers = np.array([image.projection_center() for image in images])
    errors = np.linalg.norm(pycolmap.estimate_sim3d(centers, true) * centers - true, axis=1)
    print(
        f"{len(images)} of {len(list((capture / 'images').iterdir()))} posed, in"
        f" {len(poses.get('parts', [None]))} parts, at {poses['reprojection_error']:.2f} px. After"
        f" one similarity, the median error is {100 * np.median(errors):.2f} cm, and the largest"
        f" {100 * errors.max():.1f} cm. Faults: {poses.get('faults') or 'none'}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("capture", type=lambda name: Path(name).resolve())
    parser.add_argument("--photos-per-part", type=int, default=250)
    parser.add_argument("--keep", type=Path, help="a folder for the outputs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        keys = {"photos_per_part": given.photos_per_part}
        report(given.capture, mapped(given.capture, given.keep or Path(scratch), keys))
