"""The built-in scene, cached with its true cameras: for checks that must do without pycolmap."""

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.writer import ViewData, write_cache
from nerfcore.config.folders import SceneFolder
from nerfcore.geometry.camera import Camera
from nerfcore.synthetic import TrueCamera, photograph, surface_points, true_cameras


def cache_builtin(scene: SceneFolder, views: int, width: int, points: int, threads: int) -> None:
    cameras = true_cameras(views, width)
    held_out = {camera.name for camera in cameras[::8]}

    def view(true: TrueCamera) -> ViewData:
        lens = true.focal, true.focal, true.width / 2, true.height / 2
        camera = Camera(true.width, true.height, *lens, true.rotation, true.translation)
        return ViewData(true.name, camera, true.name in held_out, photograph(true), None)

    protocol = {"split": "every 8th by name", "max_size": width, "resize": "none"}
    rendered = prefetch(view, cameras, ahead=threads, threads=threads)
    write_cache(scene, rendered, *surface_points(points), protocol)
