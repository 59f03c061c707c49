"""Placing poses on the Earth by GPS: metres east, north and up from a stored origin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nerfcore.capture.georeference.finding import FEWEST_FIXES
from nerfcore.capture.georeference.frame import earth_frame
from nerfcore.capture.media.exif import Fix
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.earth import Place, local_coordinates
from nerfcore.geometry.level import levelling, up_direction
from nerfcore.geometry.similarity import similarity, transformed, upright_similarity
from nerfcore.store.records import Record

_TRIALS = 200
_FAR_METRES, _FAR_MEDIANS = 10, 6  # a camera is far from its fix beyond both
# The residual, over the cameras' spread, above which GPS tells no scale; or no tilt.
_NOISE_FOR_SCALE, _NOISE_FOR_TILT = 0.25, 0.15

_Estimator = Callable[[Float64, Float64], Float64]


@dataclass(frozen=True)
class Placement:
    matrix: Float64  # (3, 4), from the model's coordinates to east, north and up
    origin: Place
    residuals: dict[str, float]  # metres, by photo
    levelled_by: str
    has_heights: bool

    @property
    def median(self) -> float:
        return float(np.median(list(self.residuals.values())))

    @property
    def far(self) -> dict[str, float]:
        limit = max(_FAR_METRES, _FAR_MEDIANS * self.median)
        return {name: metres for name, metres in self.residuals.items() if metres > limit}

    def record(self, is_moved: bool = True) -> Record:
        """The contents of frame.json, for a model that has been moved by `matrix` or has not."""
        return earth_frame(self.origin, None if is_moved else self.matrix) | {
            "heights": "gps" if self.has_heights else "none",
            "levelled_by": self.levelled_by,
            "gps": {
                "median_residual": self.median,
                "far_from_fix": sorted(self.far),
                "residuals": self.residuals,
            },
        }


def local_positions(fixes: Sequence[Fix]) -> tuple[Float64, Place]:
    """Metres east, north and up from the middle fix, and that fix. Unknown altitudes are median."""
    known = [altitude for *_, altitude in fixes if altitude is not None]
    usual = float(np.median(known)) if known else 0.0
    whole = [(lat, lon, usual if altitude is None else altitude) for lat, lon, altitude in fixes]
    return local_coordinates(whole)


def place(
    names: list[str], centers: Float64, rotations: Float64, fixes: list[Fix | None]
) -> Placement | str:
    """The transform that puts the cameras at their GPS fixes, or the reason why there is none."""
    located = [index for index, fix in enumerate(fixes) if fix]
    if len(located) < FEWEST_FIXES:
        return f"only {len(located)} posed photos have GPS"
    known = [fix for fix in fixes if fix]
    places, origin = local_positions(known)
    centers, has_heights = centers[located], all(fix[2] is not None for fix in known)

    def fitted(fit: _Estimator, source: Float64) -> tuple[Float64, Float64, Float64]:
        """The matrix, the residuals, and the placed cameras' spread along their main axes."""
        matrix, residuals = _robustly(fit, source, places, 3 if has_heights else 2)
        moved = transformed(matrix, source)
        spread = np.linalg.svd(moved - moved.mean(axis=0), compute_uv=False) / len(moved) ** 0.5
        return matrix, residuals, spread

    matrix, residuals, spread = fitted(similarity, centers)
    levelled_by, noise = "gps", max(float(np.median(residuals)), 0.02)
    if not has_heights or len(located) < 5 or noise > _NOISE_FOR_TILT * spread[1]:
        # As along a road, where GPS cannot tell a roll about it.
        travel = np.linalg.svd(centers - centers.mean(axis=0), full_matrices=False)[2][0]
        is_level = abs((matrix[:, :3] @ travel)[2]) < 0.05 * np.linalg.norm(matrix[0, :3])
        is_line = spread[1] < 0.2 * spread[0]
        level = levelling(up_direction(rotations, travel if is_level and is_line else None))
        matrix, residuals, spread = fitted(upright_similarity, centers @ level.T)
        matrix[:, :3], levelled_by = matrix[:, :3] @ level, "cameras"
    noise, size = float(np.median(residuals)), float(np.linalg.norm(spread))
    if not (noise < _NOISE_FOR_SCALE * size and size > 0.5):
        return f"the fixes scatter by {noise:.1f} m, and the cameras span only {2 * size:.1f} m"
    named = {names[index]: float(metres) for index, metres in zip(located, residuals, strict=True)}
    return Placement(matrix, origin, named, levelled_by, any(fix[2] is not None for fix in known))


def _robustly(
    fit: _Estimator, source: Float64, target: Float64, axes: int
) -> tuple[Float64, Float64]:
    """The transform and its residuals: least median of squares, then a refit on the inliers."""

    def residuals(matrix: Float64) -> Float64:
        return np.asarray(np.linalg.norm((transformed(matrix, source) - target)[:, :axes], axis=1))

    best, random = fit(source, target), np.random.default_rng(0)
    for _ in range(_TRIALS if len(source) > 6 else 0):
        chosen = random.choice(len(source), 3, replace=False)
        trial = fit(source[chosen], target[chosen])
        best = min(best, trial, key=lambda matrix: float(np.median(residuals(matrix))))
    for _ in range(3):
        near = residuals(best) <= 4 * np.median(residuals(best))
        best = fit(source[near], target[near])
    return best, residuals(best)
