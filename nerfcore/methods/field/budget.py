"""The numbers for the `auto` keys of fields. docs/budgets.md explains the rules."""

import math
from dataclasses import dataclass

from nerfcore.config.budget import Coverage, rounded

_QUICK_STEPS = 3000
_SMALL_DETAIL = 8e6  # up to which a field takes the fewest steps
_HARMONICS = 16  # up to degree 3


@dataclass(frozen=True)
class _Effort:
    hash_sizes: tuple[int, int]  # the least and the most, as powers of two
    fewest_cells: int  # of the finest hash level
    fewest_march_steps: int


_QUICK, _FULL = _Effort((17, 20), 1024, 384), _Effort((19, 22), 4096, 1024)


def wanted_hash_size(coverage: Coverage) -> int:
    """As a power of two."""
    return round(math.log2(coverage.distinct_pixels / 8))


def field_budget(quick: bool, published_steps: int, coverage: Coverage) -> dict[str, int]:
    effort, fewest_steps = (_QUICK, _QUICK_STEPS) if quick else (_FULL, published_steps)
    least, most = effort.hash_sizes
    side = coverage.longest_side
    return {
        "steps": rounded(fewest_steps * max(1, math.sqrt(coverage.detail / _SMALL_DETAIL))),
        "hash_log2_size": min(max(least, wanted_hash_size(coverage)), most),
        # Contraction leaves half of the cells to the main cube, where one should match a pixel.
        "hash_resolution": min(max(effort.fewest_cells, 2 ** round(math.log2(2.5 * side))), 32_768),
        "march_steps": max(effort.fewest_march_steps, min(side // 2 // 128 * 128, 4096)),
        # With fewer views of a surface than harmonics, each photo could get a colour of its own.
        "sh_degree": 3 if coverage.pixels >= _HARMONICS * coverage.distinct_pixels else 1,
    }
