"""Small captures of the built-in scene, in each of the forms that nerfcore reads."""

import csv
import json
import math
from functools import cache

import av
import numpy as np
from PIL import ExifTags, Image

from nerfcore.capture.caching import build_cache
from nerfcore.capture.importing.stage import import_poses
from nerfcore.capture.ingest import Inventory, ingest
from nerfcore.capture.sfm.features import extract_features
from nerfcore.capture.sfm.matches import match_features
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.formats.colmap import pycolmap
from nerfcore.synthetic import photograph, surface_points, true_cameras

VIEWS, WIDTH, HEIGHT = 17, 64, 48


@cache
def shots(views=VIEWS, width=WIDTH):
    """(true camera, pixels) pairs."""
    return [(camera, photograph(camera)) for camera in true_cameras(views, width)]


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def oriented(upright, orientation):
    """The pixels as a camera stores them under this EXIF tag, and the tag."""
    turns, is_mirrored = {
        1: (0, 0),
        2: (0, 1),
        3: (2, 0),
        4: (2, 1),
        5: (1, 1),
        6: (1, 0),
        7: (3, 1),
        8: (3, 0),
    }[orientation]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return np.rot90(upright[:, ::-1] if is_mirrored else upright, turns), exif


def save_video(frames, path, degrees=0, mirrored=False, rate=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate, bit_rate=10**8)
        stream.height, stream.width = frames[0].shape[:2]
        stream.set_display_rotation(degrees, hflip=mirrored)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
        container.mux(stream.encode())


def ingested(capture, **keys):
    scene = SceneFolder(capture.parent / "scene")
    ingest(capture, scene, SceneSettings(**keys), threads=2)
    return Inventory.read(scene)


def to_world(camera):
    """(4, 4), of a camera that looks down -z with y up."""
    matrix = np.eye(4)
    matrix[:3, :3] = camera.rotation.T * (1, -1, -1)
    matrix[:3, 3] = -camera.rotation.T @ camera.translation
    return matrix


def true_model(views=VIEWS, width=WIDTH, points=600):
    cameras = true_cameras(views, width)
    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(
        pycolmap.Camera.create_from_model_name(
            1, "PINHOLE", cameras[0].focal, width, cameras[0].height
        )
    )
    for number, camera in enumerate(cameras, 1):
        image = pycolmap.Image(name=f"{number - 1:04d}.png", camera_id=1, image_id=number)
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(camera.rotation), camera.translation)
        model.add_image_with_trivial_frame(image, pose)
    for position, color in zip(*surface_points(points), strict=True):
        model.add_point3D(position, pycolmap.Track(), color)
    return model


def colmap_capture(folder, model=None, text=False):
    for number, (_, pixels) in enumerate(shots()):
        save(pixels, folder / f"images/{number:04d}.png")
    (folder / "sparse/0").mkdir(parents=True)
    model = model or true_model()
    (model.write_text if text else model.write_binary)(folder / "sparse/0")
    return folder


def blender_capture(folder):
    """The middle of the scene, cut out by alpha. Every fourth view is a test view."""
    frames = {"train": [], "test": []}
    for number, (camera, pixels) in enumerate(shots()):
        split = "test" if number % 4 == 1 else "train"
        y, x = np.indices((HEIGHT, WIDTH)) + 0.5
        radius = np.hypot(x - WIDTH / 2, y - HEIGHT / 2)
        alpha = np.uint8(255 * np.clip(18 - radius, 0, 1))
        save(np.dstack([pixels, alpha]), folder / f"{split}/r_{number}.png")
        frames[split].append(
            {"file_path": f"./{split}/r_{number}", "transform_matrix": to_world(camera).tolist()}
        )
    angle = 2 * math.atan(WIDTH / 2 / camera.focal)
    for split, listed in frames.items():
        content = json.dumps({"camera_angle_x": angle, "frames": listed})
        (folder / f"transforms_{split}.json").write_text(content)
    return folder


def imported(capture, folder, matched=False, **keys):
    """Run the stages up to the cache on a capture that has poses."""
    scene, settings = SceneFolder(folder), SceneSettings(**keys)
    ingest(capture, scene, settings, threads=2)
    if matched:
        extract_features(capture, scene, settings, threads=2)
        match_features(scene, settings, threads=2)
    import_poses(capture, scene)
    build_cache(capture, scene, settings, threads=2)
    return scene


def account(scene):
    with scene.images.open(newline="", encoding="utf-8") as file:
        return {row["file"]: (row["status"], row["reason"]) for row in csv.DictReader(file)}


def distances_after_alignment(centers, true_centers):
    """After the similarity that fits best in the least-squares sense."""
    a, b = (np.asarray(c) - np.mean(c, axis=0) for c in (centers, true_centers))
    left, lengths, right = np.linalg.svd(b.T @ a)
    signs = np.array([1, 1, np.linalg.det(left @ right)])
    scale = lengths @ signs / np.square(a).sum()
    return np.linalg.norm(scale * a @ (left * signs @ right).T - b, axis=1)
