"""The built-in aerial scene with its true poses, and how far products are from its truth."""

import json

import numpy as np
import rasterio
import trimesh
from pyproj import Transformer
from scipy.spatial import KDTree
from skimage.registration import phase_cross_correlation

from nerfcore.formats.colmap import pycolmap
from nerfcore.formats.splat_arrays import decoded_splats
from nerfcore.kernels.layout import SH_CONSTANT
from nerfcore.synthetic import aerial_cameras, aerial_truth, write_aerial_capture
from nerfcore.synthetic.aerial_scene import CRS, ORIGIN, trace

INPUT_FRAME = pycolmap.Sim3d(0.13, pycolmap.Rotation3d([1.9, -0.4, 0.7]), [3, -1, 2])
SITE = 30, 20  # metres to each side of the origin, all of which three photos or more show


def raster(path):
    """Its bands last, which pixels have data, and their centres in the scene's CRS."""
    with rasterio.open(path) as file:
        rows, columns = np.indices(file.shape) + 0.5
        to_ours = Transformer.from_crs(file.crs.to_wkt(), CRS, always_xy=True)
        x, y = to_ours.transform(*(file.transform @ (columns, rows)))
        return file.read().transpose(1, 2, 0), file.dataset_mask() > 0, x, y


def on_site(x, y):
    return (abs(x - ORIGIN[0]) < SITE[0]) & (abs(y - ORIGIN[1]) < SITE[1])


def orthophoto_shifts(path, side=48):
    """In pixels, of each square that has data throughout."""
    bands, has_data, x, y = raster(path)
    ours, true, shifts = bands[..., :3].mean(2), aerial_truth(x, y)[1].mean(2), []
    window = np.outer(*[np.hanning(side)] * 2)
    for top in range(0, len(ours) - side, side):
        for left in range(0, ours.shape[1] - side, side):
            own = np.s_[top : top + side, left : left + side]
            if has_data[own].all():
                a, b = ((image[own] - image[own].mean()) * window for image in (ours, true))
                shift = phase_cross_correlation(a, b, upsample_factor=20, normalization=None)[0]
                shifts.append(np.hypot(*shift))
    return np.array(shifts)


def height_errors(path):
    bands, has_data, x, y = raster(path)
    return abs(bands[..., 0] - aerial_truth(x, y)[0])[has_data]


def to_map(points, frame_file):
    """From the frame of sparse/, by way of the Earth's."""
    matrix = np.array(json.loads(frame_file.read_text())["from_sparse"])
    earth = points @ matrix[:3, :3].T + matrix[:3, 3]
    *degrees, heights = Transformer.from_crs(4978, 4979, always_xy=True).transform(*earth.T)
    x, y = Transformer.from_crs(4326, CRS, always_xy=True).transform(*degrees)
    return np.column_stack([x, y, heights])


def true_points(width=400):
    """Those that the photos' pixels show, walls included, on the map."""
    found = []
    for camera in aerial_cameras(width):
        y, x = np.indices((camera.height, camera.width), np.float32).reshape(2, -1)[:, ::3] + 0.5
        found.append(trace(*camera.rays(x, y))[0].T.astype(float) + ORIGIN)
    return np.concatenate(found)


def mesh_f_score(path, frame_file, threshold):
    """All of the mesh counts for its precision, and the site for its recall."""
    samples = trimesh.sample.sample_surface(trimesh.load(path), 1_500_000, seed=0)[0]
    ours, true = to_map(samples, frame_file), true_points()
    precision = (KDTree(true).query(ours[::30])[0] < threshold).mean()
    recall = (KDTree(ours).query(true[on_site(*true.T[:2])][::10])[0] < threshold).mean()
    return 2 * precision * recall / (precision + recall)


def posed_capture(folder, width):
    """With the true poses and some points as a COLMAP model, in a frame of their own."""
    (folder / "sparse").mkdir(parents=True)
    write_aerial_capture(folder, width, threads=2)
    model, cameras = pycolmap.Reconstruction(), aerial_cameras(width)
    size = cameras[0].width, cameras[0].height
    lens = pycolmap.Camera.create_from_model_name(1, "SIMPLE_PINHOLE", cameras[0].focal, *size)
    model.add_camera_with_trivial_rig(lens)
    for number, camera in enumerate(cameras, 1):
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(camera.rotation), camera.translation)
        image = pycolmap.Image(name=camera.name, camera_id=1, image_id=number)
        model.add_image_with_trivial_frame(image, pose)
    for point in true_points(31)[::3] - ORIGIN:
        model.add_point3D(point, pycolmap.Track(), np.full(3, 128, np.uint8))
    model.transform(INPUT_FRAME)
    model.write_binary(folder / "sparse")
    return folder


def true_splats(spacing=0.3, floaters=()):
    """Level discs on the surface from above, in that frame; and red balls at these places."""
    y, x = np.mgrid[-60:60:spacing, -70:70:spacing].reshape(2, -1)
    heights, colors = aerial_truth(x + ORIGIN[0], y + ORIGIN[1])
    means = np.vstack([np.column_stack([x, y, heights - ORIGIN[2]]), np.reshape(floaters, (-1, 3))])
    scales = np.tile(spacing * np.array([0.6, 0.6, 0.02]), (len(means), 1))
    colors, scales[len(x) :] = np.vstack([colors, *[(255, 0, 0)] * len(floaters)]), 0.7
    return decoded_splats(
        INPUT_FRAME * means,
        np.log(INPUT_FRAME.scale * scales),
        np.tile(np.roll(INPUT_FRAME.rotation.quat, 1), (len(means), 1)),
        np.full(len(means), 1.0),
        (colors[:, None] / 255 - 0.5) / SH_CONSTANT,
    )
