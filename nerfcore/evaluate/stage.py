"""The evaluate stage: load the saved model, render the held-out views, and score the pictures."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from statistics import fmean, median

import numpy as np
import torch
from PIL import Image

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.errors import InputError
from nerfcore.evaluate.borders import Borders
from nerfcore.evaluate.drawing import FieldDrawing, open_drawing
from nerfcore.evaluate.lpips import SMALLEST_SIDE, Lpips
from nerfcore.evaluate.metrics import SSIM_METHOD, Picture, Valid, psnr, ssim, with_fitted_exposure
from nerfcore.geometry.view import View
from nerfcore.kernels.backends import load_kernels
from nerfcore.methods.field.fused import FusedField
from nerfcore.provenance import hardware, provenance
from nerfcore.store.atomic import atomic_path, remove
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import METRICS, TRAINING
from nerfcore.store.weights import has_weights

log = logging.getLogger(__name__)


def evaluate(
    scene: SceneFolder, folder: RunFolder, device: str, threads: int, networks: Sequence[str] = ()
) -> None:
    kernels = load_kernels(device, threads)
    cache = Cache(scene)
    model = folder.field if folder.field.exists() else folder.splats
    training = TRAINING.read(folder.training) if folder.training.exists() else {}
    _refuse_seen_views(cache, training, model)
    drawing = open_drawing(model, kernels, training)
    # Mega-NeRF fits appearance on the left half of a held-out view, so its papers score the right.
    halved = cache.protocol.get("name") == "meganerf"
    perceptual, remarks = _networks(networks, cache, halved, kernels.device)
    borders = Borders(cache, folder) if "segments" in training else None
    shade = 1.0 if cache.has_alpha else 0.0

    views: list[Record] = []
    seconds: list[float] = []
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
            image = drawing.color(view.camera, (shade, shade, shade))
            render = (image.clamp(0, 1) * 255).round().byte().cpu().numpy() * valid[..., None]
            seconds.append(time.perf_counter() - start)
            if borders:
                borders.add(number, render, truth, valid, seconds[-1])
            _save(render, renders / file)
            _save(truth, truths / file)
            masks.mkdir(exist_ok=True)
            if not valid.all():
                _save(valid * np.uint8(255), masks / file)
            own = slice(halved * (valid.shape[1] // 2), None)
            scored = render[:, own], truth[:, own], valid[:, own]
            scores = {f"lpips_{name}": score(*scored) for name, score in perceptual.items()}
            views.append({"name": view.name, "file": file, **scores, **_scores(*scored)})
    if not any(folder.masks.iterdir()):
        folder.masks.rmdir()

    means = {
        key: fmean(view[key] for view in views) for key in ("psnr", "ssim", "psnr_fitted", *scores)
    }
    field = drawing.field if isinstance(drawing, FieldDrawing) else None
    protocol = cache.protocol | {
        "background": "white" if cache.has_alpha else "black",
        "pictures": "8-bit sRGB, valid pixels only" + ", right half" * halved,
        "lpips": "version 0.1, inputs from -1 to 1 (legacy: from 0 to 1); `lpips` is VGG's",
        "ssim": SSIM_METHOD,
    }
    record = {
        **means,
        "lpips": means.get("lpips_vgg"),
        "lpips_missing": remarks,
        "lpips_tried": [name for name in networks if has_weights(name)],
        "render_fps": 1 / median(seconds),
        **(borders.record(field if isinstance(field, FusedField) else None) if borders else {}),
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


def _networks(
    names: Sequence[str], cache: Cache, halved: bool, device: torch.device
) -> tuple[dict[str, Lpips], dict[str, str]]:
    """Those that can score, and why the others cannot."""
    cameras = [cache.cameras[view] for view in cache.held_out]
    if min(min(camera.width >> halved, camera.height) for camera in cameras) < SMALLEST_SIDE:
        return {}, dict.fromkeys(names, "too small")
    missing = {name: "no weights" for name in names if not has_weights(name)}
    return {name: Lpips(name, device) for name in names if name not in missing}, missing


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
        "psnr_fitted": psnr(with_fitted_exposure(render, truth, valid), truth, valid),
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
