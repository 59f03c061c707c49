"""The evaluate stage: load the saved model, render the held-out views, and score the pictures."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from statistics import fmean

import numpy as np
import torch
from PIL import Image

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.errors import InputError
from nerfcore.evaluate.borders import Borders
from nerfcore.evaluate.metrics import SSIM_METHOD, Picture, Valid, psnr, ssim
from nerfcore.geometry.camera import Camera
from nerfcore.geometry.view import View
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.interface import Color, Kernels
from nerfcore.models import field_from, load_splats, render_in_parts
from nerfcore.parallel.segments.fused_field import FusedField
from nerfcore.provenance import hardware, provenance
from nerfcore.store.atomic import atomic_path, remove
from nerfcore.store.field_file import is_fused, open_field
from nerfcore.store.ply import PlyFile
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import METRICS, TRAINING

log = logging.getLogger(__name__)


def evaluate(scene: SceneFolder, folder: RunFolder, device: str, threads: int) -> None:
    kernels = load_kernels(device, threads)
    cache = Cache(scene)
    model = folder.field if folder.field.exists() else folder.splats
    training = TRAINING.read(folder.training) if folder.training.exists() else {}
    _refuse_seen_views(cache, training, model)
    draw, fused = _renderer(model, kernels, training)
    borders = Borders(cache, folder) if "segments" in training else None
    shade = 1.0 if cache.has_alpha else 0.0

    views: list[Record] = []
    files = _file_names([cache.names[number] for number in cache.held_out])
    remove(folder.metrics)  # so that it never stands beside another model's pictures
    with ExitStack() as stack:
        renders, truths, masks = (
            stack.enter_context(atomic_path(path))
            for path in (folder.renders, folder.truth, folder.masks)
        )
        for number, file in zip(cache.held_out, files, strict=True):
            view = cache.read(number)
            truth, valid = _truth(view, shade)
            start = time.perf_counter()
            image = draw(view.camera, (shade, shade, shade))
            render = (image.clamp(0, 1) * 255).round().byte().cpu().numpy() * valid[..., None]
            if borders:
                borders.add(number, render, truth, valid, time.perf_counter() - start)
            _save(render, renders / file)
            _save(truth, truths / file)
            masks.mkdir(exist_ok=True)
            if not valid.all():
                _save(valid * np.uint8(255), masks / file)
            views.append({"name": view.name, "file": file, **_scores(render, truth, valid)})
    if not any(folder.masks.iterdir()):
        folder.masks.rmdir()

    means = {key: fmean(view[key] for view in views) for key in ("psnr", "ssim")}
    protocol = cache.protocol | {
        "background": "white" if cache.has_alpha else "black",
        "pictures": "8-bit sRGB, valid pixels only",
        "ssim": SSIM_METHOD,
    }
    record = {
        **means,
        "lpips": None,
        **(borders.record(fused) if borders else {}),
        "views": views,
        "protocol": protocol,
        "model_sha256": file_digest(model),
        "cache_digest": cache.digest,
        "nerfcore": nerfcore.__version__,
        "settings": training.get("settings"),
        "provenance": provenance(scene, [hardware(kernels.description)]),
    }
    METRICS.write(folder.metrics, record)
    log.info("%d views: PSNR %.2f dB, SSIM %.4f", len(views), means["psnr"], means["ssim"])


def _renderer(
    model: Path, kernels: Kernels, training: Record
) -> tuple[Callable[[Camera, Color], torch.Tensor], FusedField | None]:
    if model.suffix == ".ply":
        # What needed many ranks or segments to train may not fit on one device.
        sharded = training.get("settings", {}).get("strategy") == "grendel"
        parts = training["world_size"] if sharded else len(training.get("segments", [model]))
        if parts > 1:
            return partial(render_in_parts, PlyFile(model), parts, kernels), None
        return partial(load_splats(model, kernels.device).render, kernels), None
    file = open_field(model)
    if is_fused(file):
        fused = FusedField(file, kernels.device)
        return fused.render, fused
    return field_from(file.read(), file.record, model).to(kernels.device).render, None


def _refuse_seen_views(cache: Cache, training: Record, model: Path) -> None:
    """Another cache may have another split or frame, and its score would mean nothing."""
    if training and training["cache_digest"] != cache.digest:
        raise InputError(
            model,
            "was trained on another cache, whose poses or held-out views may differ",
            "Train it again on this scene",
        )


def _truth(view: View, shade: float) -> tuple[Picture, Valid]:
    pixels = view.pixels.numpy()
    if pixels.shape[2] == 4:
        alpha = pixels[..., 3:] / 255
        pixels = np.rint(pixels[..., :3] * alpha + 255 * shade * (1 - alpha)).astype(np.uint8)
    valid = np.ones(pixels.shape[:2], bool) if view.valid is None else view.valid.numpy() > 0
    return pixels * valid[..., None], valid


def _scores(render: Picture, truth: Picture, valid: Valid) -> Record:
    return {
        "psnr": psnr(render, truth, valid),
        "ssim": ssim(render, truth, valid),
        "valid_share": float(valid.mean()),
        "render_sha256": hashlib.sha256(render.tobytes()).hexdigest(),
        "truth_sha256": hashlib.sha256(truth.tobytes()).hexdigest(),
    }


def _file_names(names: list[str]) -> list[str]:
    """Each name with .png for its suffix, or after it where two would otherwise be one."""
    swapped = [str(PurePosixPath(name).with_suffix(".png")) for name in names]
    uses = Counter(file.casefold() for file in swapped)
    return [
        file if uses[file.casefold()] == 1 else f"{name}.png"
        for name, file in zip(names, swapped, strict=True)
    ]


def _save(picture: Picture, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path, compress_level=1)
