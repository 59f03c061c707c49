"""Placing estimated poses on the Earth: metres east, north and up from a stored origin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nerfcore.capture.media.exif import Fix
from nerfcore.formats.colmap import pycolmap
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.level import levelling, up_direction
from nerfcore.store.records import Record

_FEWEST_FIXES = 3
_TRIALS = 200
_FAR_METRES, _FAR_MEDIANS = 10, 6  # a camera is far from its fix beyond both
# The residual, over the cameras' spread, above which GPS tells no scale; or no tilt.
_NOISE_FOR_SCALE, _NOISE_FOR_TILT = 0.25, 0.15

_Estimator = Callable[[Float64, Float64], Float64]


@dataclass(frozen=True)
class Placement:
    matrix: Float64  # (3, 4), from the model's coordinates to east, north and up
    origin: tuple[float, float, float]
    residuals: dict[str, float]  # metres, by photo
    levelled_by: str

    @property
    def median(self) -> float:
        return float(np.median(list(self.residuals.values())))

    @property
    def far(self) -> dict[str, float]:
        limit = max(_FAR_METRES, _FAR_MEDIANS * self.median)
        return {name: metres for name, metres in self.residuals.items() if metres > limit}

    def record(self) -> Record:
        """The contents of frame.json."""
        to_earth = np.eye(4)
        to_earth[:3, :3], to_earth[:3, 3] = _axes(self.origin).T, _earth_centred([self.origin])[0]
        return {
            "reference": "earth",
            "from_sparse": to_earth.tolist(),
            "origin": dict(zip(("latitude", "longitude", "altitude"), self.origin, strict=True)),
            "levelled_by": self.levelled_by,
            "gps": {
                "median_residual": self.median,
                "far_from_fix": sorted(self.far),
                "residuals": self.residuals,
            },
        }


def local_positions(fixes: Sequence[Fix]) -> tuple[Float64, tuple[float, float, float]]:
    """Metres east, north and up from the middle fix, and that fix. Unknown altitudes are median."""
    known = [altitude for *_, altitude in fixes if altitude is not None]
    usual = float(np.median(known)) if known else 0.0
    whole = [(lat, lon, usual if altitude is None else altitude) for lat, lon, altitude in fixes]
    points = _earth_centred(whole)
    middle = np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()
    return (points - points[middle]) @ _axes(whole[middle]).T, whole[middle]


def place(
    names: list[str], centers: Float64, rotations: Float64, fixes: list[Fix | None]
) -> Placement | str:
    """The transform that puts the cameras at their GPS fixes, or the reason why there is none."""
    located = [index for index, fix in enumerate(fixes) if fix]
    if len(located) < _FEWEST_FIXES:
        return f"only {len(located)} posed photos have GPS"
    known = [fix for fix in fixes if fix]
    places, origin = local_positions(known)
    centers, has_heights = centers[located], all(fix[2] is not None for fix in known)

    def fitted(fit: _Estimator, source: Float64) -> tuple[Float64, Float64, Float64]:
        """The matrix, the residuals, and the placed cameras' spread along their main axes."""
        matrix, residuals = _robustly(fit, source, places, 3 if has_heights else 2)
        moved = _moved(matrix, source)
        spread = np.linalg.svd(moved - moved.mean(axis=0), compute_uv=False) / len(moved) ** 0.5
        return matrix, residuals, spread

    matrix, residuals, spread = fitted(_similarity, centers)
    levelled_by, noise = "gps", max(float(np.median(residuals)), 0.02)
    if not has_heights or len(located) < 5 or noise > _NOISE_FOR_TILT * spread[1]:
        # As along a road, where GPS cannot tell a roll about it.
        travel = np.linalg.svd(centers - centers.mean(axis=0), full_matrices=False)[2][0]
        is_level = abs((matrix[:, :3] @ travel)[2]) < 0.05 * np.linalg.norm(matrix[0, :3])
        is_line = spread[1] < 0.2 * spread[0]
        level = levelling(up_direction(rotations, travel if is_level and is_line else None))
        matrix, residuals, spread = fitted(_upright_similarity, centers @ level.T)
        matrix[:, :3], levelled_by = matrix[:, :3] @ level, "cameras"
    noise, size = float(np.median(residuals)), float(np.linalg.norm(spread))
    if not (noise < _NOISE_FOR_SCALE * size and size > 0.5):
        return f"the fixes scatter by {noise:.1f} m, and the cameras span only {2 * size:.1f} m"
    named = {names[index]: float(metres) for index, metres in zip(located, residuals, strict=True)}
    return Placement(matrix, origin, named, levelled_by)


def _robustly(
    fit: _Estimator, source: Float64, target: Float64, axes: int
) -> tuple[Float64, Float64]:
    """The transform and its residuals: least median of squares, then a refit on the inliers."""

    def residuals(matrix: Float64) -> Float64:
        return np.asarray(np.linalg.norm((_moved(matrix, source) - target)[:, :axes], axis=1))

    best, random = fit(source, target), np.random.default_rng(0)
    for _ in range(_TRIALS if len(source) > 6 else 0):
        chosen = random.choice(len(source), 3, replace=False)
        trial = fit(source[chosen], target[chosen])
        best = min(best, trial, key=lambda matrix: float(np.median(residuals(matrix))))
    for _ in range(3):
        near = residuals(best) <= 4 * np.median(residuals(best))
        best = fit(source[near], target[near])
    return best, residuals(best)


def _similarity(source: Float64, target: Float64) -> Float64:
    """The least-squares similarity from `source` to `target`, (3, 4), by Umeyama's method."""
    a, b = source - source.mean(axis=0), target - target.mean(axis=0)
    left, lengths, right = np.linalg.svd(b.T @ a)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    linear = (left * signs @ right) * (lengths @ signs / (np.square(a).sum() or 1))
    return np.column_stack([linear, target.mean(axis=0) - linear @ source.mean(axis=0)])


def _upright_similarity(source: Float64, target: Float64) -> Float64:
    """The least-squares similarity that rotates about z alone."""
    a, b = ((points - points.mean(axis=0))[:, :2] @ [1, 1j] for points in (source, target))
    z = np.vdot(a, b) / (np.vdot(a, a) or 1)
    linear = np.array([[z.real, -z.imag, 0], [z.imag, z.real, 0], [0, 0, abs(z)]])
    return np.column_stack([linear, target.mean(axis=0) - linear @ source.mean(axis=0)])


def _moved(matrix: Float64, points: Float64) -> Float64:
    return np.asarray(points @ matrix[:, :3].T + matrix[:, 3])


def _earth_centred(fixes: Sequence[tuple[float, float, float]]) -> Float64:
    wgs84 = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
    return np.asarray(wgs84.ellipsoid_to_ecef(np.array(fixes)))


def _axes(origin: tuple[float, float, float]) -> Float64:
    """East, north and up, as rows in Earth-centred coordinates."""
    latitude, longitude = np.radians(origin[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([*np.cos(latitude) * np.array([east[1], -east[0]]), np.sin(latitude)])
    return np.array([east, np.cross(up, east), up])
