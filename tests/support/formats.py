"""Views of the built-in scene, laid out as other tools keep them."""

import json

import numpy as np
import torch

from support.captures import save, to_world


def llff(folder, views, damage=lambda matrix: matrix):
    rows = []
    for number, (camera, pixels) in enumerate(views):
        save(pixels, folder / f"images_4/image{number:03d}.png")
        right, up, back, center = damage(to_world(camera))[:3].T
        lens = 4 * np.array([camera.height, camera.width, camera.focal])
        rows.append([*np.column_stack([-up, right, back, center, lens]).ravel(), 1, 9])
    np.save(folder / "poses_bounds.npy", rows)
    return folder


def transforms(folder, views, **more):
    frames = []
    for number, (camera, pixels) in enumerate(views):
        save(pixels, folder / f"images/{number:04d}.png")
        name = f"C:\\Users\\me\\data\\images\\{number:04d}.JPG"
        frames.append({"file_path": name, "transform_matrix": to_world(camera).tolist()})
    lens = {"w": 2 * camera.width, "h": 2 * camera.height, "fl_x": 2 * camera.focal}
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames[::-1]} | more))
    return folder


def meganerf(folder, views):
    """With the distortion that its photos have lost."""
    for number, (camera, pixels) in enumerate(views):
        split = folder / ("val" if number > len(views) - 3 else "train")
        save(pixels, split / f"rgbs/{number:06d}.png")
        (split / "metadata").mkdir(exist_ok=True)
        lens = torch.tensor([camera.focal, camera.focal, camera.width / 2, camera.height / 2])
        given = {"H": camera.height, "W": camera.width, "intrinsics": lens}
        given |= {"c2w": torch.tensor(to_world(camera)[:3]).float(), "distortion": torch.ones(4)}
        torch.save(given, split / f"metadata/{number:06d}.pt")
    return folder
