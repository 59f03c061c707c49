import itertools
import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.ndimage import map_coordinates

from nerfcore.synthetic import (
    photograph,
    surface_points,
    true_cameras,
    write_moving_capture,
    write_photos,
)
from nerfcore.synthetic.arrays import chart_grid
from nerfcore.synthetic.moving_scene import SCENE_RADIUS, bodies


def centre(camera):
    return -camera.rotation.T @ camera.translation


def reprojection_colour_error(camera, points, colours, shift):
    """The median, which ignores the few points that this camera cannot see past an object."""
    local = points @ camera.rotation.T + camera.translation
    size = np.array([camera.width, camera.height])
    pixels = camera.focal * local[:, :2] / local[:, 2:] + size / 2 - 0.5 + shift
    inside = ((pixels >= 0) & (pixels <= size - 1)).all(axis=1)
    assert inside.mean() > 0.5
    planes = photograph(camera).astype(float).transpose(2, 0, 1)
    seen = np.stack([map_coordinates(p, pixels[inside].T[::-1], order=1) for p in planes], axis=1)
    return np.median(np.abs(seen - colours[inside]).mean(axis=1))


def test_cameras_are_upright_and_look_down():
    for camera in true_cameras():
        assert (camera.width, camera.height) == (480, 360)
        np.testing.assert_allclose(camera.rotation @ camera.rotation.T, np.eye(3), atol=1e-12)
        assert np.linalg.det(camera.rotation) == pytest.approx(1)
        _, down, forward = camera.rotation
        assert down[2] < 0
        assert forward[2] < -0.5


def test_name_order_follows_a_closed_path():
    cameras = sorted(true_cameras(), key=lambda camera: camera.name)
    centres = np.array([centre(camera) for camera in cameras])
    assert np.linalg.norm(centres - np.roll(centres, 1, axis=0), axis=1).max() < 0.7
    assert np.ptp(centres[:, 2]) > 0.5


@pytest.mark.parametrize(("views", "width"), [(0, 96), (8, 0)])
def test_empty_captures_are_refused(views, width):
    with pytest.raises(ValueError, match="at least"):
        true_cameras(views, width)


def test_every_pixel_shows_the_scene():
    for camera in true_cameras(views=48, width=32):
        photo = photograph(camera)
        assert (photo.shape, photo.dtype) == ((24, 32, 3), np.uint8)
        assert photo.max(axis=2).min() > 15


@pytest.mark.parametrize("view", [0, 2, 5])
def test_surface_points_reproject_onto_their_colours(view):
    camera = true_cameras(views=7, width=128)[view]
    points, colours = surface_points(4000)
    error = reprojection_colour_error(camera, points, colours, shift=(0, 0))
    # A point has the colour of one spot and a pixel that of an area, so the error is never 0.
    assert error < reprojection_colour_error(camera, points, colours[::-1], shift=(0, 0)) / 3
    for shift in [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]:
        assert error < reprojection_colour_error(camera, points, colours, shift)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_surface_points_have_the_promised_layout(count):
    points, colours = surface_points(count)
    assert (points.shape, points.dtype) == ((count, 3), np.float64)
    assert (colours.shape, colours.dtype) == ((count, 3), np.uint8)


def test_surface_points_depend_only_on_the_seed():
    points, _ = surface_points(200, seed=1)
    np.testing.assert_array_equal(points, surface_points(200, seed=1)[0])
    assert not np.array_equal(points, surface_points(200, seed=2)[0])


def test_thread_count_changes_no_byte(tmp_path):
    written = []
    for threads in (1, 3):
        folder = tmp_path / str(threads)
        folder.mkdir()
        write_photos(folder, views=4, width=64, threads=threads)
        written.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert sorted(written[0]) == ["0000.jpg", "0001.jpg", "0002.jpg", "0003.jpg"]
    assert written[0] == written[1]


def test_jpegs_hold_the_photo_and_its_focal_length(tmp_path):
    write_photos(tmp_path, views=1, width=96)
    (camera,) = true_cameras(views=1, width=96)
    with Image.open(tmp_path / camera.name) as image:
        exif = image.getexif()
        assert np.abs(np.asarray(image, float) - photograph(camera)).mean() < 4
    assert exif[ExifTags.Base.Make]
    assert exif[ExifTags.Base.Model]
    focal_35mm = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm]
    assert focal_35mm / np.hypot(36, 24) * np.hypot(96, 72) == pytest.approx(camera.focal)


MOVING_WIDTH = 64
BALLS = ("globe", "orange", "marble")


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moving")
    write_moving_capture(folder, views=24, width=MOVING_WIDTH)
    return folder


def read_frames(folder, split):
    """(time, camera to world, focal length, RGBA) for each frame, from the files alone."""
    transforms = json.loads((folder / f"transforms_{split}.json").read_text())
    frames = []
    for index, frame in enumerate(transforms["frames"]):
        assert frame["file_path"] == f"./{split}/r_{index:03d}"
        with Image.open(folder / f"{frame['file_path']}.png") as image:
            assert image.mode == "RGBA"
            focal = image.width / 2 / np.tan(transforms["camera_angle_x"] / 2)
            matrix = np.array(frame["transform_matrix"])
            frames.append((frame["time"], matrix, focal, np.asarray(image)))
    return frames


