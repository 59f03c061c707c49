import numpy as np
import pytest
from PIL import Image

from nerfcore.capture.undistort import Undistortion, reduced_size
from nerfcore.formats.colmap import pycolmap


def lens(model, *params):
    return pycolmap.Camera(model=model, width=200, height=150, params=params)


def centers(width, height):
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5


def sky(rays):
    """A smooth colour for each direction (x/z, y/z)."""
    return 128 + 100 * np.sin(rays @ [[25, 0, 15], [0, 25, -15]])


@pytest.mark.parametrize("size", [(200, 150), (93, 70)])
@pytest.mark.parametrize(
    ("camera", "has_blanks"),
    [
        (lens("PINHOLE", 170, 180, 96, 80), False),
        (lens("SIMPLE_RADIAL", 170, 100, 75, -0.1), False),
        (lens("OPENCV", 170, 180, 96, 80, 0.2, 0.05, 0.01, -0.01), True),
        (lens("OPENCV_FISHEYE", 170, 170, 100, 75, 0, 0, 0, 0), False),
    ],
)
def test_the_result_is_what_a_pinhole_sees(camera, has_blanks, size):
    seen = sky(camera.cam_from_img(centers(200, 150).reshape(-1, 2))).reshape(150, 200, 3)
    undistortion = Undistortion(camera, size)
    pixels = undistortion.apply(Image.fromarray(np.rint(seen).astype(np.uint8)))
    error = abs(pixels - sky((centers(*size) - undistortion.principal) / undistortion.focal))
    assert (undistortion.valid is not None) == has_blanks
    if has_blanks:
        assert not pixels[undistortion.valid == 0].any()
        error = error[undistortion.valid == 1]
    # A shift of a tenth of a pixel would be twice this.
    assert error.mean() < 0.5


def test_a_lens_that_folds_over_shows_nothing_twice():
    valid = Undistortion(lens("SIMPLE_RADIAL", 100, 100, 75, -0.6), (200, 150)).valid
    assert valid[75, 100]
    assert not valid[75, 0]


def test_shrinking_does_not_alias():
    stripes = np.tile(np.uint8([0, 255])[:, None], (150, 100, 3))
    pixels = Undistortion(lens("SIMPLE_PINHOLE", 99, 100, 75), (67, 50)).apply(
        Image.fromarray(stripes)
    )
    assert abs(pixels[:, 3:-3] - 127.5).max() < 2


def test_hidden_colour_does_not_bleed_into_the_visible():
    photo = np.full((150, 200, 4), (0, 255, 0, 0), np.uint8)
    photo[:, 101:] = 200, 0, 50, 255
    pixels = Undistortion(lens("SIMPLE_PINHOLE", 99, 100, 75), (67, 50)).apply(
        Image.fromarray(photo)
    )
    assert ((pixels[..., 3] > 20) & (pixels[..., 3] < 235)).any()
    assert abs(pixels[pixels[..., 3] > 100][:, :3] - (200, 0, 50)).max() <= 1


def test_nothing_is_enlarged():
    assert reduced_size((540, 960), 480) == (270, 480)
    assert reduced_size((540, 960), 1600) == (540, 960)
