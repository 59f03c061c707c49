"""What `exposure`, `refine_cameras` and `antialiased` do, with and without the fault each cures.

Faults are planted in the training photos of `fox-posed`. Held-out photos stay as they are.
"""

import shutil
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image
from runs import DATA, prepare, score, train

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.evaluate.metrics import psnr
from nerfcore.formats.colmap import pycolmap
from nerfcore.store.results import METRICS

KEYS = {"preset": "quick", "steps": 1000, "max_gaussians": 40_000}
SIZE = 240
STOPS, DEGREES = 0.15, 0.3  # the deviations of a channel's gain, and of a turn about each axis


def flickering(capture: Path, names: list[str]) -> None:
    stops = np.random.default_rng(0).normal(0, STOPS, (len(names), 3))
    for name, gains in zip(names, 2 ** (stops - stops.mean(axis=0)), strict=True):
        pixels = np.asarray(Image.open(capture / name)) * gains
        Image.fromarray(np.uint8(pixels.round().clip(0, 255))).save(capture / name, quality=98)


def knocked(capture: Path, names: list[str]) -> None:
    turns = np.radians(np.random.default_rng(0).normal(0, DEGREES, (len(names), 3)))
    model = pycolmap.Reconstruction(capture / "sparse/0")
    for name, turn in zip(names, turns - turns.mean(axis=0), strict=True):
        frame = model.find_image_with_name(Path(name).name).frame
        knock = pycolmap.Rigid3d(pycolmap.Rotation3d(turn), np.zeros(3))
        frame.rig_from_world = knock * frame.rig_from_world
    model.write(capture / "sparse/0")


def from_afar(scene: SceneFolder, run: Path) -> float:
    """The PSNR at a quarter of the size."""
    cache, model, scores = Cache(scene), nerfcore.load(run, scene=scene.root), []
    for view in map(cache.read, cache.held_out):
        camera = view.camera.resized(SIZE // 4)
        photo = Image.fromarray(view.pixels.numpy())
        truth = np.asarray(photo.resize((camera.width, camera.height), Image.Resampling.BOX))
        scores.append(psnr(model.render(camera).pixels, truth, np.ones(truth.shape[:2], bool)))
    return fmean(scores)


def report(label: str, scene: SceneFolder, settings: list[str]) -> None:
    for setting in ["", *settings]:
        run = scene.root.parent / f"run-{setting}"
        record = train(scene, run, KEYS | ({setting: True} if setting else {}))
        plain, fitted = score(scene, run), METRICS.read(RunFolder(run).metrics)["psnr_fitted"]
        print(
            f"| {label} | {setting} | {plain:.2f} | {fitted:.2f} | {from_afar(scene, run):.2f} "
            f"| {record['seconds']:.1f} |",
            flush=True,
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scene = prepare(DATA / "fox-posed", Path(name), SIZE)
        print("\n| Capture | Setting | PSNR | Fitted | At a quarter of the size | Seconds |")
        report("as it is", scene, ["exposure", "refine_cameras", "antialiased"])
        cache = Cache(scene)
        for fault, cure in ((flickering, "exposure"), (knocked, "refine_cameras")):
            folder = Path(name) / fault.__name__
            capture = shutil.copytree(
                DATA / "fox-posed", folder / "capture", copy_function=shutil.copyfile
            )
            fault(capture, [cache.names[view] for view in cache.training])
            report(fault.__name__, prepare(capture, folder, SIZE), [cure])


if __name__ == "__main__":
    main()
