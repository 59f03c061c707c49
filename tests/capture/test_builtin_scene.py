import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.ndimage import map_coordinates

from nerfcore.capture.builtin import photograph, surface_points, true_cameras, write_photos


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
