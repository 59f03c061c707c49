"""The presets of fields, by edition."""

from nerfcore.methods.interface import Keys, Presets

_QUICK_FIELD: Keys = {
    "steps": 3000,
    "target_samples": 1 << 16,
    "grid_resolution": 64,
    "march_steps": 384,
    "early_stop": 1e-3,
    "alpha_threshold": 5e-3,
    "ray_samples": 24,
    "distortion_weight": 5e-3,
}
_QUICK_HASH: Keys = {"hash_levels": 12, "hash_log2_size": 17, "hash_resolution": 1024}
_QUICK_MLP: Keys = {"mlp_depth": 4, "mlp_width": 128}
_SIZED_FIELD: Keys = {"steps": "auto", "depth_weight": 0.02}
_SIZED_HASH: Keys = dict.fromkeys(("march_steps", "hash_log2_size", "hash_resolution"), "auto")


def _editions(paper: Keys, quick: Keys, sized: Keys) -> dict[int, Presets]:
    """The second edition adds `sized` to `quick` and `full`."""
    quick = _QUICK_FIELD | quick
    return {
        1: {"paper": paper, "full": paper, "quick": quick},
        2: {"paper": paper, "full": paper | sized, "quick": quick | sized},
    }


ANY_FIELD = _editions({}, {}, _SIZED_FIELD)
HASHGRID = _editions(
    {},
    _QUICK_HASH | {"progressive_resolution": 2},
    _SIZED_FIELD | _SIZED_HASH | {"sh_degree": "auto"},
)
VOXELS = _editions(
    {"lr": 0.1, "progressive_resolution": 2},
    {"lr": 0.2, "voxel_resolution": 256, "progressive_resolution": 2},
    _SIZED_FIELD,
)
MLP = _editions(
    {"steps": 50_000, "target_samples": 1 << 16, "lr": 5e-4},
    _QUICK_MLP | {"target_samples": 1 << 14, "march_steps": 256, "lr": 3e-3},
    _SIZED_FIELD,
)
DYNAMIC = _editions(
    {"steps": 30_000, "progressive_resolution": 5},
    _QUICK_HASH | _QUICK_MLP | {"target_samples": 1 << 15, "progressive_resolution": 5},
    {"steps": "auto"} | _SIZED_HASH,
)
