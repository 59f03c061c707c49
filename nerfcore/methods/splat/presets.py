"""The presets of splats, by edition. `paper` is the keys' own defaults."""

from nerfcore.methods.interface import Keys, Presets

_QUICK: Keys = {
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
_SIZED: Keys = _QUICK | {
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
_FULL: Keys = _SIZED | {
    "progressive_until": 0.5,
    "position_lr": 4e-4,
    "position_lr_final": 4e-6,
    "scale_lr": 0.012,
    "rotation_lr": 0.004,
    "opacity_lr": 0.04,
    "color_lr": 0.006,
    "sh_lr": 6e-4,
}

EDITIONS: dict[int, Presets] = {1: {"quick": _QUICK}, 2: {"quick": _SIZED, "full": _FULL}}
