"""What fusing segments costs: the score where they meet, and the time to render."""

from statistics import fmean

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder
from nerfcore.evaluate.metrics import Picture, Valid, psnr, ssim
from nerfcore.methods.field.fused import FusedField
from nerfcore.segments.plan import CoarseDepths, Plan
from nerfcore.store.records import Record

_FEWEST_PIXELS = 100  # for a view's border to be scored


class Borders:
    """Borders are found from the scene's points, so they are the same for any model."""

    def __init__(self, cache: Cache, folder: RunFolder) -> None:
        self._plan = Plan.read(folder.partition, cache)
        self._depths = CoarseDepths(cache, self._plan.ground)
        self._scores: list[tuple[float, float]] = []
        self._shares: list[float] = []
        self._seconds = 0.0

    def add(self, view: int, render: Picture, truth: Picture, valid: Valid, seconds: float) -> None:
        near = valid & self._plan.near_borders(self._depths[view])
        self._shares.append(near.sum() / valid.sum())
        self._seconds += seconds
        if near.sum() >= _FEWEST_PIXELS:
            self._scores.append((psnr(render, truth, near), ssim(render, truth, near)))

    def record(self, fused: FusedField | None) -> Record:
        border: Record = {"psnr": None, "ssim": None, "views": len(self._scores)}
        if self._scores:
            border["psnr"], border["ssim"] = map(fmean, zip(*self._scores, strict=True))
        # Fused splats are one model like any other.
        cost: Record = {"render_seconds": self._seconds, "fusion_seconds": 0.0}
        if fused:
            phases, tallies = fused.clock.phases, fused.tallies
            cost |= {
                "fusion_seconds": phases["compositing"] + phases.get("loading", 0.0),
                "phases": phases,
                "segments_per_view": tallies["segments"] / tallies["views"],
                "segments_per_ray": tallies["rays"] / tallies["pixels"],
                "loads": tallies["loads"],
            }
        return {"border": border | {"pixel_share": fmean(self._shares)}, "fusion": cost}
