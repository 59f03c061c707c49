"""The evaluate stage: render the held-out views from the saved model, then score the images."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from statistics import median

import torch

import nerfcore
from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.errors import InputError
from nerfcore.evaluate.borders import Borders
from nerfcore.evaluate.depth import depth_record
from nerfcore.evaluate.lpips import SMALLEST_SIDE, Lpips
from nerfcore.evaluate.metrics import SSIM_METHOD
from nerfcore.evaluate.render import held_out_files, render_held_out
from nerfcore.evaluate.score import score
from nerfcore.kernels.backends import load_kernels
from nerfcore.methods.renderer import open_renderer
from nerfcore.provenance import hardware, provenance
from nerfcore.store.atomic import remove
from nerfcore.store.digests import tree_digests
from nerfcore.store.records import Record, file_digest
from nerfcore.store.results import METRICS, TRAINING
from nerfcore.store.weights import has_weights

log = logging.getLogger(__name__)


def evaluate(
    scene: SceneFolder, folder: RunFolder, device: str, threads: int, networks: Sequence[str] = ()
) -> None:
    kernels = load_kernels(device, threads)
    cache, model = Cache(scene), folder.saved_model()
    training = TRAINING.read(folder.training) if folder.training.exists() else {}
    _refuse_seen_views(cache, training, model)
    renderer, model_sha256 = open_renderer(model, kernels, training), file_digest(model)
    # Mega-NeRF fits appearance on the left half of a held-out view, so its papers score the right.
    halved = cache.protocol.get("name") == "meganerf"
    perceptual, remarks = _networks(networks, cache, halved, kernels.device)
    borders = Borders(cache, folder) if "segments" in training and cache.held_out else None

    remove(folder.metrics)  # so that it never stands beside another model's renders
    seconds = render_held_out(cache, renderer, folder)
    scores = score(folder, held_out_files(cache), halved, perceptual, borders)

    protocol = cache.protocol | {
        "background": "white" if cache.has_alpha else "black",
        "pictures": "8-bit sRGB, valid pixels only" + ", right half" * halved,
        "lpips": "version 0.1, inputs from -1 to 1 (legacy: from 0 to 1); `lpips` is VGG's",
        "ssim": SSIM_METHOD,
    }
    cost = deepcopy(renderer.fusion_cost()) if borders else {}  # before the depths add to it
    record = {
        **scores,
        "lpips": scores.get("lpips_vgg"),
        "lpips_missing": remarks,
        "lpips_tried": [name for name in networks if has_weights(name)],
        "render_fps": 1 / median(seconds) if renderer.has_model and seconds else None,
        "depth": depth_record(scene, cache, renderer),
        "protocol": protocol,
        "model_sha256": model_sha256,
        "outputs": tree_digests(folder.root, [folder.renders, folder.truth, folder.masks]),
        "cache_digest": cache.digest,
        "nerfcore": nerfcore.__version__,
        "settings": training.get("settings"),
        "provenance": provenance(scene, [hardware(kernels.description)]),
    }
    if borders:
        record["fusion"] = {"render_seconds": sum(seconds)} | cost
    METRICS.write(folder.metrics, record)
    if seconds:
        log.info("%d views: PSNR %.2f dB, SSIM %.4f", len(seconds), scores["psnr"], scores["ssim"])
    else:
        log.info("no photo is held out, so there are no scores")


def _networks(
    names: Sequence[str], cache: Cache, halved: bool, device: torch.device
) -> tuple[dict[str, Lpips], dict[str, str]]:
    """Those that can score, and why the others cannot."""
    cameras = [cache.cameras[view] for view in cache.held_out]
    if not cameras:
        return {}, {}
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
