"""Launching the blends, forward and backward, over each strip of a view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nerfcore.kernels.constants import integer
from nerfcore.kernels.cuda.accumulation import Accumulation
from nerfcore.kernels.cuda.launcher import WARP, Launcher
from nerfcore.kernels.cuda.tiles import TILE, TileLists
from nerfcore.kernels.interface import AgreementRule, Bins, Color

_NARROW_GROUP, _FEATURE_GROUP = integer("gpu::kNarrowGroup"), integer("kFeatureGroup")


@dataclass(frozen=True, eq=False)
class Blended:
    """An RGB image, and what its backward pass needs."""

    bins: Bins
    background: Color
    accumulation: Accumulation
    image: Tensor
    buckets: list[tuple[Tensor, Tensor]]  # each strip's snapshots and their tiles, if bucketed


def blend(launch: Launcher, bins: Bins, background: Color, accumulation: Accumulation) -> Blended:
    projected = bins.projected
    image = projected.new_empty(len(bins.rows), bins.width, 3)
    buckets: list[tuple[Tensor, Tensor]] = []
    for own, tiled, parts in _strips(bins, image):
        if accumulation.variant == "bucketed":
            count = len(own.splats) // WARP + own.tiles
            buckets.append(
                (projected.new_empty(count, TILE**2, 4), own.spans.new_full((count,), -1))
            )
        saved = buckets[-1] if buckets else (None, None)
        launch("blend", own.tiles * TILE**2, *tiled, background, *parts, *saved)
    return Blended(bins, background, accumulation, image, buckets)


def blend_backward(launch: Launcher, blended: Blended, d_image: Tensor) -> Tensor:
    projected = blended.bins.projected
    kernel, sums = f"blend_backward_{blended.accumulation.variant}", torch.zeros_like(projected)
    for number, (own, tiled, parts) in enumerate(_strips(blended.bins, blended.image, d_image)):
        common = *tiled, *parts
        if blended.buckets:
            snapshots, tiles = blended.buckets[number]
            count = len(tiles)
            launch(kernel, count * WARP, *common, snapshots, tiles, count, sums)
        else:
            launch(kernel, own.tiles * TILE**2, *common, blended.accumulation.threshold, sums)
    count = projected.shape[0]
    launch("finish_blend_gradients", count, projected, count, sums)
    return sums


def blend_features(launch: Launcher, bins: Bins, features: Tensor) -> Tensor:
    channels = features.shape[1]
    kernel, groups = _feature_kernel(channels)
    image = features.new_empty(len(bins.rows), bins.width, channels)
    for own, tiled, parts in _strips(bins, image):
        launch(kernel, own.tiles * TILE**2, *tiled, features, channels, *parts, rows=groups)
    return image


def blend_features_backward(
    launch: Launcher, bins: Bins, features: Tensor, image: Tensor, d_image: Tensor
) -> tuple[Tensor, Tensor]:
    projected, channels = bins.projected, features.shape[1]
    kernel, groups = _feature_kernel(channels)
    sums, d_features = torch.zeros_like(projected), torch.zeros_like(features)
    for own, tiled, parts in _strips(bins, image, d_image):
        given = *tiled, features, channels, *parts, sums, d_features
        launch(f"{kernel}_backward", own.tiles * TILE**2, *given, rows=groups)
    count = projected.shape[0]
    launch("finish_blend_gradients", count, projected, count, sums)
    return sums, d_features


def median_planes(launch: Launcher, bins: Bins) -> tuple[Tensor, Tensor]:
    """Here and below, the projected splats have planes in place of colours."""
    values = bins.projected.new_empty(len(bins.rows), bins.width)
    chosen = torch.empty_like(values, dtype=torch.int32)
    for own, tiled, parts in _strips(bins, values, chosen):
        launch("median_planes", own.tiles * TILE**2, *tiled, *parts)
    return values, chosen


def agreement(
    launch: Launcher, bins: Bins, depths: Tensor, rule: AgreementRule
) -> tuple[Tensor, Tensor]:
    image, sums = torch.empty_like(depths), torch.zeros_like(bins.projected)
    for own, tiled, (own_depths, own_image) in _strips(bins, depths, image):
        launch(
            "agreement", own.tiles * TILE**2, *tiled, own_depths, rule.constants, own_image, sums
        )
    launch("finish_blend_gradients", len(sums), bins.projected, len(sums), sums)
    return image, sums


def _feature_kernel(channels: int) -> tuple[str, int]:
    """The kernel's name, and the number of groups of channels."""
    if channels <= _NARROW_GROUP:
        return "blend_features_narrow", 1
    return "blend_features_wide", -(-channels // _FEATURE_GROUP)


def _strips(bins: Bins, *images: Tensor) -> Iterator[tuple[TileLists, Any, Sequence[Tensor]]]:
    """Each strip's lists, the first arguments of its kernels, and its rows of the images."""
    for own in bins.tiles:
        rows = slice(own.strip.first_row - bins.rows.start, own.strip.end_row - bins.rows.start)
        parts = images if len(bins.tiles) == 1 else [image[rows] for image in images]
        yield own, (bins.projected, own.spans, own.splats, own.strip), parts
