"""The score where the segments of a fused model meet."""

from statistics import fmean

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder
from nerfcore.evaluate.metrics import Pixels, Valid, psnr, ssim
from nerfcore.segments.plan import CoarseDepths, Plan
from nerfcore.store.records import Record

_FEWEST_PIXELS = 100  # for a view's border to be scored


class Borders:
    """Borders are found from the scene's points, so they are the same for any model."""

    def __init__(self, cache: Cache, folder: RunFolder) -> None:
        self._plan = Plan.read(folder.partition, cache)
        self._depths = CoarseDepths(cache, self._plan.ground)
        self._views = {name: view for view, name in enumerate(cache.names)}
        self._scores: list[tuple[float, float]] = []
        self._shares: list[float] = []

    def add(self, name: str, render: Pixels, truth: Pixels, valid: Valid) -> None:
        near = valid & self._plan.near_borders(self._depths[self._views[name]])
        self._shares.append(near.sum() / valid.sum())
        if near.sum() >= _FEWEST_PIXELS:
            self._scores.append((psnr(render, truth, near), ssim(render, truth, near)))

    def record(self) -> Record:
        border: Record = {"psnr": None, "ssim": None, "views": len(self._scores)}
        if self._scores:
            border["psnr"], border["ssim"] = map(fmean, zip(*self._scores, strict=True))
        return border | {"pixel_share": fmean(self._shares)}
