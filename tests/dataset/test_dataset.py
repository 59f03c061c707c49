import json
import shutil

import numpy as np
import pytest
from PIL import Image

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import SceneFolder
from nerfcore.dataset.names import image_names, render_names
from nerfcore.dataset.stage import write_dataset
from nerfcore.errors import InputError
from nerfcore.formats.colmap import point_cloud, posed_images, pycolmap
from nerfcore.formats.point_cloud import read_point_cloud

from support.captures import HEIGHT, WIDTH, colmap_capture, imported, save, shots, true_model
from support.workflow import jobs, snakemake

HELD_OUT = 0, 8, 16


def with_dataset(scene, tmp_path):
    """A copy, as the session's scenes must stay as they are."""
    own = SceneFolder(shutil.copytree(scene.root, tmp_path / "own"))
    write_dataset(own, threads=2)
    return own


def model_of(scene):
    return pycolmap.Reconstruction(scene.dataset / "sparse/0")


def pixels_of(path):
    with Image.open(path) as image:
        return np.asarray(image)


def files_of(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def tracked_model():
    """With a distorting, off-centre lens. Only held-out views observe the first point."""
    model = true_model(points=200)
    lens = model.camera(1)
    lens.model, lens.params = "SIMPLE_RADIAL", [lens.params[0], WIDTH / 2 + 2, HEIGHT / 2, 0.3]
    ids = sorted(model.point3D_ids())
    for number, image in enumerate(posed_images(model)):
        own = ids if number in HELD_OUT else ids[1:]
        places = {i: image.project_point(model.point3D(i).xyz) for i in own}
        places = {i: xy for i, xy in places.items() if xy is not None}
        image.points2D = [pycolmap.Point2D(xy) for xy in places.values()]
        for keypoint, point_id in enumerate(places):
            model.add_observation(point_id, pycolmap.TrackElement(image.image_id, keypoint))
    return model


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    scene = imported(colmap_capture(folder / "capture", tracked_model()), folder / "s", max_size=48)
    write_dataset(scene, threads=2)
    return scene


def test_pycolmap_finds_the_training_views_as_the_cache_has_them(tracked):
    cache, model = Cache(tracked), model_of(tracked)
    names = [f"{view:04d}.png" for view in range(17) if view not in HELD_OUT]
    assert [image.name for image in posed_images(model)] == names
    assert sorted(path.name for path in (tracked.dataset / "images").iterdir()) == names
    assert [camera.model.name for camera in model.cameras.values()] == ["PINHOLE"]
    for number, image in zip(cache.training, posed_images(model), strict=True):
        view, lens = cache.read(number), image.camera
        camera = view.camera
        assert (lens.width, lens.height) == (48, 36)
        assert lens.params.tolist() == [camera.fx, camera.fy, camera.cx, camera.cy]
        true = np.column_stack([shots()[number][0].rotation, shots()[number][0].translation])
        np.testing.assert_allclose(image.cam_from_world().matrix(), true, atol=1e-12)
        assert np.array_equal(pixels_of(tracked.dataset / "images" / image.name), view.pixels)
        assert np.array_equal(pixels_of(tracked.dataset / "masks" / image.name), 255 * view.valid)


def test_tracks_are_of_training_views_and_undistorted(tracked):
    model, source = model_of(tracked), tracked_model()
    assert model.num_points3D() > 100
    assert min(image.num_points3D for image in model.images.values()) > 20
    assert model.compute_mean_reprojection_error() < 1e-6
    for point_id, point in model.points3D.items():
        assert point.track.length()
        for element in point.track.elements:
            image = model.image(element.image_id)
            keypoint = image.points2D[element.point2D_idx]
            assert keypoint.point3D_id == point_id
            np.testing.assert_allclose(image.project_point(point.xyz), keypoint.xy, atol=1e-6)
    positions = point_cloud(model)[0].tolist()
    first, *others = point_cloud(source)[0].tolist()
    assert first not in positions
    assert all(position in others for position in positions)


@pytest.mark.parametrize("make_model", [tracked_model, true_model])
def test_nothing_depends_on_held_out_photos_or_on_the_points_old_colours(tmp_path, make_model):
    datasets = []
    for shade in (0, 255):
        model = make_model()
        for point in model.points3D.values():
            point.color = [shade] * 3
        capture = colmap_capture(tmp_path / f"capture-{shade}", model)
        for view in HELD_OUT:
            save(np.full((HEIGHT, WIDTH, 3), shade, np.uint8), capture / f"images/{view:04d}.png")
        write_dataset(scene := imported(capture, tmp_path / f"scene-{shade}"), 1 + shade // 255)
        digest = Cache(scene).digest.encode()
        datasets.append({n: c.replace(digest, b"") for n, c in files_of(scene.dataset).items()})
    assert datasets[0] == datasets[1]


def test_points_without_tracks_get_their_true_colours(scene, tmp_path):
    own, cache = with_dataset(scene, tmp_path), Cache(scene)
    positions, colors = point_cloud(model_of(own))
    true = cache.colors[[cache.points.tolist().index(p) for p in positions.tolist()]].astype(int)
    assert len(positions) > 0.8 * len(cache.points)
    assert abs(colors - true).mean() < 0.6 * abs(true - true.mean(axis=0)).mean()
    in_ply = read_point_cloud(own.dataset / "sparse/0/points3D.ply")
    np.testing.assert_equal(in_ply, (positions.astype(np.float32), colors))
    assert not (own.dataset / "masks").exists()


def assert_same_views(found, true, views):
    assert len(found.names) == len(views)
    for number, view in enumerate(views):
        a, b = found.read(number), true.read(view)
        np.testing.assert_equal(a.pixels.numpy(), b.pixels.numpy())
        assert a.valid_count == b.valid_count
        for key in ("fx", "fy", "cx", "cy", "rotation", "translation"):
            np.testing.assert_allclose(getattr(a.camera, key), getattr(b.camera, key), atol=1e-9)


def test_our_importer_reads_the_dataset_back(tracked, tmp_path):
    again = imported(shutil.copytree(tracked.dataset, tmp_path / "capture"), tmp_path / "again")
    assert_same_views(Cache(again), Cache(tracked), Cache(tracked).training)


def test_our_importer_reads_the_held_out_cameras_back(tracked, tmp_path):
    cache = Cache(tracked)
    frames = json.loads(tracked.held_out_cameras.read_text())["frames"]
    assert [frame["photo"] for frame in frames] == [cache.names[view] for view in HELD_OUT]
    for frame, view in zip(frames, HELD_OUT, strict=True):
        save(cache.read(view).pixels.numpy(), tmp_path / "capture" / frame["file_path"])
    shutil.copy(tracked.held_out_cameras, tmp_path / "capture/transforms.json")
    again = Cache(imported(tmp_path / "capture", tmp_path / "again"))
    for found, view in zip(again.cameras, HELD_OUT, strict=True):
        for key in ("width", "height", "fx", "fy", "cx", "cy", "rotation", "translation"):
            true = getattr(cache.cameras[view], key)
            np.testing.assert_allclose(getattr(found, key), true, atol=1e-9)


def test_a_scene_with_alpha_and_no_points(alpha_scene, tmp_path):
    own, cache = with_dataset(alpha_scene, tmp_path), Cache(alpha_scene)
    training = json.loads((own.dataset / "training.json").read_text())
    assert training["background"] == [1, 1, 1]
    for frame, view in zip(training["frames"], cache.training, strict=True):
        path = own.dataset / frame["file_path"]
        assert np.array_equal(pixels_of(path), cache.read(view).pixels)
        with Image.open(path) as image:
            true = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        on_white = pixels_of(own.dataset / "on-white" / path.name)
        assert abs(on_white - np.int16(true.convert("RGB"))).max() <= 1
    positions = read_point_cloud(own.dataset / "sparse/0/points3D.ply")[0]
    assert len(positions) == model_of(own).num_points3D() == 100_000
    assert cache.cameras[0].project(positions)[1].mean() > 0.3


def test_a_moving_scene_has_its_times(moving_scene, tmp_path, monkeypatch):
    monkeypatch.setattr("nerfcore.dataset.sparse._RANDOM_POINTS", 100)
    own, cache = with_dataset(moving_scene, tmp_path), Cache(moving_scene)
    for file, views in (("training.json", cache.training), ("held-out.json", cache.held_out)):
        times = [frame["time"] for frame in json.loads((own.dataset / file).read_text())["frames"]]
        assert times == [cache.cameras[view].time for view in views]
        assert len(set(times)) > 1


@pytest.mark.parametrize(
    ("photos", "images", "renders"),
    [
        (["x/a.JPG", "y/b c.1.jpg"], ["a.png", "b_c_1.png"], ["x/a.png", "y/b c.1.png"]),
        (["x/a.jpg", "y/A.jpg"], ["0_a.png", "1_A.png"], ["x/a.png", "y/A.png"]),
        (["a.jpg", "a.png"], ["0_a.png", "1_a.png"], ["a.jpg.png", "a.png.png"]),
        (["é.jpg", "ü.jpg"], ["0__.png", "1__.png"], ["é.png", "ü.png"]),
    ],
)
def test_names_are_plain_and_distinct(photos, images, renders):
    assert (image_names(photos), render_names(photos)) == (images, renders)


def test_principal_points_off_centre_are_warned_of(scene, tracked, tmp_path, caplog):
    with_dataset(scene, tmp_path / "a")
    assert "off centre" not in caplog.text
    with_dataset(tracked, tmp_path / "b")
    assert "1.5 pixels off centre" in caplog.text


def test_a_failure_leaves_no_dataset(scene, tmp_path):
    own = SceneFolder(shutil.copytree(scene.root, tmp_path / "own"))
    shard = next(own.cache.glob("shard-*.h5"))
    pixels = Cache(scene).read(15).pixels.numpy()[0].tobytes()
    shard.write_bytes(shard.read_bytes().replace(pixels, bytes(len(pixels))))
    with pytest.raises(InputError, match="damaged"):
        write_dataset(own, threads=2)
    assert not [path for path in own.root.iterdir() if "dataset" in path.name]


def test_poses_that_are_not_the_caches_are_refused(scene, tmp_path):
    own = SceneFolder(shutil.copytree(scene.root, tmp_path / "own"))
    true_model(points=50).write_binary(own.sparse)
    with pytest.raises(InputError, match="has changed since the cache"):
        write_dataset(own, threads=1)


@pytest.mark.slow
def test_snakemake_builds_it_only_when_asked(tmp_path):
    colmap_capture(tmp_path / "capture")
    config = {"output": "out", "scenes": {"s": {"path": "capture"}}, "runs": {"r": {}}}
    assert ("dataset", "s") not in jobs(snakemake(tmp_path, config, "--dry-run"))
    scene = SceneFolder(tmp_path / "out/scenes/s")
    snakemake(tmp_path, config, "out/scenes/s/dataset/held-out.json")
    assert model_of(scene).num_images() == 14
