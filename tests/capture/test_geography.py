import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from nerfcore.capture.georeference.gps import Placement, place
from nerfcore.capture.media.photos import inspect_photo
from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.level import up_direction

from support.captures import save

HIDDEN = Rotation.from_rotvec([0.7, -1.1, 0.4])
RANDOM = np.random.default_rng(0)


def looking(headings, pitch):
    """World to camera, in a world with z up. A pitch of -90 looks down."""
    angles = np.column_stack([headings, np.full(len(headings), pitch - 90.0)])
    return Rotation.from_euler("ZX", angles, degrees=True).inv()


def placed(places, cameras, noise):
    """From a model in another frame and scale."""
    wgs84 = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
    fixes = wgs84.enu_to_ellipsoid(places + RANDOM.normal(0, noise, places.shape), 47, 8, 400)
    names, rotations = list(map(str, range(len(places)))), (cameras * HIDDEN.inv()).as_matrix()
    return place(names, HIDDEN.apply(places) / 7, rotations, list(map(tuple, fixes)))


@pytest.mark.parametrize(
    ("headings", "pitch"),
    [(range(0, 360, 20), -40), (range(0, 120, 10), -30), ([0] * 9, 0), ([0, 180] * 5, -90)],
    ids=["orbit", "arc", "facade", "lawnmower"],
)
def test_up_is_found_from_the_cameras(headings, pitch):
    up = up_direction((looking(headings, pitch) * HIDDEN.inv()).as_matrix())
    assert HIDDEN.inv().apply(up)[2] > np.cos(np.radians(2))


@pytest.mark.parametrize("pitch", [0, -90])
def test_a_straight_path_is_levelled_by_its_cameras(pitch):
    places = np.arange(30)[:, None] * [0, 10, 0]
    placement = placed(places, looking([0] * 30, pitch), noise=1)
    assert placement.levelled_by == "cameras"
    np.testing.assert_allclose(
        placement.matrix[:, :3] @ HIDDEN.as_matrix() / 7, np.eye(3), atol=0.05
    )


def test_fixes_that_are_mostly_noise_give_no_scale():
    angles = np.radians(np.arange(0, 360, 10))
    circle, cameras = (
        np.column_stack([np.sin(angles), -np.cos(angles), 0 * angles]),
        looking(np.degrees(angles), -20),
    )
    assert "the fixes scatter by" in placed(circle, cameras, noise=3)
    assert isinstance(placed(100 * circle, cameras, noise=3), Placement)


@pytest.mark.parametrize(
    ("tags", "fix"),
    [
        (
            {1: "S", 2: (10, 30, 36), 3: "W", 4: (20, 15, 0), 5: b"\1", 6: 12.5},
            (-10.51, -20.25, -12.5),
        ),
        ({1: "N", 2: (1, 0, 0), 3: "E", 4: (2, 0, 0)}, (1, 2, None)),
        ({1: "N", 2: (0, 0, 0), 3: "E", 4: (0, 0, 0)}, None),
        ({2: (1, 0, 0), 4: (2, 0, 0)}, None),
    ],
)
def test_fixes_are_read_with_their_signs(tmp_path, tags, fix):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = tags
    save(np.zeros((9, 9, 3), np.uint8), tmp_path / "a.jpg", exif=exif)
    assert inspect_photo(tmp_path, "a.jpg").gps == (fix and pytest.approx(fix))