def project(points, matrix, focal):
    """The rows and columns of the pixels that (N, 3) points fall in, by Blender's convention."""
    x, y, z = ((points - matrix[:3, 3]) @ matrix[:3, :3]).T
    return tuple(np.floor(MOVING_WIDTH / 2 + focal * np.stack([-y, x]) / -z).astype(int))


def skin(body, time, across=80):
    points = np.hstack([part.shape.locate(*chart_grid(across, across)) for part in body.parts])
    return points.T + body.position(time)


@pytest.mark.parametrize(("views", "tests"), [(2, 2), (3, 2), (9, 2), (33, 4)])
def test_moving_test_frames_have_their_own_times_and_cameras(tmp_path, views, tests):
    write_moving_capture(tmp_path, views, width=8)
    train, test = (read_frames(tmp_path, split) for split in ("train", "test"))
    assert [time for time, *_ in train] == [index / (views - 1) for index in range(views)]
    assert len(test) == tests
    assert all(0 < time < 1 for time, *_ in test)
    for first, second in itertools.combinations(train + test, 2):
        assert abs(first[0] - second[0]) > 0.3 / views
        assert np.linalg.norm(first[1] - second[1]) > 0.1


def test_moving_cameras_jump_round_the_dome_and_face_the_origin(moving):
    matrices = np.array([matrix for _, matrix, *_ in read_frames(moving, "train")])
    centres = matrices[:, :3, 3]
    np.testing.assert_allclose(np.linalg.det(matrices), 1)
    np.testing.assert_allclose(centres, 4 * matrices[:, :3, 2], atol=1e-12)
    assert (matrices[:, 2, 1] > 0).all()
    assert 0 < centres[:, 2].min() < 1 < 3.5 < centres[:, 2].max()
    assert np.linalg.norm(np.diff(centres, axis=0), axis=1).min() > 2


@pytest.mark.parametrize("split", ["train", "test"])
def test_moving_bodies_reproject_onto_the_alpha_of_their_time(moving, split):
    def mismatch(time, matrix, focal, rgba):
        outline = np.zeros(rgba.shape[:2], bool)
        for body in bodies().values():
            outline[project(skin(body, time), matrix, focal)] = True
        return np.sum(rgba[..., 3] == np.where(outline, 0, 255)) / outline.sum()

    for time, matrix, focal, rgba in read_frames(moving, split):
        centres = np.array([bodies()[name].position(time) for name in BALLS])
        assert (rgba[project(centres, matrix, focal)][:, 3] == 255).all()
        assert mismatch(time, matrix, focal, rgba) < 0.04
        assert mismatch((time + 0.4) % 1, matrix, focal, rgba) > 0.06


def test_moving_frames_are_whole_cut_outs_with_straight_alpha(moving):
    images = np.array([rgba for *_, rgba in read_frames(moving, "train")])
    alpha, brightness = images[..., 3], images[..., :3].max(axis=-1)
    assert not alpha[:, [0, -1]].any()
    assert not alpha[:, :, [0, -1]].any()
    assert (alpha > 0).mean(axis=(1, 2)).min() > 0.15
    faint = (alpha > 0) & (alpha < 64)
    assert faint.any(axis=(1, 2)).all()
    assert brightness[faint].mean() > 0.8 * brightness[alpha == 255].mean()


@pytest.mark.parametrize("name", BALLS)
def test_balls_move_smoothly_by_about_their_diameter_and_touch_nothing(name):
    others = bodies()
    ball = others.pop(name)
    radius = ball.parts[0].shape.bounding_radius
    times = np.linspace(0, 1, 50)
    path = np.array([ball.position(time) for time in times])
    assert 0.9 < np.linalg.norm(path[:, None] - path, axis=2).max() / (2 * radius) < 1.5
    assert np.linalg.norm(np.diff(path, n=2, axis=0), axis=1).max() < 0.01
    for time, position in zip(times, path, strict=True):
        points = np.vstack([skin(body, time, across=24) for body in others.values()])
        assert np.linalg.norm(points - position, axis=1).min() > radius + 0.03
        assert np.linalg.norm(points, axis=1).max() < SCENE_RADIUS


def test_thread_count_changes_no_byte_of_the_moving_capture(moving, tmp_path):
    write_moving_capture(tmp_path, views=24, width=MOVING_WIDTH, threads=3)
    first, second = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}
        for folder in (moving, tmp_path)
    )
    assert len(first) == 24 + 3 + 2
    assert first == second


@pytest.mark.parametrize(("views", "width"), [(1, 64), (8, 0)])
def test_moving_captures_without_a_clip_are_refused(tmp_path, views, width):
    with pytest.raises(ValueError, match="at least"):
        write_moving_capture(tmp_path, views, width)
    assert not any(tmp_path.iterdir())
