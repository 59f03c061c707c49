import pytest
from hypothesis import settings

from nerfcore.capture.builtin import write_moving_capture

from support.captures import blender_capture, colmap_capture, imported

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A small cached scene, for tests that leave it as it is."""
    folder = tmp_path_factory.mktemp("posed")
    return imported(colmap_capture(folder / "capture"), folder / "scene")


@pytest.fixture(scope="session")
def alpha_scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blender")
    return imported(blender_capture(folder / "capture"), folder / "scene")


@pytest.fixture(scope="session")
def moving_scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moving")
    (folder / "capture").mkdir()
    write_moving_capture(folder / "capture", views=48, width=48, threads=2)
    return imported(folder / "capture", folder / "scene")
