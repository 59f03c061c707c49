"""What `geometry` gives and costs on real captures, and how true the elevation is.

Each run is `quick`, and is compared with the same one without `geometry`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from runs import prepare, real_capture, score, train, train_segments
from sensor_depth import median_errors

import nerfcore
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.products.survey.map_frame import MapFrame
from nerfcore.products.survey.stage import make_product
from nerfcore.store.results import METRICS, TRAINING

SIZES = {"seneca": 400, "brighton": 500, "room": 640}
_SEGMENT = {"strategy": "segments", "steps": 1500, "max_gaussians": 40_000}
_EVERY = 8  # of the room's frames


def elevation_error(scene: SceneFolder, folder: RunFolder) -> str:
    model, path = nerfcore.load(folder.root, scene=scene.root), folder.root / "elevation.tif"
    make_product("elevation", model, SceneSettings(), path)
    points = MapFrame(model.frame, None, scene.root).to_map(model.require_cache().points)
    with rasterio.open(path) as file:
        heights = np.ma.concatenate(list(file.sample(points[:, :2], masked=True)))
    errors = abs(heights - points[:, 2]).compressed()
    covered = len(errors) / len(points)
    return f"elevation {np.median(errors):.2f} m from the {covered:.0%} of points that it covers"


def compare(name: str, scene: SceneFolder, folder: Path, segments: int, truth: Path | None) -> None:
    for geometry in (False, True):
        run = RunFolder(folder / f"{segments}-{geometry}")
        keys = {"preset": "quick", "geometry": geometry}
        if not run.metrics.exists():
            if segments > 1:
                train_segments(scene, run.root, keys | _SEGMENT | {"segments": segments})
            else:
                train(scene, run.root, keys)
            score(scene, run.root)
        metrics, seconds = METRICS.read(run.metrics), TRAINING.read(run.training)["seconds"]
        line = f"{name}, {segments} segments, geometry {geometry}: {metrics['psnr']:.2f} dB"
        line += f", {seconds:.0f} s, depth error {metrics['depth']['median_error']:.2%}"
        if truth:
            model = nerfcore.load(run.root, scene=scene.root)
            plain, fitted = median_errors(truth, model, model.held_out)
            line += f"; from the sensor {100 * fitted:.2f} cm, or {100 * plain:.2f} with no rig"
        elif geometry:
            line += f"; {elevation_error(scene, run)}"
        print(line, flush=True)


def thinned(room: Path, folder: Path) -> Path:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for photo in sorted((room / "images").iterdir())[::_EVERY]:
        if not (folder / "images" / photo.name).exists():
            (folder / "images" / photo.name).symlink_to(photo)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--room", type=lambda name: Path(name).resolve(), help="images/ and truth/")
    parser.add_argument("--max-size", type=int)
    parser.add_argument("--segments", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--keep", type=Path, help="a folder for the outputs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in given.names if name != "room" or given.room):
            size, is_room = given.max_size or SIZES[name], name == "room"
            (folder := (given.keep or Path(scratch)).resolve() / f"{name}-{size}").mkdir(
                parents=True, exist_ok=True
            )
            if (
                capture := thinned(given.room, folder / "capture")
                if is_room
                else real_capture(name)
            ):
                scene = prepare(capture, folder, size, {"matcher": "similarity"} if is_room else {})
                for segments in [1] if is_room else given.segments:
                    compare(
                        name, scene, folder, segments, given.room / "truth" if is_room else None
                    )
