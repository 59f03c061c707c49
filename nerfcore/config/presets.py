"""From the keys that a user gave to a whole run: the model's class, and its preset."""

from typing import Any

from nerfcore.config.base import as_mapping, unknown
from nerfcore.config.run import Run, SplatRun
from nerfcore.errors import InputError
from nerfcore.methods.field.settings import DynamicRun, HashGridKeys, HashGridRun, MlpRun, VoxelRun

Keys = dict[str, Any]

MODELS: dict[str, type[Run]] = {
    "splat": SplatRun,
    "hashgrid": HashGridRun,
    "voxels": VoxelRun,
    "mlp": MlpRun,
    "dynamic": DynamicRun,
}

_QUICK_SPLAT: Keys = {
    "steps": 3500,
    "progressive_resolution": 1,
    "progressive_until": 0.85,
    "max_gaussians": 80_000,
    "random_points": 30_000,
    "seed_points": 30_000,
    "densify_until": 0.7,
    "densify_gradient": "absolute",
    "densify_threshold": 1e-4,
    "densify_paced": True,
    "opacity_resets": 0,
    "prune_weight": 0.2,
    "sparse_adam": True,
    "ssim_weight": 0.3,
    "momentum": 0.8,
    "position_lr": 4e-4,
    "position_lr_final": 1e-5,
    "scale_lr": 0.05,
    "rotation_lr": 0.02,
    "opacity_lr": 0.1,
    "color_lr": 0.01,
    "sh_lr": 1e-3,
    "rate_decay": 0.1,
}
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

_PAPER: dict[str, Keys] = {
    "voxels": {"lr": 0.1, "progressive_resolution": 2},
    "mlp": {"steps": 50_000, "target_samples": 1 << 16, "lr": 5e-4},
    "dynamic": {"steps": 30_000, "progressive_resolution": 5},
}

Presets = dict[str, dict[str, Keys]]  # by name and model

_FIRST: Presets = {
    "paper": _PAPER,
    "full": _PAPER,
    "quick": {
        "splat": _QUICK_SPLAT,
        "hashgrid": _QUICK_FIELD | _QUICK_HASH | {"progressive_resolution": 2},
        "voxels": _QUICK_FIELD | {"lr": 0.2, "voxel_resolution": 256, "progressive_resolution": 2},
        "mlp": _QUICK_FIELD
        | _QUICK_MLP
        | {"target_samples": 1 << 14, "march_steps": 256, "lr": 3e-3},
        "dynamic": _QUICK_FIELD
        | _QUICK_HASH
        | _QUICK_MLP
        | {"target_samples": 1 << 15, "progressive_resolution": 5},
    },
}

_SIZED_SPLAT: Keys = _QUICK_SPLAT | {
    **dict.fromkeys(("steps", "max_gaussians", "random_points", "seed_points"), "auto"),
    "densify": "error",
    "densify_every": "auto",
    "shared_sh_moment": True,
    "morton_order": True,
    "prune_weight": 0.1,
    "position_lr": 6e-4,
    "scale_lr": 0.02,
    "rotation_lr": 0.006,
    "opacity_lr": 0.05,
}
_FULL_SPLAT: Keys = _SIZED_SPLAT | {
    "progressive_until": 0.5,
    "position_lr": 4e-4,
    "position_lr_final": 4e-6,
    "scale_lr": 0.012,
    "rotation_lr": 0.004,
    "opacity_lr": 0.04,
    "color_lr": 0.006,
    "sh_lr": 6e-4,
}
_SIZED_FIELD: Keys = {"steps": "auto", "depth_weight": 0.02}
_SIZED_HASH: Keys = dict.fromkeys(("march_steps", "hash_log2_size", "hash_resolution"), "auto")
_SIZED_FIELDS = {
    "hashgrid": _SIZED_FIELD | _SIZED_HASH,
    "voxels": _SIZED_FIELD,
    "mlp": _SIZED_FIELD,
    "dynamic": {"steps": "auto"} | _SIZED_HASH,
}
_CHANGES: Presets = {
    "paper": {},
    "full": {"splat": _FULL_SPLAT, **_SIZED_FIELDS},
    "quick": {"splat": _SIZED_SPLAT, **_SIZED_FIELDS},
}
_SECOND: Presets = {
    name: {
        model: _FIRST[name].get(model, {}) | changes.get(model, {}) | {"checkpoint_every": "auto"}
        for model in MODELS
    }
    for name, changes in _CHANGES.items()
}

# By edition. One that has been released never changes, as folders that began with it keep it.
PRESETS = {1: _FIRST, 2: _SECOND}
NEWEST_EDITION = max(PRESETS)
_CLASSIC_KEYS = {"densify_gradient", "densify_threshold", "densify_paced", "opacity_resets"}
# The rate that suits a hash table breaks a deep network.
_CANONICAL_MLP = ("lr", "target_samples", "march_steps")


def preset(name: str, model: str, edition: int = NEWEST_EDITION) -> Keys:
    return PRESETS[edition].get(name, {}).get(model, {})


def parse_run(given: object, where: str, edition: int = NEWEST_EDITION) -> Run:
    keys = as_mapping(given, where)
    model, name = str(keys.get("model", "splat")), str(keys.get("preset", "full"))
    if model not in MODELS:
        raise unknown(where, "model", model, MODELS)
    for key in keys.keys() - MODELS[model].model_fields.keys():
        if takers := [other for other, kind in MODELS.items() if key in kind.model_fields]:
            raise InputError(
                where,
                f"`{key}` does not apply to `model: {model}`",
                f"Remove it, or use one of {', '.join(takers)}",
            )
    defaults = preset(name, model, edition)
    if keys.get("canonical") == "mlp":
        of_mlp = preset(name, "mlp", edition)
        defaults = defaults | {k: v for k, v in of_mlp.items() if k in _CANONICAL_MLP}
    if "densify" in defaults and keys.keys() & _CLASSIC_KEYS:  # or they would have no effect
        defaults = defaults | {"densify": "classic"}
    if keys.get("init_from") and model != "voxels":  # it would throw the source's detail away
        defaults = defaults | {"progressive_resolution": 0}
    if keys.get("init_from") and edition > 1 and issubclass(MODELS[model], HashGridKeys):
        # They then take the source's numbers, which may have been `auto` too.
        defaults = defaults | {"hash_log2_size": "auto", "hash_resolution": "auto"}
    if keys.get("strategy") == "segments":
        defaults = defaults | {"segments": 4}
    return MODELS[model].parse(defaults | keys, where)
