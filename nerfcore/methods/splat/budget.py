"""The numbers for the `auto` keys of splats. docs/budgets.md explains the rules."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

from nerfcore.config.auto import AUTO
from nerfcore.config.budget import Coverage, rounded
from nerfcore.errors import InputError
from nerfcore.methods.splat.settings import SplatRun

log = logging.getLogger(__name__)

_PEAK = 2.5  # times the state: a checkpoint's copy, a step's buffers, the allocator
# What a step on a GPU holds beside the state, as `make bench-host` counts it. For a splat: its
# projection, that one's gradient and its tiles. For a pixel: the render, SSIM's maps and photos.
GPU_STEP_BYTES, _GPU_PIXEL_BYTES = 128, 72
_FAR_TOO_FEW, _USELESSLY_FEW = 1 / 4, 1 / 50  # of the splats that `auto` would give


@dataclass(frozen=True)
class _Effort:
    splats_per_detail: float
    fewest_splats: int
    fewest_steps: int
    steps_per_root_splat: float
    epochs: int


_QUICK = _Effort(0.026, 80_000, 4200, 7, 20)
_FULL = _Effort(0.07, 250_000, 14_000, 10, 60)


def _effort(run: SplatRun) -> _Effort:
    return _QUICK if run.preset == "quick" else _FULL


def wanted_splats(run: SplatRun, coverage: Coverage) -> int:
    """With room for the scene's own points, and for growth."""
    return max(
        rounded(max(_effort(run).fewest_splats, splats_by_capture(run, coverage))), coverage.start
    )


def splats_by_capture(run: SplatRun, coverage: Coverage) -> float:
    return max(_effort(run).splats_per_detail * coverage.detail, 1.5 * coverage.points)


def parameter_bytes(run: SplatRun) -> int:
    """Of one splat, as are those below."""
    return 64 * (run.sh_degree + 1)


def state_bytes(run: SplatRun) -> int:
    """The parameters, Adam's moments and densification's sums."""
    return parameter_bytes(run) + 2 * (64 if run.shared_sh_moment else parameter_bytes(run)) + 12


def shards(run: SplatRun) -> int:
    return run.world_size if run.rank_strategy == "grendel" else 1


def gpu_bytes(run: SplatRun, megapixels: float) -> int:
    """The most that one GPU holds in training, apart from photos that it could do without."""
    # The second table of parameters is the gradient, or the copy that densifying makes.
    each = state_bytes(run) + parameter_bytes(run) + GPU_STEP_BYTES
    return each * run.max_gaussians // shards(run) + gpu_view_bytes(megapixels)


def gpu_view_bytes(megapixels: float) -> int:
    return round(1e6 * megapixels * _GPU_PIXEL_BYTES)


def gradient_bytes(run: SplatRun) -> int:
    """At most. With one view an update, Adam is part of the backward pass and needs none."""
    is_held = run.batch_size > 1 or run.rank_strategy == "ddp" or run.densify == "mcmc"
    return parameter_bytes(run) * (is_held or run.geometry)


def splat_bytes(run: SplatRun) -> int:
    """The most that training on a CPU holds."""
    own = parameter_bytes(run)
    return round(_PEAK * (own + 2 * (64 if run.shared_sh_moment else own)) + gradient_bytes(run))


def splat_budget(run: SplatRun, coverage: Coverage, memory_bytes: int | None) -> dict[str, int]:
    effort, splats = _effort(run), wanted_splats(run, coverage)
    if memory_bytes is not None:
        splats = min(splats, memory_bytes // splat_bytes(run) // 1000 * 1000)
    splats = _given(run.max_gaussians, splats)
    by_splats = effort.steps_per_root_splat * math.sqrt(splats)
    steps = rounded(max(effort.fewest_steps, by_splats, effort.epochs * coverage.views))
    steps = _given(run.steps, steps)
    return {
        "max_gaussians": splats,
        "steps": steps,
        "seed_points": rounded(max(30_000, splats / 5)),
        "random_points": rounded(max(30_000, splats / 5)),
        # A round should include every view, and a run needs enough rounds.
        "densify_every": max(100, min(coverage.views, steps // 30)),
    }


def _given(value: int, otherwise: int) -> int:
    return otherwise if value == AUTO else value


def check_splat_budget(
    run: SplatRun, numbers: dict[str, int], coverage: Coverage, checkpoints: Path | None
) -> None:
    wanted = wanted_splats(run, coverage)
    if run.max_gaussians == AUTO and (held := numbers["max_gaussians"]) < wanted:
        cause = f"this capture calls for {wanted:,} splats, and the memory holds {held:,}"
        cure = (
            "Give the job more, lower `cache_memory_mb` or the ranks on a node, or use `segments`"
        )
        if held < _USELESSLY_FEW * wanted:
            raise InputError("`max_gaussians: auto`", cause, f"{cure}; or set a number")
        afresh = f", and delete {checkpoints}" if checkpoints else ""
        log.warning("%s: expect some blur. %s%s", cause, cure, afresh)
    elif 0 < run.max_gaussians < _FAR_TOO_FEW * wanted and wanted > _effort(run).fewest_splats:
        log.warning(
            "`max_gaussians` is %s, and this capture calls for %s: expect blur, or use `auto`",
            *(f"{count:,}" for count in (run.max_gaussians, wanted)),
        )
