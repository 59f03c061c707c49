"""Splats on their way to or from a file."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nerfcore.errors import InputError

log = logging.getLogger(__name__)

MAX_LOGIT = 20  # other tools' files hold an opacity of 0 or 1 as an infinite logit
SH_C0 = 0.5 / np.pi**0.5


@dataclass(frozen=True)
class SplatArrays:
    """The parameters before activation, as a PLY holds them."""

    means: NDArray[np.float32]  # (N, 3)
    log_scales: NDArray[np.float32]  # (N, 3)
    rotations: NDArray[np.float32]  # (N, 4) wxyz
    opacity_logits: NDArray[np.float32]  # (N,)
    harmonics: NDArray[np.float32]  # (N, (degree + 1)², 3)

    def finite(self) -> NDArray[np.bool_]:
        """For each splat, whether all of its numbers are finite."""
        each = [np.isfinite(part).all(tuple(range(1, part.ndim))) for part in vars(self).values()]
        return np.asarray(np.all(each, axis=0))


def constant_harmonic(rgb: NDArray[np.floating]) -> NDArray[np.float32]:
    """The coefficient of degree 0 that gives this colour, which is from 0 to 1."""
    return np.asarray((rgb - 0.5) / SH_C0, np.float32)


def report_not_finite(path: Path, finite: NDArray[np.bool_]) -> None:
    """Warn of the splats that are left out, and refuse a file that has no others."""
    if not finite.any():
        cause = "holds no splat whose numbers are finite" if len(finite) else "holds no splat"
        raise InputError(path, cause, "Train it again, or name another")
    if not finite.all():
        log.warning("%s: %d splats are not finite, and are left out", path, (~finite).sum())
