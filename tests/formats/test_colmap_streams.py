import numpy as np
import pytest

from nerfcore.errors import InputError
from nerfcore.formats.colmap import point_cloud, posed_images, pycolmap, read_model
from nerfcore.formats.colmap_streams import ModelFiles, write_in_pieces


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("nerfcore.formats.colmap_streams._BATCH", 7)


def rig_model(points=30):
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(
        num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=2, num_points3D=points
    )
    options.num_points2D_without_point3D = 1
    model = pycolmap.synthesize_dataset(options)
    for point_id, point in model.points3D.items():
        point.color = point_id, 2 * point_id, 255 - point_id
    return model


@pytest.fixture(params=["binary", "text", "binary without rigs", "text without rigs"])
def folder(request, tmp_path):
    model, folder = rig_model(), tmp_path / "model"
    model.add_point3D([np.inf if "binary" in request.param else 1e30, 0, 0], pycolmap.Track())
    folder.mkdir()
    (model.write_text if "text" in request.param else model.write_binary)(folder)
    if "rigs" in request.param:
        for path in [*folder.glob("rigs.*"), *folder.glob("frames.*")]:
            path.unlink()
    if "text" in request.param:  # older releases wrote them in no order
        lines = (folder / "points3D.txt").read_text().splitlines()
        (folder / "points3D.txt").write_text("\r\n".join(lines[::-1]))
    return folder


def test_the_pieces_are_exactly_what_colmap_reads(folder):
    files, whole = ModelFiles(folder), read_model(folder)
    np.testing.assert_equal(files.point_cloud(), point_cloud(whole))
    assert len(files.point_cloud()[0]) == 30
    poses = files.poses()
    for ours, true in zip(posed_images(poses), posed_images(whole), strict=True):
        assert (ours.name, ours.camera, ours.num_points2D()) == (true.name, true.camera, 0)
        np.testing.assert_equal(ours.cam_from_world().matrix(), true.cam_from_world().matrix())
        keypoints = files.keypoints(ours.image_id)
        np.testing.assert_equal(keypoints["xy"], [keypoint.xy for keypoint in true.points2D])
        ids = [keypoint.point3D_id if keypoint.has_point3D() else -1 for keypoint in true.points2D]
        assert keypoints["point"].tolist() == ids


def test_a_model_written_in_pieces_is_the_same_to_colmap(folder, tmp_path):
    files = ModelFiles(folder)
    write_in_pieces(tmp_path / "copy", files.poses(), files.keypoints, files.points())
    written = []
    for source in (folder, tmp_path / "copy"):
        read_model(source).write_binary(tmp_path)
        written.append({path.name: path.read_bytes() for path in tmp_path.glob("*.bin")})
    assert written[0] == written[1]


def test_a_binary_model_cut_anywhere_is_refused(tmp_path):
    rig_model(points=2).write(tmp_path)
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        for keep in range(0, len(whole), 3):
            path.write_bytes(whole[:keep])
            files = ModelFiles(tmp_path)
            with pytest.raises(InputError, match=f"{path.name} is cut short") as raised:
                files.point_cloud() if "points" in path.name else files.poses()
            assert raised.value.where == tmp_path
        path.write_bytes(whole)


@pytest.mark.parametrize("line", ["1 0 0 0 9 9 9", "1 0 0 x 9 9 9 0", "1 0 0 0 9 9 9 0 1"])
def test_a_faulty_line_of_points_is_refused(tmp_path, line):
    rig_model().write_text(tmp_path)
    (tmp_path / "points3D.txt").write_text(line)
    with pytest.raises(InputError, match=r"points3D\.txt is cut short or damaged"):
        ModelFiles(tmp_path).point_cloud()
