"""The first half of evaluating: save each held-out view's render, photo and mask."""

import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder
from nerfcore.dataset.names import render_names
from nerfcore.errors import InputError
from nerfcore.evaluate.metrics import Pixels, Valid
from nerfcore.geometry.view import View
from nerfcore.methods.renderer import Renderer
from nerfcore.store.atomic import atomic_path


def held_out_files(cache: Cache) -> dict[str, str]:
    """By the photo's name: its file in `renders/`, `truth/` and `masks/`."""
    photos = [cache.names[view] for view in cache.held_out]
    return dict(zip(photos, render_names(photos), strict=True))


def render_held_out(cache: Cache, renderer: Renderer, folder: RunFolder) -> list[float]:
    """Returns the seconds that each render took."""
    shade, files, seconds = float(cache.has_alpha), held_out_files(cache), []
    with ExitStack() as stack:
        renders, truths, masks = (
            stack.enter_context(atomic_path(path))
            for path in (folder.renders, folder.truth, folder.masks)
        )
        for view in map(cache.read, cache.held_out):
            truth, valid = _truth(view, shade)
            start = time.perf_counter()
            image = renderer.held_out(view.name, view.camera, (shade, shade, shade))
            render = (image.clamp(0, 1) * 255).round().byte().cpu().numpy()
            seconds.append(time.perf_counter() - start)
            if image.shape != truth.shape or image.isnan().any():
                cause = f"its render of {view.name} is not {truth.shape} numbers"
                raise InputError(folder.saved_model(), cause, "Check the method's renderer")
            _save(render * valid[..., None], renders / files[view.name])
            _save(truth, truths / files[view.name])
            masks.mkdir(exist_ok=True)
            if not valid.all():
                _save(valid * np.uint8(255), masks / files[view.name])
    if not any(folder.masks.iterdir()):
        folder.masks.rmdir()
    return seconds


def _truth(view: View, shade: float) -> tuple[Pixels, Valid]:
    pixels = view.pixels.numpy()
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3:] / 255
        pixels = np.rint(pixels[..., :3] * alpha + 255 * shade * (1 - alpha)).astype(np.uint8)
    valid = np.ones(pixels.shape[:2], bool) if view.valid is None else view.valid.numpy() > 0
    return pixels * valid[..., None], valid


def _save(pixels: Pixels, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
