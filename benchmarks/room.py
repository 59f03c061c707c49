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
from scipy.optimize import least_squares

from nerfcore.capture.ingest import Inventory
from nerfcore.config.folders import SceneFolder, StudyFolder
from nerfcore.formats.colmap import posed_images, pycolmap, read_model
from nerfcore.geometry.camera import Float64
from nerfcore.store.records import Record


def mapped(capture: Path, folder: Path, keys: Record) -> SceneFolder:
    folder.mkdir(exist_ok=True)
    config = {"scenes": {"room": {"path": str(capture / "images"), **keys}}, "runs": {"unused": {}}}
    (folder / "study.json").write_text(json.dumps(config))
    target = str(StudyFolder(Path("results")).scene("room").poses)
    subprocess.run(
        [*NERFCORE, "run", "study.json", target, "--quiet", "all"], cwd=folder, check=True
    )
    return StudyFolder(folder / "results").scene("room")


def report(capture: Path, scene: SceneFolder) -> None:
    images, poses = posed_images(read_model(scene.sparse)), json.loads(scene.poses.read_text())
    files = (capture / "truth" / f"{image.name.partition('.')[0]}.pose.txt" for image in images)
    true = np.array([np.loadtxt(file) for file in files])
    centers = np.array([image.projection_center() for image in images])

    def errors(offset: Float64) -> Float64:
        """If the colour camera lay at this offset, in the depth camera's axes."""
        places = true[:, :3, 3] + true[:, :3, :3] @ offset
        return pycolmap.estimate_sim3d(centers, places) * centers - places

    fitted = least_squares(lambda offset: errors(offset).ravel(), np.zeros(3)).x
    plain, with_offset = (
        100 * np.median(np.linalg.norm(errors(o), axis=1)) for o in (0 * fitted, fitted)
    )
    frames, distinct = len(list(capture.glob("images/*"))), len(Inventory.read(scene).photos)
    print(
        f"Of {frames} frames, {distinct} are no copy of another, and {len(images)} are posed, in"
        f" {len(poses.get('parts', [None]))} parts, at {poses['reprojection_error']:.2f} px."
        f" Faults: {poses.get('faults') or 'none'}.\nThe median error is {plain:.2f} cm after one"
        f" similarity, and {with_offset:.2f} cm with one offset between the two cameras too"
        f" ({100 * np.linalg.norm(fitted):.0f} cm)."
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
